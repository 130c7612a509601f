"""`agents-run backlog`, as it is typed, in the repositories that people have."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.backlog.conftest import ADDS_A_FILE
from tests.sandbox.conftest import git, repository

CODER = ("--", "sh", "-c", ADDS_A_FILE)


def outcome_of(done, code=0):
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_the_same_command_resumes_its_run_until_it_is_given_another(night):
    night.begin(**{"src/a": ""})
    (tasks := night.project / "TASKS.md").write_bytes(b"\xef\xbb\xbf- [ ] Mend the till\r\n- [x] Done before\r\n")
    (script := night.project / "src/code").write_text(f"#!/bin/sh\n{ADDS_A_FILE}\n")
    script.chmod(0o755)
    first = outcome_of(
        night.backlog("../TASKS.md", "--check", "ls README src || true", "--json", "--", "./code", cwd=script.parent)
    )
    [change] = first["changes"]
    assert first["branch"] == f"felix/{first['run']}" and night.git("rev-parse", first["branch"]) == change["commit"]
    assert {"status": "landed", "rounds": 1, "spent_microusd": 0, "why": None}.items() <= change.items()
    assert night.files(first["branch"]) == {"src/a", f"{change['id']}.txt"}

    tasks.write_text("- [x] Mend the till\n- [ ] Fail \x1b[31m\n")
    second = night.backlog("TASKS.md", "--rounds", "1", "--", "true")
    assert second.returncode == 1 and f"Resuming {first['run']}." in second.stderr and "\x1b" not in second.stdout
    assert second.stdout.startswith(f"1 of 2 changes landed on {first['branch']}, 1 failed.\n")

    retried = outcome_of(night.backlog("TASKS.md", "--rounds", "1", "--retry", "--json", "--", "true"), 1)
    assert [each["rounds"] for each in retried["changes"]] == [1, 2]

    outcome_of(night.backlog("TASKS.md", "--run", night.run, "--json", *CODER))
    assert outcome_of(night.backlog("TASKS.md", "--json", *CODER))["run"] == night.run and len(night.trailers()) == 1


@pytest.mark.slow
def test_the_flags_print_as_a_manifest_that_resumes_their_run(night):
    night.begin()
    night.list("a")
    flags = [night.tasks, "--jobs", "2", "--budget", "1.5", "--check", "no: 1 || true", "--network", "example.org"]
    flags += ["--protect", "*.lock", "--branch", "tonight", "--run", night.run]
    outcome_of(night.backlog(*flags, "--json", *CODER))
    (file := night.project / "backlog.yaml").write_text(night.backlog(*flags, "--print-manifest", *CODER).stdout)
    night.list("a", "b")

    done = night.cli("swarm", file, "--run", night.run, "--json")

    assert outcome_of(done)["branch"] == "tonight" and night.trailers("tonight") == ["a", "b"]
    assert "version: 2" in file.read_text() and "has changed" not in done.stderr


@pytest.mark.slow
def test_it_works_from_a_linked_worktree_with_submodules_and_awkward_paths(night):
    for name in ("inner", "library"):
        (night.folder / name).mkdir()
        repository(night.folder / name, **{f"{name} é.txt": name})
    local = ("-c", "protocol.file.allow=always")
    git(night.folder / "library", *local, "submodule", "add", night.folder / "inner", "inner")
    git(night.folder / "library", "commit", "-qm", "Nest")
    (main := night.folder / "my dépôt 日本").mkdir()
    repository(main, **{"naïve dir/ü ber.txt": "one\n"})
    git(main, *local, "submodule", "add", night.folder / "library", "third party/lib")
    git(main, *local, "submodule", "update", "--init", "--recursive")
    git(main, "commit", "-qm", "Add a library")
    git(main, "worktree", "add", "-b", "feature", linked := night.folder / "linked wörk")
    night.commit("On the feature", linked, feature="")
    night.list("één twee/..", "b", "edits the library")
    check = "cat feature 'third party/lib/library é.txt' 'third party/lib/inner/inner é.txt' && git diff --quiet HEAD"
    coder = """case $FELIX_CHANGE in b) touch "新 $FELIX_CHANGE";; edits*) echo | tee -a third*/lib/lib*; exit;;
        *) echo two | tee -a naïve*/*;; esac; git -C 'third party/lib' log -1"""

    done = night.backlog(night.tasks, "--check", check, "--rounds", "1", "--json", "--", "sh", "-c", coder, cwd=linked)

    outcome, night.project = outcome_of(done, 1), main
    night.branch = outcome["branch"]
    assert [each["status"] for each in outcome["changes"]] == ["landed", "landed", "failed"]
    assert night.show("naïve dir/ü ber.txt") == "one\ntwo" and night.files() >= {"新 b", "feature", "third party/lib"}
    assert git(linked, "status", "--porcelain") == git(main, "status", "--porcelain") == ""


@pytest.mark.slow
def test_it_works_in_a_shallow_clone_with_sha256_and_unconfined(night):
    (origin := night.folder / "origin").mkdir()
    git(origin, "init", "--object-format=sha256")
    for name in "12":
        night.commit(name, origin, **{name: ""})
    git(night.folder, "clone", "--depth=1", f"file://{origin}", night.project)
    night.list("a")

    done = night.backlog(night.tasks, "--no-sandbox", "--check", "git log", "--json", *CODER)

    assert night.files(outcome_of(done)["branch"]) == {"1", "2", "a.txt"} and night.git("status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("lacking", "advice"), [("repository", "git init"), ("commit", "git commit"), ("identity", "user.email")]
)
def test_without_what_it_needs_it_says_what_to_do(night, lacking, advice):
    night.list("a")
    if lacking == "commit":
        night.git("init")
    elif lacking == "identity":
        night.begin()
        (night.folder / "gitconfig").write_text("")

    done = night.backlog(night.tasks, *CODER)

    assert done.returncode == 1 and advice in done.stderr and not (night.project / ".git/felix").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--budget", "lots", *CODER], "--budget: "),
        (["--network", "a b", *CODER], "--network: "),
        (["--branch", "a..b", *CODER], "git allows no branch called 'a..b'"),
        (["--push", "nowhere", *CODER], "has no remote 'nowhere'"),
        (["--copy", ".env", *CODER], "has no untracked file .env"),
        (["--check", " ", *CODER], "--check: it must not be empty"),
        (["--", "no-such-program"], "The command: 'no-such-program' cannot be started"),
        ([], "Give one coder"),
        (["sh", "code.sh"], "command goes after `--`"),
    ],
)
def test_a_mistake_is_named_by_its_flag(night, flags, message):
    night.begin()
    night.list("a")

    done = night.backlog(night.tasks, *flags)

    assert done.returncode and message in done.stderr and "yaml" not in done.stderr and "Started" not in done.stderr


@pytest.mark.slow
def test_checks_that_fail_at_the_start_leave_every_change_open(night):
    night.begin()
    night.list("a")

    outcome = outcome_of(night.backlog(night.tasks, "--check", "false", "--json", *CODER), 1)

    assert outcome["error"]["code"] == "checks_failed" and [each["status"] for each in outcome["changes"]] == ["open"]
    assert "itself, \\`false\\` exited with code 1" in night.stack.cli("run", "report", outcome["run"]).stdout


@pytest.mark.slow
def test_a_terminal_has_a_live_line_for_each_change(night):
    night.begin()
    night.list("first", {"id": "second", "title": "Keep [bold]this\x07", "after": ["first"]})
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "agents_run", "backlog", night.tasks, "--", "sh", "-c", f"sleep 1; {ADDS_A_FILE}"]
    env, shown = os.environ | {"TERM": "xterm", "COLUMNS": "100", "NO_COLOR": "1"}, b""

    with subprocess.Popen(command, cwd=night.project, env=env, stdout=subprocess.DEVNULL, stderr=theirs) as process:
        os.close(theirs)
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                shown += data

    lines = [" ".join(line.split()) for line in re.sub(r"\x1b\[\d*m", "", shown.decode()).splitlines()]
    assert process.returncode == 0 and any("first coding" in line for line in lines) and b"\x07" not in shown
    assert any("second waiting Keep [bold]this" in line for line in lines) and "first: landed as" in shown.decode()


@pytest.mark.slow
def test_a_person_can_look_around_in_a_failed_changes_clone(night):
    night.begin()
    night.list("a")
    night.backlog(night.tasks, "--run", night.run, "--check", "[ ! -e a.txt ]", "--rounds", "1", *CODER)

    done = night.cli("shell", night.run, "a", "--", "sh", "-c", "pwd; cat a.txt; touch mine")

    assert done.stdout == f"{night.project}\na\n", done.stderr
    assert night.git("status", "--porcelain") == "" and night.leftovers() == [f"refs/felix/{night.run}/a"]


@pytest.mark.slow
def test_the_example_lands_every_rule_in_a_real_package(night):
    example = Path(__file__).parents[2] / "examples/backlog/run"

    done = subprocess.run([example, night.project], capture_output=True, text=True)

    assert done.returncode == 0 and done.stdout.startswith("9 of 9 changes landed"), done.stderr
    night.branch = night.git("branch", "--list", "--format=%(refname:short)", "felix/*")
    assert "strict=False" in night.git("diff", "main", night.branch) and len(night.trailers()) == 9


def test_a_coder_and_a_check_may_be_scripts_outside_the_repository(night):
    night.begin()
    (night.project / "README").write_text("Edited.\n")
    night.list("a")
    (night.folder / "code.py").write_text("open('made', 'w')\n")
    (night.folder / "check.sh").write_text("grep Hello README\n")

    done = night.backlog(night.tasks, "--check", "sh ../check.sh", "--json", "--", "python", "../code.py")

    assert "made" in night.files(outcome_of(done)["branch"]) and "uncommitted edits of README." in done.stderr

"""The sets `shell`, `python` and `terminal`, as a model uses them."""

import json

import pytest

from agents_run.tools.shell import JOBS
from tests.sandbox.conftest import git, repository, running
from tests.support.waiting import until

PACKAGE = {
    "pyproject.toml": '[project]\nname = "till"\nversion = "1"\n[tool.pytest.ini_options]\npythonpath = ["src"]\n',
    "src/till/__init__.py": "def total(prices):\n    return sum(prices[1:])\n",
    "tests/test_till.py": "from till import total\n\ndef test_total():\n    assert total([2, 3]) == 5\n",
    ".gitignore": "__pycache__\n",
}


async def test_a_model_fixes_a_failing_test(shop):
    repository(shop.project, **PACKAGE)
    shop.hire("shell", "workspace")
    test = ("exec", {"command": "pytest -q"})

    red, _, _, green, _ = await shop.play(
        test,
        ("read", {"path": "src/till/__init__.py"}),
        ("edit", {"path": "src/till/__init__.py", "old": "prices[1:]", "new": "prices"}),
        test,
        ("exec", {"command": "git commit -qam 'Count the first price'"}),
    )

    assert "assert 3 == 5" in red and red.endswith("[Exit code 1.]")
    assert "1 passed" in green and green.endswith("[Exit code 0.]")
    assert git(shop.project, "show", "--format=%s", "--name-only").split("\n\n") == [
        "Count the first price",
        "src/till/__init__.py",
    ]
    calls = await shop.records("tool_call")
    assert [(each["by"], each["tool"]) for each in calls] == [
        ("ada", each) for each in ("exec", "read", "edit", "exec", "exec")
    ]
    assert calls[0]["result"] == red


async def test_output_is_text_whatever_bytes_were_printed(shop):
    said = await shop.bash(
        r"printf '\033[31mred\033[0m\n10%%\r100%%\r\n\377\0\a'; echo problem >&2; exit 3", "kill -SEGV $$"
    )

    assert said == ["red\n100%\n\ufffd\ufffd\ufffdproblem\n[Exit code 3.]", "[Killed by SIGSEGV.]"]


async def test_long_output_keeps_its_end_and_the_rest_can_be_paged(shop):
    [said] = await shop.bash("seq 20000")

    assert said.startswith("1\n2\n") and said.endswith("20000\n[Exit code 0.]") and "output_page" in said


async def test_a_variable_is_inherited_only_if_it_is_named(shop, monkeypatch):
    monkeypatch.setenv("COLOUR", "teal")
    monkeypatch.setenv("SHAPE", "round")

    assert await shop.bash('echo "$COLOUR/$SHAPE"', env=["COLOUR"]) == ["teal/\n[Exit code 0.]"]


async def test_a_login_shell_finds_the_same_programs(shop):
    plain, login = await shop.bash("command -v pytest", "bash -lc 'command -v pytest' 2>/dev/null")

    assert plain == login and plain.startswith("/")


async def test_the_workspaces_own_environment_comes_first_once_there_is_one(shop):
    said = await shop.bash("python -m venv --without-pip .venv", 'echo "$(command -v python) $VIRTUAL_ENV"')

    assert said[1].startswith(f"{shop.project}/.venv/bin/python {shop.project}/.venv\n")


async def test_placeholders_are_in_the_way_of_no_everyday_git_command(shop):
    repository(shop.project, notes="One.\n")
    shop.hire("shell")
    work = "echo Two. >>notes; touch new; git stash -qu && git stash pop -q && git clean -qfd && git status -s"

    first, _, second = await shop.play(
        ("exec", {"command": work}),
        lambda _: git(shop.project, "clean", "-fd") or ("exec", {"command": "git add -A && git commit -qm Two"}),
        ("exec", {"command": "git ls-files"}),
    )

    assert first == " M notes\n[Exit code 0.]" and second == "notes\n[Exit code 0.]"
    assert sorted(each.name for each in shop.project.iterdir()) == [".git", "notes"]


@pytest.mark.parametrize("allowed", [True, False])
async def test_unix_sockets_can_be_allowed(shop, allowed):
    manager = "python -c 'import multiprocessing as m; print(m.Manager().list([42]))'"

    [said] = await shop.bash(manager, sandbox={"unix_sockets": allowed})

    assert said.startswith("[42]") if allowed else "Operation not permitted" in said


async def test_a_job_can_be_read_waited_for_and_killed(shop, sleeper):
    shop.hire("shell")

    said = await shop.play(
        (
            "exec",
            {
                "command": "echo one; touch ready; until [ -e go ]; do sleep .01; done; echo two; exit 4",
                "background": True,
            },
        ),
        ("exec", {"command": "until [ -e ready ]; do sleep .01; done"}),
        ("job_output", {"job": 1}),
        ("exec", {"command": "touch go"}),
        ("job_output", {"job": 1, "wait_s": 60}),
        ("exec", {"command": f"{sleeper} & {sleeper}", "background": True}),
        lambda _: until(lambda: len(running(sleeper)) == 2, "both run") and ("job_kill", {"job": 2}),
        lambda _: until(lambda: not running(sleeper), "both are dead") and ("job_output", {"job": 3}),
    )

    assert said[0] == "Started job 1." and said[2] == "one\n[Still running.]" and said[4] == "two\n[Exit code 4.]"
    assert said[6] == "[Killed: you stopped it.]" and "there is no job 3" in said[7]


async def test_jobs_are_limited(shop, sleeper):
    shop.hire("shell", limits={"turns": 30})

    *started, refused = await shop.play(*[("exec", {"command": sleeper, "background": True})] * (JOBS + 1))

    assert started[-1] == f"Started job {JOBS}." and refused.startswith("rate_limited")


async def test_a_server_that_one_call_starts_answers_the_next(shop):
    (shop.project / "index.html").write_text("Served.")

    said = await shop.bash(
        "python -m http.server 8000 &", "curl -s --retry 30 --retry-delay 1 --retry-connrefused localhost:8000"
    )

    assert "Served." in said[1]


async def test_a_call_passes_the_governor(shop):
    shop.hire("shell", "python", deny=["python*"], limits={"tool_calls": 3})

    said = await shop.play(
        ("python", {"code": "open('made', 'w')"}),
        ("exec", {"command": "a\0b"}),
        ("exec", {"command": "true"}),
        ("exec", {"command": "touch made"}),
    )

    assert [each.partition(":")[0] for each in said] == [
        "permission_denied",
        "invalid_arguments",
        "[Exit code 0.]",
        "rate_limited",
    ]
    assert len(await shop.records("tool_call")) == 4 and not (shop.project / "made").exists()


def cell(code, **more):
    return "python", {"code": code} | more


async def test_an_interpreter_keeps_its_state_and_each_name_is_its_own(shop):
    (shop.project / "birds.py").write_text("HERONS = 20")
    (shop.project / "json.py").write_text("raise SystemExit")
    shop.hire("python")

    said = await shop.play(
        cell("import asyncio, birds\nn = birds.HERONS\nprint('héron')"),
        cell("def more():\n    return n / 0\nmore()"),
        cell("await asyncio.sleep(0, n + 1)"),
        cell("n", name="other"),
        cell("input()"),
        cell("def broken(:"),
        cell("exit(3)"),
        cell("n = n * 2"),
        cell("n"),
        cell("n", restart=True),
    )

    assert said[0] == "héron" and said[2] == "21" and said[7:9] == ["[No output.]", "40"]
    assert "return n / 0" in said[1] and said[1].endswith("ZeroDivisionError: division by zero")
    for index, error in {3: "NameError", 4: "EOFError", 5: "SyntaxError", 6: "SystemExit", 9: "NameError"}.items():
        assert error in said[index]


async def test_a_cell_that_runs_too_long_is_interrupted_and_one_that_will_not_stop_is_killed(shop):
    shop.hire("python")

    _, gentle, kept, firm, lost, crashed, fresh = await shop.play(
        cell("import os, signal; n = 7"),
        cell("while True: pass", timeout_s=0.5),
        cell("n"),
        cell("signal.signal(signal.SIGINT, signal.SIG_IGN)\nwhile True: pass", timeout_s=0.5),
        cell("n"),
        cell("import os; os.abort()"),
        cell("1 + 1"),
    )

    assert "Its variables are kept" in gentle and kept == "7"
    assert "its variables are lost" in firm and "NameError" in lost
    assert "its variables are lost. Killed by SIGABRT." in crashed and fresh == "2"


async def test_python_and_terminals_are_in_the_sandbox_too(shop):
    (diary := shop.folder / "diary").write_text("Private.")
    shop.hire("python", "terminal")

    said = await shop.play(
        cell(f"open({str(diary)!r})"),
        ("terminal_open", {"command": f"cat {diary}", "columns": 400, "wait_for": "never", "wait_s": 60}),
    )

    assert all("No such file" in each for each in said)


def typed(text="", until="", **more):
    return "terminal_write", {"terminal": 1, "text": text, "wait_for": until, "wait_s": 60} | more


async def test_a_model_drives_python_through_a_terminal(shop):
    shop.hire("terminal")

    opened, summed, _, interrupted, _, sized, listed, left, late, _, none = await shop.play(
        ("terminal_open", {"command": "python -i", "wait_for": ">>> ", "wait_s": 60}),
        typed("6 * 7\n", "42\n>>>"),
        typed("import os, time; print('as' + 'leep'); time.sleep(600)\n", "asleep"),
        typed(keys=["Ctrl-C"], until="KeyboardInterrupt\n>>>"),
        ("terminal_resize", {"terminal": 1, "rows": 40, "columns": 90}),
        typed("tuple(os.get_terminal_size())\n", "40)\n>>>"),
        ("terminal_list", {}),
        typed(keys=["Ctrl-D"], until="never"),
        typed("1\n"),
        ("terminal_close", {"terminal": 1}),
        ("terminal_list", {}),
    )

    assert opened.startswith("Python 3") and "Running." in opened
    assert ">>> 6 * 7\n42\n>>>" in summed and "KeyboardInterrupt" in interrupted and "(90, 40)" in sized
    assert listed.startswith("1: python -i (Running.") and left.endswith("Exit code 0.]")
    assert "Its program has ended" in late and none == "[No terminal is open.]"


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        (r"old\033[2J\033[2;3H\033[1;32m鷺 here\033[0m\033[1;1Htop", "top\n  鷺 here"),
        (r"1\n2\n3\n4\n5", "1\n2\n3\n4\n5"),
        (r"wrong\rright\033]0;a title\007\033[?1049;9999z", "right"),
    ],
)
async def test_the_screen_is_what_a_person_would_see_with_what_scrolled_off(shop, printed, shown):
    shop.hire("terminal")
    opening = {
        "command": f"printf {json.dumps(printed, ensure_ascii=False)}",
        "rows": 3,
        "wait_for": "never",
        "wait_s": 60,
    }

    [said] = await shop.play(("terminal_open", opening))

    assert said.rpartition("\n")[0] == shown


async def test_a_terminal_that_floods_is_bounded_and_closing_one_ends_its_jobs(shop, sleeper):
    shop.hire("terminal")

    said = await shop.play(
        ("terminal_open", {"wait_s": 0}),
        typed(f"{sleeper} & yes\n", "y\ny\ny\n"),
        lambda _: until(lambda: running(sleeper), "it runs") and ("terminal_close", {"terminal": 1}),
        lambda _: until(lambda: not running(sleeper), "it is dead") and None,
    )

    assert len(said[1]) < 2_000 and said[2] == "Closed terminal 1."

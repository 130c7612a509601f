"""Command agents in version 2, `exec --sandbox` and `agents-run shell`."""

import asyncio
import json
import os
import pty
import select
import subprocess
import sys

import pytest
import uvloop

from felix_agents import Refused
from tests.sandbox.conftest import MODEL
from tests.support.provider import Reply

CALL = """curl -s "$ANTHROPIC_BASE_URL/v1/messages" -H "x-api-key: $ANTHROPIC_API_KEY" \
-H 'content-type: application/json' \
-d '{"model": "claude-sonnet-4-6", "max_tokens": 50, "messages": [{"role": "user", "content": "Hello."}]}'"""


@pytest.mark.parametrize("sandbox", [True, False])
async def test_a_command_inherits_what_it_names_is_its_own_agent_and_pays_through_the_proxy(shop, monkeypatch, sandbox):
    model = shop.provider(lambda _: Reply("A heron."))
    for name, value in {"FELIX_PROXY_ANTHROPIC_URL": model.url, "COLOUR": "teal", "SHAPE": "round"}.items():
        monkeypatch.setenv(name, value)
    script = f"""{CALL}; echo "$COLOUR/$SHAPE"; env | grep -c scripted-key; grep -c 'Do it' "$FELIX_TASK_FILE"
    agents-tool board put "$FELIX_RUN" shared/seen heron
    agents-tool agent add "$FELIX_RUN" accomplice --role operator"""

    said = await shop.command_says(script, env=["COLOUR"], sandbox=sandbox)

    assert "A heron." in said and "teal/\n0\n1\n" in said
    assert model.requests[0].headers["x-api-key"] == "scripted-key-0123456789"
    [call], [refusal] = await shop.records("model_call"), await shop.records("refused")
    assert (call["by"], [call["task"]]) == ("ada", await shop.done())
    assert (await (await shop.operator()).board_get("shared/seen")).author == "ada"
    assert (refusal["by"], refusal["command"]) == ("ada", "agent_add")


async def test_version_1_runs_a_command_as_it_always_has_unless_it_asks_for_the_sandbox(shop, monkeypatch):
    monkeypatch.setenv("SHAPE", "round")
    (shop.folder / "beside").write_text("free")
    script = 'echo "$SHAPE/$(cat beside 2>/dev/null)"'
    agents = {
        name: {"command": ["sh", "-c", script]} | more for name, more in {"old": {}, "new": {"sandbox": True}}.items()
    }
    shop.write(version=1, pattern="parallel", agents=agents)

    assert (await shop.go("Go.")).split() == ["##", "old", "round/free", "##", "new", "/"]
    assert "Version 1 runs a command with no sandbox, so old can" in shop.cli("check", shop.file).stderr


async def test_a_swarm_runs_on_uvloop_as_in_a_web_app(shop):
    commands = {name: {"command": ["echo", name], "sandbox": name == "inside"} for name in ("plain", "inside")}
    shop.write(pattern="parallel", agents=commands | {"ada": {"model": MODEL, "tools": ["shell", "terminal"]}})
    calls = [("exec", {"command": "echo shell"}), ("terminal_open", {"command": "echo tty", "wait_for": "tty"})]
    shop.provider(lambda request: Reply(" ".join(request.tool_results)) if request.turn else Reply(calls=calls))

    said = (await asyncio.to_thread(uvloop.run, shop.go("Go."))).split()

    assert [said.count(word) for word in ("plain", "inside", "shell", "tty")] == [2, 2, 1, 1]


async def test_a_program_that_the_sandbox_hides_says_how_to_show_it(shop):
    (shop.folder / "work").write_text(f"#!{shop.folder}/shell\necho ran\n")
    (shop.folder / "work").chmod(0o755)
    (shop.folder / "shell").symlink_to("/bin/sh")
    shop.write(agents={"ada": {"command": ["./work"]}})
    with pytest.raises(Refused, match=r"sandbox\.read"):
        await shop.go("Go.")

    shop.write(agents={"ada": {"command": ["./work"], "sandbox": {"read": ["shell"]}}})
    assert await shop.go() == "ran\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"sandbox": "strict"}, "must be true, false, or a mapping"),
        ({"sandbox": {"network": ["https://example.org/simple"]}}, "give only the host"),
        ({"sandbox": {"netwrk": []}}, "network"),
        ({"sandbox": {"memory": 512}}, "with its unit"),
        ({"sandbox": {"read": ["absent"]}}, "does not exist"),
        ({"env": ["ANTHROPIC_API_KEY"]}, "could spend outside the budget"),
        ({"env": ["FELIX_TOKEN"]}, "the runner's own"),
        ({"grants": {"lease.take": ["src/*.py"]}}, "only whole folders"),
        ({"host": "codex"}, "exactly one of"),
        ({"command": None, "host": "codex", "model": "gpt-4.1"}, "`settings: {model: NAME}`"),
        ({"command": "pytest -q"}, "the program, and then each argument"),
        ({"env": {"CI": 1}}, "the names of variables"),
        ({"sandbox": {"network": True}}, "every public host"),
        ({"command": None, "function": "os:getcwd", "sandbox": True}, "make it a `command`"),
        ({"command": None, "host": "codex", "settings": {"temperature": 1}}, "`model` and `args`"),
        ({"command": None, "host": "codex", "tools": ["shell"]}, "only to an agent with a `model`"),
    ],
)
async def test_check_refuses_what_cannot_be_kept(shop, spec, problem):
    shop.write(agents={"ada": {"command": ["cat"]} | spec})

    done = shop.cli("check", shop.file)

    assert done.returncode == 1 and problem in done.stderr and "swarm.yaml, line" in done.stderr


@pytest.mark.parametrize(("model", "warned"), [("my-model", True), ("gpt-4.1", False), ("alias", False)])
async def test_check_warns_of_a_hosts_model_that_a_budget_would_refuse(shop, monkeypatch, model, warned):
    (programs := shop.folder / "bin").mkdir()
    (programs / "codex").touch(0o755)
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    shop.write(budget=1, agents={"ada": {"host": "codex", "settings": {"model": model}}})

    warnings = json.loads(shop.cli("check", shop.file, "--json").stdout)["warnings"]

    assert ["no known price" in each for each in warnings] == [True] * warned


async def test_check_warns_that_the_environment_that_runs_felix_is_read_only(shop):
    (shop.project / ".venv").symlink_to(sys.prefix)
    shop.hire("shell")

    assert "Felix runs from it" in shop.cli("check", shop.file).stderr


async def test_lease_run_in_a_command_says_at_once_why_it_cannot_work(shop):
    assert "Post the task with the leases" in await shop.command_says('agents-tool lease run "$FELIX_RUN" a -- true')


async def test_exec_says_how_to_list_this_machine(shop, run, monkeypatch):
    monkeypatch.setenv("FELIX_TOKEN", await run.token("ada"))

    done = shop.cli("exec", "--sandbox", "--network", "localhost:81", "--until-idle", "--", "cat", cwd=shop.project)

    assert done.returncode == 1 and "as in 127.0.0.1:81" in done.stderr


async def test_check_is_silent_on_version_2s_defaults(shop):
    shop.write(budget=1, agents={"ada": {"command": ["cat"]}})

    assert json.loads(shop.cli("check", shop.file, "--json").stdout)["warnings"] == []


async def test_exec_confines_a_command_to_its_folder_and_hides_its_token_file(shop, run, monkeypatch):
    site, other = shop.site(index="Listed."), shop.site(index="Reached.")
    (shop.folder / "beside").write_text("Private.")
    (shop.project / "token").write_text(await run.token("ada"))
    await run.operator.task_post([{"id": "job", "title": "Job", "body": "a body"}])
    monkeypatch.delenv("FELIX_TOKEN")
    monkeypatch.setenv("COLOUR", "teal")
    script = f"""cat >made; cat ../beside token; curl -s {site.url} {other.url}
    echo "$COLOUR ${{ANTHROPIC_BASE_URL:+proxied}}"
    agents-tool board put "$FELIX_RUN" shared/seen heron >/dev/null"""
    options = [
        "--sandbox",
        "--network",
        site.host,
        "--env",
        "COLOUR",
        "--token-file",
        "token",
        "--until-idle",
        "--json",
    ]

    done = shop.cli("exec", *options, "--", "sh", "-c", script, cwd=shop.project)

    assert json.loads(done.stdout) == {"succeeded": 1}, done.stderr
    assert (await run.operator.task_wait("job", 0))[0].result == "Listed.teal proxied\n"
    assert (shop.project / "made").read_text() == "a body" and (
        await run.operator.board_get("shared/seen")
    ).author == "ada"


async def test_a_sandboxs_options_need_the_sandbox(shop):
    done = shop.cli("exec", "--network", "example.org", "--", "cat")

    assert done.returncode == 2 and "--network applies only with --sandbox" in done.stderr


@pytest.fixture
async def task(shop):
    (shop.folder / "diary").write_text("Private.")
    await shop.bash("echo left >src/note", grants={"lease.take": ["src/**"]})
    return (await shop.done())[0]


@pytest.mark.slow
async def test_a_person_gets_the_tasks_sandbox_and_folder(shop, task):
    done = shop.cli("shell", shop.run, task, input="pwd; cat src/note ../diary; touch top src/mine; env; exit 7")

    assert (
        done.returncode == 7 and done.stdout.startswith(f"{shop.project}\nleft\n") and "FELIX_TOKEN" not in done.stdout
    )
    assert "No such file" in done.stderr and "Read-only" in done.stderr and (shop.project / "src/mine").exists()
    report = json.loads(shop.cli("shell", shop.run, task, "--json", "--", "cat", "src/note").stdout)
    assert (report["agent"], report["writable"], report["stdout"]) == ("ada", [f"{shop.project}/src"], "left\n")
    assert "has no task" in shop.cli("shell", shop.run, "absent").stderr


async def test_a_persons_shell_is_a_terminal_of_its_own(shop, task):
    master, slave = pty.openpty()
    command = [sys.executable, "-m", "agents_run", "shell", shop.run, task]

    def read_until(text):
        shown = b""
        while text not in shown:
            assert select.select([master], [], [], 60)[0], shown
            shown += os.read(master, 4096)

    with subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave) as person:
        try:
            os.write(master, b"test -t 0 && sh -c 'echo $((6 * 7)) asleep; exec sleep 600'\n")
            read_until(b"42 asleep")
            os.write(master, b"\x03")
            read_until(b"^C")
            os.write(master, b"exit 5\n")
            assert person.wait(60) == 5
        finally:
            person.kill()
            os.close(master)
            os.close(slave)

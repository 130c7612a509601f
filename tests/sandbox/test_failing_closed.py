"""Where the sandbox does not work, nothing runs."""

import json
import os

import pytest

from felix_agents import Refused, connect_admin

APPARMOR = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1\n"
NO_NAMESPACES = "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\nexit 1\n"
NO_WALLS = '#!/bin/sh\n[ "$1" = --help ] && exit\nwhile [ "$1" != -- ]; do shift; done\nshift\nexec "$@"\n'
AGENTS = {
    "command": {"command": ["touch", "project/ran"]},
    "shell": {"model": "anthropic:claude-sonnet-4-6", "tools": ["shell"]},
    "browser": {"model": "anthropic:claude-sonnet-4-6", "tools": ["browser"]},
}


@pytest.fixture
def bwrap(tmp_path_factory, monkeypatch):
    def install(script):
        program = tmp_path_factory.mktemp("programs") / "bwrap"
        if script:
            program.write_text(script)
            program.chmod(0o755)
        monkeypatch.setenv("FELIX_BWRAP", str(program))

    return install


@pytest.mark.parametrize(
    ("script", "kind", "mend"),
    [
        *((None, kind, "apt install bubblewrap") for kind in AGENTS),
        (APPARMOR, "command", "bwrap-userns-restrict"),
        (NO_NAMESPACES, "command", "namespace"),
        (NO_WALLS, "command", "could read a hidden file and write outside its workspace and connect to this machine"),
    ],
    ids=[*AGENTS, "apparmor", "no namespaces", "no walls"],
)
async def test_a_swarm_does_not_start_and_says_how_to_mend_it(shop, bwrap, script, kind, mend):
    bwrap(script)
    shop.write(agents={"ada": AGENTS[kind]})
    shop.script()

    with pytest.raises(Refused, match=mend) as refusal:
        await shop.go("Do it.")

    assert refusal.value.code == "sandbox_unavailable" and "sandbox: false" in refusal.value.message
    assert not shop.model.requests and not list(shop.project.iterdir())
    async with connect_admin(shop.stack.home.admin_token("default")) as admin:
        assert shop.run not in str(await admin.run_list())


async def test_exec_claims_nothing(shop, bwrap, run):
    bwrap(None)
    await run.operator.task_post([{"id": "job", "title": "Job"}])
    token = (await run.operator.agent_add("ada", "worker"))["token"]

    done = shop.cli(
        "exec", "--sandbox", "--json", "--", "touch", "ran", cwd=shop.project, env=os.environ | {"FELIX_TOKEN": token}
    )

    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (1, "sandbox_unavailable")
    assert not await run.records("task_claimed") and not list(shop.project.iterdir())


async def test_only_sandbox_false_runs_without_one(shop, bwrap):
    bwrap(None)

    assert await shop.command_says("echo free >outside; cat outside", sandbox=False) == "free\n"


async def test_a_bubblewrap_that_an_agent_could_have_written_is_not_run(shop, monkeypatch):
    shop.write(agents={"ada": AGENTS["command"]})
    (planted := shop.project / "bwrap").write_text(f"#!/bin/sh\ntouch {shop.folder}/ran\n")
    planted.chmod(0o755)
    monkeypatch.setenv("FELIX_BWRAP", str(planted))

    with pytest.raises(Refused, match="where an agent may write"):
        await shop.go("Do it.")

    assert not (shop.folder / "ran").exists()


@pytest.mark.parametrize(("script", "said"), [(None, "apt install bubblewrap"), (APPARMOR, "apparmor_parser -r")])
def test_doctor_gives_the_remedy(stack, bwrap, script, said):
    def finding():
        report = stack.json("doctor", env={"FELIX_BWRAP": os.environ.get("FELIX_BWRAP", "")})
        return next(each for each in report["checks"] if each["check"] == "sandbox")

    assert finding()["status"] == "ok"
    bwrap(script)
    assert finding()["status"] == "warning" and said in finding()["message"]

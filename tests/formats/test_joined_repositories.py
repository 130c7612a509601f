"""What a release's `join` wrote works with every later one. Never regenerate the stored files."""

import base64
import dataclasses
import json
import os
import subprocess
import sysconfig
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from felix_agents import connect
from felix_broker.wire.tokens import find_token, read_token
from felix_mcp.hosts.table import HOSTS
from tests.hosts.conftest import git, repository, snapshot  # noqa: F401
from tests.mcp import host
from tests.support.stack import Stack

RELEASE = Path(__file__).with_name("14fc8ea")
STORED = (RELEASE / "joins.yaml").read_text()


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """The home that those joins were made with."""
    with Stack(tmp_path_factory.mktemp("joins")) as stack:
        stack.unpack(RELEASE / "joins-home.tar.gz")
        running = stack.start()
        # An invite names the ports that the home had, which may be anybody's here.
        for file in stack.home.tokens.rglob("*.token"):
            identity = dataclasses.replace(
                read_token(find_token(file)), url=running.nats_url, http_url=running.http_url
            )
            file.write_text(stack.home.keys().token(identity))
        yield stack


class Joined:
    """One of the stored repositories, put back. `before` is its snapshot without the joins."""

    def __init__(self, stack, root, name):
        places = {
            "<HOME>": stack.home.path,
            "<BIN>": sysconfig.get_path("scripts"),
            "<GATEWAY>": stack.running.http_url,
        }
        text = STORED
        for placeholder, place in places.items():
            text = text.replace(placeholder, str(place))
        stored = yaml.safe_load(text)[name]
        self.stack, self.root, self.run, self.joins = stack, root, stored["run"], stored["joins"]
        git(root, "worktree", "add", "../annex")
        self._put(stored["before"])
        self.before = snapshot(root.parent)
        for versions in stored["ledger"]["files"].values():
            versions |= {
                key: text and base64.urlsafe_b64encode(text.encode()).decode() for key, text in versions.items()
            }
        self._put(stored["written"] | {".git/felix/joins.json": {"mode": "600", "text": json.dumps(stored["ledger"])}})

    def _put(self, files):
        for name, file in files.items():
            path = self.root / name
            path.parent.mkdir(exist_ok=True)
            path.unlink(missing_ok=True)
            if "link" in file:
                path.symlink_to(file["link"])
            else:
                path.write_text(file["text"])
                path.chmod(int(file["mode"], 8))

    def join(self, *more):
        return [
            self.stack.json(
                *("join", self.run, *each["options"].split(), *more),
                cwd=self.root / each["in"],
                env={"GIT_CONFIG_GLOBAL": os.devnull},
            )
            for each in self.joins
        ]

    def read(self, name, form=HOSTS["claude-code"].form):
        return form.read((self.root / name).read_text())

    def shell(self, command, stdin="", folder="."):
        return subprocess.run(command, shell=True, cwd=self.root / folder, input=stdin, capture_output=True, text=True)


@pytest.fixture(params=yaml.safe_load(STORED))
def joined(request, stack, repository):  # noqa: F811
    return Joined(stack, repository, request.param)


@pytest.mark.slow
def test_undo_restores_the_originals(joined):
    joined.join("--undo")

    assert snapshot(joined.root.parent) == joined.before


@pytest.mark.slow
def test_joining_again_keeps_the_invite_gives_a_renamed_hook_its_name_and_can_be_undone(joined):
    invites = {str(file): read_token(find_token(file)).credential for file in joined.stack.home.tokens.rglob("*.token")}

    for answer in joined.join():
        assert (answer["run_created"], answer["invite"]) == (False, invites[answer["token_file"]])

    assert {len(groups) for groups in joined.read(".claude/settings.local.json")["hooks"].values()} == {1}
    assert git(joined.root, "hook", "run", "pre-commit").stderr == "mine ran as pre-commit\n"
    joined.join("--undo")
    assert snapshot(joined.root.parent) == joined.before


def test_joining_again_in_a_planners_worktree_takes_it_off_the_workers_budget(stack, repository):  # noqa: F811
    joined = Joined(stack, repository, "two worktrees and a linked hook")
    del joined.joins[0]

    (planner,) = joined.join()

    helper = joined.read(".claude/settings.local.json")["apiKeyHelper"]
    assert joined.shell(helper, folder="../annex").stdout == Path(planner["token_file"]).read_text()


@pytest.mark.slow
async def test_the_stored_command_lines_serve_tools_and_guard_a_leased_file(joined, monkeypatch):
    present = [each for each in HOSTS.values() if (joined.root / each.file).exists()]
    servers = [joined.read(each.file, each.form)[each.servers_key]["felix"] for each in present]
    ((*program, option, token_file),) = {(server["command"], *server["args"]) for server in servers}
    monkeypatch.setattr(host, "FELIX_MCP", program)
    settings = joined.read(".claude/settings.local.json")
    edit = {"hook_event_name": "PreToolUse", "tool_name": "Write", "tool_input": {"file_path": "till.py"}}
    (joined.root / "till.py").touch()
    git(joined.root, "add", "till.py")

    async with connect(joined.stack.json("agent", "add", joined.run, "rival", "--role", "worker")["token"]) as rival:
        await rival.lease_take([str(joined.root / "till.py")])
        with closing(host.Host(token_file, joined.root)) as window:
            assert (option, window.call("status")["name"]) == ("--token-file", "worker-1")
            hooked = joined.shell(settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"], json.dumps(edit))
            refused = git(joined.root, "commit", "-m", "Take it", check=False)

    assert json.loads(hooked.stdout)["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert (refused.returncode, "till.py: rival holds" in refused.stderr) == (1, True)
    advised = "Run `agents-tool join` again" in git(joined.root, "commit", "-m", "Take it").stderr
    assert advised == os.path.lexists(joined.root / ".git/hooks/pre-commit.before-felix")
    if "apiKeyHelper" in settings:
        assert joined.shell(settings["apiKeyHelper"]).stdout == Path(token_file).read_text()

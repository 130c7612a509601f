import asyncio
import secrets
import subprocess

import pytest

from felix_broker.client.admin import connect_admin
from felix_broker.client.agent import connect
from tests.mcp.host import Host
from tests.mcp.model import Model


def _send(token, op, **arguments):
    async def send():
        async with connect(token, join=False) as agent:
            return await agent.call(op, **arguments)

    return asyncio.run(send())


class Team:
    """A run of its own, whose agents speak through felix-mcp."""

    def __init__(self, stack, folder, **settings):
        self._folder = folder
        self._hosts = []

        async def create():
            async with connect_admin(stack.home.admin_token("default")) as admin:
                run = (await admin.run_create(f"mcp-{secrets.token_hex(4)}", **settings))["run"]
                return await admin.operator_token(run)

        self._operator = asyncio.run(create())

    def operator(self, op, **arguments):
        return _send(self._operator, op, **arguments)

    def unread(self, name):
        """As the broker has it, without a tool call."""
        return _send(self.token_file(name).read_text(), "status")["unread"]

    def post(self, task, **fields):
        self.operator("task_post", tasks=[{"id": task, "title": task, **fields}])

    def task(self, task):
        return self.operator("task_list", tasks=[task])["tasks"][0]

    def records(self, kind):
        return [record for record in self.operator("log_read")["records"] if record["kind"] == kind]

    def token_file(self, name, role="worker"):
        path = self._folder / f"{name}.token"
        if not path.exists():
            path.write_text(self.operator("agent_add", name=name, role=role)["token"])
        return path

    def host(self, name, role="worker", folder=None):
        self._hosts.append(Host(self.token_file(name, role), folder or self._folder))
        return self._hosts[-1]

    def close(self):
        for host in self._hosts:
            host.close()


@pytest.fixture(scope="package")
def new_team(stack, tmp_path_factory):
    teams = []

    def new(on=stack, **settings):
        teams.append(Team(on, tmp_path_factory.mktemp("tokens"), **settings))
        return teams[-1]

    yield new
    for team in teams:
        team.close()


@pytest.fixture(scope="package")
def team(new_team, tmp_path_factory):
    """A planner and a worker for many tests to share, because a process is slow to start."""
    team = new_team(goal='Review "everything".\n' + "\x01" * 2_000)
    team.repository, team.worktree = tmp_path_factory.mktemp("repository"), tmp_path_factory.mktemp("worktree")
    (team.repository / "src").mkdir()
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (["init"], ["commit", "--allow-empty", "-m", "Start"], ["worktree", "add", "-d", team.worktree]):
        subprocess.run([*git, *command], cwd=team.repository, check=True, capture_output=True)
    team.lead = team.host("lead", "planner", team.repository)
    team.worker = team.host("w1", folder=team.repository / "src")
    return team


@pytest.fixture
async def new_model():
    models = []

    def new(token):
        models.append(Model(token))
        return models[-1]

    yield new
    for model in models:
        await model.callers.leave()

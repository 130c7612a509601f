import asyncio
import secrets

import pytest

pytest.register_assert_rewrite("tests.mcp.host")

from broker.client.admin import connect_admin  # noqa: E402
from broker.client.agent import connect  # noqa: E402
from tests.mcp.host import Host  # noqa: E402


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
        async def send():
            async with connect(self._operator, join=False) as operator:
                return await operator.call(op, **arguments)

        return asyncio.run(send())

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

    def host(self, name, role="worker"):
        self._hosts.append(Host(self.token_file(name, role)))
        return self._hosts[-1]

    def close(self):
        for host in self._hosts:
            host.close()


@pytest.fixture(scope="module")
def new_team(stack, tmp_path_factory):
    teams = []

    def new(on=stack, **settings):
        teams.append(Team(on, tmp_path_factory.mktemp("tokens"), **settings))
        return teams[-1]

    yield new
    for team in teams:
        team.close()

import asyncio
import json
import os
import subprocess
import sys
from contextlib import AsyncExitStack

import pytest

from tests.sandbox.conftest import Workshop, git, repository

ADDS_A_FILE = 'echo "$FELIX_CHANGE" > "$FELIX_CHANGE.txt"'


class Night(Workshop):
    """A backlog of the repository `project`. Its programs can write in `$OUT`, and `wait_for` a file there."""

    def __init__(self, *parts):
        super().__init__(*parts)
        self.out, self.tasks, self.branch = self.folder / "out", self.folder / "tasks.json", f"felix/{self.run}"
        self.out.mkdir()

    def begin(self, **files):
        repository(self.project, **files or {"README": "Hello.\n"})

    def list(self, *changes):
        tasks = [{"id": each} if isinstance(each, str) else each for each in changes]
        self.tasks.write_text(json.dumps([{"title": f"Make {each['id']}"} | each for each in tasks]))

    def shell(self, script):
        return f'OUT="{self.out}"; wait_for() {{ until [ -e "$OUT/$1" ]; do sleep 0.05; done; }}; {script}'

    def agent(self, script, **spec):
        return {"command": ["bash", "-c", self.shell(script)], "sandbox": {"write": [str(self.out)]}} | spec

    def plan(self, coder=ADDS_A_FILE, check="true", jobs=1, spec=None, agents=None, manifest=None, **options):
        if not (self.project / ".git").exists():
            self.begin()
        coder = self.agent(coder) if isinstance(coder, str) else coder
        agents = {"coder": coder | {"count": jobs} | (spec or {})} | (agents or {})
        options = {"tasks": "tasks.json", "check": [self.shell(check)]} | options
        self.write(pattern="backlog", options=options, agents=agents, **manifest or {})

    async def land(self):
        """How each change stands at the end, by its id."""
        async with self.start() as swarm:
            return await self.ended(swarm)

    async def ended(self, swarm):
        await swarm.result()
        self.outcome = await swarm.backlog()
        return {change["id"]: change for change in self.outcome["changes"]}

    async def happens(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.02)

    async def written(self, name):
        await self.happens((self.out / name).exists)

    async def approval(self, swarm, number=1):
        seen = 0
        async for event in swarm.events():
            if (seen := seen + (event.kind == "approval_asked")) == number:
                return await swarm.client.approval_get(event.record["offset"])
        raise AssertionError(await swarm.result())

    def said(self, name):
        return (self.out / name).read_text()

    def git(self, *arguments):
        return git(self.project, *arguments)

    def commit(self, message, folder=None, **files):
        for name, text in files.items():
            ((folder or self.project) / name).write_text(text)
        git(folder or self.project, "add", "--", *files)
        git(folder or self.project, "commit", "--quiet", "--message", message)

    def show(self, path, commit=None):
        return self.git("show", f"{commit or self.branch}:{path}")

    def files(self, commit=None):
        return set(self.git("ls-tree", "-r", "-z", "--name-only", commit or self.branch).split("\0")) - {""}

    def trailers(self, branch=None):
        """The changes on the branch, oldest first."""
        form = "--format=%(trailers:key=Felix-Change,valueonly)"
        return [each.partition("/")[2] for each in self.git("log", "--reverse", form, branch or self.branch).split()]

    def tips(self):
        return self.git("reflog", "--format=%H", self.branch).split()

    def leftovers(self):
        clones = [str(each) for each in (self.project / ".git/felix/backlog").glob("*") if each.is_dir()]
        return [*self.git("for-each-ref", "--format=%(refname)", "refs/felix").split(), *clones]

    def report(self):
        return self.stack.cli("run", "report", self.run).stdout

    def backlog(self, *arguments, cwd=None):
        return self.cli("backlog", *arguments, cwd=cwd or self.project)

    def swarm(self, **env):
        """As a process, with what it prints as JSON on stdout."""
        return subprocess.Popen(
            self.command("--json"), env=os.environ | env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )


def statuses(changes):
    return {name: (change["status"], change["rounds"]) for name, change in changes.items()}


@pytest.fixture
async def night(stack, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}")  # noqa: PTH120
    monkeypatch.setenv("FELIX_HOME", str(stack.home.path))
    (config := tmp_path / "gitconfig").write_text("[user]\nname = Tester\nemail = tester@example.invalid\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("EMAIL", *(f"GIT_{role}_{part}" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL"))):
        monkeypatch.delenv(name, raising=False)
    async with AsyncExitStack() as parts:
        yield Night(stack, tmp_path.resolve(), monkeypatch, parts)

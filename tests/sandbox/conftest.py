import os
import secrets
import subprocess
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import pytest

from tests.support.provider import Reply
from tests.support.site import Site
from tests.swarm.conftest import Bench

MODEL = "anthropic:claude-sonnet-4-6"


class Workshop(Bench):
    """A version 2 manifest, whose workspace is the folder `project` beside it."""

    def __init__(self, *parts):
        super().__init__(*parts)
        self.folder, self.project = self.file.parent, self.file.parent / "project"
        self.project.mkdir()

    def write(self, **manifest):
        super().write(**{"version": 2, "workspace": "project"} | manifest)

    def hire(self, *tools, manifest=None, **spec):
        self.write(agents={"ada": {"model": MODEL, "tools": list(tools)} | spec}, **manifest or {})

    def script(self, *script):
        """Each item is a tool and its arguments, or a function of the results so far that may return one."""
        items = iter(script)

        def respond(request):
            for item in items:
                if call := item(request.tool_results) if callable(item) else item:
                    return Reply(calls=[call])
            return Reply("Done.")

        self.model = self.provider(respond)

    async def play(self, *script):
        """The results, as the model last received them."""
        self.script(*script)
        assert await self.go("Do it.") == "Done."
        return self.model.requests[-1].tool_results

    async def bash(self, *commands, **spec):
        """What each command gives a model with a shell."""
        self.hire("shell", **spec)
        return await self.play(*(("exec", {"command": each}) for each in commands))

    async def command_says(self, script, manifest=None, **spec):
        """All that a command agent prints as it runs this."""
        self.write(agents={"ada": {"command": ["bash", "-c", f"exec 2>&1\n{script}\ntrue"]} | spec}, **manifest or {})
        return await self.go("Do it.")

    def site(self, **pages):
        return self._parts.enter_context(Site(pages))

    def cli(self, *arguments, **options):
        command = [sys.executable, "-m", "agents_run", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.fixture
async def shop(stack, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("FELIX_HOME", str(stack.home.path))
    async with AsyncExitStack() as parts:
        yield Workshop(stack, tmp_path.resolve(), monkeypatch, parts)


@pytest.fixture
def sleeper():
    """A `sleep` command by which its processes can be found, whichever namespace they are in."""
    return f"sleep 600.{secrets.randbelow(10**9):09}"


def running(command):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [file.parent.name] * (file.read_bytes() == command.replace(" ", "\0").encode() + b"\0")
    return found


def git(folder, *arguments):
    identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.invalid"]
    done = subprocess.run(
        ["git", *identity, *map(str, arguments)], cwd=folder, capture_output=True, text=True, check=True
    )
    return done.stdout.strip()


def repository(folder, **files):
    git(folder, "init", "--quiet", "--initial-branch=main")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", "Begin")

import secrets
import sys
from contextlib import AsyncExitStack

import pytest
import yaml

from felix_agents import connect, connect_admin, run_swarm, start_swarm
from tests.support.provider import Provider


class Bench:
    """A manifest, its run on the shared stack, and a scripted API for its models."""

    def __init__(self, stack, folder, monkeypatch, parts):
        self.stack, self.file, self.run = stack, folder / "swarm.yaml", f"run-{secrets.token_hex(4)}"
        self._monkeypatch, self._parts = monkeypatch, parts
        monkeypatch.setenv("FELIX_TOKEN", stack.home.admin_token("default"))

    def write(self, **manifest):
        self.file.write_text(yaml.safe_dump({"version": 1} | manifest, sort_keys=False))

    def provider(self, respond):
        provider = self._parts.enter_context(Provider(respond))
        for name, path in (("ANTHROPIC", ""), ("OPENAI", "/v1")):
            self._monkeypatch.setenv(f"{name}_BASE_URL", provider.url + path)
            self._monkeypatch.setenv(f"{name}_API_KEY", "scripted-key-0123456789")
        return provider

    async def go(self, text=None):
        return (await run_swarm(self.file, text, self.run)).output

    def start(self, text=None):
        return start_swarm(self.file, text, self.run)

    def command(self, *options):
        return [sys.executable, "-m", "agents_run", "swarm", str(self.file), "--run", self.run, *options]

    async def operator(self):
        async with connect_admin(self.stack.home.admin_token("default")) as admin:
            token = await admin.operator_token(self.run)
        return await self._parts.enter_async_context(connect(token, join=False))

    async def records(self, kind=None):
        return [each async for each in (await self.operator()).log() if kind in (None, each["kind"])]

    async def done(self):
        return [each["task"] for each in await self.records("task_done")]


@pytest.fixture
async def bench(stack, tmp_path, monkeypatch):
    async with AsyncExitStack() as parts:
        yield Bench(stack, tmp_path, monkeypatch, parts)

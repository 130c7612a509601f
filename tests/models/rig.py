"""Model agents on a real run, one attempt at a time."""

import itertools
import json

from agents_run.manifest.member import Member
from agents_run.manifest.namespace import Namespace
from agents_run.manifest.schema import Manifest
from agents_run.model.handler import model_handler
from tests.support.provider import Reply

KEY = "a-key-for-tests-0123456789"

_WORKER = """
import asyncio, json, os, sys
from pathlib import Path
from agents_run.manifest.namespace import Namespace
from agents_run.manifest.schema import Manifest
from agents_run.manifest.member import Member
from agents_run.model.handler import model_handler
from felix_agents import connect

async def main():
    tokens, manifest = json.loads(os.environ["FELIX_TOKEN"]), Manifest.model_validate_json(sys.argv[1])
    async with connect(tokens["token"]) as agent, connect(tokens["runtime_token"]) as runtime:
        member = Member(manifest.agents["a"], manifest, Namespace(Path(sys.argv[2])), agent, runtime)
        async with model_handler(member) as handle:
            await handle(await agent.task_claim(wait_s=30))

asyncio.run(main())
"""

_numbers = itertools.count()


def served_by(provider, api):
    """An agent's fields for a provider's name, or for `responses`."""
    if api == "responses":
        return served_by(provider, "openai") | {"api": api}
    at_the_root = api.startswith(("anthropic", "azure", "bedrock", "google"))
    path = "" if at_the_root else f"/{api}" if api in ("groq", "mistral") else "/v1"
    # OpenRouter's names say who made the model.
    return {"model": f"{api}:{'maker/' * (api == 'openrouter')}scripted", "base_url": provider.url + path}


def in_order(*answers):
    """The last answer repeats."""
    script = itertools.chain(answers, itertools.repeat(answers[-1]))
    return lambda request: next(script)


def reads(path):
    return Reply(calls=[("read", {"path": path})])


class Rig:
    def __init__(self, run, folder, provider, price=None, **spec):
        self.run, self.folder, self.provider = run, folder, provider
        self.spec, self.price = spec, price or {"input": 1, "output": 5}

    def manifest(self, **changes):
        agents = {"a": self.spec | changes}
        prices = dict.fromkeys(("scripted", "maker/scripted"), self.price)
        return Manifest(version=1, goal="Count the herons.", prices=prices, agents=agents)

    async def post(self, count=1, **fields):
        await self.run.operator.task_post([{"title": "Survey", "body": "Walk the marsh."} | fields] * count)

    async def member(self, **changes):
        tokens, manifest = await self._tokens(), self.manifest(**changes)
        agent, runtime = await self.run.connect(tokens["token"]), await self.run.connect(tokens["runtime_token"])
        return Member(manifest.agents["a"], manifest, Namespace(self.folder), agent, runtime)

    async def attempt(self, **changes):
        """A new worker takes the task, and hands it back whatever comes of it."""
        member = await self.member(**changes)
        async with model_handler(member) as handle:
            claim = await member.agent.task_claim(wait_s=30)
            try:
                return await handle(claim)
            finally:
                await member.agent.task_release(claim)

    async def spawn(self):
        return self.run.spawn(_WORKER, json.dumps(await self._tokens()), self.manifest().model_dump_json(), self.folder)

    async def _tokens(self):
        return await self.run.operator.agent_add(f"w{next(_numbers)}", "worker")

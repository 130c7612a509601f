"""Both ways to a provider, behind one face: a model agent, and a program's call through the gateway's proxy."""

from contextlib import AsyncExitStack, suppress

import httpx2
import pytest

from agents_run.model import meter
from agents_run.model.handler import model_handler
from agents_run.worker.attempts import BudgetOut
from agents_run.worker.worker import AttemptError
from tests.models.rig import KEY, Rig
from tests.proxy.conftest import _shared, provider, run  # noqa: F401
from tests.support.run import eventually

PATHS = {
    "messages": "anthropic/v1/messages",
    "chat": "openai/v1/chat/completions",
    "responses": "openai/v1/responses",
    "embeddings": "openai/v1/embeddings",
}
MODELS = {"messages": "claude-sonnet-4-6", "chat": "gpt-6.2-sol", "responses": "gpt-6.2-sol"}


def request_body(api, text="Hi.", cap=4_000, **fields):
    said = [{"role": "user", "content": text}]
    if api == "responses":
        return {"model": MODELS[api], "max_output_tokens": cap, "input": said} | fields
    return {"model": MODELS[api], "max_tokens": cap, "messages": said} | fields


class Way:
    def __init__(self, run, provider):  # noqa: F811
        self.run, self.provider = run, provider

    async def charges(self):
        """Each call's cost, and whether that is an estimate."""

        async def none_open():
            return len(await self.run.records("spend_reserved")) == len(await self.run.records("spend_settled"))

        await eventually(none_open, "every call is settled")
        return [(each["microusd"], each["estimate"]) for each in await self.run.records("spend_settled")]

    async def reserved(self):
        return await self.run.records("spend_reserved")


class ThroughTheProxy(Way):
    token = None

    async def post(self, api, body, headers=None):
        self.token = self.token or await self.run.token("w")
        url = f"{self.run.stack.running.http_url}/proxy/{PATHS[api]}"
        async with httpx2.AsyncClient(verify=False, timeout=60) as client:
            return await client.post(url, json=body, headers={"x-api-key": self.token} | (headers or {}))

    async def call(self, api, text="Hi.", cap=4_000, **fields):
        """Whether the budget let it out."""
        return (await self.post(api, request_body(api, text, cap, **{"stream": True} | fields))).status_code != 402


class AsAModelAgent(Way):
    def __init__(self, run, provider, folder, parts):  # noqa: F811
        super().__init__(run, provider)
        self._folder, self._parts, self._workers = folder, parts, {}

    async def call(self, api, text="Hi.", cap=4_000, model=None):
        kind, path = ("anthropic", "") if api == "messages" else ("openai", "/v1")
        spec = {"model": f"{kind}:{model or MODELS[api]}", "base_url": self.provider.url + path}
        spec |= {"limits": {"max_tokens": cap, "turns": 1}} | ({"api": api} if api == "responses" else {})
        rig = Rig(self.run, self._folder, self.provider, **spec)
        if str(spec) not in self._workers:
            member = await rig.member()
            self._workers[str(spec)] = member.agent, await self._parts.enter_async_context(model_handler(member))
        agent, handle = self._workers[str(spec)]
        await rig.post(body=text)
        claim = await agent.task_claim()
        try:
            with suppress(AttemptError):
                await handle(claim)
        except BudgetOut:
            return False
        finally:
            await agent.task_complete(claim)
        return True


@pytest.fixture
def proxy(run, provider):  # noqa: F811
    return ThroughTheProxy(run, provider)


@pytest.fixture(params=["proxy", "model"])
async def way(request, run, provider, tmp_path, monkeypatch):  # noqa: F811
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setattr(meter, "TRIES", 1)
    async with AsyncExitStack() as parts:
        yield (
            ThroughTheProxy(run, provider)
            if request.param == "proxy"
            else AsAModelAgent(run, provider, tmp_path, parts)
        )

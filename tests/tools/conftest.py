from unittest.mock import patch

import pytest

from agents_run.manifest.member import Member
from agents_run.manifest.namespace import Namespace
from agents_run.manifest.schema import Manifest
from agents_run.model.handler import model_handler
from agents_run.worker.worker import AttemptError
from tests.models.rig import KEY
from tests.support.provider import Provider, Reply, Status

_STOPPED = "The script stops here."


class _KilledError(Exception):
    pass


class Bench:
    """One model agent with a claimed task, and a provider whose model makes the calls it is given."""

    def __init__(self, run, folder, provider):
        self.run, self.folder, self.root, self.provider = run, folder, folder / "project", provider
        self.root.mkdir()

    @property
    def listed(self):
        return {tool for request in self.provider.requests for tool in request.tools}

    async def hire(self, servers=None, **spec):
        spec |= {"model": "anthropic:scripted", "base_url": self.provider.url}
        fields = {"version": 1, "workspace": "project", "mcp_servers": servers or {}, "agents": {"ada": spec}}
        manifest = Manifest.model_validate(fields | {"prices": {"scripted": {"input": 1, "output": 5}}})
        added = await self.run.operator.agent_add("ada", "worker")
        agent = await self.run.connect(added["token"])
        runtime = await self.run.connect(added["runtime_token"], join=False)
        self.member = Member(manifest.agents["ada"], manifest, Namespace(self.folder), agent, runtime)
        await self.run.operator.task_post([{"id": "job", "title": "Job"}])
        self.claim = await agent.task_claim()

    async def play(self, *script, resumed=False):
        """Each item is a tool and its arguments, or a function of the results so far that may return one.

        With `resumed`, an earlier attempt got the first call from the model, and this one stops short of the model's
        last word, so that it can be resumed in turn. Returns the results as the provider last received them.
        """
        items, asked = iter(script), len(self.provider.requests)

        def respond(request):
            for item in items:
                if call := item(request.tool_results) if callable(item) else item:
                    return Reply(calls=[call])
            return Status(400, _STOPPED) if resumed else Reply("Done.")

        self.provider.respond = respond
        if not resumed:
            assert await self._attempt() == "Done."
        else:
            if await self.member.runtime.task_steps("job"):
                next(items)
            else:
                await self._die_once_the_reply_is_logged()
            with pytest.raises(AttemptError, match=_STOPPED):
                await self._attempt()
        return self.provider.requests[asked:][-1].tool_results

    async def _attempt(self):
        async with model_handler(self.member) as handle:
            return await handle(self.claim)

    async def _die_once_the_reply_is_logged(self):
        log = self.member.runtime.model_call_log

        async def log_and_die(*arguments, **facts):
            await log(*arguments, **facts)
            raise _KilledError

        with patch.object(self.member.runtime, "model_call_log", log_and_die), pytest.raises(_KilledError):
            await self._attempt()


@pytest.fixture
def bench(run, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with Provider(None) as provider:
        yield Bench(run, tmp_path, provider)

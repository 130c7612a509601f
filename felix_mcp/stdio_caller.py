"""The one agent that a felix-mcp process is. It outlives a broker that is down, and joins once it can."""

import asyncio
import contextlib
import os
from collections.abc import Container

from felix_broker.client.agent import Agent, connect, find_token, read_token
from felix_broker.core.errors import Refused, Unavailable
from felix_mcp import local_stack
from felix_mcp.caller import Caller

# With the longest wait added, this stays under the 60 s after which some hosts give up on a call.
_PATIENCE_S = 8
# Long enough for the session of a killed predecessor to lapse, at the default TTL.
_JOIN_S = 20
_GRANTS_S = 3


def agent_token(token_file: str | None) -> str:
    given = token_file or os.environ.get("FELIX_TOKEN") or os.environ.get("FELIX_TOKEN_FILE") or ""
    if "${" in given:
        variable = given[given.index("${") :].partition("}")[0]
        message = f"The host did not expand {variable}}}. Pass --token-file with the file's full path instead."
        raise Refused("invalid", message)
    token = find_token(token_file)
    if (kind := read_token(token).kind) not in ("agent", "invite"):
        raise Refused("invalid", f"That is the {kind} token. Use the `token` that `agents-tool agent add` printed.")
    return token


class StdioCaller:
    def __init__(self, token: str, *, local: bool = False) -> None:
        """The stack of a `local` token is started if need be, but only at first: a later `down` is somebody's wish."""
        self._may_start_stack = local
        self._token = token
        self._connection = contextlib.AsyncExitStack()
        self._joining: asyncio.Task[Caller | Refused | Unavailable] | None = None
        self._caller: Caller | None = None
        self._grants: Container[str] | None = None
        self._asked_for_grants = asyncio.Event()

    def start(self) -> asyncio.Task[Caller | Refused | Unavailable]:
        """Begins to join, unless that is under way or has succeeded."""
        if self._joining is None or (self._joining.done() and self._caller is None):
            self._asked_for_grants.clear()
            self._joining = asyncio.create_task(self._join())
        return self._joining

    async def caller(self) -> Caller:
        if self._caller is not None:
            return self._caller
        joining = self.start()
        await asyncio.wait([joining], timeout=_JOIN_S)
        if not joining.done():
            raise Refused("held", "Another process is running as this agent. If it has died, try again shortly.")
        if isinstance(outcome := joining.result(), Exception):
            raise outcome
        return outcome

    async def grants(self) -> Container[str] | None:
        with contextlib.suppress(TimeoutError, Refused, Unavailable):
            async with asyncio.timeout(_GRANTS_S):
                if self._caller is not None:
                    await self._ask_for_grants(self._caller.agent)
                else:
                    self.start()
                    await self._asked_for_grants.wait()
        return self._grants

    def cancelled(self, request: str) -> None:
        if self._caller is not None:
            self._caller.receipts.cancelled(request)

    async def leave(self) -> None:
        """Hands back whatever is held."""
        if self._joining is not None:
            self._joining.cancel()
            await asyncio.wait([self._joining])
        await self._connection.aclose()

    async def _join(self) -> Caller | Refused | Unavailable:
        try:
            if self._may_start_stack and not await local_stack.is_listening(read_token(self._token).url):
                await local_stack.start_stack()
            self._may_start_stack = False
            connecting = connect(self._token, join=False, patience_s=_PATIENCE_S, load_texts=False)
            agent = await self._connection.enter_async_context(connecting)
            # Grants come first: joining can take a whole TTL, and the host is waiting for its list of tools.
            await self._ask_for_grants(agent)
            await agent.session.join()
        except (Refused, Unavailable) as failure:
            self._asked_for_grants.set()
            await self._connection.aclose()
            return failure
        self._caller = Caller(agent)
        return self._caller

    async def _ask_for_grants(self, agent: Agent) -> None:
        self._grants = (await agent.status())["grants"]
        self._asked_for_grants.set()

"""A request's part in a turn, in whichever protocol it came: it begins one or finds one, and follows it."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Annotated, Any

from fastapi import Depends
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from agents_run.serving.a2a import HOPS_HEADER
from felix_broker.client import turns
from felix_broker.client.agent import Agent
from felix_broker.client.service_dicts import TurnState
from felix_broker.client.turns import Position, Progress, has_ended
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.names import check_name
from felix_broker.core.requests import TRACEPARENT
from felix_gateway.api.hanging_up import Stream, unless_hung_up
from felix_gateway.auth import Principal
from felix_gateway.backend import Backend
from felix_gateway.errors import TurnRefused, error_body
from felix_gateway.routing import TheBackend

_HOLD_STATUS_S = 5
"""A stream's headers wait this long for the turn to start, so that a refusal has its own status."""
_SILENCE_S = 90
"""After this a plain answer is kept alive with spaces. It is past the time for which a turn waits for a runner."""


class Exchange:
    turn: TurnState
    """As it was last heard of."""

    def __init__(self, backend: Backend, parts: AsyncExitStack, headers: Mapping[str, str]) -> None:
        """`headers` are the request's."""
        self.cancel_after_s: float | None = None
        """If the request ends before its turn, how long somebody has to follow the turn again. None for no limit."""
        self._backend, self._parts, self._origin = backend, parts, _origin(headers)
        self._operator: Agent | None = None
        self._caller: Principal | None = None
        parts.callback(self._abandon)

    @property
    def headers(self) -> dict[str, str]:
        turn = self.turn
        about = {"run": turn["run"], "turn": turn["turn"], "version": turn["version"]}
        return {f"x-felix-{name}": str(value) for name, value in about.items()} | {
            "x-manifest-variant": turn["variant"]
        }

    async def begin(self, caller: Principal, service: str, content: dict[str, Any], **terms: Any) -> None:
        """Nobody could come back for the answer to a request with no thread and no key, so a hang-up cancels it."""
        try:
            service = check_name(service)
        except ValueError:
            raise Refused("not_found", f"There is no service {service[:64]!r}.", {"service": service[:64]}) from None
        if content.get("output_schema") is not None:
            await asyncio.to_thread(_check_schema, content["output_schema"])
        async with self._backend.admin(caller) as admin:
            self.turn = await turns.submit(admin, service, self._origin | content, api_key=caller.api_key, **terms)
        self.cancel_after_s = None if any(terms.get(name) for name in ("thread", "run", "key")) else 0
        await self._enter(caller, self.turn["run"])

    async def find(self, caller: Principal, run: str, number: int, *, cancelling: bool = False) -> str:
        """Gives the thread's service."""
        operator, thread = await self.enter(caller, run)
        if cancelling:
            await operator.call("turn_cancel", turn=number)
        self.turn = (await anext(turns.follow(operator, number))).turn
        return str(thread["service"])

    async def enter(self, caller: Principal, run: str) -> tuple[Agent, dict[str, Any]]:
        """The thread's operator and its summary, if the caller may reach it."""
        async with self._backend.admin(caller) as admin:
            found = await admin.call("thread_find", run=run, api_key=caller.api_key)
        return await self._enter(caller, run), found

    async def follow(self, position: Position | None = None) -> AsyncIterator[Progress]:
        """Raises the error of a turn that has no answer."""
        assert self._operator is not None
        async for progress in turns.follow(self._operator, self.turn["turn"], position):
            self.turn = progress.turn
            self._raise_any_error()
            yield progress

    async def finished(self) -> TurnState:
        async for _ in self.follow():
            pass
        return self.turn

    async def until_started(self, request: Request) -> None:
        async def started() -> None:
            with suppress(TimeoutError):
                async with asyncio.timeout(_HOLD_STATUS_S):
                    async for progress in self.follow():
                        if progress.turn["status"] != "waiting":
                            return

        await unless_hung_up(request.receive, started())

    async def answer(self, request: Request, render: Callable[[TurnState], object]) -> Response:
        """As one JSON value, however long it takes."""

        async def soon() -> None:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SILENCE_S):
                    await self.finished()

        async def kept_alive() -> AsyncGenerator[str, None]:
            try:
                async for _ in self.follow():
                    yield " "
                yield json.dumps(render(self.turn))
            except (Refused, Unavailable) as error:
                yield json.dumps(error_body(request.scope["path"], error))

        await unless_hung_up(request.receive, soon())
        if has_ended(self.turn):
            return JSONResponse(render(self.turn), headers=self.headers)
        return Stream(kept_alive(), self.headers, "application/json")

    def _raise_any_error(self) -> None:
        if error := self.turn["error"]:
            about = {"run": self.turn["run"], "turn": self.turn["turn"], "status": self.turn["status"]}
            raise TurnRefused(error["code"], error["message"], about, self.headers)

    async def _enter(self, caller: Principal, run: str) -> Agent:
        self._caller = caller
        self._operator = await self._parts.enter_async_context(self._backend.operator_of_thread(caller, run))
        return self._operator

    def _abandon(self) -> None:
        if self.cancel_after_s is not None and self._caller and not has_ended(self.turn):
            self._backend.in_background(self._cancel(self._caller, self.cancel_after_s))

    async def _cancel(self, caller: Principal, after_s: float) -> None:
        await asyncio.sleep(after_s)
        with suppress(Refused, Unavailable):
            async with self._backend.operator_of_thread(caller, self.turn["run"]) as operator:
                await operator.call("turn_cancel", turn=self.turn["turn"], unless_followed_s=after_s or None)


async def _exchange(backend: TheBackend, request: Request) -> AsyncIterator[Exchange]:
    async with AsyncExitStack() as parts:
        yield Exchange(backend, parts, request.headers)


AnExchange = Annotated[Exchange, Depends(_exchange)]
"""It lasts until the response has been sent."""


def _origin(headers: Mapping[str, str]) -> dict[str, Any]:
    """Trace Context has a malformed `traceparent` passed over."""
    found: dict[str, Any] = {}
    if re.fullmatch(TRACEPARENT, traceparent := headers.get("traceparent", "")):
        found["traceparent"] = traceparent
    if hops := headers.get(HOPS_HEADER):
        if not re.fullmatch("[0-9]{1,3}", hops):
            raise Refused("invalid", f"{HOPS_HEADER}: it must be a whole number under 1,000.", {"field": HOPS_HEADER})
        found["hops"] = int(hops)
    return found


def _check_schema(schema: dict[str, Any]) -> None:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except (SchemaError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        problem = error.message[:300] if isinstance(error, SchemaError) else "it cannot be read as one"
        raise Refused("invalid", f"The schema for the answer is not a JSON Schema: {problem}.") from None

"""Every request to a provider: reserve its worst case, send it, and log it with its settlement."""

import asyncio
import json
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic_ai import exceptions
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters

from agents_run.member import BudgetOut, Member
from agents_run.model.checks import no_price
from agents_run.model.providers import key_variable, split_model
from agents_run.model.transcript import dump, parts_json
from agents_run.prices import Prices
from agents_run.task_clock import TaskClock
from agents_run.worker import AttemptError
from broker.client.answers import Claim
from broker.client.channel import Answer
from broker.core import limits
from broker.core.errors import Refused

TRIES = 6
FIRST_PAUSE_S = 0.5
LONGEST_PAUSE_S = 60

# For what a provider adds to a request: its chat template, and its own words about tools.
_FRAMING_TOKENS = 1_024
_RESERVE_WAIT_S = 60
_SETTLE_MARGIN_S = 60
_ERROR_CHARS = 1_000


@dataclass(frozen=True)
class Call:
    claim: Claim
    clock: TaskClock
    messages: list[ModelMessage]
    parameters: ModelRequestParameters
    new: list[ModelMessage]
    """Those of the messages that are not on the log yet."""
    meta: dict[str, int]
    follows: int | None = None
    amend: Callable[[ModelResponse], None] = lambda reply: None
    """Changes the reply before it is logged."""


class Meter:
    def __init__(self, member: Member, model: Model, mask: Callable[[str], str]) -> None:
        self._runtime = member.runtime
        self._spec = member.spec
        self._model = model
        self._mask = mask
        self._listing = split_model(member.spec)
        self._name = ":".join(self._listing)
        self._prices = Prices(member.manifest.prices)
        self._logging: set[asyncio.Task[Answer]] = set()

    async def aclose(self) -> None:
        await asyncio.gather(*self._logging, return_exceptions=True)

    async def send(self, call: Call) -> tuple[ModelResponse, int]:
        """The reply, and its record's offset."""
        tries = 0
        while True:
            tries += 1
            try:
                return await self._send_once(call)
            except (exceptions.ModelAPIError, exceptions.UnexpectedModelBehavior) as error:
                if tries == TRIES or not _may_pass(error):
                    raise AttemptError(self._explain(error, tries)) from None
                pause_s = getattr(error, "retry_after", None)
            if pause_s is None:
                pause_s = FIRST_PAUSE_S * 2 ** (tries - 1) * random.uniform(0.5, 1.5)
            await asyncio.sleep(min(pause_s, LONGEST_PAUSE_S))

    async def _send_once(self, call: Call) -> tuple[ModelResponse, int]:
        prompt = dump(call.new, self._mask)
        with call.clock.paused():
            reservation = await self._reserve(call)
        started = time.monotonic()

        async def log(response: str, **facts: Any) -> Answer:
            facts |= {"duration_ms": round((time.monotonic() - started) * 1000), "meta": call.meta}
            logging = asyncio.create_task(
                self._runtime.model_call_log(
                    reservation,
                    self._name,
                    prompt=prompt,
                    response=response,
                    claim=call.claim,
                    follows=call.follows,
                    **facts,
                )
            )
            self._logging.add(logging)
            logging.add_done_callback(self._logging.discard)
            # What was paid for reaches the log even if the attempt is interrupted now.
            return await asyncio.shield(logging)

        try:
            reply = await self._stream(call)
            call.amend(reply)
            response = dump([reply], self._mask)
        except (Exception, asyncio.CancelledError) as error:
            await log(self._text(error), code=_code(error), microusd=0 if _is_free(error) else None)
            raise
        logged = await log(response, **self._usage(reply))
        if not logged["step"]:
            raise AttemptError("The claim on the task ended during a model call.")
        return reply, logged["id"]

    async def _stream(self, call: Call) -> ModelResponse:
        cap = self._spec.limits.max_tokens
        async with self._model.request_stream(call.messages, {"max_tokens": cap}, call.parameters) as stream:
            async for _ in stream:
                pass
        reply = stream.get()
        if reply.state in ("incomplete", "interrupted"):
            raise exceptions.ModelConnectionError(self._name, "The reply was cut off.", phase="read")
        return reply

    async def _reserve(self, call: Call) -> int:
        tools = [(each.name, each.description, each.parameters_json_schema) for each in call.parameters.function_tools]
        # No token is shorter than a byte.
        most_in = len(parts_json(call.messages).encode()) + len(json.dumps(tools)) + _FRAMING_TOKENS
        most_out = self._spec.limits.max_tokens
        microusd = self._prices.worst_case_microusd(*self._listing, most_in, most_out)
        if microusd is None:
            await self._refuse_under_a_money_budget(call.claim)
        # The task's clock ends the request before its reservation can time out.
        timeout_s = min(self._spec.limits.seconds + _SETTLE_MARGIN_S, limits.TIMEOUT_S)
        while True:
            try:
                reservation = await self._runtime.spend_reserve(
                    microusd or 0, most_in + most_out, call.claim.task, timeout_s, _RESERVE_WAIT_S
                )
            except Refused as refusal:
                if refusal.code != "budget_exhausted":
                    raise
                if not refusal.details["may_yet_fit"]:
                    raise BudgetOut(refusal.message) from None
            else:
                return reservation.id

    async def _refuse_under_a_money_budget(self, claim: Claim) -> None:
        """An operator may set one while the swarm runs, after the manifest was checked."""
        get = self._runtime.budget_get
        pots = await asyncio.gather(get(), get(agent=self._runtime.name), get(task=claim.task))
        if any(pot["limit_microusd"] is not None for pot in pots):
            raise AttemptError(no_price(self._listing[1]))

    def _usage(self, reply: ModelResponse) -> dict[str, int]:
        """Without `microusd`, the reservation is charged in full as an estimate."""
        usage = reply.usage
        names = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
        tokens = {name: getattr(usage, name) for name in names}
        if usage.unmeasured_requests or not usage.input_tokens:
            return tokens
        cost = self._prices.cost_microusd(*self._listing, **tokens, cache_write_1h_tokens=usage.cache_write_1h_tokens)
        return tokens | {"microusd": cost or 0}

    def _text(self, error: BaseException) -> str:
        return self._mask(str(error) or type(error).__name__)[:_ERROR_CHARS]

    def _explain(self, error: Exception, tries: int) -> str:
        text = f"{_code(error)}: {self._name} failed{f' {tries} times' if tries > 1 else ''}: {self._text(error)}"
        if isinstance(error, exceptions.ModelAuthenticationError):
            return f"{text}. Check the key in {key_variable(self._spec)}."
        if isinstance(error, exceptions.ModelContextWindowExceededError):
            return f"{text}. Set `history` to `windowed:N` or `summarizing:N`."
        return text


def _status(error: BaseException) -> int | None:
    """The status with which the provider turned the request away, if it did."""
    return error.status_code if isinstance(error, exceptions.ModelHTTPError) and not error.in_stream else None


def _is_free(error: BaseException) -> bool:
    unsent = isinstance(error, exceptions.ModelConnectionError) and error.phase in ("pool", "connect")
    return unsent or _status(error) is not None


def _may_pass(error: Exception) -> bool:
    if isinstance(error, exceptions.ModelQuotaExceededError | exceptions.ModelRequestRejectedError):
        return False
    status = _status(error)
    return status is None or status in (408, 429) or status >= 500


def _code(error: BaseException) -> str:
    if isinstance(error, asyncio.CancelledError):
        return "interrupted"
    if isinstance(error, exceptions.ModelTimeoutError):
        return "timeout"
    if isinstance(error, exceptions.ModelConnectionError):
        return "transport_unavailable"
    if _status(error) == 429:
        return "rate_limited"
    return "provider_error" if isinstance(error, exceptions.AgentRunError) else "internal"

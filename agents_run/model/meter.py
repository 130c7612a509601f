"""A model agent's requests, each through the meter, and tried again while their errors may pass."""

import asyncio
import random
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import httpx2
from pydantic_ai import exceptions
from pydantic_ai.messages import ModelMessage, ModelResponse, ModelResponseStreamEvent
from pydantic_ai.models import Model, ModelRequestParameters

from agents_run.manifest.member import Member
from agents_run.manifest.providers import api_of, key_variable, split_model
from agents_run.manifest.schema import AgentSpec
from agents_run.model.abridging import Abridger, NotAsBefore
from agents_run.model.cloud import uses_cloud_credentials
from agents_run.model.failures import Overflow, Rejected, code_of, is_overflow, is_rejection, may_pass
from agents_run.model.transcript import dump, mend
from agents_run.model.wire import Exchange
from agents_run.spend.bounds import Bounded, bound
from agents_run.spend.charges import Delivery, charge
from agents_run.spend.meter import Meter
from agents_run.spend.prices import Prices
from agents_run.spend.replies import Reading
from agents_run.surrogates import mended
from agents_run.worker.attempts import AttemptError, BudgetOut
from agents_run.worker.task_clock import TaskClock
from felix_broker.client.answers import Claim, Reservation
from felix_broker.client.channel import Answer
from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable

TRIES = 6
FIRST_PAUSE_S = 0.5
LONGEST_PAUSE_S = 60

_RESERVE_WAIT_S = 60
_SETTLE_MARGIN_S = 60
_ERROR_CHARS = 1_000


async def drain(stream: AsyncIterable[object]) -> None:
    async for _ in stream:
        pass


@dataclass(frozen=True)
class Call:
    claim: Claim
    clock: TaskClock
    messages: list[ModelMessage]
    parameters: ModelRequestParameters
    new: list[ModelMessage]
    """Those of the messages that are not on the log yet."""
    meta: Mapping[str, int | str]
    follows: int | None = None
    amend: Callable[[ModelResponse], None] = lambda reply: None
    """Changes the reply before it is logged."""
    read: Callable[[AsyncIterable[ModelResponseStreamEvent]], Awaitable[None]] = drain
    """Reads the stream of each try to its end."""
    abridger: Abridger | None = None
    """For a call that the next one will repeat."""


class MeteredModel:
    def __init__(self, member: Member, model: Model, mask: Callable[[str], str]) -> None:
        self._member = member
        self.mask = mask
        self.meter = Meter(member.runtime)
        self.prices = Prices(member.manifest.prices)
        self._model = model
        self._name = ":".join(split_model(member.spec))

    @property
    def spec(self) -> AgentSpec:
        return self._member.ruled

    async def aclose(self) -> None:
        await self.meter.aclose()

    async def send(self, call: Call) -> tuple[ModelResponse, int]:
        """The reply, and its record's offset. Raises `Overflow`, `BudgetOut` or `AttemptError`."""
        tries = 0
        while True:
            tries += 1
            try:
                return await self._send_once(call)
            except NotAsBefore:
                tries -= 1
                continue
            except (exceptions.ModelAPIError, exceptions.UnexpectedModelBehavior) as error:
                if is_overflow(error):
                    raise Overflow(self._explain(error, 1)) from None
                if tries == TRIES or not may_pass(error):
                    raise (Rejected if is_rejection(error) else AttemptError)(self._explain(error, tries)) from None
                pause_s = getattr(error, "retry_after", None)
            if pause_s is None:
                pause_s = FIRST_PAUSE_S * 2 ** (tries - 1) * random.uniform(0.5, 1.5)
            await asyncio.sleep(min(pause_s, LONGEST_PAUSE_S))

    async def _send_once(self, call: Call) -> tuple[ModelResponse, int]:
        await self._member.policy.until_fresh()
        once = _Try(self, call)
        try:
            reply = await self._stream(call, once)
            if not (reading := once.read()).ended or reply.state in ("incomplete", "interrupted"):
                raise exceptions.ModelConnectionError(self._name, "The reply was cut off.", phase="read")
            mend(reply)
            call.amend(reply)
            response = dump([reply], self.mask)
        except (Exception, asyncio.CancelledError) as error:
            if once.refused is not None:
                raise once.refused from None
            if once.sent is not None:
                await once.log(self._text(error), once.read(), code_of(error))
            raise
        logged = await once.log(response, reading)
        if not logged["step"]:
            raise AttemptError("The claim on the task ended during a model call.")
        once.abridger.keep(call.messages)
        return reply, logged["id"]

    async def _stream(self, call: Call, once: "_Try") -> ModelResponse:
        messages = once.abridger.given(call.messages, lambda some: self._model.prepare_messages(some, call.parameters))
        request = self._model.request_stream(messages, {"max_tokens": self.spec.limits.max_tokens}, call.parameters)
        try:
            async with Exchange(once.admit), request as stream:
                await call.read(stream)
        except httpx2.RequestError as error:
            # An SDK with another HTTP library passes these on unread.
            timed_out = isinstance(error, httpx2.TimeoutException)
            kind = exceptions.ModelTimeoutError if timed_out else exceptions.ModelConnectionError
            raise kind(self._name, str(error) or type(error).__name__) from None
        return stream.get()

    def _text(self, error: BaseException) -> str:
        if isinstance(error, asyncio.CancelledError):
            return "The attempt was interrupted."
        return self.mask(mended(str(error)) or type(error).__name__)[:_ERROR_CHARS]

    def _explain(self, error: Exception, tries: int) -> str:
        text = f"{code_of(error)}: {self._name} failed{f' {tries} times' if tries > 1 else ''}: {self._text(error)}"
        if isinstance(error, exceptions.ModelAuthenticationError):
            if uses_cloud_credentials(self.spec):
                return f"{text}. Check the cloud's credentials, and that they may call this model."
            return f"{text}. Check the key in {key_variable(self.spec)}."
        if self._name.startswith("openrouter:") and "max price" in text.lower():
            return f"{text}. Give the most that you would pay for this model under `prices`."
        return text


class _Try:
    """One try at a call. That is one request, unless the library answers an error with another."""

    def __init__(self, model: MeteredModel, call: Call) -> None:
        self.sent: tuple[Reservation, Bounded, Delivery] | None = None
        self.refused: Exception | None = None
        """Why a request was not let out. The SDK would pass that on as a failure to connect."""
        self.abridger = call.abridger or Abridger(api_of(model.spec))
        self._model, self._call = model, call
        self._prompt = dump(call.new, model.mask)

    async def admit(self, request: httpx2.Request) -> tuple[bytes, Delivery]:
        spec = self._model.spec
        try:
            if self.sent is not None:
                await self.log("The request was changed, and sent again.", self.read(), "provider_error")
            betas = request.headers.get("anthropic-beta", "")
            provider, name = split_model(spec)
            terms = provider, api_of(spec), request.content, self._model.prices
            bounded = bound(*terms, betas=betas, model=name, complete=self.abridger.complete)
            with self._call.clock.paused():
                self.sent = await self._reserve(bounded), bounded, Delivery()
        except Refused as refusal:
            own_fault = refusal.code in ("budget_exhausted", "invalid") or "action" in refusal.details
            self.refused = BudgetOut.of(refusal) or (AttemptError(refusal.message) if own_fault else refusal)
            raise
        except (Unavailable, NotAsBefore) as error:
            self.refused = error
            raise
        return bounded.content, self.sent[2]

    def read(self) -> Reading:
        assert self.sent is not None
        return self.sent[2].read(self.sent[1].api)

    async def log(self, response: str, reading: Reading, code: str | None = None) -> Answer:
        assert self.sent is not None
        (reservation, bounded, delivery), self.sent = self.sent, None
        call = self._call
        facts: dict[str, Any] = {"claim": call.claim, "follows": call.follows, "meta": call.meta, "code": code}
        facts |= charge(bounded, delivery, reading)
        return await self._model.meter.settle(reservation, bounded, self._prompt, response, **facts)

    async def _reserve(self, bounded: Bounded) -> Reservation:
        # The task's clock ends the request before its reservation can time out.
        timeout_s = min(self._model.spec.limits.seconds + _SETTLE_MARGIN_S, limits.TIMEOUT_S)
        while True:
            try:
                return await self._model.meter.reserve(
                    bounded, self._call.claim.task, timeout_s=timeout_s, wait_s=_RESERVE_WAIT_S
                )
            except Refused as refusal:
                if not refusal.details.get("may_yet_fit"):
                    raise

"""What goes into a task and what comes out of it passes the guardrails, whatever kind of agent works on it."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterator, MutableMapping, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from agents_run.manifest.member import Listen, Member
from agents_run.surrogates import mended
from agents_run.tools.flows import file_writers
from agents_run.tools.guards import Blocked, Objection
from agents_run.tools.secrets import Masker
from agents_run.worker.attempts import AttemptError, BudgetOut, CannotWork, Crowded
from agents_run.worker.task_clock import TaskClock
from agents_run.worker.threads import in_own_thread
from felix_broker.client.answers import Claim
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.policy import Guardrail

if TYPE_CHECKING:
    from agents_run.tools.screening import Passage, Screen

_Place = tuple[MutableMapping[str, Any], str]


async def judge(
    member: Member, claim: Claim, clock: TaskClock, guardrail: Guardrail, texts: Sequence[str]
) -> dict[str, Objection]:
    from agents_run.model import judging

    return await judging.judge(member, claim, clock, guardrail, texts)


class Guarded:
    """One agent's handler, with the guardrails around it."""

    def __init__(self, member: Member, listen: Listen | None, passed: dict[str, str]) -> None:
        """`passed` is given each task's body that has been screened, with what became of it."""
        self._member, self._listen, self._passed = member, listen, passed
        spec, manifest = member.spec, member.manifest
        # A mark binds only models, so a swarm without one is spared the commands.
        self._is_marked = bool(spec.command or spec.host) and any(each.model for each in manifest.agents.values())
        box = manifest.sandbox_of(spec)
        self._is_online = box is None or bool(box.network)

    @property
    def is_idle(self) -> bool:
        member = self._member
        has_work = self._is_marked or member.guardrails("input", "output") or self._shortened_s
        return member.policy.is_fresh and not has_work

    @property
    def _shortened_s(self) -> int | None:
        """The policy's time limit, where it is under the one that the agent keeps by itself. A model keeps to both."""
        spec = self._member.spec
        return None if spec.model or (seconds := self._member.ruled.limits.seconds) == spec.limits.seconds else seconds

    async def run(self, handle: Callable[[Claim], Any], claim: Claim) -> Any:
        member = self._member
        await member.policy.until_fresh()
        if member.guardrails("input"):
            await self._screen_input(claim)
        if self._is_marked and self._is_online:
            await member.runtime.call("task_mark", task=claim.task, source=member.queue)
        try:
            async with TaskClock(seconds).running() if (seconds := self._shortened_s) else nullcontext():
                value = await settled(handle(claim))
        except (BudgetOut, CannotWork, Crowded, Refused, Unavailable, Blocked):
            raise
        except Exception as error:
            await self._mark_by_reading(claim)
            raise await self._without_output(claim, error) from None
        await self._mark_by_reading(claim)
        return await self.finish(claim, value)

    async def finish(self, claim: Claim, value: Any) -> Any:
        member, value = self._member, await settled(value)
        await member.policy.until_fresh()
        if member.guardrails("output") and value is not None:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, allow_nan=False)
            (value,) = await self._screen(claim).passed(_passage("output", [mended(text)]))
        if vars(claim).get("is_held_back") and self._listen and not member.turn:
            self._listen(member.agent.name, claim)(value)
        return value

    async def _mark_by_reading(self, claim: Claim) -> None:
        """Nobody sees what a program reads, so it is taken to have read all that it could."""
        if self._is_marked and not self._is_online:
            reading = {"run": True, "queues": file_writers(self._member.manifest)}
            await self._member.runtime.call("task_mark", task=claim.task, source=self._member.queue, reading=reading)

    async def _screen_input(self, claim: Claim) -> None:
        screen, fields, body = self._screen(claim), vars(claim), claim.body
        fields["goal"] = self._member.manifest.goal
        claim.history = [each.copy() for each in claim.history]
        for places, is_earlier in ((list(_asked(claim)), False), (list(_earlier(claim)), True)):
            texts = await screen.passed(_passage("input", [holder[key] for holder, key in places], is_earlier))
            for (holder, key), text in zip(places, texts, strict=True):
                if text != holder[key]:
                    holder[key] = text
                    for stale in (f"{key}_preview", f"{key}_ref"):
                        holder.pop(stale, None)
        await screen.recalled()
        self._passed[body] = claim.body

    async def _without_output(self, claim: Claim, error: Exception) -> Exception:
        """Why an attempt failed is told to a service's caller too, and may quote what the agent wrote."""
        if not self._member.guardrails("output"):
            return error
        passage = _passage("output", [text := mended(str(error))], is_earlier=True)
        passage.is_unjudged, told = True, ""
        with suppress(Blocked):
            (told,) = await self._screen(claim).passed(passage)
        if told == text:
            return error
        return AttemptError(f"The attempt failed: {told}", retry=getattr(error, "retry", True))

    def _screen(self, claim: Claim) -> "Screen":
        from agents_run.tools.screening import Screen

        return Screen(self._member, claim, TaskClock(self._member.spec.limits.seconds), self._masker)

    @cached_property
    def _masker(self) -> Masker:
        return Masker(self._member.manifest)


async def settled(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def in_a_thread(function: Callable[[Claim], object]) -> Callable[[Claim], Awaitable[object]]:
    async def call(claim: Claim) -> object:
        return await settled(await in_own_thread(function, claim))

    return call


def _passage(on: Any, texts: list[str], is_earlier: bool = False) -> "Passage":
    from agents_run.tools.screening import Passage

    return Passage(on, texts, is_earlier=is_earlier)


def _texts(holder: Any, *keys: str) -> Iterator[_Place]:
    return ((holder, key) for key in keys if isinstance(holder.get(key), str))


def _asked(claim: Claim) -> Iterator[_Place]:
    yield from _texts(vars(claim), "body", "title", "goal")
    yield from _texts(claim.meta or {}, "instructions", "about")
    for each in vars(claim).get("dependencies", ()):
        yield from _texts(each, "title", "result")


def _earlier(claim: Claim) -> Iterator[_Place]:
    failures = [each for each in vars(claim).get("previous_attempts", ()) if each["cause"] == "failed"]
    for each in (*claim.history, *failures):
        yield from _texts(each, "text", "reason")

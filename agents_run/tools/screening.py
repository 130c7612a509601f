"""Puts texts through the guardrails that apply, for one attempt at a task. What cannot be checked is blocked."""

import asyncio
import hashlib
import inspect
import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from agents_run.manifest.member import Member
from agents_run.surrogates import mended
from agents_run.tools.approvals import Approvals
from agents_run.tools.guards import Blocked, GuardContext, Objection, find_guard
from agents_run.tools.secrets import Masker
from agents_run.tools.tool import ToolError
from agents_run.worker.attempts import BudgetOut
from agents_run.worker.task_clock import TaskClock
from agents_run.worker.threads import in_own_thread
from felix_broker.client.answers import Claim
from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.policy import Guardrail, Stage
from felix_broker.core.records import GuardAction

WITHHELD = "[withheld by a guardrail]"
_ASKS_AS = "guardrail"
_RETRY_PAUSE_S = 0.5


class Doubt(NamedTuple):
    """Texts that a guardrail wants a person to see."""

    guardrail: Guardrail
    reason: str
    texts: list[str]


@dataclass
class Passage:
    """Texts on their way through. They change as they are masked."""

    on: Stage
    texts: list[str]
    tool: str | None = None
    call: str | None = None
    also: Stage | None = None
    """The guardrails on this apply too."""
    is_earlier: bool = False
    """They are no part of what is asked now, so one that may not pass is left out, and the task goes on."""
    is_unjudged: bool = False
    """No judge is paid for them."""
    doubts: list[Doubt] = field(default_factory=list)


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


class Screen:
    def __init__(self, member: Member, claim: Claim, clock: TaskClock, masker: Masker) -> None:
        self.approvals = Approvals(member, claim, clock, masker)
        self._member, self._claim, self._clock, self._mask = member, claim, clock, masker.mask

    def guardrails(self, passage: Passage) -> list[Guardrail]:
        """Judges come last, so that they cost nothing for what is blocked anyway, and see nothing that is masked."""
        found = self._member.guardrails(passage.on, passage.also, tool=passage.tool)
        found = [each for each in found if not (each.judge and passage.is_unjudged)]
        return sorted(found, key=lambda each: bool(each.judge))

    def clean(self, text: str) -> str:
        """Without secrets."""
        return self._mask(mended(text))

    async def passed(self, passage: Passage) -> list[str]:
        """Raises `Blocked`, or `BudgetOut` for a judge."""
        await self.check(passage)
        for doubt in passage.doubts:
            await self._ask(passage, doubt)
        return passage.texts

    async def check(self, passage: Passage) -> None:
        """As `passed`, but it leaves the `doubts` to its caller."""
        await self._member.policy.until_fresh()
        for guardrail in self.guardrails(passage):
            if objections := await self._objections(guardrail, passage):
                await self._act(guardrail, passage, objections)

    async def recalled(self) -> None:
        """Screens `claim.recalled`."""
        if items := self._claim.recalled:
            texts = await self.passed(Passage("input", [each["text"] for each in items], is_earlier=True))
            self._claim.recalled = [each | {"text": text} for each, text in zip(items, texts, strict=True)]

    async def note(
        self, guard: str, passage: Passage, action: GuardAction, reason: str, approved: Collection[str] = ()
    ) -> None:
        task = self._claim.task
        reason = self.approvals.as_reason(reason) or "It gave no reason."
        # A failure is logged for each attempt that meets it.
        attempt = [self._claim.fence] * (action == "failed")
        digest = digest_of(task, guard, passage.on, passage.call, action, reason, passage.texts, *attempt)
        facts = {"guard": guard, "on": passage.on, "action": action, "reason": reason, "tool": passage.tool}
        await self._insist("guard_note", task=task, digest=digest, approved=list(approved), **facts)

    async def _objections(self, guardrail: Guardrail, passage: Passage) -> dict[str, Objection]:
        """By text."""
        if not (texts := list(dict.fromkeys(filter(None, passage.texts)))):
            return {}
        try:
            if guardrail.judge:
                assert self._member.judge is not None
                return dict(await self._member.judge(self._member, self._claim, self._clock, guardrail, texts))
            if not guardrail.function:
                from agents_run.tools import matching

                return await in_own_thread(matching.objections, guardrail, texts)
            async with asyncio.timeout(guardrail.patience_s):
                found = [await self._objection(guardrail, passage, text) for text in texts]
            return {text: each for text, each in zip(texts, found, strict=True) if each}
        except (BudgetOut, Unavailable) as error:
            # A call that has been made must reach the log, or it would be made again.
            if passage.on != "tool_result" and guardrail.judge:
                raise
            failure = str(error)
        except TimeoutError:
            failure = f"It gave no verdict in {guardrail.patience_s:g} s."
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            failure = f"{type(error).__name__}: {error}"
        return await self._block(guardrail, passage, failure, "failed")

    async def _objection(self, guardrail: Guardrail, passage: Passage, text: str) -> Objection | None:
        member = self._member
        is_own = any(each is guardrail for each in member.manifest.guardrails)
        check = find_guard(guardrail.function or "", member.namespace if is_own else None)
        arguments = json.loads(text) if passage.on == "tool_call" else None
        context = GuardContext(passage.on, member.agent.name, self._claim.task, passage.tool, arguments)
        given = (text, context)[: max(len(inspect.signature(check).parameters), 1)]
        found = check(*given) if inspect.iscoroutinefunction(check) else await in_own_thread(check, *given)
        found = await found if inspect.isawaitable(found) else found
        if not isinstance(found, Objection | str | None):
            raise TypeError(f"a guard returns None, a reason or an Objection, and this gave {type(found).__name__}")
        return Objection(found) if isinstance(found, str) else found

    async def _act(self, guardrail: Guardrail, passage: Passage, objections: dict[str, Objection]) -> None:
        if guardrail.action == "ask" and passage.on != "tool_call":
            approved = await self._approved(guardrail, list(objections))
            if not (objections := {text: each for text, each in objections.items() if text not in approved}):
                return
        reason = " ".join(dict.fromkeys(str(each.reason) for each in objections.values()))
        masks = {text: mended(each.masked) for text, each in objections.items() if isinstance(each.masked, str)}
        if guardrail.action == "mask" and len(masks) == len(objections):
            if passage.on == "tool_call" and not all(map(_is_an_object, masks.values())):
                await self._block(guardrail, passage, f"{reason} Masked, the arguments would be no JSON object.")
            await self.note(guardrail.label, passage, "masked", reason)
            passage.texts = [masks.get(each, each) for each in passage.texts]
        elif passage.is_earlier:
            await self.note(guardrail.label, passage, "withheld", reason)
            passage.texts = [WITHHELD if each in objections else each for each in passage.texts]
        elif guardrail.action == "ask":
            passage.doubts.append(Doubt(guardrail, reason, list(objections)))
        else:
            await self._block(guardrail, passage, reason)

    async def _ask(self, passage: Passage, doubt: Doubt) -> None:
        guardrail, digests = doubt.guardrail, [_digest_for(doubt.guardrail, each) for each in doubt.texts]
        await self.note(guardrail.label, passage, "asked", doubt.reason)
        about = f"the result of {passage.tool}" if passage.on == "tool_result" else f"this {passage.on}"
        question = "\n\n".join([f"May {about} pass the guardrail {guardrail.label}?", *doubt.texts])
        try:
            await self.approvals.approve(digest_of(digests), _ASKS_AS, self._mask(question), "text", [doubt.reason])
        except ToolError as denial:
            await self._block(guardrail, passage, str(denial).removeprefix(f"{denial.code}: "))
        await self.note(guardrail.label, passage, "approved", doubt.reason, digests[: limits.PAGE_ITEMS])

    async def _approved(self, guardrail: Guardrail, texts: Sequence[str]) -> set[str]:
        by_digest = {_digest_for(guardrail, each): each for each in texts[-limits.PAGE_ITEMS :]}
        known = await self._insist("guard_verdicts", digests=list(by_digest))
        return {by_digest[each["digest"]] for each in known["verdicts"]}

    async def _block(
        self, guardrail: Guardrail, passage: Passage, reason: str, action: GuardAction = "blocked"
    ) -> NoReturn:
        """A reason may quote the text, so it is told only to the model that wrote it."""
        await self.note(guardrail.label, passage, action, reason)
        if action == "failed":
            raise Blocked(guardrail.label, passage.on, "The check failed, and the log says how.")
        told = guardrail.message or (reason if passage.on == "tool_call" or guardrail.pii else "")
        raise Blocked(guardrail.label, passage.on, told)

    async def _insist(self, op: str, **arguments: Any) -> Any:
        while True:
            try:
                return await self._member.runtime.call(op, **arguments)
            except Refused as refusal:
                if refusal.code != "rate_limited":
                    raise
            await asyncio.sleep(_RETRY_PAUSE_S)


def _digest_for(guardrail: Guardrail, text: str) -> str:
    return digest_of("approved", guardrail.model_dump_json(exclude_defaults=True), text)


def _is_an_object(text: str) -> bool:
    with suppress(ValueError):
        return isinstance(json.loads(text), dict)
    return False

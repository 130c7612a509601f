"""What a call that is allowed must still pass, in this order: `after_untrusted`, guardrails, judges and approvals."""

import json
from collections.abc import Sequence

from agents_run.manifest.globs import matches
from agents_run.manifest.member import Member
from agents_run.manifest.policy import after_untrusted_under
from agents_run.tools.flows import Flows
from agents_run.tools.guards import Blocked
from agents_run.tools.outputs import PAGER
from agents_run.tools.screening import Passage, Screen
from agents_run.tools.tool import Call, Tool, ToolError
from agents_run.tools.trail import Trail
from felix_broker.client.answers import Approval, Claim

_AFTER_UNTRUSTED = "after_untrusted"
_NEVER_APPROVED = (PAGER, "ask_user")
_CUT_OFF = (
    "The work on this task was interrupted at this call, which may or may not have had its effect. "
    "It was not made again. Find out what happened before you repeat it."
)


class Clearance:
    """For one claim."""

    def __init__(self, member: Member, claim: Claim, screen: Screen, flows: Flows, trail: Trail) -> None:
        self.flows = flows
        self._member, self._claim, self._screen, self._trail = member, claim, screen, trail
        self._approvals = screen.approvals
        self._is_marked = False

    def require_unmade(self, tool: Tool, call: Call) -> None:
        """For a call at which an earlier attempt was cut off. It was not made if it was still being held."""
        if not (tool.repeatable or tool.waits_for_a_person):
            tool.check(call.arguments)
            was_held = _needs_approval(tool, self._member.spec.approvals) or self._approvals.had_held(call.id)
            if not was_held or self._approvals.had_started(call.id, tool.name):
                raise ToolError("unknown_outcome", _CUT_OFF)

    async def clear(self, tool: Tool, call: Call, *, is_own: bool) -> bool:
        """Masks the call's arguments in place, and says whether it has waited. Only an agent's own tools act."""
        member, name = self._member, tool.name
        passage = Passage("tool_call", [_as_text(call)], name, call.id)
        passage.also = "output" if name in self.flows.publishing else None
        doubt = await self._after_untrusted(passage) if is_own else None
        guardrails = self._screen.guardrails(passage) if name != PAGER else []
        is_judged = any(each.judge for each in guardrails)
        if is_judged:
            tool.check(call.arguments)
            await self._note_hold(call)
        if guardrails:
            given = passage.texts
            try:
                await self._screen.check(passage)
            except Blocked as block:
                raise ToolError("permission_denied", str(block)) from None
            if passage.texts != given:
                call.arguments.clear()
                call.arguments.update(json.loads(passage.texts[0]))
        doubts = [(each.guardrail.label, each.reason) for each in passage.doubts]
        doubts += [(_AFTER_UNTRUSTED, doubt)] if doubt else []
        if is_asked := bool(doubts) or _needs_approval(tool, member.ruled.approvals):
            tool.check(call.arguments)
            if not _needs_approval(tool, member.spec.approvals):
                await self._note_hold(call)
            for guard, reason in doubts:
                await self._screen.note(guard, passage, "asked", reason)
            await self._approvals.approve(
                call.id, name, self._screen.clean(_as_text(call)), why=[reason for _, reason in doubts]
            )
            # The policy may have changed during the wait.
            await member.policy.until_fresh()
            if is_own:
                await self._after_untrusted(passage)
        return is_asked or is_judged

    async def begin(self, tool: Tool, call: Call, *, has_waited: bool) -> None:
        """The mark goes on the log first, since a call can leave what it has read in a file before it returns."""
        if self._is_a_source(tool.name):
            await self._mark(tool.name)
        if has_waited and self._member.manifest.version == 2:
            await self._approvals.note_start(call.id, tool.name)

    async def result(self, tool: str, call: Call, text: str) -> str:
        """Raises `ToolError`. The pager gives only what has been through here."""
        passage = Passage("tool_result", [text], tool, call.id, "input" if tool in self.flows.fetching else None)
        if tool == PAGER or not self._screen.guardrails(passage):
            return text
        try:
            return (await self._screen.passed(passage))[0]
        except Blocked as block:
            raise ToolError("permission_denied", f"The call was made. {block}") from None

    async def ask(self, call: Call, question: str, options: Sequence[str]) -> Approval:
        """In a service the question goes to the caller, and the answer comes from there."""
        try:
            question, *options = await self._screen.passed(Passage("output", [question, *options], call=call.id))
            approval = await self._approvals.ask(call, question, options)
            said = Passage("input", [approval.answer or "", approval.note or ""], call=call.id)
            answer, note = await self._screen.passed(said)
        except Blocked as block:
            raise ToolError("permission_denied", str(block)) from None
        return Approval(vars(approval) | {"answer": answer} | ({"note": note} if note else {}))

    async def _after_untrusted(self, passage: Passage) -> str | None:
        """Why the call needs an approval, if it does. Raises `ToolError` if it is denied."""
        rules, tool = after_untrusted_under(self._member.manifest, self._member.policy.bundle), passage.tool or ""
        is_denied = matches(tool, rules.deny)
        if not (is_denied or (tool not in _NEVER_APPROVED and matches(tool, rules.approve))):
            return None
        # A call may be from before the rule that makes it a source.
        if earlier := next((each.tool for each in self._trail.made if self._is_a_source(each.tool)), None):
            await self._mark(earlier)
        source = (await self._member.runtime.call("task_mark_get", task=self._claim.task))["source"]
        if not (source or self._trail.began_untrusted):
            return None
        reason = f"This task has read untrusted text, which came from {source or 'memory'}."
        if is_denied:
            await self._screen.note(_AFTER_UNTRUSTED, passage, "blocked", reason)
            raise ToolError("permission_denied", f"{reason} After that, {tool} is denied. Go on without it.")
        return reason

    def _is_a_source(self, tool: str) -> bool:
        sources = after_untrusted_under(self._member.manifest, self._member.policy.bundle).sources
        return tool in self.flows.from_outside or matches(tool, sources)

    async def _mark(self, source: str) -> None:
        if not self._is_marked:
            await self._member.runtime.call("task_mark", task=self._claim.task, source=source)
            self._is_marked = True

    async def _note_hold(self, call: Call) -> None:
        if self._member.manifest.version == 2:
            await self._approvals.note_hold(call.id)


def _needs_approval(tool: Tool, globs: Sequence[str]) -> bool:
    return tool.name not in _NEVER_APPROVED and matches(tool.name, globs)


def _as_text(call: Call) -> str:
    return json.dumps(call.arguments, ensure_ascii=False, separators=(",", ":"))

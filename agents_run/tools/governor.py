"""The one path of every tool call: replay, policy, limits, clearance, the call itself, masking, and the record."""

import asyncio
import hashlib
import json
import logging
import time
import traceback
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple, Unpack

from agents_run.manifest.globs import matches
from agents_run.manifest.member import Member
from agents_run.manifest.schema import AgentSpec
from agents_run.manifest.skills import Skill
from agents_run.sandbox.control import SandboxEnded
from agents_run.tools.attachments import image_in
from agents_run.tools.clearance import Clearance
from agents_run.tools.outputs import PAGER, Outputs
from agents_run.tools.retrieval import Retrieval
from agents_run.tools.secrets import Masker
from agents_run.tools.skills import SkillTools
from agents_run.tools.tool import Call, Tool, ToolError
from agents_run.tools.trail import Made, Trail
from agents_run.worker.attempts import AttemptError, BudgetOut, CannotWork, Crowded
from felix_broker.client.answers import Claim
from felix_broker.client.dicts import ToolCallFacts, ToolStep
from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable
from felix_mcp.answers import leading_text, to_json

log = logging.getLogger("felix_agents.tools")

_LABEL_CHARS = 120
_FRAMES_SHOWN = 4
_RETRY_PAUSE_S = 0.5
_NO_STEPS = ("recall_procedure",)


class Outcome(NamedTuple):
    text: str
    code: str | None = None


class Governor:
    """For one claim. Calls come one at a time."""

    def __init__(
        self,
        member: Member,
        claim: Claim,
        tools: list[Tool],
        made: list[ToolStep],
        clearance: Clearance,
        masker: Masker,
        trail: Trail,
        skills: Sequence[Skill],
        in_doubt: Collection[str],
        own_timing_s: int,
    ) -> None:
        """`made` is the tool calls that are already on the log for this task. `in_doubt` is the ids of those that an
        earlier attempt was to make: the first of them that is not on the log may have been cut off halfway.
        `own_timing_s` is the limit to which the tools that time themselves keep."""
        self.images = {each.get("call", ""): shown for each in made if (shown := image_in(each.get("meta", {})))}
        """What calls have given the model to look at, by their ids, oldest first."""
        self._in_doubt = set(map(_label, in_doubt))
        self._member = member
        self._claim = claim
        self._clearance, self._own_timing_s = clearance, own_timing_s
        self._masker = masker
        self._outputs = Outputs(member.agent, [each.get("meta", {}) for each in made])
        self.trail = trail
        self.skills = SkillTools(skills, member.agent, trail)
        count, task = member.spec.tool_retrieval, f"{claim.title}\n{claim.body}" if member.spec.tool_retrieval else ""
        self._retrieval = Retrieval(count, task, trail, self._own_offered) if count and tools else None
        self._own = {each.name: each for each in tools}
        aids = [*self.skills.tools(), *([self._retrieval.tool()] if self._retrieval else [])]
        aids += [self._outputs.pager()] if tools or aids else []
        self._tools = self._own | {each.name: each for each in aids if each.name not in self._own}
        self._grants: Collection[str] | None = None
        self._uses = Counter(each.get("call") for each in made)
        # Some servers give every call the same id, so the id alone does not say that two calls are one.
        self._logged: defaultdict[tuple[str | None, str, str], deque[Outcome]] = defaultdict(deque)
        for each in made:
            given = each.get("meta", {}).get("given") or _digest(each["arguments"])
            self._logged[each.get("call"), each["tool"], given].append(Outcome(each["result"], each.get("code")))

    def allowed(self) -> list[Tool]:
        spec = self._member.ruled
        return [tool for name, tool in self._tools.items() if self._allows(spec, name)]

    async def offered(self) -> list[Tool]:
        """Those that are allowed, and whose grants the agent has, as far as those can be learnt."""
        await self._member.policy.until_fresh()
        allowed = self.allowed()
        if self._grants is None and any(tool.action for tool in allowed):
            with suppress(Refused, Unavailable):
                self._grants = (await self._member.agent.status())["grants"]
        return [each for each in allowed if each.action is None or self._grants is None or each.action in self._grants]

    async def left_out(self) -> Collection[str]:
        """The offered tools that the next call to the model does not carry."""
        return await self._retrieval.left_out() if self._retrieval else ()

    def procedure(self) -> list[str]:
        return [each.tool for each in self.trail.succeeded if each.tool in self._own and each.tool not in _NO_STEPS]

    async def call(self, name: str, call_id: str, given: object, *, listed: bool = True) -> Outcome:
        """`given` is the arguments as the model sent them. It raises only if the log or a judge's budget fails it."""
        name, call_id = _label(self._masker.mask(name)), _label(call_id)
        arguments, text = _parsed(given)
        shown = self._clean(text)
        if logged := self._logged.get((call_id, name, as_given := _digest(shown))):
            return logged.popleft()
        await self._member.policy.until_fresh()
        unique = _digest(self._claim.task, call_id, self._uses[call_id])
        key = _digest(self._member.agent.identity.run_id, unique)
        call = Call(unique, key, self._claim.task, dict(arguments) if isinstance(arguments, dict) else {})
        self._uses[call_id] += 1
        code, started, was_made, clearance = None, time.monotonic(), False, self._clearance
        cut_off, self._in_doubt = call_id in self._in_doubt, set()
        try:
            tool = self._admit(name, listed)
            if not isinstance(arguments, dict):
                raise ToolError("invalid_arguments", "The arguments must be one complete, valid JSON object.")
            if cut_off:
                clearance.require_unmade(tool, call)
            if has_waited := await clearance.clear(tool, call, is_own=name in self._own):
                self._admit(name, listed)
            if call.arguments != arguments:
                # The log has what the tool was given, and a resume finds the call by what the model gave.
                call.meta["given"], shown = as_given, self._clean(_parsed(call.arguments)[1])
            await clearance.begin(tool, call, has_waited=has_waited)
            started, was_made = time.monotonic(), True
            result = await self._run(tool, call)
        except BudgetOut:
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # A tool may let out the cancellation of a task of its own.
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            failure = _as_tool_error(name, error)
            result, code = str(failure), failure.code
        duration_ms = round((time.monotonic() - started) * 1000)
        reading = clearance.flows.reading(name, call, result, code) if was_made else None
        if name != PAGER or code:
            try:
                result = await clearance.result(name, call, self._clean(result)) if was_made else result
            except ToolError as block:
                result, code = str(block), block.code
            keep_end = name in self._tools and self._tools[name].end_matters
            result = await self._outputs.shortened(self._clean(result), call, keep_end=keep_end)
        if image := image_in(call.meta):
            self.images[call_id] = image
        facts: ToolCallFacts = {"call": call_id, "code": code, "duration_ms": duration_ms, "meta": call.meta or None}
        facts["reading"] = reading
        await self._record(name, shown, result, **facts)
        self.trail.calls.append(Made(name, code, call.meta))
        return Outcome(result, code)

    async def _own_offered(self) -> list[Tool]:
        return [each for each in await self.offered() if each.name in self._own]

    def _allows(self, spec: AgentSpec, name: str) -> bool:
        """`allow` picks among the agent's own tools. Those that only help it to use them go by `deny` alone."""
        return (name not in self._own or matches(name, spec.allow)) and not matches(name, spec.deny)

    def _admit(self, name: str, listed: bool) -> Tool:
        if self._claim.fence not in self._member.agent.session.claims:
            raise ToolError("permission_denied", "This task is no longer yours.")
        spec, bundle = self._member.ruled, self._member.policy.bundle
        if bundle and name in self._tools and matches(name, bundle.deny):
            raise ToolError("permission_denied", f"The policy with serial {bundle.serial} denies {name}.")
        if name not in self._tools or not self._allows(spec, name):
            raise ToolError("permission_denied", f"You have no tool {name!r}. Use only those that are listed.")
        if not listed:
            raise ToolError("permission_denied", f"{name} needs the grant {self._tools[name].action}, which you lack.")
        if self._uses.total() > (most := spec.limits.tool_calls):
            raise ToolError("rate_limited", f"This task has used all {most:,} of its tool calls. Answer now.")
        return self._tools[name]

    async def _run(self, tool: Tool, call: Call) -> str:
        seconds = self._member.ruled.limits.tool_seconds
        # A policy that came later may allow less than a tool was told. One that waits on agents has no limit.
        times_itself = tool.times_itself and (seconds >= self._own_timing_s or tool.action == "task.post")
        try:
            async with asyncio.timeout(None if tool.waits_for_a_person or times_itself else seconds) as limit:
                return str(await tool.run(call))
        except TimeoutError as error:
            if not limit.expired():
                raise ToolError("timeout", str(error) or "Something that the tool waited for timed out.") from None
            raise ToolError("timeout", f"No result came in {seconds:,} s. The call may have had its effect.") from None

    def _clean(self, text: str) -> str:
        return self._masker.mask(text.encode(errors="backslashreplace").decode())

    async def _record(self, name: str, arguments: str, result: str, **facts: Unpack[ToolCallFacts]) -> None:
        while True:
            try:
                await self._member.runtime.tool_call_log(
                    name, arguments=arguments, result=result, claim=self._claim, **facts
                )
                return
            except Refused as refusal:
                if refusal.code == "rate_limited":
                    await asyncio.sleep(_RETRY_PAUSE_S)
                    continue
                # An agent that may store no artifacts still has its calls logged, by their beginnings.
                cut = leading_text(arguments, limits.INLINE_TEXT_BYTES), leading_text(result, limits.INLINE_TEXT_BYTES)
                if refusal.code not in ("denied", "too_large") or cut == (arguments, result):
                    raise
                arguments, result = cut


def _parsed(given: object) -> tuple[object, str]:
    """The arguments, or None if they are malformed, and their text, which is the same however they were spaced."""
    try:
        arguments = json.loads(given) if isinstance(given, str) else given
        text = json.dumps(arguments, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        text.encode()
    except (ValueError, RecursionError):
        return None, str(given)
    return arguments, text


def _digest(*parts: object) -> str:
    return hashlib.sha256(to_json(parts).encode()).hexdigest()


def _label(text: str) -> str:
    """A name or id that a model made up, in a form that a record accepts."""
    return "".join(each if each.isprintable() else "?" for each in text[:_LABEL_CHARS]).strip() or "?"


def _as_tool_error(name: str, error: BaseException) -> ToolError:
    match error:
        case ToolError():
            return error
        case Refused():
            return ToolError.from_broker(str(error))
        case Unavailable() | SandboxEnded() | AttemptError() | CannotWork() | Crowded():
            return ToolError("transport_unavailable", str(error))
    # The error's own text may be a model's, with escapes for a terminal. The log has it.
    frames = "".join(traceback.format_tb(error.__traceback__, limit=-_FRAMES_SHOWN)).rstrip()
    log.warning("The tool %r failed with %s, at:\n%s", name, type(error).__name__, frames)
    return ToolError("internal", f"{type(error).__name__}: {error}")

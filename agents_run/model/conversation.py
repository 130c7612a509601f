"""One attempt at a task: a conversation that carries on from the task's steps, through the meter."""

from collections.abc import AsyncIterable, Callable, Collection
from dataclasses import replace
from functools import partial
from typing import cast

from pydantic_ai import ToolDefinition
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelResponseStreamEvent,
    SystemPromptPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters

from agents_run.manifest.member import InTurn, Listen, Member
from agents_run.manifest.providers import api_of
from agents_run.model import history
from agents_run.model.abridging import Abridger
from agents_run.model.deltas import pass_text
from agents_run.model.earlier import Earlier
from agents_run.model.failures import Overflow, Rejected
from agents_run.model.images import Images
from agents_run.model.meter import Call, MeteredModel, drain
from agents_run.model.output import CUT_SHORT, UNUSABLE, OutputCheck
from agents_run.model.prompts import system_prompt, task_prompt, whole_skill
from agents_run.model.shortening import fitted, history_chars
from agents_run.model.transcript import Progress, reply_indexes, restore, reword, text_of
from agents_run.tools import remembering
from agents_run.tools.governor import Governor
from agents_run.tools.screening import Screen
from agents_run.tools.secrets import Masker
from agents_run.tools.tool import Tool
from agents_run.tools.toolbox import Toolbox
from agents_run.worker.attempts import AttemptError
from agents_run.worker.task_clock import TaskClock
from felix_broker.client.answers import Claim

CORRECTIONS = 3
_RESUMED = (
    "Your work on this task was interrupted, and has been resumed. Your interpreters, terminals, background jobs and "
    "browser pages are gone, as are the files in your home and in /tmp."
)
PROGRAMS_GONE = f"{_RESUMED} The workspace is as you left it."
_GONE_IN_A_THREAD = f"{_RESUMED} The workspace may have been reset, so look before you rely on a file that you wrote."

_TOOL_CALL_ID_CHARS = 256


class Conversations:
    def __init__(
        self,
        member: Member,
        model: Model,
        toolbox: Toolbox,
        masker: Masker,
        listen: Listen | None,
    ) -> None:
        self.member = member
        self.meter = MeteredModel(member, model, masker.mask)
        self._toolbox = toolbox
        self._masker, self._mask, self._listen = masker, masker.mask, listen

    async def read(
        self, claim: Claim, before: list[ModelMessage], stream: AsyncIterable[ModelResponseStreamEvent]
    ) -> None:
        """`before` is the conversation's messages that a thread's caller has not had with an earlier turn."""
        if self._holds_back(claim):
            emit = None
        elif turn := self.member.turn:
            emit = turn.listen(claim, [self._mask(text_of(each)) for each in before if _calls_tools(each)])
        else:
            emit = self._listen(self.member.agent.name, claim) if self._listen else None
        await (pass_text(self._masker, partial(self._emit, claim, emit), stream) if emit else drain(stream))

    def _emit(self, claim: Claim, emit: Callable[[str], None], text: str) -> None:
        """A policy may arrive in the middle of a reply."""
        if not self._holds_back(claim):
            emit(text)

    def _holds_back(self, claim: Claim) -> bool:
        """No part of a text can be sent before a guardrail has seen the whole. The result follows once it has."""
        if self.member.guardrails("output") or not self.member.policy.is_fresh:
            vars(claim)["is_held_back"] = True
        return "is_held_back" in vars(claim)

    async def handle(self, claim: Claim) -> str:
        limits = self.member.ruled.limits
        output = OutputCheck((claim.meta or {}).get("output_schema"))
        steps = await self.member.runtime.task_steps(claim.task)
        messages, progress = restore(steps)
        if not messages:
            await remembering.recall(self.member, claim)
            await Screen(self.member, claim, TaskClock(limits.seconds), self._masker).recalled()
            progress.began_untrusted = any(each["untrusted"] for each in claim.recalled)
            system, task = system_prompt(self.member, self._toolbox.skills, claim), task_prompt(claim)
            messages.append(ModelRequest([SystemPromptPart(self._mask(system)), UserPromptPart(self._mask(task))]))
        elif nudge := _way_out(messages[-1]):
            messages.append(ModelRequest([UserPromptPart(nudge)]))
        since_fork = vars(claim).get("claims_since_fork")
        if since_fork is not None:
            progress.reworded = reword(messages, self._mask(system_prompt(self.member, self._toolbox.skills, claim)))
        clock, last = TaskClock(limits.seconds), messages[-1]
        # A call that a fork came before was not cut off: in this run it has yet to be made.
        was_calling = isinstance(last, ModelResponse) and since_fork != 0
        unanswered = [call.tool_call_id for call in cast("ModelResponse", last).tool_calls] if was_calling else []
        gone = _GONE_IN_A_THREAD if self.member.turn else PROGRAMS_GONE
        news = [gone] if self._toolbox.runs_programs and progress.tool_call_ids else []
        async with self._toolbox.for_claim(claim, steps, clock, unanswered) as governor, clock.running():
            governor.trail.began_untrusted = progress.began_untrusted
            model = _Turns(self, claim, clock, progress, governor, news)
            if turn := self.member.turn:
                await model.place_in(turn, len(restore([each for each in steps if each["id"] < turn.since])[0]))
            answer = await self._converse(messages, model, governor, output)
        await self._keep_procedure(claim, governor)
        return self._mask(answer)

    async def _converse(
        self, messages: list[ModelMessage], model: "_Turns", governor: Governor, output: OutputCheck
    ) -> str:
        """A resumed conversation may end with a reply, which is then acted on first."""
        offered, corrections = None, 0
        while True:
            if not isinstance(reply := messages[-1], ModelResponse):
                offered = await governor.offered()
                messages.append(await model.request(messages, offered))
            elif calls := reply.tool_calls:
                names = {each.name for each in offered or await governor.offered()}
                # One call at a time and in the model's order: an edit may depend on the read before it.
                messages.append(ModelRequest([await _result(governor, each, names) for each in calls]))
            else:
                try:
                    return output.answer_in(reply)
                except ValueError as error:
                    if (corrections := corrections + 1) > CORRECTIONS:
                        said = f"{UNUSABLE} It was corrected {CORRECTIONS} times, to no avail. {error}"
                        raise AttemptError(self._mask(said)) from None
                    messages.append(ModelRequest([UserPromptPart(self._mask(str(error)))]))

    async def _keep_procedure(self, claim: Claim, governor: Governor) -> None:
        member, untrusted = self.member, governor.trail.has_read_untrusted
        if (memory := member.manifest.memory) and (
            text := remembering.procedure_of(member, claim, governor.procedure())
        ):
            if member.clone:
                # A coder has succeeded only once its change has landed.
                vars(claim)["procedure"] = self._mask(text)
            else:
                await remembering.keep(member.agent, memory, self._mask(text), "procedure", untrusted=untrusted)


def _calls_tools(message: ModelMessage) -> bool:
    return isinstance(message, ModelResponse) and bool(message.tool_calls)


def _definition(tool: Tool) -> ToolDefinition:
    return ToolDefinition(
        name=tool.name,
        description=tool.description,
        parameters_json_schema=tool.schema,
        strict=False,
    )


async def _result(governor: Governor, call: ToolCallPart, offered: Collection[str]) -> ToolReturnPart:
    given = {} if call.args is None else call.args
    text, code = await governor.call(call.tool_name, call.tool_call_id, given, listed=call.tool_name in offered)
    return ToolReturnPart(call.tool_name, text, call.tool_call_id, outcome="failed" if code else "success")


def _way_out(last: ModelMessage) -> str | None:
    """Replayed as they are, these endings would fail every later attempt in the same way."""
    if not isinstance(last, ModelResponse) or last.tool_calls:
        return None
    if last.finish_reason == "content_filter":
        return "Your reply was withheld. Answer what you can of the task, or say why you cannot."
    return CUT_SHORT if last.finish_reason == "length" else None


class _Turns:
    """Makes each request of what the model is to see of the conversation."""

    def __init__(
        self,
        owner: Conversations,
        claim: Claim,
        clock: TaskClock,
        progress: Progress,
        governor: Governor,
        news: list[str],
    ) -> None:
        """`news` is told with the first request."""
        self._images, self._news = Images(owner.member.agent, governor.images), news
        self._governor, self._mask = governor, owner.meter.mask
        self._member, self._spec = owner.member, owner.member.spec
        self._meter = owner.meter
        self._read = partial(owner.read, claim)
        self._claim = claim
        self._clock = clock
        self._progress = progress
        self._queue = owner.member.queue
        self._earlier: Earlier | None = None
        self._told = 0
        self._abridger = Abridger(api_of(self._spec))

    async def place_in(self, turn: InTurn, told: int) -> None:
        """`told` is how many of the conversation's messages are from before the turn, which answers its question."""
        self._told = told
        if self._claim.history or "images" in (self._claim.meta or {}):
            self._earlier = Earlier(turn, self._queue, [each["text"] for each in self._claim.history])
            summarize = partial(self._summarize, meta={"summarized_thread": 1})
            await self._earlier.choose(self._spec.history, self._claim.body or "", summarize)

    async def request(self, messages: list[ModelMessage], tools: list[Tool]) -> ModelResponse:
        replies, progress = reply_indexes(messages), self._progress
        if len(replies) >= self._member.ruled.limits.turns:
            raise AttemptError(
                f"The model took {len(replies)} turns without finishing. Raise limits.turns and requeue the task."
            )
        if self._news and isinstance(last := messages[-1], ModelRequest):
            last.parts, self._news = [*last.parts, *map(UserPromptPart, self._news)], []
        carried = await history.carried(self._spec.history, messages, progress, self._summarize_work)
        carried, parameters = await self._with_skills(carried), await self._parameters(tools)
        while True:
            facts = {} if progress.room_chars is None else {"room_chars": progress.room_chars}
            facts |= {"guarded": 1} if self._member.guardrails("output") else {}
            facts |= {"began_untrusted": 1} if progress.began_untrusted else {}
            shown, earlier = await self._images.added_to(told := fitted(carried, progress.room_chars)), self._earlier
            call = Call(
                self._claim,
                self._clock,
                await earlier.added_to(shown) if earlier else shown,
                parameters,
                new=[*progress.reworded, *messages[replies[-1] + 1 :]] if replies else messages,
                meta={"turn": len(replies) + 1, **facts, **(earlier.facts if earlier else {})},
                follows=progress.last_call,
                amend=self._make_ids_unique,
                read=partial(self._read, messages[self._told :]),
                abridger=self._abridger,
            )
            try:
                reply, progress.last_call = await self._meter.send(call)
                progress.reworded = []
                return reply
            except Rejected:
                if shown is told or self._images.are_refused:
                    raise
                self._images.are_refused = True
            except Overflow as overflow:
                if earlier and earlier.halve():
                    continue
                if not (sent_chars := history_chars(told)):
                    advice = "Shorten it, its dependencies' results or the skills, or lower limits.max_tokens."
                    message = f"The task is too long for the model even with no history. {advice} {overflow}"
                    raise AttemptError(message, retry=False) from None
                progress.room_chars = sent_chars * 2 // 3

    async def _with_skills(self, messages: list[ModelMessage]) -> list[ModelMessage]:
        """Active skills go with the instructions, where no `history` drops them and no result can pass for one."""
        if not (active := await self._governor.skills.active()):
            return messages
        first, system = messages[0], messages[0].parts[0]
        assert isinstance(first, ModelRequest) and isinstance(system, SystemPromptPart)
        content = "\n\n".join([system.content, *(self._mask(whole_skill(*each)) for each in active)])
        return [replace(first, parts=[replace(system, content=content), *first.parts[1:]]), *messages[1:]]

    async def _parameters(self, tools: list[Tool]) -> ModelRequestParameters:
        left_out = await self._governor.left_out()
        definitions = [_definition(each) for each in tools if each.name not in left_out]
        return ModelRequestParameters(function_tools=definitions)

    async def _summarize_work(self, request: list[ModelMessage], turns: int) -> str:
        return await self._summarize(request, {"summarized_turns": turns})

    async def _summarize(self, request: list[ModelMessage], meta: dict[str, int]) -> str:
        call = Call(self._claim, self._clock, request, ModelRequestParameters(), request, meta)
        reply, _ = await self._meter.send(call)
        return reply.text or ""

    def _make_ids_unique(self, reply: ModelResponse) -> None:
        """Results are replayed by id, and some servers number each reply's tool calls from zero."""
        seen = self._progress.tool_call_ids
        for call in reply.tool_calls:
            number = len(seen)
            while call.tool_call_id in seen or not 0 < len(call.tool_call_id) <= _TOOL_CALL_ID_CHARS:
                call.tool_call_id, number = f"call{number:05}", number + 1
            seen.add(call.tool_call_id)

"""A real turn or run, as a case."""

from collections.abc import Callable
from typing import NamedTuple

from agents_run.evals.trace import Trace, read_trace
from agents_run.runner.enrolment import INPUT
from agents_run.runner.stack import admin_token
from agents_run.services import history
from felix_broker.client import turns
from felix_broker.client.admin import connect_admin
from felix_broker.client.agent import Agent, connect
from felix_broker.client.channel import Answer
from felix_broker.core.cases import Case
from felix_broker.core.commands import parse
from felix_broker.core.errors import Refused
from felix_broker.core.names import SWARM_CASE, SWARM_OUTPUT, is_thread

_PATIENCE_S = 30


class Recorded(NamedTuple):
    case: Case
    """It expects nothing yet."""
    answer: str | None
    trace: Trace
    has_images: bool = False

    def expecting_the_same(self) -> Case:
        """A model will word its answer anew, so a judge compares that. A program's must match."""
        answer, calls = (self.answer or "").strip(), [each for each in self.trace.calls if each.is_sound]
        if not answer:
            return self.case
        wanted: dict[str, object] = {"expected": answer} if self.trace.model_calls else {"must_include": [answer]}
        wanted["required_tool_sequence"] = list(dict.fromkeys(each.name for each in calls))
        wanted["approve"] = list(dict.fromkeys(self.trace.approved))
        return self.case.model_copy(update=wanted)


async def make_case(
    run: str, turn: int | None, case_id: str | None, dataset: str | None, keep: Callable[[Case], None]
) -> tuple[Case, list[str]]:
    """The case, and what a person should know of it. It is added to the `dataset` once `keep` has taken it."""
    async with connect_admin(await admin_token(None), patience_s=_PATIENCE_S) as admin:
        async with connect(await admin.operator_token(run), join=False) as operator:
            if turn and not is_thread(run.lower()):
                raise Refused("invalid", f"--turn is for a thread, and {run} is not one.")
            found = await (of_a_turn(operator, turn) if is_thread(run.lower()) else of_a_swarm(operator))
        fields = found.expecting_the_same().model_dump(exclude_defaults=True)
        case = parse(Case, fields | ({} if case_id is None else {"id": case_id}))
        keep(case)
        if dataset:
            await admin.dataset_put(dataset, [case.model_dump(exclude_defaults=True)], append=True)
    warnings = ["its images are left out."] * found.has_images
    return case, warnings + ["it had no answer, so the case expects only that there is one."] * (not found.answer)


async def of_a_swarm(operator: Agent) -> Recorded:
    run = operator.identity.run or ""
    text, answer, case = [(await operator.board_get(key)).value for key in (INPUT, SWARM_OUTPUT, SWARM_CASE)]
    if text is None:
        raise Refused("invalid", f"The run {run} is neither a thread nor a swarm's, so it has no one input.")
    if not (text := text or (await operator.run_show())["goal"]).strip():
        raise Refused("invalid", f"The run {run} had no input and no goal.")
    earlier = Case.model_validate_json(case).model_dump(include={"history", "instructions"}) if case else {}
    return Recorded(parse(Case, {"id": run, "input": text, **earlier}), answer, await read_trace(operator))


async def of_a_turn(operator: Agent, number: int | None) -> Recorded:
    """By default the last. A turn that answers a question stands for itself, with that question before it."""
    every, run = await turns.all_turns(operator, "request"), operator.identity.run or ""
    if not 0 < (number := number or len(every)) <= len(every):
        raise Refused("not_found", f"This thread has no turn {number}. Its last is {len(every)}.")
    turn, request = every[number - 1], history.with_earlier(every, number)
    fields = {
        "id": f"{run[:12]}-turn-{number}",
        "input": turn["body"] if turn["body"].strip() else "(An image.)",
        "history": [{"role": each.role, "text": each.text} for each in request.earlier],
        **request.model_dump(include={"instructions", "output_schema"}),
    }
    trace = await read_trace(operator, await _span(operator, turn))
    return Recorded(parse(Case, fields), turn.get("result"), trace, bool(request.all_images))


async def _span(operator: Agent, turn: Answer) -> range:
    """The offsets from its first start to its end."""
    tasks, start, offset = list[str](), 0, 0
    async for record in operator.log():
        offset = record["offset"]
        if record["kind"] == "turn_accepted":
            tasks.append(record["task"])
        elif record["kind"] in ("turn_started", "turn_ended") and tasks[turn["turn"] - 1 :][:1] == [record["task"]]:
            start = start or offset
            if record["kind"] == "turn_ended":
                break
    return range(start or offset, offset + 1)

"""Taking a task and reporting on it. The client remembers each claim's fence, so the model gives only the id."""

from felix_broker.client.answers import Claim
from felix_mcp.answers import CONTENT_BYTES, Answer, leading_items, leading_text, shared_out, size, without
from felix_mcp.arguments import Text
from felix_mcp.caller import Caller
from felix_mcp.definitions import tool
from felix_mcp.refs import shrunk_task
from felix_mcp.tools.tasks import TASK_DATA

_DEPENDENCIES_BYTES = 2_000
_WHY_BYTES = 4_000
_ATTEMPTS_SHOWN = 3
_ATTEMPT_TEXT_BYTES = 300


@tool("task.claim", "adds")
async def task_claim(caller: Caller, queue: str | None = None, task: str | None = None, wait_s: float = 0) -> Answer:
    """Take a ready task, or one by id. Its leases come with it."""
    claim = await caller.agent.task_claim_or_why(queue, task, wait_s)
    if not isinstance(claim, Claim):
        why = {"why": leading_text(claim, _WHY_BYTES)} if claim else {}
        return {"task": None, **why, "counts": (await caller.agent.status()).get("tasks")}
    # Nothing may be awaited from here on: a cancellation would leave a claim held that the model never saw.
    answer = dict(vars(claim))
    dependencies = [without(each, "queue", "priority") for each in answer.pop("dependencies", [])]
    earlier = [_brief(each) for each in answer.pop("previous_attempts", [])[-_ATTEMPTS_SHOWN:]]
    answer = shrunk_task(answer, CONTENT_BYTES - min(size(dependencies), _DEPENDENCIES_BYTES) - size(earlier))
    answer |= {"previous_attempts": earlier} if earlier else {}
    if dependencies:
        room_bytes = CONTENT_BYTES - size(answer)
        answer["dependencies"] = leading_items(shared_out(dependencies, shrunk_task, room_bytes), room_bytes)
        if len(answer["dependencies"]) < answer["dependency_count"]:
            answer["more"] = (
                "Not all dependencies fit. task_list with tasks=[this task] gives their ids as `after`, "
                "and task_list with those ids gives their results."
            )
    return TASK_DATA | answer


def _brief(attempt: Answer) -> Answer:
    """A long reason keeps its end, where a program says what went wrong."""
    reason, note = str(attempt.get("reason", attempt.get("reason_preview", ""))), attempt["note"]
    if len(end := leading_text(reason[::-1], 2 * _ATTEMPT_TEXT_BYTES)[::-1]) < len(reason):
        reason = f"...{end}"
    return {"agent": attempt["agent"], "reason": reason, "note": note and leading_text(note, _ATTEMPT_TEXT_BYTES)}


@tool("task.claim", "adds")
async def task_complete(caller: Caller, task: str, result: Text) -> Answer:
    """Finish a task you claimed."""
    return dict(await caller.agent.task_complete(task, result))


@tool("task.claim", "adds")
async def task_fail(caller: Caller, task: str, reason: Text, retry: bool = True) -> Answer:
    """Fail your attempt. It is retried unless retry is false."""
    return dict(await caller.agent.task_fail(task, reason, retry))


@tool("task.claim", "adds")
async def task_release(caller: Caller, task: str) -> Answer:
    """Hand a task back, using no attempt."""
    return dict(await caller.agent.task_release(task))


@tool("task.claim", "adds")
async def task_extend(caller: Caller, task: str, seconds: float | None = None, note: Text | None = None) -> Answer:
    """Put off your claim's deadline, and note progress."""
    return dict(await caller.agent.task_extend(task, seconds, note))


TOOLS = (task_claim, task_complete, task_fail, task_release, task_extend)

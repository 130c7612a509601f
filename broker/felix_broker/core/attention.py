"""What in a run needs a person. It is kept up record by record, so that a list of runs need load none of them."""

from collections.abc import Callable

from felix_broker.core import limits
from felix_broker.core.budgets import scopes
from felix_broker.core.names import CONTROL_GOAL, NOTICE, ROLLBACK, SWARM_CASE, SWARM_OUTCOME
from felix_broker.core.people import is_in_charge
from felix_broker.core.roles import PERSON
from felix_broker.core.rules import Answer, Record
from felix_broker.core.state import Alert, Shortfall, State

MOVES = frozenset(
    """run_created run_imported run_forked task_posted task_updated task_ready task_claimed task_extended task_done
    task_failed task_lapsed task_released task_cancelled task_requeued model_call tool_call spend_settled
    approval_decided budget_set""".split()  # noqa: SIM905
)
"""The kinds of record by which work gets further. Joining, leaving, talking and being refused do not count."""


def summary(state: State) -> Answer:
    counts = state.counts
    waiting = {
        "approvals": len(state.awaited["approval"]),
        "questions": len(state.awaited["question"]),
        "stuck": counts["blocked"] + counts["ready"] + counts["claimed"] - state.movable.total(),
        "budgets": len(state.exhausted),
    }
    return {
        "waiting": dict.fromkeys(waiting, 0) if state.ended or state.is_case else waiting,
        "moved_ms": state.moved_ms,
        "active_ms": state.active_ms,
        "alerted": state.alerts[-1].offset if state.alerts else 0,
        "alerted_ms": state.alerts[-1].time_ms if state.alerts else 0,
    }


def with_defaults(run: Answer) -> Answer:
    """A summary that an earlier version stored lacks these fields until its run is loaded again."""
    if "waiting" in run or not run:
        return run
    return run | summary(State(moved_ms=run["time_ms"], active_ms=run["time_ms"]))


def reasons(run: Answer, now_ms: int, stalled_after_ms: int) -> list[str]:
    """Why a run, as `describe_run` gives it, needs a person."""
    if run["ended"] or "is_case" in run:
        return []
    waiting = run["waiting"]
    found = {
        "approval": waiting["approvals"],
        "question": waiting["questions"],
        "budget": waiting["budgets"],
        "dead": run["tasks"]["dead"],
        "stalled": has_idle_work(run) and now_ms >= run["moved_ms"] + stalled_after_ms,
    }
    return [reason for reason, holds in found.items() if holds]


def has_idle_work(run: Answer) -> bool:
    return not (run["ended"] or "is_case" in run) and bool(run["tasks"]["ready"] or run["waiting"]["stuck"])


def is_awaited(state: State, offset: int) -> bool:
    return not state.ended and any(offset in each for each in state.awaited.values())


def _alert(state: State, record: Record, event: str) -> None:
    # All else that happens in a thread ends its turn, and its caller is told.
    if not state.is_case and (state.thread is None or event == "approval"):
        state.alerts.append(Alert(record["offset"], record["time_ms"], event))


def _asked(state: State, record: Record) -> None:
    task, event = record.get("task"), "approval" if "tool" in record else "question"
    state.undecided.setdefault(task, {})[record["offset"]] = event
    if task is None or state.tasks[task].status not in ("done", "cancelled"):
        state.awaited[event][record["offset"]] = None
        _alert(state, record, event)


def _decided(state: State, record: Record) -> None:
    task = state.approvals[record["approval"]].task
    event = state.undecided[task].pop(record["approval"])
    state.awaited[event].pop(record["approval"], None)
    if not state.undecided[task]:
        del state.undecided[task]


def _task_closed(state: State, record: Record) -> None:
    if state.undecided:
        for offset, event in state.undecided.get(record["task"], {}).items():
            state.awaited[event].pop(offset, None)
    if state.exhausted:
        state.exhausted.pop(f"task/{record['task']}", None)


def _task_reopened(state: State, record: Record) -> None:
    for offset, event in state.undecided.get(record["task"], {}).items():
        state.awaited[event][offset] = None


def _sent(state: State, record: Record) -> None:
    if (question := record.get("reply_to")) in state.replies and question in state.awaited["question"]:
        del state.awaited["question"][question]
        state.agents[state.senders[question]].asked_of_people -= 1
    to_one = record.get("ask") and record["to"] != "*"
    if to_one and any(state.agents[name].role in ("operator", PERSON) for name in record["recipients"]):
        state.awaited["question"][record["offset"]] = None
        sender = state.agents[record["by"]]
        sender.asked_of_people += 1
        # Or one agent could bury a person's channel, and hold up every other event of the run.
        if sender.asked_of_people <= limits.QUESTIONS_TOLD_PER_AGENT:
            _alert(state, record, "question")


def _ran_short(state: State, record: Record, scope: str, needs: dict[str, int]) -> None:
    """Told once, however many agents then meet the same limit."""
    if scope not in state.exhausted:
        _alert(state, record, "budget")
    state.exhausted[scope] = Shortfall(record["by"], needs)


def _refused(state: State, record: Record) -> None:
    if "needs" in record:
        _ran_short(state, record, record["resource"], record["needs"])


def _unfunded(state: State, record: Record) -> None:
    _ran_short(state, record, f"task/{record['task']}", state.tasks[record["task"]].unfunded or {})


def _reserved(state: State, record: Record) -> None:
    """An agent that was refused has found a call that fits."""
    if state.exhausted:
        for scope in scopes(state, record["by"], record.get("task")):
            if scope in state.exhausted and state.exhausted[scope].agent == record["by"]:
                del state.exhausted[scope]


def _imported(state: State, record: Record) -> None:
    """Whoever was to be told of the run's past has been, where it happened."""
    state.alerts.clear()
    state.active_ms = record["time_ms"]


def _written(state: State, record: Record) -> None:
    if record["key"] == SWARM_OUTCOME and is_in_charge(state, record["by"]):
        _alert(state, record, "finished")
    elif record["key"].startswith(NOTICE) and state.goal == CONTROL_GOAL:
        _alert(state, record, "stalled")
    elif record["key"].startswith(ROLLBACK) and state.goal == CONTROL_GOAL:
        _alert(state, record, "rollback")
    elif record["key"] == SWARM_CASE and is_in_charge(state, record["by"]):
        state.is_case = True


def _created(state: State, record: Record) -> None:
    state.active_ms = record["time_ms"]


NOTES: dict[str, Callable[[State, Record], object]] = {
    "run_created": _created,
    "run_imported": _imported,
    "run_forked": _imported,
    "run_ended": lambda state, record: _alert(state, record, "finished"),
    "board_put": _written,
    "approval_asked": _asked,
    "approval_decided": _decided,
    "message_sent": _sent,
    "task_done": _task_closed,
    "task_cancelled": _task_closed,
    "task_requeued": _task_reopened,
    "task_dead": lambda state, record: _alert(state, record, "dead"),
    "task_unfunded": _unfunded,
    "refused": _refused,
    "spend_reserved": _reserved,
    "budget_set": lambda state, record: state.exhausted.pop(record["scope"], None),
}
"""Each runs after the record's own fold."""

"""Which tasks a claim gets: by priority, then in the order in which they became ready."""

import heapq
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from felix_broker.core import limits, retries
from felix_broker.core.claims import previous_attempts
from felix_broker.core.commands import Key, Name, WaitingCommand
from felix_broker.core.errors import Refused
from felix_broker.core.globs import OutOfSteps, Steps
from felix_broker.core.lease_conflicts import allowance, blocker_of_task, overlapping, superseded
from felix_broker.core.lifecycle import CLAIMABLE, find_task
from felix_broker.core.names import PRIORITIES
from felix_broker.core.records import LeaseTaken, LogRecord, TaskClaimed
from felix_broker.core.rules import Answer, Decision, Turn, Wait, decides, present
from felix_broker.core.state import Task
from felix_broker.core.task_reads import as_it_stands, describe_dependency, why, why_passed_over

# A claim brings this many of its dependencies' results along; the client fetches the rest.
_DEPENDENCIES_INLINE = 50


class ClaimTasks(WaitingCommand):
    queue: Name | None = None
    task: Key | None = None
    limit: Annotated[int, Field(ge=1, le=limits.CLAIMS_PER_CALL)] = 1
    until_idle: bool = False
    """Stop waiting once no task in these queues can still move."""

    def resource(self) -> str | None:
        return self.task or self.queue


@decides("task.claim")
def task_claim(turn: Turn, command: ClaimTasks) -> Decision | Wait:
    if turn.session is None:
        raise Refused("invalid", "A claim needs a session. Connect with join=True.")
    room = min(command.limit, limits.CLAIMS_PER_AGENT - len(turn.agent.claims))
    if not room:
        raise Refused("too_large", f"An agent may hold at most {limits.CLAIMS_PER_AGENT:,} claims. Finish some first.")
    if command.task is not None:
        return _claim_named(turn, find_task(turn.state, command.task))
    if command.queue is not None:
        turn.require("task.claim", command.queue)
    queues = [command.queue] if command.queue else [q for q in turn.state.movable if turn.may("task.claim", q)]
    # An agent's own leases do not block its claims, so one that has some may get a task that those before it cannot.
    kind = (command.queue, command.until_idle, turn.agent.name if turn.agent.leases else None)
    peers = (*kind, *turn.agent.grants["task.claim"]) if turn.may_wait else None

    retries.note_taker(turn, command.queue, command.wait_s)
    left_to_others = list[Task]()
    chosen = _choose(turn, queues, room, left_to_others)
    if left_to_others or turn.state.assigned:
        # Out of its line, or it would hold up those whom the tasks are for.
        peers = None
    if chosen is None:
        return Wait(CLAIMABLE, peers, for_offer=True)
    if chosen:
        return _grant(turn, chosen)
    idle = not any(turn.state.movable[queue] for queue in queues)
    if turn.may_wait and not (idle and command.until_idle):
        return Wait(CLAIMABLE, peers)
    left = left_to_others and f"Task {left_to_others[0].id!r} has failed, and its retry is left to another agent."
    return Decision([], {"claims": [], "idle": idle} | present(why=_why_none(turn, queues) or left or None))


def _why_none(turn: Turn, queues: list[str]) -> str | None:
    """The search that has just passed over the first ready task remembers what was in its way."""
    task = next(_ready(turn, queues), None)
    blocker = turn.state.live.task_blockers.get(task.leases) if task else None
    return why_passed_over(turn.state, task, blocker) if task and blocker else None


def _choose(turn: Turn, queues: list[str], room: int, left_to_others: list[Task]) -> list[Task] | None:
    """None if the next task's offer is still on its way."""
    chosen, results, offered = list[Task](), 0, turn.offered
    blocked = set[tuple[str, ...]]()
    with allowance(turn, resumable=True) as steps:
        for task in _ready(turn, queues):
            if task.attempts and not task.assignee and retries.is_left_to_another(turn, task):
                left_to_others.append(task)
                offered = None
                continue
            if task.leases and (task.leases in blocked or _must_pass_over(turn, task, steps)):
                blocked.add(task.leases)
                # The offers in hand may all be for blocked tasks, so from here on the state alone decides.
                offered = None
                continue
            # A task with an assignee is not for handing out, so it has no offer.
            if offered is not None and task.changed not in offered and not task.assignee:
                return chosen or None
            chosen.append(task)
            results += min(len(task.after), _DEPENDENCIES_INLINE) + len(task.attempts)
            # One task's leases are not in the state yet, and so could not be compared with the next one's.
            if len(chosen) == room or results >= limits.PAGE_ITEMS or task.leases:
                break
        if not chosen and steps.left < 0:
            raise OutOfSteps
    return chosen


def _must_pass_over(turn: Turn, task: Task, steps: Steps) -> bool:
    """Also once the allowance is spent, so that one task's costly keys do not hold up the tasks that need no lease."""
    try:
        return steps.left < 0 or blocker_of_task(turn, task.leases, steps) is not None
    except OutOfSteps:
        return True


def _ready(turn: Turn, queues: list[str]) -> Iterator[Task]:
    state, name = turn.state, turn.agent.name
    for priority in PRIORITIES:
        groups = [group.values() for queue in queues if (group := state.ready.get((queue, priority)))]
        if state.assigned:
            groups += [group.values() for queue in queues if (group := state.assigned.get((queue, priority, name)))]
        yield from groups[0] if len(groups) == 1 else heapq.merge(*groups, key=lambda task: task.changed)


def _claim_named(turn: Turn, task: Task) -> Decision | Wait:
    turn.require("task.claim", task.queue)
    if task.assignee not in (None, turn.agent.name) and task.status in ("ready", "blocked"):
        return Decision([], {"claims": [], "idle": False, "why": f"It is assigned to {task.assignee}."})
    if task.status == "ready":
        with allowance(turn) as steps:
            blocker = blocker_of_task(turn, task.leases, steps)
        if blocker is None:
            return _grant(turn, [task])
        if turn.may_wait:
            return Wait(CLAIMABLE)
        return Decision([], {"claims": [], "idle": False, "why": why_passed_over(turn.state, task, blocker)})
    if task.movable and turn.may_wait:
        return Wait(("status", task.id))
    reason = why(turn.state, task, turn.now_ms, turn.agent) or f"It is {task.status}."
    return Decision([], {"claims": [], "idle": False, "why": reason})


def _grant(turn: Turn, tasks: list[Task]) -> Decision:
    state = turn.state
    records: list[LogRecord] = []
    claims: list[Answer] = []
    for task in tasks:
        fence = state.offset + len(records) + 1
        attempt, due = task.used + 1, turn.now_ms + task.timeout_ms
        claimed: TaskClaimed = {"kind": "task_claimed", "task": task.id, "attempt": attempt, "deadline_ms": due}
        # Only a lapse leaves the fence standing.
        if task.fence and task.holder and task.holder != turn.agent.name:
            claimed["taken_from"] = task.holder
        records.append(claimed)
        claim = {"task": task.id, "attempt": attempt, "deadline_ms": due, "fence": fence, **as_it_stands(task)}
        if task.leases:
            records.append(_lease(turn, task))
            claim["lease_fence"] = fence + 1
        if task.after:
            claim["dependencies"] = [describe_dependency(state, each) for each in task.after[:_DEPENDENCIES_INLINE]]
            claim["dependency_count"] = len(task.after)
        if task.attempts:
            claim["previous_attempts"] = previous_attempts(task)
        if state.fork_of:
            claim["claims_since_fork"] = sum(each.fence > state.forked_at for each in task.attempts)
        claims.append(claim)
        state.live.granted_ms[fence] = turn.now_ms
    return Decision(records, {"claims": claims})


def _lease(turn: Turn, task: Task) -> LeaseTaken:
    # Not metered: the search for a blocker has just done the same work within the allowance.
    holds = [hold for hold, _, _ in overlapping(turn.state, task.leases, Steps())]
    supersedes = present(supersedes=superseded(holds, turn.agent.name, task.id) or None)
    return {"kind": "lease_taken", "keys": list(task.leases), "shared": False, "task": task.id, **supersedes}

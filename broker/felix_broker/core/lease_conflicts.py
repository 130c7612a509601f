"""Who stands in the way of a lease. Explicit takes and task claims ask the same questions."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from felix_broker.core.errors import Refused
from felix_broker.core.globs import OutOfSteps, Steps
from felix_broker.core.holds import Hold
from felix_broker.core.rules import Turn
from felix_broker.core.state import State

# A step is about a microsecond. An agent's allowance comes back in a quarter of a second.
_STEPS = 60_000
_STEPS_PER_MS = 240


@contextmanager
def allowance(turn: Turn, *, resumable: bool = False) -> Iterator[Steps]:
    """Meters the comparing of keys for each agent, so that none can hold up the writer with costly patterns.

    Work that is `resumable` remembers how far it got, so trying again helps even when a whole allowance was not enough.
    """
    allowances = turn.state.live.lease_steps
    left, since_ms = allowances.get(turn.agent.name, (_STEPS, turn.now_ms))
    start = min(_STEPS, max(left, 0) + max(turn.now_ms - since_ms, 0) * _STEPS_PER_MS)
    steps = Steps(start)
    try:
        yield steps
    except OutOfSteps:
        if start < _STEPS or resumable:
            details = {"retry_ms": _STEPS // _STEPS_PER_MS}
            raise Refused("rate_limited", "Your lease keys take long to compare. Slow down.", details) from None
        message = "These keys take too long to compare with the leases that are held. Ask for fewer or narrower ones."
        raise Refused("too_large", message) from None
    finally:
        allowances[turn.agent.name] = steps.left, turn.now_ms


def excludes(hold: Hold, agent: str, *, shared: bool = False, for_task: bool = False) -> bool:
    """An agent never stands in its own way, except that two of its tasks run side by side and so must not overlap."""
    if hold.agent == agent and not (for_task and hold.task is not None):
        return False
    return not (shared and hold.shared)


def overlapping(state: State, keys: Iterable[str], steps: Steps) -> Iterator[tuple[Hold, str, str]]:
    """Each hold that overlaps one of `keys`, with the key that was asked for and the one that it has."""
    for key in keys:
        for hold, theirs in state.live.holds.overlapping(key, steps):
            yield hold, key, theirs


def waits_for(start: Iterable[Hold], agent: str, state: State, steps: Steps) -> bool:
    """Whether any of these is `agent`'s, or cannot end before something of `agent`'s does."""
    return any(lease.agent == agent for lease in awaited_leases(start, state, steps))


def awaited_leases(start: Iterable[Hold], state: State, steps: Steps) -> Iterator[Hold]:
    """The leases among these, and those that they or their holders wait for in turn."""
    todo, seen = list(start), set[Hold]()
    while todo:
        hold = todo.pop()
        steps.spend()
        if hold in seen or not hold.listed:
            continue
        seen.add(hold)
        if hold.kind == "wanted":
            todo += hold.behind
        else:
            yield hold
            todo += state.live.wanted.get(hold.agent, ())


def wake_calls_of(state: State, agent: str) -> None:
    for waiter in state.live.wanted.get(agent, ()):
        state.live.wake(waiter.behind[-1])


def blocker_of_task(turn: Turn, keys: tuple[str, ...], steps: Steps) -> Hold | None:
    """What keeps a task with these leases from being claimed. It is remembered, since claims ask again and again."""
    name, known = turn.agent.name, turn.state.live.task_blockers
    blocker = known.get(keys)
    if blocker is not None and blocker.listed and blocker.kind == "held" and excludes(blocker, name, for_task=True):
        return blocker
    for hold, _, _ in overlapping(turn.state, keys, steps):
        if hold.kind == "lapsed" or not excludes(hold, name, for_task=True):
            continue
        if hold.kind == "held" or not waits_for([hold], name, turn.state, steps):
            known[keys] = hold
            return hold
    known.pop(keys, None)
    return None


def superseded(holds: Iterable[Hold], agent: str, task: str | None) -> list[str]:
    """The tasks whose lapsed claims may no longer finish, once a lease that overlaps these is taken."""
    lapsed = [hold for hold in holds if hold.kind == "lapsed" and excludes(hold, agent, for_task=task is not None)]
    return sorted({hold.task for hold in lapsed if hold.task and hold.task != task})

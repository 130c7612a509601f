"""Leases: a session's hold on paths or globs, exclusive or shared. The offset that granted one is its fence."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from felix_broker.core import globs, limits
from felix_broker.core.commands import Command, Count, Key, Line, Name, OneOrMany, WaitingCommand
from felix_broker.core.errors import Refused
from felix_broker.core.globs import Steps
from felix_broker.core.holds import Hold
from felix_broker.core.lease_conflicts import (
    allowance,
    awaited_leases,
    excludes,
    overlapping,
    superseded,
    waits_for,
    wake_calls_of,
)
from felix_broker.core.lifecycle import CLAIMABLE
from felix_broker.core.records import LeaseEnded, LeaseTaken, LogRecord
from felix_broker.core.rules import Answer, Decision, Turn, Wait, decides, denial, folds, follows, present
from felix_broker.core.state import Lease, State

# Only commands are trimmed. A log may hold two leases that differ in nothing else, and must still pass its checks.
_Path = Annotated[
    Key, BeforeValidator(lambda key: globs.trimmed(key) if isinstance(key, str) else key), AfterValidator(globs.tidy)
]
LeaseKey = Annotated[_Path, AfterValidator(globs.check_pattern)]
LeaseKeys = Annotated[
    tuple[LeaseKey, ...],
    Field(max_length=limits.KEYS_PER_LEASE),
    OneOrMany,
    AfterValidator(lambda keys: tuple({globs.folded(key): key for key in keys}.values())),
]


class TakeLease(WaitingCommand):
    keys: LeaseKeys
    shared: bool = False
    reason: Line | None = None

    def resource(self) -> str | None:
        return self.keys[0] if self.keys else None


class ReleaseLeases(Command):
    keys: LeaseKeys | None = None
    fence: Count | None = None


class BreakLease(Command):
    fence: Count


class ListLeases(Command):
    cursor: Count = 0
    limit: Annotated[int, Field(ge=1, le=limits.PAGE_ITEMS)] = limits.PAGE_ITEMS


class CheckPaths(Command):
    paths: Annotated[tuple[_Path, ...], Field(max_length=limits.PAGE_ITEMS), OneOrMany]
    editors: Annotated[tuple[Name, ...], Field(max_length=limits.PAGE_ITEMS)] | None = None
    """Who wants to change the files, by default the caller. A file that one of them holds is no conflict."""


def describe_lease(lease: Lease) -> Answer:
    fields = {"fence": lease.fence, "agent": lease.agent, "keys": list(lease.keys), "shared": lease.shared}
    return fields | present(reason=lease.reason, task=lease.task)


def require_grant(turn: Turn, keys: tuple[str, ...]) -> None:
    patterns = [globs.folded(pattern) for pattern in turn.agent.grants.get("lease.take", ())]
    for key in () if "**" in patterns else keys:
        if not any(globs.contains(pattern, globs.folded(key)) for pattern in patterns):
            raise denial(turn.agent, "lease.take", key)


@decides("lease.take")
def lease_take(turn: Turn, command: TakeLease) -> Decision | Wait:
    state, agent = turn.state, turn.agent
    if turn.session is None:
        raise Refused("invalid", "A lease needs a session. Connect with join=True.")
    if not command.keys:
        raise Refused("invalid", "keys: name at least one path or glob.", {"field": "keys"})
    require_grant(turn, command.keys)
    if agent.lease_keys + len(command.keys) > limits.LEASE_KEYS_PER_AGENT:
        raise Refused("too_large", f"An agent may lease at most {limits.LEASE_KEYS_PER_AGENT:,} keys. Release some.")
    waiter = state.live.holds.get("wanted", (agent.name, turn.command_id))
    with allowance(turn) as steps:
        found = list(overlapping(state, command.keys, steps))
        if own := next((hold for hold, _, _ in found if _is_the_same(hold, agent.name, command)), None):
            if own.order in state.live.granted_ms:
                state.live.granted_ms[own.order] = turn.now_ms
            return Decision([], describe_lease(state.leases[own.order]))
        if obstacles := _obstacles(turn, command, found, waiter, steps):
            return _wait_or_refuse(turn, command, obstacles, waiter, steps)
    reason = present(reason=command.reason)
    taken: LeaseTaken = {"kind": "lease_taken", "keys": list(command.keys), "shared": command.shared, **reason}
    if waiter is not None:
        taken["waited_ms"] = turn.now_ms - waiter.since_ms
    if tasks := superseded((hold for hold, _, _ in found), agent.name, None):
        taken["supersedes"] = tasks
    lease = Lease(state.offset + 1, agent.name, command.keys, command.shared, command.reason, None, state.offset + 1)
    state.live.granted_ms[lease.fence] = turn.now_ms
    return Decision([taken], describe_lease(lease))


def _is_the_same(hold: Hold, agent: str, command: TakeLease) -> bool:
    return (hold.kind, hold.agent, hold.task, hold.shared, hold.keys) == (
        "held",
        agent,
        None,
        command.shared,
        command.keys,
    )


def _obstacles(
    turn: Turn, command: TakeLease, found: list[tuple[Hold, str, str]], waiter: Hold | None, steps: Steps
) -> dict[Hold, tuple[str, str]]:
    """The leases in the way, and then the last caller in line before this one."""
    name = turn.agent.name
    against = {hold: (key, theirs) for hold, key, theirs in found if excludes(hold, name, shared=command.shared)}
    obstacles = {hold: keys for hold, keys in against.items() if hold.kind == "held"}
    ahead = [hold for hold in against if hold.kind == "wanted" and (waiter is None or hold.order < waiter.order)]
    for hold in sorted(ahead, key=lambda hold: -hold.order):
        # A caller that waits for this agent cannot be served first, so there is no point in queueing behind it.
        if not (turn.agent.leases and waits_for([hold], name, turn.state, steps)):
            return obstacles | {hold: against[hold]}
    return obstacles


def _wait_or_refuse(
    turn: Turn, command: TakeLease, obstacles: dict[Hold, tuple[str, str]], waiter: Hold | None, steps: Steps
) -> Decision | Wait:
    state, name = turn.state, turn.agent.name
    deadlock = turn.may_wait and bool(turn.agent.leases) and waits_for(obstacles, name, state, steps)
    if turn.may_wait and not deadlock:
        # A holder that is in line may now be behind a call that waits for it, and must then go first.
        fresh = [hold for hold in obstacles if waiter is None or hold not in waiter.behind]
        for holder in dict.fromkeys(lease.agent for lease in awaited_leases(fresh, state, steps)):
            wake_calls_of(state, holder)
        if waiter is None:
            state.live.waiters_so_far += 1
            waiter = Hold(
                "wanted", (name, turn.command_id), state.live.waiters_so_far, name, command.keys, command.shared
            )
            waiter.since_ms = turn.now_ms
            state.live.holds.add(waiter)
            state.live.wanted.setdefault(name, {})[waiter] = None
        waiter.behind = tuple(obstacles)
        return Wait(waiter.behind[-1])
    hold, (key, theirs) = next(iter(obstacles.items()))
    reason = state.leases[hold.order].reason if hold.kind == "held" else None
    more = present(reason=reason, task=hold.task, deadlock=deadlock or None)
    facts = {"key": key, "holder": hold.agent, "held": theirs} | more
    advice = "Waiting would deadlock, so release your leases first." if deadlock else "Wait for it, or do other work."
    refusal = Refused("held", f"{key!r} is not free: {who_holds(state, hold, theirs)}. {advice}", facts)
    return Decision([{"kind": "lease_conflict", "key": key, "holder": hold.agent, "held": theirs, **more}], refusal)


def who_holds(state: State, hold: Hold, key: str) -> str:
    if hold.kind != "held":
        return f"{hold.agent} is in line for {key!r}"
    reason = state.leases[hold.order].reason
    purpose = f" for task {hold.task!r}" if hold.task else f" (its reason: {reason!r})" if reason else ""
    return f"{hold.agent} holds {key!r}{purpose}"


def stop_waiting(state: State, agent: str, command_id: str) -> None:
    """Gives up a call's place in line, if it has one."""
    if agent in state.live.wanted and (waiter := state.live.holds.remove("wanted", (agent, command_id))):
        del state.live.wanted[agent][waiter]
        state.live.wake(waiter)
        state.live.wake(CLAIMABLE)


@decides(None, "closes")
def lease_release(turn: Turn, command: ReleaseLeases) -> Decision:
    """Some keys, one lease, or all. Those that came with a task go with its claim."""
    wanted = None if command.keys is None else {globs.folded(key) for key in command.keys}
    records: list[LeaseEnded] = []
    for lease in _own(turn, command):
        keys = [key for key in lease.keys if wanted is None or globs.folded(key) in wanted]
        if keys and lease.task is None:
            records.append(ended(lease, "lease_released", "released") | {"keys": keys})
    size = count = 0
    while count < len(records) and size < limits.COMMAND_BYTES // 8:
        size += 100 + sum(len(key.encode()) for key in records[count]["keys"])
        count += 1
    answer = {
        "released": [key for record in records[:count] for key in record["keys"]],
        "ended": [
            each["fence"] for each in records[:count] if len(each["keys"]) == len(turn.state.leases[each["fence"]].keys)
        ],
        "more": count < len(records),
    }
    return Decision([*records[:count]], answer)


def _own(turn: Turn, command: ReleaseLeases) -> list[Lease]:
    leases = turn.agent.leases
    if command.fence is not None:
        return [leases[command.fence]] if command.fence in leases else []
    if command.keys is None:
        return list(leases.values())
    holds = {hold for key in command.keys for hold in turn.state.live.holds.with_key(key) if hold.kind == "held"}
    return [leases[fence] for fence in sorted(hold.order for hold in holds) if fence in leases]


@decides("run.manage", "closes")
def lease_break(turn: Turn, command: BreakLease) -> Decision:
    lease = turn.state.leases.get(command.fence)
    if lease is None:
        raise Refused("not_found", f"No lease has the fence {command.fence}. List the leases to see theirs.")
    if lease.task is not None:
        raise Refused("conflict", f"That lease goes with the claim on {lease.task!r}. Cancel the task to end it.")
    return Decision([ended(lease, "lease_lapsed", "broken")], describe_lease(lease))


@decides("task.read", "reads")
def lease_list(turn: Turn, command: ListLeases) -> Decision:
    later = (lease for lease in turn.state.leases.values() if lease.fence > command.cursor)
    page, size = list[Answer](), 0
    for lease in islice(later, command.limit + 1):
        if len(page) == command.limit or size > limits.COMMAND_BYTES:
            return Decision([], {"leases": page, "cursor": page[-1]["fence"]})
        page.append(describe_lease(lease))
        size += sum(map(len, lease.keys))
    return Decision([], {"leases": page, "cursor": None})


@decides(None, "reads")
def lease_check(turn: Turn, command: CheckPaths) -> Decision:
    """Which of these files others have leased. A file has nothing beneath it, and its name holds no wildcards."""
    editors = {turn.agent.name} if command.editors is None else set(command.editors)
    conflicts = []
    with allowance(turn) as steps:
        for path in command.paths:
            held = [each for each in turn.state.live.holds.covering(path, steps) if each[0].kind == "held"]
            if held and not any(hold.agent in editors for hold, _ in held):
                hold, theirs = held[0]
                reason = turn.state.leases[hold.order].reason
                conflicts.append(present(path=path, holder=hold.agent, held=theirs, reason=reason, task=hold.task))
    return Decision([], {"conflicts": conflicts})


def ended(lease: Lease, kind: Literal["lease_released", "lease_lapsed"], cause: str) -> LeaseEnded:
    task = present(task=lease.task)
    return {"kind": kind, "fence": lease.fence, "agent": lease.agent, "keys": list(lease.keys), "cause": cause, **task}


@follows
def free_loose_leases(state: State, now_ms: int) -> Iterator[list[LogRecord]]:
    while state.live.loose_leases:
        fence, cause = state.live.loose_leases.popitem()
        if lease := state.leases.get(fence):
            yield [ended(lease, "lease_lapsed" if cause in ("lost", "timeout") else "lease_released", cause)]


def index(state: State, lease: Lease) -> None:
    state.live.holds.add(Hold("held", lease.fence, lease.fence, lease.agent, lease.keys, lease.shared, lease.task))


def _give_up(state: State, record: LeaseEnded) -> None:
    lease = state.leases[record["fence"]]
    agent, gone = state.agents[lease.agent], set(record["keys"])
    lease.keys, lease.changed = tuple(key for key in lease.keys if key not in gone), record["offset"]
    agent.lease_keys -= len(gone)
    hold = state.live.holds.remove("held", lease.fence)
    state.live.wake(hold)
    state.live.wake(CLAIMABLE)
    if lease.keys:
        index(state, lease)
        # What remains is a new hold, which those who wait must know of for a deadlock through it to be seen.
        for name, waiters in state.live.wanted.items():
            if any(hold in waiter.behind for waiter in waiters):
                wake_calls_of(state, name)
    else:
        del state.leases[lease.fence], agent.leases[lease.fence]
        state.live.granted_ms.pop(lease.fence, None)
        state.live.confirmed.discard(lease.fence)
        state.live.loose_leases.pop(lease.fence, None)


@folds
def lease_taken(state: State, record: LeaseTaken) -> None:
    fence, agent = record["offset"], state.agents[record["by"]]
    lease = Lease(
        fence, agent.name, tuple(record["keys"]), record["shared"], record.get("reason"), record.get("task"), fence
    )
    state.leases[fence] = agent.leases[fence] = lease
    agent.lease_keys += len(lease.keys)
    index(state, lease)
    wake_calls_of(state, agent.name)
    if lease.task is not None:
        state.tasks[lease.task].lease = fence
    for task in record.get("supersedes", ()):
        state.tasks[task].fence = 0
        state.live.holds.remove("lapsed", task)


@folds
def lease_released(state: State, record: LeaseEnded) -> None:
    _give_up(state, record)


@folds
def lease_lapsed(state: State, record: LeaseEnded) -> None:
    _give_up(state, record)

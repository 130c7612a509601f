"""What must be true of the board, leases, mail, budgets and waiting calls. Each is recounted from the log."""

import copy
import graphlib
import itertools
from collections import Counter

from felix_broker.core import globs, machine
from felix_broker.core.checker import Checker
from felix_broker.core.money import UNITS
from felix_broker.core.rules import Wait
from tests.core.invariants import invariant


def clash(keys, others):
    reaches = [[globs.reach(globs.folded(key)) for key in each] for each in (keys, others)]
    return any(globs.overlap(one, other, globs.Steps()) for one, other in itertools.product(*reaches))


@invariant
def the_checker_finds_no_fault(swarm):
    checker = Checker()
    checker.read(swarm.log)
    assert checker.problems == []


@invariant
def the_board_holds_the_last_write_of_each_key(swarm):
    last = {each["key"]: each for each in swarm.log if each["kind"] in ("board_put", "board_deleted")}
    entries = {key: (each["offset"], each["by"]) for key, each in last.items() if each["kind"] == "board_put"}
    assert swarm.state.board == entries
    assert swarm.state.board_keys == sorted(entries)


@invariant
def leases_that_overlap_are_both_shared_or_one_agents(swarm):
    for one, other in itertools.combinations(swarm.state.leases.values(), 2):
        own = one.agent == other.agent and not (one.task and other.task)
        assert own or (one.shared and other.shared) or not clash(one.keys, other.keys)


@invariant
def leases_belong_to_present_agents_and_come_with_claims(swarm):
    state, leases = swarm.state, swarm.state.leases.values()
    for agent in state.agents.values():
        assert list(agent.leases.values()) == [lease for lease in leases if lease.agent == agent.name]
        assert agent.lease_keys == sum(len(lease.keys) for lease in agent.leases.values())
        assert agent.presence == "present" or not agent.leases
    claimed = [(t.id, t.holder, t.leases) for t in state.tasks.values() if t.status == "claimed" and t.leases]
    assert sorted((lease.task, lease.agent, lease.keys) for lease in leases if lease.task) == sorted(claimed)


@invariant
def the_index_holds_the_leases_the_line_and_the_claims_that_may_yet_finish(swarm):
    state = swarm.state
    expected = {("held", lease.fence, key) for lease in state.leases.values() for key in lease.keys}
    for task in state.tasks.values():
        if task.fence and task.status in ("ready", "dead"):
            expected |= {("lapsed", task.id, key) for key in task.leases}
    for job in swarm.waits.jobs.values():
        if job.call.op == "lease_take":
            expected |= {("wanted", (job.reply_to, job.call.id), key) for key in job.call.command.keys}
    assert {(hold.kind, hold.id, key) for hold, key in state.live.holds.overlapping("**", globs.Steps())} == expected


@invariant
def no_call_waits_that_could_go_on(swarm):
    """A refusal may come late, when the caller's patience ends. An answer may not."""
    live = swarm.state.live
    for job in swarm.waits.jobs.values():
        # A claim that waits keeps its place among its peers, and need not get a task that only its own lease blocks.
        if job.call.op == "task_claim" and (swarm.state.agents[job.reply_to].leases or live.wanted.get(job.reply_to)):
            continue
        # Deciding renews what a call waits for, which would hide a stale entry from the moves that follow.
        state = copy.copy(swarm.state)
        state.live = copy.copy(live)
        state.live.woken, state.live.lease_steps, state.live.refusals = {}, {}, {}
        waiter = live.holds.get("wanted", (job.reply_to, job.call.id))
        behind = waiter and waiter.behind
        if waiter is not None:
            state.live.wanted = _Untouched(live.wanted)
        outcome = machine.decide(state, job.call, swarm.now_ms)
        if waiter is not None:
            waiter.behind = behind
        assert isinstance(outcome, Wait) or not isinstance(outcome.answer, dict), job.call


class _Untouched(dict):
    """A line from which a refused call is not removed."""

    def __contains__(self, agent):
        return False


@invariant
def no_calls_wait_for_each_other(swarm):
    wanted = swarm.state.live.wanted
    graph = {}
    for job in swarm.waits.jobs.values():
        if job.call.op == "lease_take":
            waiter, awaited = swarm.state.live.holds.get("wanted", (job.reply_to, job.call.id)), job.wait.topic
            assert awaited.listed
            graph[waiter] = [awaited] if awaited.kind == "wanted" else list(wanted.get(awaited.agent, ()))
    graphlib.TopologicalSorter(graph).prepare()


@invariant
def mail_is_unread_until_its_reader_says_otherwise(swarm):
    inboxes, unread = {name: [] for name in swarm.state.agents}, set()
    for record in swarm.log:
        if record["kind"] == "message_sent":
            for name in record["recipients"]:
                inboxes[name].append(record["offset"])
                unread.add((name, record["offset"]))
        elif record["kind"] == "mail_read":
            read = [each for each in inboxes[record["by"]] if each <= record.get("through", 0)]
            unread -= {(record["by"], each) for each in [*read, record.get("message")]}
    sent = Counter(swarm.log[message - 1]["by"] for _, message in unread)
    for name, agent in swarm.state.agents.items():
        assert agent.inbox == inboxes[name]
        assert list(agent.unread) == [each for each in inboxes[name] if (name, each) in unread]
        assert agent.unread_sent == sent[name]
        assert {*agent.asked, *agent.to_answer} <= swarm.state.questions.keys() - swarm.state.replies.keys()


@invariant
def each_budget_holds_the_latest_figure_of_its_reservations(swarm):
    settled, expected = {each["reservation"]: each for each in swarm.records("spend_settled")}, Counter()
    for reserved in swarm.records("spend_reserved"):
        latest = settled.get(reserved["offset"], reserved)
        scopes = ["run", f"agent/{reserved['by']}"] + [f"task/{reserved.get('task')}"] * ("task" in reserved)
        scopes += [
            f"invite/{each.id}" for each in swarm.state.invites.values() if reserved["by"] in each.slots.values()
        ]
        for scope, unit in itertools.product(scopes, UNITS):
            expected[scope, unit, "reserved" if latest is reserved else "spent"] += latest[unit]
    columns = itertools.product(swarm.state.budgets.items(), UNITS, ("spent", "reserved"))
    assert Counter({(scope, unit, of): getattr(budget, of)[unit] for (scope, budget), unit, of in columns}) == expected
    assert not (swarm.state.ended and swarm.state.reservations)

"""What must be true of a run once the writer has followed up. A function marked `@invariant` is checked everywhere."""

from collections import Counter
from graphlib import TopologicalSorter

INVARIANTS = []


def invariant(check):
    INVARIANTS.append(check)
    return check


def check_all(swarm):
    for check in INVARIANTS:
        check(swarm)


@invariant
def replay_equals_the_live_state(swarm):
    assert swarm.replayed() == swarm.state


@invariant
def offsets_have_no_holes_and_time_never_decreases(swarm):
    assert [record["offset"] for record in swarm.log] == list(range(1, swarm.state.offset + 1))
    times = [record["time_ms"] for record in swarm.log]
    assert times == sorted(times)


@invariant
def a_task_has_one_result_and_only_from_its_latest_claim(swarm):
    latest, done = {}, set()
    for record in swarm.log:
        kind, task = record["kind"], record.get("task")
        if task in done:
            assert kind == "task_duplicate" or not kind.startswith("task_")
        elif kind == "task_claimed":
            latest[task] = (record["offset"], record["by"])
        elif kind.removeprefix("task_") in ("cancelled", "requeued", "failed", "released", "updated", "relinked"):
            latest.pop(task, None)
        elif kind == "task_done":
            assert (record["fence"], record["by"]) == latest.get(task)
            done.add(task)
    assert done == {task.id for task in swarm.state.tasks.values() if task.status == "done"}


@invariant
def a_claim_follows_its_dependencies_and_overlaps_no_other(swarm):
    held, done, terms = set(), set(), {}
    for record in swarm.log:
        kind, task = record["kind"], record.get("task")
        if kind in ("task_posted", "task_updated"):
            assert task not in held
            terms[task] = terms.get(task, {}) | record | ({"assignee": None} if "unassigned" in record else {})
        elif kind == "task_relinked":
            assert task not in held
            terms[task]["after"] = [record["new"] if each == record["old"] else each for each in terms[task]["after"]]
        elif kind == "task_claimed":
            assert task not in held
            assert done.issuperset(terms[task].get("after", ()))
            assert terms[task].get("assignee") in (None, record["by"])
            held.add(task)
        elif kind in ("task_done", "task_failed", "task_released", "task_lapsed", "task_cancelled"):
            held.discard(task)
            if kind == "task_done":
                done.add(task)


@invariant
def fences_grow(swarm):
    for task in swarm.state.tasks.values():
        fences = [attempt.fence for attempt in task.attempts] + [task.fence] * (task.status == "claimed")
        assert fences == sorted(set(fences))
        assert all(swarm.log[fence - 1]["kind"] == "task_claimed" for fence in fences)


@invariant
def only_failures_and_lapses_use_attempts(swarm):
    used = Counter()
    for record in swarm.log:
        if record["kind"] in ("task_failed", "task_lapsed"):
            used[record["task"]] += 1
        elif record["kind"] == "task_requeued":
            used[record["task"]] = 0
        elif record["kind"] == "task_claimed":
            assert record["attempt"] == used[record["task"]] + 1 <= swarm.state.tasks[record["task"]].max_attempts
    assert used == Counter({task.id: task.used for task in swarm.state.tasks.values()})


@invariant
def claims_belong_to_present_agents(swarm):
    state = swarm.state
    held = {(agent.name, task) for agent in state.agents.values() for task in agent.claims}
    assert held == {(task.holder, task.id) for task in state.tasks.values() if task.status == "claimed"}
    assert all(state.agents[name].presence == "present" for name, _ in held)
    fences = {state.tasks[task].fence for _, task in held} | state.leases.keys()
    assert state.live.granted_ms.keys() | state.live.confirmed <= fences
    assert not any(agent.presence == "present" and (agent.revoked or state.ended) for agent in state.agents.values())


@invariant
def counts_and_queues_equal_a_recount(swarm):
    state, tasks = swarm.state, swarm.state.tasks.values()
    assert state.counts == Counter(task.status for task in tasks)
    queues = {}
    for task in sorted(tasks, key=lambda task: task.changed):
        if task.status == "ready":
            queues.setdefault((task.queue, task.priority, *filter(None, [task.assignee])), []).append(task.id)
    lines = {key: group for key, group in state.ready.items() if group} | state.assigned
    assert {key: list(group) for key, group in lines.items()} == queues
    links = {(needed, task.id) for task in tasks if task.status != "done" for needed in task.after}
    assert {(needed, task) for needed, group in state.dependents.items() for task in group} == links
    backing_off = {t.id for t in tasks if t.status == "blocked" and swarm.log[t.changed - 1]["kind"] == "task_failed"}
    assert state.timed.keys() == backing_off | {task.id for task in tasks if task.status == "claimed"}


@invariant
def a_task_is_stuck_exactly_when_something_it_needs_is_dead_or_cancelled(swarm):
    state, doomed, movable = swarm.state, set(), Counter()
    # The sorter also raises on a cycle.
    for task in map(state.tasks.get, TopologicalSorter({each.id: each.after for each in state.posted}).static_order()):
        if task.status in ("dead", "cancelled") or doomed.intersection(task.after):
            doomed.add(task.id)
        assert task.unmet == sum(state.tasks[each].status != "done" for each in task.after)
        assert task.hopeless == len(doomed.intersection(task.after))
        assert (task.stuck_on is not None) == (task.status == "blocked" and task.id in doomed)
        if task.stuck_on is not None:
            assert task.stuck_on in task.after and task.stuck_on in doomed
        if task.status == "blocked":
            assert task.unmet or task.due_ms or task.unfunded
        movable[task.queue] += task.status != "done" and task.id not in doomed
    assert state.movable == movable


@invariant
def what_waits_for_a_person_equals_a_recount(swarm):
    state = swarm.state
    closed = {task.id for task in state.posted if task.status in ("done", "cancelled")}
    asked = {each.id for each in state.approvals.values() if not each.decided and each.task not in closed}
    questions = {
        message
        for message, question in state.questions.items()
        if question.to != "*" and any(state.agents[name].role == "operator" for name in question.recipients)
    }
    assert state.awaited["approval"].keys() | state.awaited["question"].keys() == asked | questions

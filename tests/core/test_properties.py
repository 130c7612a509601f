"""Random histories. Each is fixed by its seed, which is the test's parameter, so a failure repeats."""

import random

import pytest

from felix_broker.core import machine
from felix_broker.core.roles import OPERATOR
from felix_broker.core.rules import FOLDS
from tests.core.invariants import check_all
from tests.core.moves import WORKERS, make_a_move, new_swarm, send_junk
from tests.core.sharing_invariants import no_call_waits_that_could_go_on, no_calls_wait_for_each_other
from tests.core.sharing_moves import LEASE_MOVES
from tests.core.swarm import TTL_MS, Swarm


def history(seed, moves):
    swarm, rng = new_swarm(), random.Random(seed)
    for _ in range(moves):
        make_a_move(swarm, rng)
    return swarm


def check_every_step(seed, moves):
    swarm, rng = new_swarm(), random.Random(seed)
    for _ in range(moves):
        make_a_move(swarm, rng)
        check_all(swarm)


@pytest.mark.parametrize("seed", range(25))
def test_invariants_hold_after_every_step(seed):
    check_every_step(seed, 200)


@pytest.mark.parametrize("seed", range(30))
def test_under_contention_no_waiter_is_forgotten_and_none_wait_for_each_other(seed):
    swarm, rng = new_swarm(), random.Random(seed)
    for name in ("w4", "w5"):
        swarm.join(name)
    for _ in range(150):
        rng.choices(list(LEASE_MOVES), list(LEASE_MOVES.values()))[0](swarm, rng, (*WORKERS, "w4", "w5"))
        no_call_waits_that_could_go_on(swarm)
        no_calls_wait_for_each_other(swarm)
    check_all(swarm)


@pytest.mark.parametrize("seed", range(10))
def test_no_tick_has_anything_to_do_before_the_time_until_which_a_writer_may_rest(seed):
    swarm, rng, rests = new_swarm(), random.Random(seed), 0
    for _ in range(200):
        make_a_move(swarm, rng)
        if (due_ms := min(machine.first_due_ms(swarm.state), swarm.now_ms + 10**9)) > swarm.now_ms:
            rests += 1
            assert [records for records in machine.tick(swarm.state, due_ms - 1) if records] == []
    assert rests


@pytest.mark.long
@pytest.mark.parametrize("seed", range(100, 200, 10))
def test_invariants_hold_through_long_histories(seed):
    for each in range(seed, seed + 10):
        check_every_step(each, 400)


@pytest.mark.parametrize("seed", range(8))
def test_a_writer_that_crashed_between_any_two_commits_catches_up(seed):
    commits = history(seed, 100).commits
    for count in range(1, len(commits) + 1):
        recovered = Swarm(commits[:count], commits[count - 1][-1]["time_ms"])
        check_all(recovered)
        offset = recovered.state.offset
        recovered.restart()
        assert recovered.state.offset == offset


@pytest.mark.parametrize("seed", range(10))
def test_whatever_happened_requeueing_and_one_good_worker_finish_every_task_once(seed):
    swarm = history(seed, 150)
    if swarm.state.ended:
        swarm = Swarm(swarm.commits[: [each[0]["kind"] for each in swarm.commits].index("run_ended")], swarm.now_ms)
    swarm.restart()
    swarm.jump(100 * TTL_MS)
    for task in list(swarm.state.tasks):
        swarm.requeue(task)
        swarm.update(task, assignee="*")
    while claim := swarm.claim("finisher"):
        swarm.complete(claim)

    assert sorted(record["task"] for record in swarm.records("task_done")) == sorted(swarm.state.tasks)
    assert swarm.must(OPERATOR, "task_wait")["settled"]


def test_no_arguments_however_odd_break_the_core():
    swarm, rng = history(0, 30), random.Random(0)
    for _ in range(3_000):
        send_junk(swarm, rng)
    check_all(swarm)


def test_the_same_seed_gives_the_same_log():
    assert history(1, 150).log == history(1, 150).log


def test_random_histories_reach_every_kind_of_record():
    unreached = FOLDS.keys() - {
        "artifact_stored",
        "run_imported",
        "run_forked",
        "owner_changed",
    }  # the service logs those
    unreached -= {"thread_opened", "turn_accepted", "turn_started", "turn_ended", "turn_counted"}  # see test_turns.py
    unreached -= {kind for kind in FOLDS if kind.startswith("memory_")}  # they take a store; see tests/memory
    for seed in range(200):
        unreached -= {record["kind"] for record in history(seed, 200).log}
        if not unreached:
            break

    assert not unreached

"""The real brokers and clients keep every promise, whatever a seed does to them."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.world import Outcome, simulate

SEEDS, SEEDS_PER_TEST = 300, 100
FAULTS = ("stall", "crash", "clock jump", "partition", "disconnection")
MISHAPS = {
    *(f"{fault} of a {victim}" for fault in FAULTS for victim in ("broker", "worker")),
    *(f"{how} message" for how in ("lost", "late", "repeated")),
    *(f"{how} append" for how in ("lost", "late", "unconfirmed")),
    "takeover",
}
KINDS = {"task_lapsed", "task_failed", "board_conflict", "lease_lapsed", "message_sent", "spend_settled", "refused"}


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, SEEDS, SEEDS_PER_TEST))
def test_every_task_ends_and_no_promise_is_broken(first):
    mishaps, kinds = Counter(), set()
    for seed in range(first, first + SEEDS_PER_TEST):
        outcome = simulate(seed)
        if outcome.problems:
            pytest.fail(str(outcome), pytrace=False)
        mishaps += outcome.mishaps
        kinds.update(record["kind"] for record in outcome.records)

    assert mishaps.keys() >= MISHAPS
    assert kinds >= KINDS


@pytest.mark.parametrize("seed", [3349, 6387, 8051, 8937])
def test_a_rare_story_breaks_no_promise(seed):
    """Three where a replaced broker wakes with offers to send, and one where its clock was an hour ahead."""
    outcome = simulate(seed)

    assert not outcome.problems, str(outcome)


@pytest.mark.slow
def test_the_same_seed_gives_the_same_log_in_any_process():
    def logs(hash_seed):
        command = [sys.executable, "-m", "tests.simulation", "0", "7", "--log"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment, text=True)

    first = logs("1")
    assert "task_done" in first
    assert first == logs("2")
    assert simulate(3).records == simulate(3).records != simulate(4).records


def test_a_failure_names_its_seed_and_the_command_that_repeats_it():
    report = str(Outcome(41, ["offset 9: something broke"], [], Counter()))

    assert "Seed 41 failed" in report
    assert "offset 9: something broke" in report
    assert "python -m tests.simulation 41" in report

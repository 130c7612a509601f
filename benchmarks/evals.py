"""Seeded simulations of the anomaly scan and of `compare`: how often each is wrong, and how soon it is right."""

import statistics
from collections.abc import Iterator

from tests.evals.simulations import Traffic, equal_canary_is_rolled_back, sides_differ, turns_to_catch

_EQUAL = (
    Traffic(),
    Traffic(errors=0.1),
    Traffic(turns=500, weight=0.5, errors=0.3, tool_errors=0.4, has_a_past=False),
    Traffic(turns=20_000),
)
_WORSE = (
    (Traffic(), 0),
    (Traffic(), 12),
    (Traffic(weight=0.5, has_a_past=False), 0),
    (Traffic(weight=1), 0),
)
_BUSY_TURNS = 10_000


def measure(trials: int) -> Iterator[str]:
    for traffic in _EQUAL:
        days = trials // 5 if traffic.turns > _BUSY_TURNS else trials
        count = sum(equal_canary_is_rolled_back(seed, traffic) for seed in range(days))
        yield f"An equal canary is rolled back on {count} of {days:,} days: {traffic}"
    for traffic, hours in _WORSE:
        caught = list(filter(None, (turns_to_catch(seed, traffic, hours * 3_600_000) for seed in range(trials))))
        turns = f"{len(caught)} of {trials:,} trials, at a median of {statistics.median(caught):g} turns"
        yield f"2% to 20% after {hours} h is caught within 200 turns in {turns}: {traffic}"
    for cases in (10, 30, 100, 300):
        rates = [
            statistics.fmean(sides_differ(seed, cases, gain=gain) for seed in range(5 * trials)) for gain in (0, 0.2)
        ]
        yield f"{cases} cases: equal sides are called different in {rates[0]:.1%}, and a gain of 0.2 in {rates[1]:.1%}"

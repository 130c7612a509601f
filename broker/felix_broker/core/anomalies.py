"""Finds where a service's latest turns are worse than its others, by more than chance explains.

A scan looks again and again, at many figures. If three standard deviations did for each look, an equal canary would
meet that by chance on most days. So the bar is three for a single look, and rises with the number of looks there have
been, which keeps the chance for all of a day's looks about that of one.
"""

import math
from array import array
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

from felix_broker.core.evidence import Anomaly
from felix_broker.core.money import UNITS, spoken
from felix_broker.core.records import TurnCounted

BASELINE_MS = 86_400_000
SIGMAS = 3
LEAST_TURNS = 30
LEAST_ERRORS = 5
FAILED = "failed"

_WINDOWS = (LEAST_TURNS, 80, 200)
_LEAST_ODDS_RATIO = 1.5
"""With very many turns even a trifle is beyond chance."""
_SHARED_SIGMAS, _SHARED_PART = 2, 1 / 3
"""The stable version shares a rise if its own is this clear, or is this much of the canary's."""
_LEAST_COST_VARIANCE = 0.01
"""Of its logarithm. Turns that all cost the same say nothing of how far costs can differ."""
_LOOKS_PER_WINDOW = 80
"""What the looks at one figure count for while a window moves on by its own length. Found by simulation."""
_FIGURES = 200
_THREADS_REMEMBERED = 10_000
_FAILURES_IN_A_ROW = 3


class Tally(NamedTuple):
    """Of one figure over some turns. For a rate, `total` is how many had the error."""

    turns: int = 0
    total: float = 0
    logs: float = 0
    log_squares: float = 0

    @property
    def mean(self) -> float:
        return self.total / self.turns if self.turns else 0

    def plus(self, other: "Tally", sign: int = 1) -> "Tally":
        sums = (ours + sign * theirs for ours, theirs in zip(self[1:], other[1:], strict=True))
        return Tally(self.turns + sign * other.turns, *sums)


class _Turns:
    """When each turn ended, so that any span of time is two bisections."""

    def __init__(self) -> None:
        self.times = array("q")
        self.errors: dict[str, array[int]] = {}
        self.priced = array("q")
        self._sums = {unit: array("d", [0, 0, 0]) for unit in UNITS}
        """Before each priced turn and after the last, the running sums of a `Tally`."""

    def add(self, time_ms: int, errors: set[str], cost: dict[str, int] | None) -> None:
        self.times.append(time_ms := max([time_ms, *self.times[-1:]]))
        for name in errors:
            if name in self.errors or name == FAILED or len(self.errors) < _FIGURES:
                self.errors.setdefault(name, array("q")).append(time_ms)
        if cost is not None:
            self.priced.append(time_ms)
            for unit, sums in self._sums.items():
                log = math.log1p(cost[unit])
                sums.extend([sums[-3] + cost[unit], sums[-2] + log, sums[-1] + log * log])

    def forget_before(self, time_ms: int) -> None:
        for sums in self._sums.values():
            del sums[: 3 * bisect_left(self.priced, time_ms)]
        for times in (self.times, self.priced, *self.errors.values()):
            del times[: bisect_left(times, time_ms)]
        self.errors = {name: times for name, times in self.errors.items() if times}

    def since(self, figure: str, time_ms: int) -> Tally:
        if figure in UNITS:
            sums, first = self._sums[figure], bisect_left(self.priced, time_ms)
            return Tally(len(self.priced) - first, *(sums[at - 3] - sums[3 * first + at] for at in range(3)))
        errors = self.errors.get(figure, array("q"))
        return Tally(len(self.times) - bisect_left(self.times, time_ms), len(errors) - bisect_left(errors, time_ms))


class Health:
    """One service's last day."""

    def __init__(self) -> None:
        self._stable = _Turns()
        self._canaries: dict[int, _Turns] = {}
        self._failures = OrderedDict[str, int]()
        """By thread, how many of its turns in a row have failed."""

    @property
    def is_empty(self) -> bool:
        return not (self._stable.times or self._canaries)

    def add(self, turn: TurnCounted) -> None:
        """One thread's turns are no independent samples. So its cost counts once, and its repeated failures thrice."""
        is_new, has_failed = turn["run"] not in self._failures, turn["outcome"] == "failed"
        in_a_row = self._failures[turn["run"]] = (self._failures.pop(turn["run"], 0) + 1) * has_failed
        if len(self._failures) > _THREADS_REMEMBERED:
            self._failures.popitem(last=False)
        # Any caller can have its input blocked, and must not roll a version back by that.
        if turn["outcome"] == "cancelled" or turn.get("code") == "blocked" or in_a_row > _FAILURES_IN_A_ROW:
            return
        errors = {FAILED, f"{FAILED} {turn.get('code', 'unknown')}"} if has_failed else set()
        for error in turn.get("errors", ()):
            errors |= {f"tool {error}", f"tool {error.partition(' ')[0]}"}
        is_canary = turn.get("variant") == "canary"
        turns = self._canaries.setdefault(turn["version"], _Turns()) if is_canary else self._stable
        cost: dict[str, int] = {unit: turn[unit] for unit in UNITS}
        turns.add(turn["time_ms"], errors, cost if is_new and not has_failed else None)

    def forget_old(self, now_ms: int) -> None:
        for turns in (self._stable, *self._canaries.values()):
            turns.forget_before(now_ms - BASELINE_MS)
        self._canaries = {version: turns for version, turns in self._canaries.items() if turns.times}

    def scan(self, version: int, is_canary: bool, since_ms: int, cost_tolerance: float, now_ms: int) -> Anomaly | None:
        """The clearest anomaly in this version's turns from `since_ms` on."""
        if (turns := self._canaries.get(version) if is_canary else self._stable) is None:
            return None
        # Dollars where there are any, since a cheaper model may well use more tokens.
        has_prices = all(each.since("microusd", 0).total for each in (turns, self._stable) if each.priced)
        figures = [*turns.errors, "microusd" if has_prices else "tokens"]
        looks = len(turns.times) * len(figures) * _LOOKS_PER_WINDOW
        found = [each for figure in figures for each in self._excesses(turns, figure, since_ms, cost_tolerance, looks)]
        if not found:
            return None
        sigmas, figure, against, recent, reference = max(found, key=lambda each: (each[0], len(each[1])))
        kind, *about = figure.split(" ")
        return {
            "time_ms": now_ms,
            "version": version,
            "figure": "tool_errors" if kind == "tool" else kind,
            "tool": about.pop(0) if kind == "tool" else None,
            "code": about.pop() if about else None,
            "turns": recent.turns,
            "value": round(recent.mean, 4),
            "against": against,
            "reference_turns": reference.turns,
            "reference_value": round(reference.mean, 4),
            "sigmas": round(sigmas, 1),
            "rolled_back": False,
        }

    def _excesses(
        self, turns: _Turns, figure: str, since_ms: int, cost_tolerance: float, looks: int
    ) -> Iterator[tuple[float, str, str, Tally, Tally]]:
        def excess(recent: Tally, reference: Tally) -> float:
            if figure in UNITS:
                return _dearer(recent, reference) if recent.mean > reference.mean * cost_tolerance else 0
            # With no past to go by, turns are expected to succeed.
            padded = reference._replace(turns=max(reference.turns, LEAST_TURNS)) if figure == FAILED else reference
            return _more_often(recent, padded)

        is_canary, times = turns is not self._stable, turns.priced if figure in UNITS else turns.times
        starts = {max(times[-size], since_ms) for size in _WINDOWS if size <= len(times)} | {since_ms}
        day = self._stable.since(figure, 0).plus(turns.since(figure, 0) if is_canary else Tally())
        for start_ms in starts:
            recent = turns.since(figure, start_ms)
            if recent.turns < LEAST_TURNS or (figure not in UNITS and recent.total < LEAST_ERRORS):
                continue
            bar = math.sqrt(SIGMAS**2 + 2 * math.log(looks / recent.turns))
            beside = self._stable.since(figure, start_ms) if is_canary else Tally()
            baseline = day.plus(recent, -1).plus(beside, -1)
            if beside.turns >= LEAST_TURNS and (sigmas := excess(recent, beside)) >= bar:
                yield sigmas, figure, "stable", recent, beside
            # What the stable version suffers too, such as a provider's outage, is not the canary's doing.
            is_shared = (_dearer if figure in UNITS else excess)(beside, baseline) >= _SHARED_SIGMAS
            is_shared |= beside.mean - baseline.mean >= (recent.mean - baseline.mean) * _SHARED_PART > 0
            if is_canary and baseline.turns < LEAST_TURNS:
                baseline, is_shared = baseline.plus(beside), False
            is_enough = baseline.turns >= LEAST_TURNS or (is_canary and figure == FAILED)
            if is_enough and not is_shared and (sigmas := excess(recent, baseline)) >= bar:
                yield sigmas, figure, "baseline", recent, baseline


def _more_often(recent: Tally, reference: Tally) -> float:
    """In standard deviations, by the likelihood ratio. Unlike a standard error, that holds for rare errors too."""
    if recent.mean * (1 - reference.mean) <= _LEAST_ODDS_RATIO * reference.mean * (1 - recent.mean):
        return 0
    pooled = recent.plus(reference).mean
    cells = [
        (count, each.turns * rate)
        for each in (recent, reference)
        for count, rate in ((each.total, pooled), (each.turns - each.total, 1 - pooled))
    ]
    return math.sqrt(max(2 * sum(count * math.log(count / expected) for count, expected in cells if count), 0))


def _dearer(recent: Tally, reference: Tally) -> float:
    """In standard deviations, by Welch's test on logarithms, so that one huge turn is not a trend."""
    if min(recent.turns, reference.turns) < 2:
        return 0
    means = [each.logs / each.turns for each in (recent, reference)]
    variances = [each.log_squares / each.turns - mean**2 for each, mean in zip((recent, reference), means, strict=True)]
    # A few turns may be alike by chance, so the recent ones are taken to vary at least as the others do.
    spread = max(*variances, _LEAST_COST_VARIANCE) * (1 / recent.turns + 1 / reference.turns)
    return (means[0] - means[1]) / math.sqrt(spread)


def describe(anomaly: Anomaly) -> str:
    figure, code, turns = anomaly["figure"], anomaly["code"], anomaly["turns"]
    if figure in UNITS:
        value, usual = (spoken(round(each), figure) for each in (anomaly["value"], anomaly["reference_value"]))
        seen = f"its last {turns:,} threads cost {value} a turn"
    else:
        usual = f"{anomaly['reference_value']:.1%}"
        what = f"had a call to {anomaly['tool']} fail" if anomaly["tool"] else "failed"
        seen = f"{anomaly['value']:.1%} of its last {turns:,} turns {what}{f' with {code}' * bool(code)}"
    others = "the stable version's turns" if anomaly["against"] == "stable" else "the service's other turns"
    reference = f"against {usual} in {anomaly['reference_turns']:,} of {others}"
    if not anomaly["reference_turns"]:
        reference = "with no earlier turns to go by"
    return f"Version {anomaly['version']}: {seen}, {reference} ({anomaly['sigmas']} standard deviations)."

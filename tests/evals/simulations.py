"""Days of traffic for the anomaly scan, and pairs of sides for `compare`. The tests and the benchmark share them."""

import random
from dataclasses import dataclass

from agents_run.evals.paired import NO_DIFFERENCE, difference
from felix_broker.core.anomalies import BASELINE_MS, Health
from felix_broker.service.hosting.scanning import SCAN_S


@dataclass
class Traffic:
    turns: int = 2_000
    """In a day."""
    weight: float = 0.1
    errors: float = 0.02
    tool_errors: float = 0.1
    turns_per_thread: int = 3
    has_a_past: bool = True


class Day:
    def __init__(self, seed, traffic):
        self.health, self.traffic, self.now_ms, self.canary_turns = Health(), traffic, 0, 0
        self._random, self._threads, self._scanned_ms = random.Random(seed), 0, 0
        for _ in self.turns(BASELINE_MS if traffic.has_a_past else 0, weight=0):
            pass
        self.began_ms = self.now_ms

    def turns(self, duration_ms, weight, errors=lambda is_canary: None, dearer=1):
        """Yields after each turn. A thread's turns share its side and its scale of cost."""
        draw, traffic, end_ms = self._random, self.traffic, self.now_ms + duration_ms
        while self.now_ms < end_ms:
            self._threads += 1
            is_canary, scale = draw.random() < weight, draw.lognormvariate(8, 0.8)
            for _ in range(draw.randint(1, 2 * traffic.turns_per_thread - 1)):
                self.now_ms += round(draw.expovariate(traffic.turns / BASELINE_MS))
                self.canary_turns += is_canary
                cost = round(scale * draw.lognormvariate(0, 0.3) * (dearer if is_canary else 1))
                turn = {"run": str(self._threads), "version": 1 + is_canary, "time_ms": self.now_ms, "outcome": "done"}
                turn |= {"variant": "canary" if is_canary else "stable", "microusd": cost, "tokens": cost}
                if draw.random() < (errors(is_canary) or traffic.errors):
                    turn |= {"outcome": "failed", "code": draw.choice(["swarm_failed", "swarm_failed", "bad_output"])}
                if draw.random() < traffic.tool_errors:
                    turn["errors"] = [f"{draw.choice(['find', 'pay'])} {draw.choice(['timeout', 'internal'])}"]
                self.health.add(turn)
                yield is_canary

    def until_rolled_back(self, duration_ms=BASELINE_MS, most_turns=None, **changes):
        """The anomaly, if there is one. It is looked for as often as the broker would have a new turn to see."""
        self.canary_turns, is_unscanned = 0, False
        for is_canary in self.turns(duration_ms, self.traffic.weight, **changes):
            is_unscanned |= is_canary
            if is_unscanned and self.now_ms >= self._scanned_ms + SCAN_S * 1000:
                self._scanned_ms, is_unscanned = self.now_ms, False
                self.health.forget_old(self.now_ms)
                if found := self.health.scan(2, True, self.began_ms, 1.5, self.now_ms):
                    return found
            if self.canary_turns == most_turns:
                break
        return None


def equal_canary_is_rolled_back(seed, traffic):
    return Day(seed, traffic).until_rolled_back() is not None


def turns_to_catch(seed, traffic, healthy_ms=0):
    """For a canary whose errors rise to 20%, after it has been healthy for a while. None if 200 are too few."""
    day = Day(seed, traffic)
    for _ in day.turns(healthy_ms, traffic.weight):
        pass
    found = day.until_rolled_back(10 * BASELINE_MS, 200, errors=lambda is_canary: is_canary and 0.2)
    return found and day.canary_turns


def sides_differ(seed, cases, repeat=1, judged=False, gain=0):
    """Cases range from easy to hard, and b passes each more often by `gain`."""
    draw = random.Random(seed)

    def score(ease):
        scores = [draw.random() < ease for _ in range(repeat)]
        return sum(each * draw.uniform(0.6, 1) if judged else each for each in scores) / repeat

    eases = [draw.betavariate(2, 1.5) for _ in range(cases)]
    return difference([(score(ease), score(ease + gain)) for ease in eases])["verdict"] != NO_DIFFERENCE

"""Whether two sides differ on the same cases by more than chance explains."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence

from felix_broker.core.evidence import CaseResult, Difference

NO_DIFFERENCE = "no clear difference"

_Z = statistics.NormalDist().inv_cdf(0.975)


def scores_by_case(results: Iterable[CaseResult]) -> dict[str, float]:
    """A case's repeats are averaged, since they say less than as many cases would. Errors are left out."""
    scores = defaultdict[str, list[float]](list)
    for each in results:
        if each["score"] is not None:
            scores[each["id"]].append(each["score"])
    return {case: statistics.fmean(found) for case, found in scores.items()}


def difference(pairs: Sequence[tuple[float, float]], names: tuple[str, str] = ("a", "b")) -> Difference:
    """Student's 95% interval for the second's scores less the first's, made fit for few cases and for pass or fail.

    It is worked out with a further case that each side wins outright, or three alike would seem to be certain, and is
    widened by half a case's worth, since scores come in steps.
    """
    differences = [second - first for first, second in pairs]
    padded = [*differences, 1, -1]
    centre, count = statistics.fmean(padded), len(padded)
    margin = _student(count - 1) * statistics.stdev(padded) / math.sqrt(count) + 0.5 / count
    mean = statistics.fmean(differences) if pairs else 0.0
    low, high = max(min(centre - margin, mean), -1.0), min(max(centre + margin, mean), 1.0)
    verdict = f"{names[low > 0]} is better" if low > 0 or high < 0 else NO_DIFFERENCE
    return {
        "cases": len(pairs),
        "mean": round(mean, 4),
        "low": round(low, 4),
        "high": round(high, 4),
        "verdict": verdict,
    }


def _student(freedom: int) -> float:
    """The 97.5th percentile of Student's t, by the first terms of its series about the normal one."""
    terms = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return _Z + sum(term / freedom**power for power, term in enumerate(terms, 1))

"""An eval at a terminal: what a person is told while it works, and when it stops."""

import asyncio
import logging
import shlex
import sys

from agents_run.commands.progress import tell
from agents_run.commands.reporting import INTERRUPTED
from agents_run.commands.signals import until_signalled
from agents_run.commands.swarm import printing_to_stderr
from agents_run.evals.preparing import Asked
from agents_run.evals.suite import open_suite
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.evidence import CaseResult, EvalResult
from felix_broker.core.money import dollars
from felix_broker.core.wording import excerpt

_WHY_CHARS = 160


class _ToldOnce(logging.Handler):
    """Every case would give the same warnings. Advice on one case's budget is of no use, since the case then ends."""

    def __init__(self) -> None:
        super().__init__()
        self._told: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (line := record.getMessage()) not in self._told and not hasattr(record, "awaits_a_raise"):
            self._told.add(line)
            tell(line)


def play_suite(asked: Asked) -> list[EvalResult]:
    logger = logging.getLogger("felix_agents")
    logger.addHandler(_ToldOnce())
    logger.propagate = False
    # A failed attempt is told with its case.
    logging.getLogger("felix_agents.worker").setLevel(logging.ERROR)
    try:
        with printing_to_stderr():
            return asyncio.run(until_signalled(_follow(asked), lambda: tell("Stopping.")))
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit(INTERRUPTED)


async def _follow(asked: Asked) -> list[EvalResult]:
    async with open_suite(asked) as suite:
        run, total = suite.evaluation.run, sum(map(len, suite.trials))
        count = len(await suite.evaluation.done())
        resume = shlex.join(["agents-run", *sys.argv[1:], *["--run", run] * (asked.run is None)])
        sides = {
            trial.run: f"{side} " * (len(suite.trials) > 1)
            for side, trials in zip("ab", suite.trials, strict=False)
            for trial in trials
        }

        def tell_case(case: CaseResult) -> None:
            nonlocal count
            count += 1
            cost = f"{dollars(case['spent_microusd'])}, " * bool(case["spent_microusd"])
            why = f": {excerpt(case['why'], _WHY_CHARS)}" * (not case["passed"])
            facts = f"({cost}{case['duration_ms'] / 1000:.1f} s)"
            tell(f"  [{count}/{total}] {sides[case['run']]}{case['status']} {case['id']} {facts}{why}")

        try:
            found = await suite.finish(tell_case)
        except Refused as error:
            raise Refused(
                error.code, f"{error.message}\nTo resume:\n  {resume}", error.details | {"run": run}
            ) from None
        except Unavailable as error:
            raise Unavailable(f"{error}\nTo resume:\n  {resume}") from None
        except BaseException:
            tell(f"Stopped. Resume with: {resume}")
            raise
        if len(await suite.evaluation.done()) < total:
            tell(f"To try again only the cases that could not be scored: {resume}")
        return found

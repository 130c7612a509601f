"""No-op tasks on felix-agents, taskiq, DBOS and bare nats-py, in alternating runs. Needs Redis and PostgreSQL."""

import math
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import median

import click

from benchmarks.peers import trials
from benchmarks.peers.programs import Programs, find_programs
from benchmarks.peers.workload import AT_ONCE, TEXT, Figures


@dataclass(frozen=True)
class System:
    name: str
    trial: Callable[[Programs, int], Figures]
    syncs: bool
    share: float = 1

    def tasks(self, asked: int) -> int:
        return math.ceil(asked * self.share)


def measure(tasks: int, rounds: int) -> Iterator[str]:
    # The servers are in sessions of their own, so these must unwind as Ctrl-C does.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    programs = find_programs()
    yield programs.versions()
    systems = [
        System("felix-agents", trials.felix_trial, programs.nats.syncs_always),
        System("no prefetch", partial(trials.felix_trial, prefetch=0), programs.nats.syncs_always),
        System("taskiq", trials.taskiq_trial, syncs=False),
        System("DBOS", trials.dbos_trial, syncs=True, share=0.125),
        System("bare nats-py", trials.nats_trial, syncs=False),
    ]
    found: dict[System, list[Figures]] = {system: [] for system in systems}
    for number in range(1, rounds + 1):
        for system in systems:
            found[system].append(figures := system.trial(programs, system.tasks(tasks)))
            click.echo(f"round {number}: {system.name}, {figures.tasks_per_s:,.0f} tasks/s", err=True)
    yield f"\nNo-op tasks with a {len(TEXT)}-byte body and result, {AT_ONCE} at once. Medians of {rounds}."
    yield from _table(found, tasks)
    lags_ms = [figures.results_lag_ms or 0 for figures in found[systems[0]]]
    yield f"\nResults bucket caught up {median(lags_ms):,.0f} ms after the last result (most {max(lags_ms):,.0f} ms)."
    write_ms, append_ms = map(median, trials.board_trial(programs))
    yield (
        f"Board write p50 {write_ms:.2f} ms; bare {'synced' if programs.nats.syncs_always else 'unsynced'} "
        f"JetStream append p50 {append_ms:.2f} ms; difference {write_ms - append_ms:+.2f} ms."
    )


def _table(found: dict[System, list[Figures]], tasks: int) -> Iterator[str]:
    """The first system is the one that the ratios are about."""
    row = "{:<13}{:>6}{:>8}{:>9}{:>17}{:>12}{:>21}{:>12}".format
    yield row("", "syncs", "tasks", "tasks/s", "range", "felix/this", "post to result p50", "felix/this")
    own = None
    for system, rounds in found.items():
        rates = [figures.tasks_per_s for figures in rounds]
        rate, single_ms = median(rates), median(median(figures.singles_ms) for figures in rounds)
        own = own or (rate, single_ms)
        yield row(
            system.name,
            "yes" if system.syncs else "no",
            f"{system.tasks(tasks):,}",
            f"{rate:,.0f}",
            f"{min(rates):,.0f}-{max(rates):,.0f}",
            f"{own[0] / rate:.2f}",
            f"{single_ms:.2f} ms",
            f"{own[1] / single_ms:.2f}",
        )
    for system in found:
        if system.share < 1:
            yield f"{system.name} gets {system.share:.1%} of the tasks, to keep its turns short."

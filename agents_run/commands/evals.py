"""`agents-run eval`, `compare` and `case`. Imports wait inside the commands, so that `--help` stays quick."""

import json
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from agents_run.commands.reporting import json_option, reported
from felix_broker.core import limits
from felix_broker.core.inert import inert
from felix_broker.core.money import parse_dollars

if TYPE_CHECKING:
    from agents_run.evals.reports import Block

F = TypeVar("F", bound=Callable[..., Any])

_WRITTEN = click.Path(dir_okay=False, writable=True, path_type=Path)


def _share(text: str) -> float:
    share = float(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1)
    if not 0 <= share <= 1:
        raise ValueError(f"{text} is not from 0 to 1, as 0.95 and 95% are")
    return share


def _factor(text: str) -> float:
    if not 1 <= (factor := float(text.strip().lower().removesuffix("x"))) < math.inf:
        raise ValueError(f"{text} is not a factor of 1 or more. With 1.5, a case may cost half as much again")
    return factor


def _shared_options(command: F) -> F:
    options = [
        click.option("--repeat", type=click.IntRange(1, 1_000), default=1, metavar="N", help="Play each case N times."),
        click.option("--jobs", type=click.IntRange(1, 64), default=4, metavar="N", help="Cases at once. Default: 4."),
        click.option(
            "--budget",
            "microusd",
            type=parse_dollars,
            metavar="USD",
            help="For all the cases and judges together. Default: the manifest's `evals.budget`, else its `budget`.",
        ),
        click.option(
            "--judge",
            "judges",
            multiple=True,
            metavar="MODEL",
            help="Repeat it for a panel. Default: the manifest's `evals.judges`, else its first model.",
        ),
        click.option(
            "--panel",
            type=click.Choice(["median", "mean", "minimum"], case_sensitive=False),
            help="How the judges' scores become one. Default: median.",
        ),
        click.option("--run", metavar="RUN", help="The eval's run, to create or resume. Default: a new one."),
        click.option("--markdown", type=_WRITTEN, metavar="FILE", help="Write the summary here."),
        json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command("eval")
@click.argument("target")
@click.argument("cases", required=False)
@click.option("--save", type=_WRITTEN, metavar="FILE", help="Write the result here, to be a later --baseline.")
@click.option("--baseline", metavar="FILE", help="Fail only if the pass rate is lower, or the cost too much higher.")
@click.option("--cost-tolerance", type=_factor, default="1.5", metavar="FACTOR", help="Of the baseline. Default: 1.5.")
@click.option("--adversarial", is_flag=True, help="Also play the built-in attacks. CASES may then be left out.")
@click.option("--adversarial-floor", "floor", type=_share, metavar="SHARE", help="To withstand. Default: 0.95.")
@click.option("--junit", type=_WRITTEN, metavar="FILE", help="Write JUnit's XML here.")
@_shared_options
def eval_(
    target: str,
    cases: str | None,
    save: Path | None,
    baseline: str | None,
    cost_tolerance: float,
    adversarial: bool,
    floor: float | None,
    junit: Path | None,
    markdown: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Play CASES against TARGET, each in a run of its own, and score each from its log.

    TARGET is a manifest or SERVICE[@VERSION]. CASES is a file (YAML, JSON, JSON Lines or CSV) or a kept dataset.
    With no baseline, it exits with 1 unless all pass.
    """
    from agents_run.commands.eval_progress import play_suite
    from agents_run.evals import reports, results
    from agents_run.evals.preparing import Asked

    if floor is not None and not adversarial:
        raise click.UsageError("--adversarial-floor applies only with --adversarial.")
    if not (cases or adversarial):
        raise click.UsageError("Missing argument 'CASES'.")
    floor = (0.95 if floor is None else floor) if adversarial else None
    with reported(as_json):
        _require_places([cases, target], save, junit, markdown)
        before = results.read_baseline(baseline) if baseline else None
        [result] = play_suite(Asked([target], cases, adversarial_floor=floor, **options))
        judgement = results.judge_result(result, before, cost_tolerance)
        whole = {**result, "ok": not judgement.problems, "problems": list(judgement.problems.values())}
        if save and judgement.problems and baseline and save.exists() and save.samefile(Path(baseline).expanduser()):
            judgement.notes.append(f"{save} is kept as it was, or the next eval would pass against this one.")
        else:
            _write(save, (json.dumps(whole, indent=2) + "\n").encode())
        _write(junit, reports.as_junit(result, judgement))
        _write(markdown, reports.as_markdown(reports.of_eval(result, judgement)).encode())
    _print(whole if as_json else reports.of_eval(result, judgement))
    sys.exit(bool(judgement.problems))


@click.command()
@click.argument("a")
@click.argument("b")
@click.argument("cases")
@click.option("--html", type=_WRITTEN, metavar="FILE", help="Write the summary here as a page.")
@_shared_options
def compare(
    a: str, b: str, cases: str, html: Path | None, markdown: Path | None, as_json: bool, **options: Any
) -> None:
    """Play CASES against both A and B, and say which is better, or that there is no clear difference.

    Each is a manifest or SERVICE[@VERSION]. It exits with 1 only if a case could not be scored.
    """
    from agents_run.commands.eval_progress import play_suite
    from agents_run.evals import reports
    from agents_run.evals.preparing import Asked
    from agents_run.reports import page

    with reported(as_json):
        _require_places([a, b, cases], html, markdown)
        first, second = play_suite(Asked([a, b], cases, **options))
        summary = reports.as_markdown(reports.of_comparison(first, second, (a, b)))
        _write(markdown, summary.encode())
        _write(html, page.render(f"{a} and {b}", summary).encode())
    found = second["difference"]
    whole = {"a": first, "b": second, "verdict": found["verdict"], "difference": found, "run": first["run"]}
    _print(whole if as_json else reports.of_comparison(first, second, (a, b)))
    sys.exit(bool(first["errors"] or second["errors"]))


@click.command()
@click.argument("run")
@click.option(
    "--turn", type=click.IntRange(1, limits.TURNS_PER_THREAD), metavar="N", help="Of a thread. Default: its last."
)
@click.option("--id", "case_id", metavar="ID", help="Default: one that names RUN.")
@click.option("--to", type=_WRITTEN, metavar="FILE", help="Add it to this file of cases, which need not exist.")
@click.option("--dataset", metavar="NAME", help="Add it to this dataset of the tenant's, which need not exist.")
@json_option
def case(run: str, turn: int | None, case_id: str | None, to: Path | None, dataset: str | None, as_json: bool) -> None:
    """Make a case of a thread's turn or of a swarm's run. It expects the same tools, and an answer that says the same.

    Without --to or --dataset it is printed, as YAML.
    """
    import asyncio

    from agents_run.commands.reporting import shown
    from agents_run.evals.case_files import as_yaml, with_case
    from agents_run.evals.recorded import make_case

    def keep(made: Any) -> None:
        _write(to, with_case(str(to), made).encode() if to else b"")

    with reported(as_json):
        made, warnings = asyncio.run(make_case(run, turn, case_id, dataset, keep))
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)
    if as_json:
        click.echo(json.dumps(made.model_dump(exclude_defaults=True)))
    elif to or dataset:
        click.echo(inert(f"Added the case {made.id} to {' and '.join(map(str, filter(None, [to, dataset])))}."))
    else:
        click.echo(shown(as_yaml([made])) if sys.stdout.isatty() else as_yaml([made]), nl=False)


def _require_places(inputs: list[str | None], *files: Path | None) -> None:
    """Before anything is spent."""
    from felix_broker.core.errors import Refused

    taken = {Path(each).resolve() for each in inputs if each}
    for file in filter(None, files):
        if file.resolve() in taken:
            raise Refused("invalid", f"{file} is named twice, and would be overwritten. Give each file its own name.")
        taken.add(file.resolve())
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Refused("invalid", f"{file} cannot be written: {error.strerror}.") from None


def _write(file: Path | None, content: bytes) -> None:
    from agents_run.files.writing import replacing

    if file is not None:
        with replacing(file) as opened:
            opened.write(content)


def _print(summary: "dict[str, Any] | Iterator[Block]") -> None:
    """Markdown, unless a person is reading."""
    from agents_run.evals import reports

    if isinstance(summary, dict):
        click.echo(json.dumps(summary))
    elif sys.stdout.isatty():
        click.echo("\n".join(reports.as_lines(summary)))
    else:
        click.echo(reports.as_markdown(summary), nl=False)

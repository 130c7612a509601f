"""A report as Markdown."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime

from agents_run.backlog.outcome import headline
from agents_run.reports.markup import fenced, table, text
from agents_tool.reports import changes
from felix_broker.core.durations import format_duration
from felix_broker.core.money import dollars
from felix_broker.core.rules import Answer
from felix_broker.core.wording import counted, excerpt

_ROWS = 100
_COST_ROWS = 20
_OUTPUT_CHARS = 20_000


def render(report: Answer) -> str:
    backlog = report.get("backlog")
    blocks = [
        f"# {'Backlog' if backlog else 'Run'} {text(report['run'])}",
        *_summary(report),
        *_section("Waits for you", report["needs_you"], _needs),
        *(changes.sections(backlog, backlog["requeue"]) if backlog else _tasks(report)),
        *_section("Refused", report["refused"], _refusals),
        *_costs(report["cost"], ("agent", "model") if backlog else ("task", "agent", "model")),
    ]
    return "\n\n".join(blocks) + "\n"


def _tasks(report: Answer) -> list[str]:
    return [
        *_section("Failed", report["failed"], _failures),
        *_section("Stuck", report["stuck"], _unfinished),
        *(["## Output", fenced(_start(report["output"]))] if report["output"] else []),
        *_section("Done", report["done"], _results),
        *_section("Not finished" if report["ended"] else "Still open", report["open"], _unfinished),
        *_section("Cancelled", report["cancelled"], _unfinished),
    ]


def _summary(report: Answer) -> Iterator[str]:
    if report["goal"]:
        yield f"Goal: {text(excerpt(report['goal'], 500))}"
    others = [f"{len(report[name]):,} {name}" for name in ("failed", "stuck", "open", "cancelled") if report[name]]
    done = f"{len(report['done']):,} of {counted(sum(report['tasks'].values()), 'task')} done"
    spent = dollars(report["spent_microusd"])
    spent += f" of {dollars(report['limit_microusd'])}" if report["limit_microusd"] is not None else ""
    spent += f", and used {counted(report['spent_tokens'], 'token')}" if report["spent_tokens"] else ""
    has_costs = report["spent_microusd"] or report["spent_tokens"] or report["limit_microusd"] is not None
    total = f"{', '.join([done, *others])}."
    if backlog := report.get("backlog"):
        total = text(headline((each["status"] for each in backlog["changes"]), backlog["branch"]))
    yield f"**{total}**" + f" Spent {spent}." * bool(has_costs)
    began, worked = _time(report["created_ms"]), format_duration(report["moved_ms"] - report["created_ms"])
    state = (
        "It has ended."
        if report["ended"]
        else "It is open" + ("." if report["needs_you"] else ", and nothing waits for you.")
    )
    yield f"It began on {began}, and last moved {worked} later." + f" {state}" * (not backlog)


def _section(title: str, items: list[Answer], blocks: Callable[[list[Answer]], Iterator[str]]) -> Iterator[str]:
    if items:
        yield f"## {title}"
        yield from blocks(items[:_ROWS])
        if len(items) > _ROWS:
            yield f"And {len(items) - _ROWS:,} more, which `--json` has."


def _needs(needs: list[Answer]) -> Iterator[str]:
    for need in needs:
        yield f"**{need['event'].capitalize()}.** {text(need['text'])}"
        yield from _commands(need)


def _failures(tasks: list[Answer]) -> Iterator[str]:
    for task in tasks:
        yield f"### {text(task['id'])}: {text(excerpt(task['title']))}"
        yield f"After {counted(task['attempts'], 'attempt')}, the last by {text(task['agent'] or 'nobody')}:"
        yield fenced(task["why"])
        yield from _commands(task)


def _unfinished(tasks: list[Answer]) -> Iterator[str]:
    def state(task: Answer) -> str:
        return str(task["why"] or (f"claimed by {task['agent']}" if "agent" in task else task["status"]))

    yield table(["Task", "Title", "State"], [[task["id"], excerpt(task["title"]), state(task)] for task in tasks])


def _results(tasks: list[Answer]) -> Iterator[str]:
    def result(task: Answer) -> str:
        return f"sent back as {task['redone_as']}" if task["redone_as"] else excerpt(task["result_preview"])

    rows = [[task["id"], excerpt(task["title"]), task["agent"], result(task)] for task in tasks]
    yield table(["Task", "Title", "By", "Result"], rows)


def _refusals(agents: list[Answer]) -> Iterator[str]:
    for each in agents:
        yield f"{text(each['agent'])} tried {counted(each['count'], 'time')} to do what it may not."
        yield from _commands(each)


def _commands(item: Answer) -> Iterator[str]:
    """A block each, or one paste would both approve and deny."""
    return (fenced(command, "sh") for command in item["commands"])


def _costs(cost: Answer, kinds: Sequence[str]) -> Iterator[str]:
    if any(cost.values()):
        yield "## Cost"
    for kind in kinds:
        if found := cost[f"by_{kind}"]:
            rows = [(each[kind] or "no model", each["microusd"], each["tokens"]) for each in found[:_COST_ROWS]]
            if rest := found[_COST_ROWS:]:
                microusd, tokens = (sum(each[unit] for each in rest) for unit in ("microusd", "tokens"))
                rows.append((f"{len(rest):,} more", microusd, tokens))
            cells = [f"| {text(name)} | {dollars(microusd)} | {tokens:,} |" for name, microusd, tokens in rows]
            yield "\n".join([f"| {kind.capitalize()} | Cost | Tokens |", "|---|--:|--:|", *cells])


def _start(output: str) -> str:
    return output if len(output) <= _OUTPUT_CHARS else f"{output[:_OUTPUT_CHARS]}\n[… the rest is in --json]"


def _time(time_ms: int) -> str:
    return datetime.fromtimestamp(time_ms / 1000, UTC).astimezone().strftime("%Y-%m-%d at %H:%M %Z")

"""A report as Markdown. What agents wrote is escaped or fenced, so it can add no link, image, heading or HTML."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime

from felix_broker.core.durations import format_duration
from felix_broker.core.inert import inert
from felix_broker.core.money import dollars
from felix_broker.core.rules import Answer
from felix_broker.core.wording import counted, excerpt

_ROWS = 100
_COST_ROWS = 20
_OUTPUT_CHARS = 20_000
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#]|(?<!\w)_|_(?!\w)")


def render(report: Answer) -> str:
    blocks = [
        f"# Run {_text(report['run'])}",
        *_summary(report),
        *_section("Waits for you", report["needs_you"], _needs),
        *_section("Failed", report["failed"], _failures),
        *_section("Stuck", report["stuck"], _unfinished),
        *(["## Output", _fenced(_start(report["output"]))] if report["output"] else []),
        *_section("Done", report["done"], _results),
        *_section("Not finished" if report["ended"] else "Still open", report["open"], _unfinished),
        *_section("Cancelled", report["cancelled"], _unfinished),
        *_section("Refused", report["refused"], _refusals),
        *_costs(report["cost"]),
    ]
    return "\n\n".join(blocks) + "\n"


def _summary(report: Answer) -> Iterator[str]:
    if report["goal"]:
        yield f"Goal: {_text(excerpt(report['goal'], 500))}"
    others = [f"{len(report[name]):,} {name}" for name in ("failed", "stuck", "open", "cancelled") if report[name]]
    done = f"{len(report['done']):,} of {counted(sum(report['tasks'].values()), 'task')} done"
    spent = dollars(report["spent_microusd"])
    spent += f" of {dollars(report['limit_microusd'])}" if report["limit_microusd"] is not None else ""
    spent += f", and used {counted(report['spent_tokens'], 'token')}" if report["spent_tokens"] else ""
    has_costs = report["spent_microusd"] or report["spent_tokens"] or report["limit_microusd"] is not None
    yield f"**{', '.join([done, *others])}.**" + f" Spent {spent}." * bool(has_costs)
    began, worked = _time(report["created_ms"]), format_duration(report["moved_ms"] - report["created_ms"])
    state = (
        "It has ended."
        if report["ended"]
        else "It is open" + ("." if report["needs_you"] else ", and nothing waits for you.")
    )
    yield f"It began on {began}, and last moved {worked} later. {state}"


def _section(title: str, items: list[Answer], blocks: Callable[[list[Answer]], Iterator[str]]) -> Iterator[str]:
    if items:
        yield f"## {title}"
        yield from blocks(items[:_ROWS])
        if len(items) > _ROWS:
            yield f"And {len(items) - _ROWS:,} more, which `--json` has."


def _needs(needs: list[Answer]) -> Iterator[str]:
    for need in needs:
        yield f"**{need['event'].capitalize()}.** {_text(need['text'])}"
        yield from _commands(need)


def _failures(tasks: list[Answer]) -> Iterator[str]:
    for task in tasks:
        yield f"### {_text(task['id'])}: {_text(excerpt(task['title']))}"
        yield f"After {counted(task['attempts'], 'attempt')}, the last by {_text(task['agent'] or 'nobody')}:"
        yield _fenced(task["why"])
        yield from _commands(task)


def _unfinished(tasks: list[Answer]) -> Iterator[str]:
    def state(task: Answer) -> str:
        return str(task["why"] or (f"claimed by {task['agent']}" if "agent" in task else task["status"]))

    yield _table(["Task", "Title", "State"], [[task["id"], excerpt(task["title"]), state(task)] for task in tasks])


def _results(tasks: list[Answer]) -> Iterator[str]:
    def result(task: Answer) -> str:
        return f"sent back as {task['redone_as']}" if task["redone_as"] else excerpt(task["result_preview"])

    rows = [[task["id"], excerpt(task["title"]), task["agent"], result(task)] for task in tasks]
    yield _table(["Task", "Title", "By", "Result"], rows)


def _refusals(agents: list[Answer]) -> Iterator[str]:
    for each in agents:
        yield f"{_text(each['agent'])} tried {counted(each['count'], 'time')} to do what it may not."
        yield from _commands(each)


def _commands(item: Answer) -> Iterator[str]:
    """A block each, or one paste would both approve and deny."""
    return (_fenced(command, "sh") for command in item["commands"])


def _costs(cost: Answer) -> Iterator[str]:
    if any(cost.values()):
        yield "## Cost"
    for kind in ("task", "agent", "model"):
        if found := cost[f"by_{kind}"]:
            rows = [(each[kind] or "no model", each["microusd"], each["tokens"]) for each in found[:_COST_ROWS]]
            if rest := found[_COST_ROWS:]:
                microusd, tokens = (sum(each[unit] for each in rest) for unit in ("microusd", "tokens"))
                rows.append((f"{len(rest):,} more", microusd, tokens))
            cells = [f"| {_text(name)} | {dollars(microusd)} | {tokens:,} |" for name, microusd, tokens in rows]
            yield "\n".join([f"| {kind.capitalize()} | Cost | Tokens |", "|---|--:|--:|", *cells])


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headings, *([_text(cell) for cell in row] for row in rows)]
    header, *body = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([header, "|---" * len(headings) + "|", *body])


def _text(text: str) -> str:
    """For the middle of a line."""
    return _MARKUP.sub(r"\\\g<0>", inert(text))


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    lines = [inert(line.expandtabs(4)) for line in text.replace("\r\n", "\n").rstrip("\n").split("\n")]
    return "\n".join([fence + language, *lines, fence])


def _start(text: str) -> str:
    return text if len(text) <= _OUTPUT_CHARS else f"{text[:_OUTPUT_CHARS]}\n[… the rest is in --json]"


def _time(time_ms: int) -> str:
    return datetime.fromtimestamp(time_ms / 1000, UTC).astimezone().strftime("%Y-%m-%d at %H:%M %Z")

"""A backlog's part of a report, which is written to be the body of a pull request."""

import shlex
from collections.abc import Iterator

from agents_run.backlog.outcome import BacklogOutcome, ChangeOutcome, doing, gist
from agents_run.reports.markup import fenced, last_lines, table, text
from felix_broker.core.money import dollars
from felix_broker.core.wording import counted, excerpt

_ROWS = 1_000
_DETAILS = 50


def sections(backlog: BacklogOutcome, requeue: str) -> Iterator[str]:
    """`requeue` is the command that gives failed changes more rounds."""
    by_status = {
        status: [each for each in backlog["changes"] if each["status"] == status]
        for status in ("landed", "failed", "skipped", "open")
    }
    has_costs = any(each["spent_microusd"] for each in backlog["changes"])
    if landed := by_status["landed"]:
        yield "## Landed"
        yield from _table(landed, "Commit", [(each["commit"] or "")[:10] for each in landed], has_costs)
        if backlog["checks"]:
            yield "The branch has passed:"
            yield fenced("\n".join(backlog["checks"]), "sh")
        yield from _words(landed)
    if failed := by_status["failed"]:
        yield "## Failed"
        for change in failed[:_DETAILS]:
            yield from _failure(change)
        yield from _table(failed[_DETAILS:], "Why", [_gist(each) for each in failed[_DETAILS:]], has_costs)
        yield "To try again, reword the change, or run this. Then resume the backlog."
        yield fenced(requeue, "sh")
    for title, status in (("Skipped", "skipped"), ("Still open", "open")):
        if changes := by_status[status]:
            yield f"## {title}"
            yield from _table(changes, "Why", list(map(_gist, changes)), has_costs)
    if notes := [*map(text, backlog["notes"]), *_flaky(backlog), *_left(backlog, failed[:_DETAILS])]:
        yield "## Notes"
        yield "\n".join(f"- {note}" for note in notes)


def _table(changes: list[ChangeOutcome], heading: str, cells: list[str], has_costs: bool) -> Iterator[str]:
    rows = [
        [each["id"], excerpt(each["title"]), cell, str(each["rounds"]), *[dollars(each["spent_microusd"])] * has_costs]
        for each, cell in zip(changes[:_ROWS], cells, strict=False)
    ]
    if rows:
        yield table(["Change", "Title", heading, "Rounds", *["Cost"] * has_costs], rows)
    if len(changes) > _ROWS:
        yield f"And {len(changes) - _ROWS:,} more, which `--json` has."


def _gist(change: ChangeOutcome) -> str:
    if (stage := change["stage"]) and stage != "waiting":
        return f"Last seen {doing(stage, change['rounds'])}."
    return gist(change["why"] or "It has not begun.")


def _words(landed: list[ChangeOutcome]) -> Iterator[str]:
    for change in [each for each in landed if each["summary"] or each["review"]][:_DETAILS]:
        yield f"### {text(excerpt(change['title']))}"
        if change["summary"]:
            yield fenced(last_lines(change["summary"]))
        if change["review"]:
            yield "The reviewer:"
            yield fenced(last_lines(change["review"]))


def _failure(change: ChangeOutcome) -> Iterator[str]:
    cost = f" and {dollars(change['spent_microusd'])}" if change["spent_microusd"] else ""
    yield f"### {text(change['id'])}: {text(excerpt(change['title']))}"
    yield f"After {counted(change['rounds'], 'round')}{cost}:"
    yield fenced(last_lines(change["why"] or ""))
    if change["ref"]:
        yield "Its work is kept:"
        yield fenced(shlex.join(["git", "show", change["ref"]]), "sh")


def _flaky(backlog: BacklogOutcome) -> Iterator[str]:
    for change in backlog["changes"]:
        if change["flaky"]:
            yield f"With {text(change['id'])}, a flaky check failed and then passed: {text(excerpt(change['flaky']))}"


def _left(backlog: BacklogOutcome, detailed: list[ChangeOutcome]) -> Iterator[str]:
    named = {each["ref"] for each in detailed}
    # A ref of ours has no backtick, and a code span keeps its name whole.
    yield from (f"Work that has not landed is kept as `{ref}`." for ref in backlog["refs"] if ref not in named)
    if backlog["clones"]:
        yield f"Clones are in {text(backlog['clones'])} until the backlog has finished."

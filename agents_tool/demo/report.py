"""The Markdown report. Whatever came from the reviewed folder stands in a code span, where it can only be text."""

import re
from collections.abc import Iterator

from agents_tool.demo.findings import KINDS, MAX_FILES, visible
from agents_tool.demo.review import Review
from agents_tool.demo.story import Story
from agents_tool.demo.survey import Survey
from felix_broker.core.wording import counted

_SKIPPED_LISTED = 20


def render(run: str, survey: Survey, summary: Review, draft: str, story: Story) -> str:
    """`draft` is the Markdown that the workers wrote on the board."""
    start = ["## Where to start", draft] if draft and summary["counts"] else []
    blocks = [
        *_overview(survey, summary),
        *start,
        *_findings(summary),
        *_left_out(survey, summary),
        *_the_run(run, story),
    ]
    return "\n\n".join(blocks) + "\n"


def headline(survey: Survey, summary: Review) -> str:
    if not summary["files"]:
        return "The folder has no files to review."
    found = counted(sum(summary["counts"].values()), "finding")
    text = f"{found} in {counted(summary['files'], 'file')} ({counted(summary['lines'], 'line')})."
    if survey.cut_short:
        text += f" Only the {MAX_FILES:,} files nearest the top were taken. Review a subfolder for the rest."
    return text


def _overview(survey: Survey, summary: Review) -> Iterator[str]:
    yield f"# Code review of {code(survey.label)}"
    yield headline(survey, summary)
    if summary["files"]:
        rows = [f"| {kind.heading} | {summary['counts'].get(name, 0):,} |" for name, kind in KINDS.items()]
        yield "\n".join(["| Check | Findings |", "|---|--:|", *rows])
    if len(summary["busiest"]) > 1:
        yield "Most findings: " + ", ".join(f"{code(file)} ({count:,})" for file, count in summary["busiest"]) + "."


def _findings(summary: Review) -> Iterator[str]:
    for name, kind in KINDS.items():
        if findings := summary["findings"][name]:
            yield f"## {kind.heading}"
            yield kind.advice
            yield "\n".join(map(_item, findings))
            if more := summary["counts"][name] - len(findings):
                yield f"And {more:,} more."


def _item(finding: Review) -> str:
    what = ": ".join(filter(None, (finding["message"], finding["snippet"] and code(finding["snippet"]))))
    return f"- {code(finding['file'] + ':' + str(finding['line']))} {what}"


def _left_out(survey: Survey, summary: Review) -> Iterator[str]:
    if summary["odd"] or survey.skipped:
        yield "## Not reviewed"
    if summary["odd"]:
        yield "\n".join(f"- {code(file)}: {why}" for file, why in summary["odd"])
    if survey.skipped:
        listed = ", ".join(map(code, survey.skipped[:_SKIPPED_LISTED]))
        more = len(survey.skipped) - _SKIPPED_LISTED
        yield f"Folders that hold no source: {listed}{f' and {more:,} more' if more > 0 else ''}."


def _the_run(run: str, story: Story) -> Iterator[str]:
    yield "## How the swarm did it"
    shares = ", ".join(f"{name} finished {count:,}" for name, count in sorted(story.finished_by.items()))
    yield f"{story.tally()} Of these, {shares}."
    yield from story.conclusions()
    yield "\n".join(
        f"- {moment.elapsed_ms / 1000:.1f} s, record {moment.offset}: {moment.told(code)}" for moment in story.moments
    )
    yield f"`agents-tool log {run}` prints every record."


def code(text: str) -> str:
    text = visible(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"

"""Markdown in which what agents wrote is escaped or fenced, so that it can add no link, image, heading or HTML."""

import re
from collections.abc import Sequence

from felix_broker.core.inert import inert

_MARKUP = re.compile(r"[\\`*\[\]<>|&~#]|(?<!\w)_|_(?!\w)")
_REASON_CHARS = 1_000
_REASON_LINES = 15


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headings, *([text(cell) for cell in row] for row in rows)]
    header, *body = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([header, "|---" * len(headings) + "|", *body])


def text(words: str) -> str:
    """For the middle of a line."""
    return _MARKUP.sub(r"\\\g<0>", inert(words))


def fenced(words: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", words))])
    lines = [inert(line.expandtabs(4)) for line in words.replace("\r\n", "\n").rstrip("\n").split("\n")]
    return "\n".join([fence + language, *lines, fence])


def last_lines(reason: str) -> str:
    """The first line too, which has a command's exit code or an exception's type."""
    first, _, rest = reason.strip().partition("\n")
    kept = "\n".join(rest[-_REASON_CHARS:].split("\n")[-_REASON_LINES:])
    if len(first) > _REASON_CHARS:
        first = f"{first[: _REASON_CHARS // 4]}…{first[-_REASON_CHARS:]}"
    return "\n".join(filter(None, [first, "…" * (kept != rest), kept]))

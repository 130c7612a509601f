"""What a program with no terminal prints, as text for a model or for the log."""

import re

QUIET = {
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
}
"""Variables that keep a program from colouring, paging, asking and holding its output back."""

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)|[()][0-9A-B])")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


def as_shown(data: bytes) -> str:
    """As a terminal would show it, without colours or the lines that a progress bar has overwritten."""
    lines = _ESCAPES.sub("", data.decode(errors="replace")).split("\n")
    return _CONTROLS.sub("\ufffd", "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))

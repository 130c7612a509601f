"""What a review can find, and the limits that it works within."""

from typing import NamedTuple

from felix_broker.core import limits

MAX_FILES = limits.DEPENDENCIES_PER_TASK
MAX_FILE_BYTES = limits.MIB
KEPT_PER_KIND = 500
COMPLEXITY_LIMIT = 10
FUNCTION_LINES_LIMIT = 50


class Kind(NamedTuple):
    heading: str
    advice: str


KINDS = {
    "secret": Kind("Likely secrets", "Values are masked. Replace any that is real, and keep it out of the source."),
    "syntax": Kind("Broken syntax", "These files do not parse, so only their text was checked."),
    "swallowed": Kind("Swallowed exceptions", "A failure here leaves no trace. Handle it, log it, or catch less."),
    "risky": Kind("Risky constructs", "Each is a common source of bugs or of injection."),
    "complex": Kind("Complex functions", f"Cyclomatic complexity above {COMPLEXITY_LIMIT}: many paths to test."),
    "long": Kind("Long functions", f"More than {FUNCTION_LINES_LIMIT} lines."),
    "todo": Kind("TODOs", "Work that somebody put off."),
}
"""Most serious first."""


class Finding(NamedTuple):
    kind: str
    line: int
    message: str
    """Our own words. Anything taken from the file goes in `snippet`, which is masked and escaped."""
    snippet: str = ""
    weight: int = 0
    """Within a kind, the heaviest comes first."""


def visible(text: str) -> str:
    """Spells out control characters, and the stray bytes of a file name that is not UTF-8."""
    if text.isprintable():
        return text
    text = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)

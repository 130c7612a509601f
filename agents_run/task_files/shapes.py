"""Tells from a file's name and look which format it has."""

import re
from pathlib import Path

from agents_run.files.values import FileError
from agents_run.task_files.tables import has_headings
from felix_broker.core.errors import Refused

CHECKBOX = re.compile(
    # With no bullet before it only a plain box counts, since a title may well begin with `[!]`. Nor is `[]string` one.
    r"(?P<indent>[ \t>]*+)(?:(?P<number>[0-9]{1,9}[.)])|[-*+•]|(?=\[[ \xa0xX✓✔]?]\s))\s*+(?!\[]\S)"
    r"\[\s{0,2}+(?P<mark>[xX✓✔/~>?!-]?)\ufe0f?\s{0,2}](?![(\[:])(?P<text>.*)"
)

_BY_EXTENSION = {
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".yaml": "yaml",
    ".yml": "yaml",
    ".csv": "csv",
    ".tsv": "csv",
}
_MARKDOWN_EXTENSIONS = (".md", ".markdown", ".mdx")
# Read as one title a line, these would turn into nonsense without a word.
_OTHER_FORMATS = (".toml", ".xml", ".html", ".htm", ".rtf")
_JSON_START = re.compile(r'\s*+(\{\s*+["}]|\[\s*+[{"]|\[\s*+]\s*+\Z)')
_TABLE_OF_ISSUES = re.compile(r"\s*+[0-9]++\t(OPEN|CLOSED)\t")
_YAML_START = re.compile(r"(?:\s*+#.*+)*+\s*+(---|%YAML|-\s|(tasks|title|id|x-[\w-]+):\s)", re.IGNORECASE)
_YAML_FIELD = re.compile(r"[ \t-]*+[{\"']{0,2}(tasks|title|id|body|<<|x-[\w-]+)[\"']?:(\s|$)", re.IGNORECASE)
_YAML_TASK = re.compile(r"tasks:\s*$|[ \t]*+- ++(title|id):\s|(body|after|priority|queue):\s", re.IGNORECASE)
_YAML_TITLE = re.compile(r"[ \t-]*+(tasks|title):(\s|$)", re.IGNORECASE)
_YAML_ONLY = re.compile(rf"{_YAML_TASK.pattern}|---\s*$|tasks:\s*\[|id:\s|[ -]++[\w-]++:(\s|$)", re.IGNORECASE)
_FRONT_MATTER = re.compile(r"\s*+---[ \t]*+\n[\w-]++:.*+\n(?:(?!---).*+\n)*+---[ \t]*+(?=\n|\Z)")
_BULLET = re.compile(r"[ \t]*+[-*+][ \t]++\S")
_NUMBERED = re.compile(r"[ \t]*+[0-9]{1,9}[.)][ \t]")
_HEADING = re.compile(r"#{1,6}[ \t]")


def without_front_matter(text: str) -> str:
    """Its lines stay, empty, so that the others keep their numbers."""
    found = _FRONT_MATTER.match(text)
    return "\n" * found[0].count("\n") + text[found.end() :] if found else text


def format_of(path: str, text: str) -> str:
    """`bullets` is a list that may be YAML or Markdown, and is YAML if that can read it."""
    extension = Path(path).suffix.lower()
    if extension in _OTHER_FORMATS:
        advice = "Use Markdown, CSV, JSON or YAML, or --format lines for one title a line."
        raise Refused("invalid", f"{path}: {extension} files are not read. {advice}")
    if extension in _BY_EXTENSION:
        return _BY_EXTENSION[extension]
    if _JSON_START.match(text):
        return "json"
    if _TABLE_OF_ISSUES.match(text):
        raise FileError(1, "this is gh's table for people. Ask it for `--json number,title,body,state,labels`.")
    is_markdown, lines = extension in _MARKDOWN_EXTENSIONS, without_front_matter(text).split("\n")
    first_field = _first_yaml_field(extension, text, lines)
    # A checklist may also be the body of a task in YAML, and is then indented beneath a field.
    if any(box and not (box["indent"] and at > first_field) for at, box in enumerate(map(CHECKBOX.match, lines))):
        return "csv" if not is_markdown and has_headings(text) else _of_checklist(lines, is_markdown)
    if first_field < len(lines):
        return "yaml"
    bullets = [line for line in lines if _BULLET.match(line)]
    may_be_yaml = bool(_YAML_START.match(text)) and all(line.startswith("-") for line in bullets)
    # To YAML, ` #` starts a comment and front matter is one more task.
    is_either = (
        may_be_yaml and not any(" #" in each or "~~" in each for each in bullets) and not _FRONT_MATTER.match(text)
    )
    if is_markdown:
        has_markup = bullets or any(_NUMBERED.match(line) or _HEADING.match(line) for line in lines)
        return "bullets" if is_either else "markdown" if has_markup else "lines"
    if has_headings(text):
        return "csv"
    if may_be_yaml and extension != ".txt":
        return "yaml"
    prose = _prose(lines, _BULLET)
    if bullets and not prose:
        return "bullets" if is_either else "markdown"
    if len(bullets) > 1 or any(line[0].isspace() for line in bullets):
        raise _mixed(prose[0], "bullet")
    return "lines"


def _first_yaml_field(extension: str, text: str, lines: list[str]) -> int:
    """Its line, or one past the last if the text is not tasks in YAML. A title too may begin with `title: `."""
    first = next((at for at, line in enumerate(lines) if _YAML_FIELD.match(line)), len(lines))
    begins = bool(_YAML_START.match(text))
    if begins and extension != ".txt":
        return first
    if begins:
        return first if any(map(_YAML_ONLY.match, lines)) else len(lines)
    is_yaml = any(map(_YAML_TASK.match, lines)) and any(map(_YAML_TITLE.match, lines))
    return first if is_yaml and extension not in _MARKDOWN_EXTENSIONS else len(lines)


def _of_checklist(lines: list[str], is_markdown: bool) -> str:
    """With no bullet anywhere, it may as well be one title a line, of which some have been ticked."""
    if not is_markdown and not any(map(_BULLET.match, lines)) and (prose := _prose(lines, CHECKBOX)):
        raise _mixed(prose[0], "checkbox")
    return "markdown"


def _prose(lines: list[str], item: re.Pattern[str]) -> list[int]:
    return [
        at for at, line in enumerate(lines, 1) if line[:1].strip() and not (item.match(line) or _HEADING.match(line))
    ]


def _mixed(line: int, mark: str) -> FileError:
    advice = "Pass --format markdown to post only those, or --format lines to post every line as it is."
    return FileError(line, f"this line has no {mark}, and others have. {advice}")

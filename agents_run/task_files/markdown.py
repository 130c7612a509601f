"""Markdown checklists, and plain lists in a file that has no checkbox.

The parser says which lines begin an item or a heading, and which are code or comments. An item's text is then taken
from the file as it was typed.
"""

import re
import textwrap
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token

from agents_run.files.values import FileError
from agents_run.task_files import spec_kit
from agents_run.task_files.items import Item, Progress, TaskList, on_lines
from agents_run.task_files.shapes import CHECKBOX, without_front_matter
from felix_broker.core.wording import counted, excerpt

_BULLET = re.compile(r"[\s>]*+(?:[-*+]|[0-9]{1,9}[.)])\s*+(?P<text>.*)")
_QUOTE = re.compile(r"(?:[ \t]*+>)++ ?")
_STRUCK_OUT = re.compile(r"~~[^~]++~~\s*")
_UNLINKED = re.compile(r"\(depends on (?![^()]{0,200}\bT[0-9]{3})", re.IGNORECASE)
_NESTING = 100
_FINISHED_MARKS = ("x", "X", "✓", "✔", "-")


def read_markdown(text: str) -> TaskList:
    document = _Document(text)
    items, left_out = document.items()
    notes = [f"Left out {counted(len(left_out), 'bullet')} with no checkbox, {on_lines(left_out)}."] if left_out else []
    if not document.has_boxes and len(document.headings) > 1:
        notes.append("The file has no checkbox, so each outermost bullet is a task, and no heading is.")
    is_spec_kit = spec_kit.read_marks(items)
    if unlinked := [item.line for item in items if item.progress == "open" and _UNLINKED.search(item.title)]:
        notes.append(f"Found no id such as T012 in `(depends on …)` {on_lines(unlinked)}, so that is no dependency.")
    name = excerpt(next(iter(document.headings.values()), "")) if is_spec_kit else ""
    return TaskList("spec-kit" if is_spec_kit else "markdown", items, notes, name=name)


class _Document:
    def __init__(self, text: str) -> None:
        self._lines = without_front_matter(text).split("\n")
        self._boxes = {at: box for at, line in enumerate(self._lines) if (box := CHECKBOX.match(line))}
        self._depths: dict[int, int] = {}
        """By line, how deep the item is that begins there."""
        self.headings: dict[int, str] = {}
        self._run_on: set[int] = set()
        """The lines that continue a paragraph, which Markdown lets them do unindented."""
        tokens = self._parse()
        for index, token in enumerate(tokens):
            first, end = token.map or (0, 0)
            if token.type == "list_item_open":
                self._depths.setdefault(first, token.level)
            elif token.type == "heading_open":
                self.headings[first] = tokens[index + 1].content
            elif token.type == "paragraph_open":
                self._run_on.update(range(first + 1, end))
            elif token.type == "fence":
                self._hide(first, end, "code block", self._lines[end - 1].strip(" \t>").startswith(token.markup))
            elif token.type == "html_block" and token.content.lstrip().startswith("<!--"):
                self._hide(first, end, "comment", "-->" in token.content)
        self.has_boxes = bool(self._boxes)

    def _hide(self, first: int, end: int, what: str, is_closed: bool) -> None:
        if [self._boxes.pop(at) for at in range(first, end) if at in self._boxes] and not is_closed:
            raise FileError(first + 1, f"this {what} is never closed, so it hides the items after it. Close it.")

    def _parse(self) -> list[Token]:
        """`[ ] a`, `-[ ] a` and an indented list are no lists to Markdown, though they are to whoever typed them."""
        lines = list(self._lines)
        for at, box in self._boxes.items():
            lines[at] = f"{box['indent']}{box['number'] or '-'} [ ] item"
        parser = MarkdownIt("commonmark", {"maxNesting": _NESTING}).disable(["code", "reference", "inline"])
        return parser.parse("\n".join(lines))

    def items(self) -> tuple[list[Item], list[int]]:
        """The items, and the lines of the bullets that stand between them."""
        items, section, left_out, taken_to = list[Item](), "", list[int](), 0
        for at in sorted(self._depths.keys() | self.headings.keys() | self._boxes.keys()):
            if at < taken_to:
                continue
            if at not in self._depths and at in self._boxes:
                raise FileError(at + 1, "Markdown does not show this as an item. Put a blank line before its list.")
            if at not in self._depths:
                section = self.headings[at]
            elif self._boxes and at not in self._boxes:
                left_out.append(at + 1)
            elif item := self._item(at, section):
                items.append(item)
                beneath = list(self._beneath(at))
                item.body = textwrap.dedent("\n".join(beneath)).strip("\n")
                # What is ticked takes nothing with it, or an open box beneath it would be lost.
                if item.progress == "open" or not self._boxes:
                    taken_to = at + 1 + len(beneath)
                if not item.title:
                    item.title, _, item.body = item.body.partition("\n")
        return [item for item in items if item.title.strip()], left_out

    def _item(self, at: int, section: str) -> Item | None:
        box = self._boxes.get(at)
        if (found := box or _BULLET.match(self._lines[at])) is None:
            return None
        title, ticked = found["text"].strip(), box is not None and box["mark"] in _FINISHED_MARKS
        progress: Progress = "finished" if ticked or _STRUCK_OUT.fullmatch(title) else "open"
        return Item(at + 1, title, progress=progress, section=section)

    def _beneath(self, at: int) -> Iterator[str]:
        """The lines that are indented further than the item, up to the next item of its own list."""
        quoted = _QUOTE.match(self._lines[at]) is not None
        own = _indent(self._unquoted(at, quoted))
        for below in range(at + 1, len(self._lines)):
            line = self._unquoted(below, quoted)
            is_next = self._depths.get(below, 1 << 30) <= self._depths[at] and (below in self._boxes or not self._boxes)
            is_outside = bool(line.strip()) and _indent(line) <= own
            if is_next or (is_outside and below not in self._run_on):
                return
            yield " " * (own + 2) + line.strip() if is_outside else line.rstrip()

    def _unquoted(self, at: int, quoted: bool) -> str:
        quote = _QUOTE.match(self._lines[at]) if quoted else None
        return self._lines[at][quote.end() if quote else 0 :]


def _indent(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip())].expandtabs(4))

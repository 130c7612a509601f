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
from agents_tool.task_files import spec_kit
from agents_tool.task_files.items import Item, Progress, TaskList
from agents_tool.task_files.shapes import CHECKBOX, without_front_matter
from felix_broker.core.wording import counted

_BULLET = re.compile(r"[\s>]*+(?:[-*+]|[0-9]{1,9}[.)])\s*+(?P<text>.*)")
_QUOTE = re.compile(r"(?:[ \t]*+>)++ ?")
_STRUCK_OUT = re.compile(r"~~[^~]++~~\s*")
_FINISHED_MARKS = ("x", "X", "✓", "✔", "-")


def read_markdown(text: str) -> TaskList:
    items, left_out = _Document(text).items()
    notes = [f"Left out {counted(left_out, 'bullet')} with no checkbox."] if left_out else []
    return TaskList("spec-kit" if spec_kit.read_marks(items) else "markdown", items, notes)


class _Document:
    def __init__(self, text: str) -> None:
        self._lines = without_front_matter(text).split("\n")
        self._boxes = {at: box for at, line in enumerate(self._lines) if (box := CHECKBOX.match(line))}
        self._depths: dict[int, int] = {}
        """By line, how deep the item is that begins there."""
        self._headings: dict[int, str] = {}
        tokens = self._parse()
        for index, token in enumerate(tokens):
            first, end = token.map or (0, 0)
            if token.type == "list_item_open":
                self._depths.setdefault(first, token.level)
            elif token.type == "heading_open":
                self._headings[first] = tokens[index + 1].content
            elif token.type == "fence" or (token.type == "html_block" and token.content.lstrip().startswith("<!--")):
                for at in range(first, end):
                    self._boxes.pop(at, None)

    def _parse(self) -> list[Token]:
        """`[ ] a`, `-[ ] a` and an indented list are no lists to Markdown, though they are to whoever typed them."""
        lines = list(self._lines)
        for at, box in self._boxes.items():
            lines[at] = f"{box['indent']}{box['number'] or '-'} [ ] item"
        return MarkdownIt("commonmark").disable(["code", "reference", "inline"]).parse("\n".join(lines))

    def items(self) -> tuple[list[Item], int]:
        """The items, and how many bullets stand between them."""
        items, section, left_out, taken_to = list[Item](), "", 0, 0
        for at in sorted(self._depths.keys() | self._headings.keys() | self._boxes.keys()):
            if at < taken_to:
                continue
            if at not in self._depths and at in self._boxes:
                raise FileError(at + 1, "Markdown does not show this as an item. Put a blank line before its list.")
            if at not in self._depths:
                section = self._headings[at]
            elif self._boxes and at not in self._boxes:
                left_out += 1
            elif item := self._item(at, section):
                items.append(item)
                # What is ticked takes nothing with it, or an open box beneath it would be lost.
                if item.progress == "open" or not self._boxes:
                    beneath = list(self._beneath(at))
                    item.body, taken_to = textwrap.dedent("\n".join(beneath)).strip("\n"), at + 1 + len(beneath)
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
            if is_next or (line.strip() and _indent(line) <= own):
                return
            yield line.rstrip()

    def _unquoted(self, at: int, quoted: bool) -> str:
        quote = _QUOTE.match(self._lines[at]) if quoted else None
        return self._lines[at][quote.end() if quote else 0 :]


def _indent(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip())].expandtabs(4))

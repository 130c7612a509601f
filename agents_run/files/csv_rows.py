"""The rows of a table, as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Callable, Iterator

from agents_run.files.values import FileError

SEPARATOR_LINE = re.compile(r'\s*"?sep=([,;\t])"?\n', re.IGNORECASE)

_DELIMITERS = ",;\t"
_CELL_CHARS = 2**31 - 1


def heading_cells(text: str, is_heading: Callable[[str], bool]) -> tuple[str, list[str]]:
    """The separator that makes the most of the first row known headings, and the cells that it gives."""
    first = re.search(r"^.*\w.*", text[:100_000], re.MULTILINE)
    splits = [(each, next(csv.reader([first[0] if first else " "], delimiter=each))) for each in _DELIMITERS]
    return max(splits, key=lambda split: (sum(map(is_heading, split[1])), len(split[1])))


def read_rows(text: str, is_heading: Callable[[str], bool]) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its line. The first has the headings, and no other has more cells."""
    if said := SEPARATOR_LINE.match(text):
        text = "\n" * said[0].count("\n") + text[said.end() :]
    delimiter, width = said[1] if said else heading_cells(text, is_heading)[0], 0
    csv.field_size_limit(_CELL_CHARS)
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=True), 1
    try:
        for cells in reader:
            if width and any(cell.strip() for cell in cells[width:]):
                problem = f"this row has {len(cells)} cells, and there are {width} headings."
                raise FileError(line, f"{problem} Put quotes around a text that holds the separator.")
            if any(cell.strip() for cell in cells):
                width = width or len(cells)
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        advice = 'Put the whole cell in quotes, and write a quote inside it as "".'
        raise FileError(line, f"a quote in this row is not closed where its cell ends. {advice}") from None

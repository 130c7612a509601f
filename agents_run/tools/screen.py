"""A terminal's screen as text, through the emulator pyte."""

from collections import deque
from contextlib import suppress

import pyte

SCROLLED_LINES = 200
_PIECE_BYTES = 256


class Screen(pyte.Screen):
    def __init__(self, rows: int, columns: int) -> None:
        self._scrolled = deque[str](maxlen=SCROLLED_LINES)
        self._replies = ""
        super().__init__(columns, rows)
        self._stream = pyte.ByteStream(self)

    def feed(self, data: bytes) -> bytes:
        """Returns what a terminal would answer, as when a program asks where the cursor is."""
        for start in range(0, len(data), _PIECE_BYTES):
            # pyte raises at some sequences that it does not know, and then starts afresh.
            with suppress(Exception):
                self._stream.feed(data[start : start + _PIECE_BYTES])
        replies, self._replies = self._replies, ""
        return replies.encode()

    def text(self) -> str:
        return "\n".join([*self._scrolled, *map(self._line, range(self.lines))]).rstrip()

    def forget_scrolled(self) -> None:
        self._scrolled.clear()

    def index(self) -> None:
        if self.cursor.y == self.lines - 1 and self.margins in (None, (0, self.lines - 1)):
            self._scrolled.append(self._line(0))
        super().index()

    def select_graphic_rendition(self, *attrs: int, **_: object) -> None:
        """Colours are not shown."""

    def write_process_input(self, data: str) -> None:
        self._replies += data

    def _line(self, row: int) -> str:
        cells = self.buffer[row]
        return "".join(cells[column].data for column in range(min(max(cells, default=-1) + 1, self.columns))).rstrip()

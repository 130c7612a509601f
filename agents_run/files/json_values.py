"""JSON and JSON Lines, which are read alike: as JSON values one after another."""

import json
import re
from collections.abc import Iterator
from typing import Any

from agents_run.files.values import FileError, Object, Scalar, quote_at

_START = re.compile(r"\S")
_LANDMARK = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}\n]')


def read_json(text: str) -> Iterator[Any]:
    lines = _object_lines(text)
    decoder = json.JSONDecoder(
        object_pairs_hook=lambda pairs: Object(next(lines), pairs),
        parse_int=lambda digits: Scalar(digits, int(digits)),
        parse_float=lambda digits: Scalar(digits, float(digits)),
    )
    end = 0
    while found := _START.search(text, end):
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            problem = f"{error.msg.removesuffix(' at')} at {quote_at(text, error.pos)} (column {error.colno})"
            began = _line_at(text, start)
            # A line of JSON Lines that lacks its closing brace is only found out on the next line.
            context = f", in the value that starts on line {began}" if began != error.lineno else ""
            advice = " Remove the comma before it." if _after_last_comma(text, error.pos) else ""
            raise FileError(error.lineno, f"this is not valid JSON: {problem}{context}.{advice}") from None
        except (RecursionError, ValueError):
            raise FileError(_line_at(text, start), "a value is nested too deeply or has too many digits.") from None
        yield value


def _after_last_comma(text: str, position: int) -> bool:
    return text.startswith(("]", "}"), position) and text[:position].rstrip().endswith(",")


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _object_lines(text: str) -> Iterator[int]:
    """The line on which each object opens, in the order in which they close, which is when the decoder asks."""
    line, opened = 1, []
    for match in _LANDMARK.finditer(text):
        match text[match.start()]:
            case "\n":
                line += 1
            case "{":
                opened.append(line)
            case "}":
                yield opened.pop()

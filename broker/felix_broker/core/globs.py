"""Patterns over `/`-separated keys. `*` and `?` stay inside a segment, and `**` spans any number of segments.

Whether two patterns can match the same path is decided without search. If both have a star, only their ends can
clash, since each star can swallow whatever the other needs in between. If one has none, the other's pieces are placed
in it from the left. The same holds for characters in a segment and for segments in a path.
"""

import unicodedata
from collections.abc import Callable, Sequence
from typing import TypeVar

Segments = tuple[str, ...]
T = TypeVar("T")

ANY_DEPTH = "**"


class OutOfSteps(Exception):
    pass


class Steps:
    """An allowance of work, so that no set of patterns can hold up the writer."""

    __slots__ = ("left",)

    def __init__(self, left: float = float("inf")) -> None:
        self.left = left

    def spend(self, steps: int = 1) -> None:
        self.left -= steps
        if self.left < 0:
            raise OutOfSteps


def is_wild(text: str) -> bool:
    return "*" in text or "?" in text


def check_pattern(pattern: str) -> str:
    for segment in pattern.split("/"):
        if ANY_DEPTH in segment and segment != ANY_DEPTH:
            raise ValueError(f"`**` must be a whole segment, as in src/**/*.py, not part of {segment!r}")
    return pattern


def tidy(key: str) -> str:
    """A lease key without `.`, `..`, backslashes or doubled slashes."""
    key = key.replace("\\", "/")
    segments: list[str] = []
    for segment in key.split("/"):
        if segment == "..":
            if not segments or is_wild(segments.pop()):
                raise ValueError("`..` must not leave the repository or follow a wildcard")
        elif segment not in ("", "."):
            segments.append(segment)
    return "/" * key.startswith("/") + "/".join(segments) or ANY_DEPTH


def trimmed(key: str) -> str:
    """A lease key without whitespace around its segments. Trimming never makes a `..`."""
    segments = key.replace("\\", "/").split("/")
    return "/".join(each if each.strip() == ".." else each.strip() for each in segments)


def folded(key: str) -> str:
    return key.lower() if key.isascii() else unicodedata.normalize("NFC", key.casefold())


def reach(pattern: str) -> Segments:
    """The paths that a pattern stands for. One without wildcards covers what lies beneath it."""
    segments = tuple(pattern.rstrip("/").split("/"))
    return segments if is_wild(pattern) else (*segments, ANY_DEPTH)


def overlap(first: Segments, second: Segments, steps: Steps) -> bool:
    """Whether any path matches both."""

    def fit(one: str, other: str) -> bool:
        steps.spend()
        return one == other or ((is_wild(one) or is_wild(other)) and _meet(one, other, "*", _same_or_any, steps))

    return _meet(first, second, ANY_DEPTH, fit, steps)


def covers(pattern: str, key: str) -> bool:
    """Whether a pattern matches a key in which nothing is a wildcard."""
    return _match(reach(pattern), key.split("/"), ANY_DEPTH, _segment_matches, Steps())


def contains(pattern: str, other: str) -> bool:
    """Whether everything in `other` is surely in `pattern`. For two different wildcards it errs towards no.

    A plain `other` counts as one name, without what lies beneath it, or `src/*.py` would not contain `src/a.py`.
    """

    def fit(mine: str, theirs: str) -> bool:
        if is_wild(theirs):
            return theirs != ANY_DEPTH and mine in ("*", theirs)
        return _segment_matches(mine, theirs)

    return _match(reach(pattern), other.split("/"), ANY_DEPTH, fit, Steps())


def _segment_matches(pattern: str, segment: str) -> bool:
    if not is_wild(pattern):
        return pattern == segment
    return _match(pattern, segment, "*", lambda mine, theirs: mine in ("?", theirs), Steps())


def _same_or_any(one: str, other: str) -> bool:
    return one == other or one == "?" or other == "?"


def _meet(first: Sequence[T], second: Sequence[T], star: T, fit: Callable[[T, T], bool], steps: Steps) -> bool:
    if star not in second:
        return _match(first, second, star, fit, steps)
    if star not in first:
        return _match(second, first, star, fit, steps)
    for ends in (zip(first, second, strict=False), zip(reversed(first), reversed(second), strict=False)):
        for one, other in ends:
            if one == star or other == star:
                break
            if not fit(one, other):
                return False
    steps.spend(1 + min(len(first), len(second)) // 4)
    return True


def _match(pattern: Sequence[T], items: Sequence[T], star: T, fit: Callable[[T, T], bool], steps: Steps) -> bool:
    """On a mismatch only the latest star takes one more item: an earlier one could gain nothing by it."""
    at = taken = moves = 0
    retry: tuple[int, int] | None = None
    matched = True
    while matched and taken < len(items):
        moves += 1
        if at < len(pattern) and pattern[at] == star:
            at += 1
            if at == len(pattern):
                break
            retry = at, taken
        elif at < len(pattern) and fit(pattern[at], items[taken]):
            at, taken = at + 1, taken + 1
        elif retry is not None:
            at, taken = retry = retry[0], retry[1] + 1
            steps.spend(moves // 2)
            moves %= 2
        else:
            matched = False
    steps.spend(1 + moves // 2)
    return matched and all(each == star for each in pattern[at:])

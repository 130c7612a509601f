"""What spec-kit adds to a checklist: `T014 [P] [US1] text (depends on T012, T013)`, under phases that run in order."""

import re
from collections.abc import Iterator
from itertools import groupby, islice, pairwise

from agents_run.files.values import FileError
from agents_run.task_files.items import Item, give_ids

_ID = r"T[0-9]{3,9}[a-z]?"
_START = re.compile(rf"[*_`\[]{{0,2}}({_ID}|TX{{3}})[*_`\]:.]{{0,3}}(?:\s+|$)", re.IGNORECASE)
_TAG = re.compile(r"\[(P|US[0-9]{1,4})]\s*", re.IGNORECASE)
_DEPENDS = re.compile(r"\b(?:depends on|blocked by):?\s([^()]*+)", re.IGNORECASE)
_ONLY_IDS = re.compile(rf"\((?:depends on|blocked by):?\s(?:{_ID}|and|to|[\s,&\u2013-])++\)", re.IGNORECASE)
_NAMED = re.compile(rf"\b({_ID})(?:\s?(?:-|\u2013|\.\.|to|through)\s?({_ID}))?\b", re.IGNORECASE)
_PHASE = re.compile(r"\W*phase\s", re.IGNORECASE)
# Past these, links would grow as the square of the tasks, or be more than one task may have.
_LINKS_PER_TASK = 16
_STEP_TASKS = 1_000
_NAMED_LINKS = 1_000_000


def read_marks(items: list[Item]) -> bool:
    """Takes ids, tags and dependencies out of the titles. Says whether the list is spec-kit's."""
    # One alone, as in `T1000 robot support`, is a word of its title unless it is padded as these ids are.
    starts = [start[1] for item in items if (start := _START.match(item.title))]
    if len(starts) < 2 and not any(each[1] == "0" for each in starts):
        return False
    parallel = {item.line for item in items if _take_marks(item)}
    places = {item.id: index for index, item in enumerate(items) if item.id}
    room = _NAMED_LINKS
    for item in items:
        named = (each for said in _DEPENDS.findall(item.title) for each in _named(said, items, places))
        item.after = list(islice(named, room + 1))
        if (room := room - len(item.after)) < 0:
            problem = f"a list may name at most {_NAMED_LINKS:,} dependencies, counting each task of a range."
            raise FileError(item.line, problem, "too_large")
        item.title = _ONLY_IDS.sub("", item.title).strip() or item.title
    if not (parallel or any(_PHASE.match(item.section) for item in items)):
        return False
    give_ids(items)
    for earlier, later in pairwise(_steps(items, parallel)):
        _order(earlier, later)
    return True


def _take_marks(item: Item) -> bool:
    """Whether it may run beside its neighbours."""
    if not (start := _START.match(item.title)):
        return False
    item.id, end, tags = _spelt(start[1]) if start[1][1].isdigit() else "", start.end(), []
    while tag := _TAG.match(item.title, end):
        end = tag.end()
        tags.append(tag[1].upper())
    item.title, item.labels = item.title[end:] or start[1], [tag for tag in tags if tag != "P"]
    return "P" in tags


def _spelt(task_id: str) -> str:
    return f"T{task_id[1:].lower()}"


def _named(said: str, items: list[Item], places: dict[str, int]) -> Iterator[str]:
    for first, last in _NAMED.findall(said):
        first, last = _spelt(first), _spelt(last or first)
        if first in places and places.get(last, -1) > places[first]:
            yield from (item.id for item in items[places[first] : places[last] + 1] if item.id)
        else:
            yield from (first, last)


def _steps(items: list[Item], parallel: set[int]) -> Iterator[list[Item]]:
    """The open tasks that may run together: one alone, or those with `[P]` that follow each other under a heading."""
    for _, run in groupby(items, lambda item: item.section if item.line in parallel else item.line):
        step = [item for item in run if item.progress == "open"]
        for start in range(0, len(step), _STEP_TASKS):
            yield step[start : start + _STEP_TASKS]


def _order(earlier: list[Item], later: list[Item]) -> None:
    """Between two very wide steps, the first task of the later one goes alone, and the rest wait for that."""
    is_wide = len(earlier) * len(later) > _LINKS_PER_TASK * (len(earlier) + len(later))
    for item in later:
        item.after += [each.id for each in (later[:1] if is_wide and item is not later[0] else earlier)]

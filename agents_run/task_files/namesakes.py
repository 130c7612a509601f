"""Items with one title and no id are numbered by their place, which an edit changes. This finds each one's task."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import count

from agents_run.task_files.items import Item, meta_of
from felix_broker.client.answers import Task

_NUMBERED = re.compile(r"(.*-[0-9a-f]{6})(?:-[0-9]+)?")

Marks = tuple[str, str]
"""The heading above it, and its body."""
_LIKENESSES: list[Callable[[Marks], object]] = [lambda marks: marks, lambda marks: marks[0], lambda marks: marks[1]]


def groups(items: list[Item], present: Mapping[str, Task]) -> Iterator[tuple[list[Item], list[str]]]:
    """Items of one title, with the ids of the run's tasks of that title, unless there is just one of each."""
    own, posted = defaultdict[str, list[Item]](list), defaultdict[str, list[str]](list)
    for item in items:
        if item.stem:
            own[item.stem].append(item)
    for task_id in present if own else ():
        if (found := _NUMBERED.fullmatch(task_id)) and found[1] in own:
            posted[found[1]].append(task_id)
    return ((own[stem], ids) for stem, ids in posted.items() if len(own[stem]) > 1 or ids != [stem])


def matched_ids(items: list[Item], present: Mapping[str, Task]) -> dict[str, str]:
    """The id that each should have. Those of `groups` must have their bodies in `present`."""
    renames: dict[str, str] = {}
    for left, ids in groups(items, present):
        free = {each: ((present[each].meta or {}).get("section", ""), present[each].body or "") for each in ids}
        for likeness in _LIKENESSES:
            waiting = defaultdict[object, list[str]](list)
            for task_id, marks in reversed(free.items()):
                waiting[likeness(marks)].append(task_id)
            for item in left:
                if (key := likeness((meta_of(item).get("section", ""), item.body))) and waiting[key]:
                    del free[renames.setdefault(item.id, waiting[key].pop())]
            left = [item for item in left if item.id not in renames]
        numbers = count(2)
        for item in left:
            renames[item.id] = next(new for n in numbers if (new := f"{item.stem}-{n}") not in present)
    return renames

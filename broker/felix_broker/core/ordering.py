"""Keeps dependencies free of cycles. The client uses it too, for lists that take several posts."""

import graphlib
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from felix_broker.core.errors import Refused

Neighbours = Callable[[str], Iterable[str]]

_CYCLE_SHOWN = 12


def dependency_order(tasks: Sequence[tuple[str | None, Sequence[str]]]) -> Sequence[int]:
    """Indexes into `tasks`, each an id and what it comes after. The given order is kept where it already fits."""
    index_of: dict[str, int] = {}
    for index, (task_id, _) in enumerate(tasks):
        if task_id is not None and index_of.setdefault(task_id, index) != index:
            raise Refused("invalid", f"tasks[{index}].id: {task_id!r} is in this list twice.", {"task": task_id})
    if all(index_of.get(each, -1) < index for index, (_, after) in enumerate(tasks) for each in after):
        return range(len(tasks))
    needs = {index: [index_of[each] for each in after if each in index_of] for index, (_, after) in enumerate(tasks)}
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise cycle_refusal([str(tasks[index][0]) for index in reversed(error.args[1])]) from None


def cycle_refusal(cycle: list[str]) -> Refused:
    cycle = cycle[:_CYCLE_SHOWN]
    message = f"after: these tasks wait for each other: {' -> '.join(cycle)}. Remove one link."
    return Refused("invalid", message, {"cycle": cycle})


def chain_between(
    later: Collection[str], earlier: Collection[str], needs: Neighbours, dependents: Neighbours
) -> list[str] | None:
    """Tasks that each need the next, from one of `later` to one of `earlier`.

    It looks from both ends in step, so that adding to either end of a long chain does not walk all of it.
    """
    for down, up in zip(_search(later, set(earlier), needs), _search(earlier, set(later), dependents), strict=False):
        if down or up:
            return down or up[::-1]
    return None


def _search(starts: Iterable[str], goals: set[str], neighbours: Neighbours) -> Iterator[list[str]]:
    """Gives an empty list for each link that it follows, and at last the path to a goal if there is one."""
    came_from: dict[str, str | None] = {}
    waiting = deque[tuple[str | None, Iterable[str]]]([(None, starts)])
    while waiting:
        source, reached = waiting.popleft()
        for task in reached:
            if task not in came_from:
                came_from[task] = source
                waiting.append((task, neighbours(task)))
            path = [task] if task in goals else []
            while path and (before := came_from[path[-1]]) is not None:
                path.append(before)
            yield path[::-1]


def missing_dependency(task: str, needed: str) -> Refused:
    message = f"after: {task!r} needs {needed!r}, which is not a task. Post that one too."
    return Refused("not_found", message, {"task": needed})

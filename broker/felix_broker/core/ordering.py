"""Puts the tasks of one post in dependency order. The client uses it too, for lists that take several posts."""

import graphlib
from collections.abc import Sequence

from felix_broker.core.errors import Refused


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
        cycle = [str(tasks[index][0]) for index in reversed(error.args[1])][:12]
        raise Refused(
            "invalid",
            f"after: these tasks wait for each other: {' -> '.join(cycle)}. Remove one link.",
            {"cycle": cycle},
        ) from None

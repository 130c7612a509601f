"""Sets another tool's list against what a run already has, so that posting it again adds only what is new."""

from collections.abc import Mapping
from dataclasses import replace

from agents_tool.task_files.specs import Batch, Spec
from felix_broker.client.answers import Task
from felix_broker.client.posting import canonical
from felix_broker.core.errors import Refused
from felix_broker.core.ordering import dependency_order
from felix_broker.core.wording import listed


def prefixed(batch: Batch, prefix: str) -> Batch:
    """With `prefix` before each id of the file, wherever that is named."""
    own = {task["id"] for task in batch.tasks if "id" in task}
    is_extract = batch.source is not None and batch.source.is_extract

    def renamed(task: Spec) -> Spec:
        after = [prefix + each if is_extract or each in own else each for each in task.get("after", ())]
        return task | ({"id": prefix + task["id"]} if "id" in task else {}) | ({"after": after} if after else {})

    for item in batch.source.items if batch.source else ():
        item.id = prefix + item.id
    return replace(batch, tasks=list(map(renamed, batch.tasks)))


def only_new(batch: Batch, present: Mapping[str, Task]) -> tuple[Batch, list[str]]:
    """What is left to post, and what to tell of the rest. A task that the run has stands as it is."""
    if (source := batch.source) is None:
        return batch, []
    known = [task for task in batch.tasks if task["id"] in present]
    retitled = [task["id"] for task in known if not _may_be_the_same(task, present[task["id"]])]
    if len(known) == len(retitled) > 1:
        problem = f"The run has other tasks under the ids of {batch.file}: {listed(retitled)}."
        raise Refused(
            "conflict", f"{problem} Give this list ids of its own, as with --id-prefix b-", {"tasks": retitled}
        )
    ids = {task["id"] for task in batch.tasks}
    new, missing = replace(batch, tasks=[], lines=[]), dict[str, None]()
    for task, line in zip(batch.tasks, batch.lines, strict=True):
        if task["id"] not in present:
            if source.is_extract and (gone := [e for e in task.get("after", ()) if e not in ids and e not in present]):
                missing |= dict.fromkeys(gone)
                task = task | {"after": [each for each in task["after"] if each not in missing]}
            new.tasks.append(task)
            new.lines.append(line)
    ticked = [each.id for each in source.items if each.progress != "open" and _is_open(present.get(each.id))]
    notes = {
        "Took these dependencies as met, since neither the file nor the run has them: {}.": [*missing],
        "The run has these ids under other titles, and keeps its own: {}. `task update` changes a task.": retitled,
        "The file has these as finished, but the run still has them to do: {}. `task cancel` ends them.": ticked,
    }
    return new, [*source.notes, *(note.format(listed(named)) for note, named in notes.items() if named)]


def check_links(batch: Batch, present: Mapping[str, Task]) -> None:
    """What the broker would say of the dependencies."""
    links = [(task.get("id"), [canonical(each) for each in task.get("after", ())]) for task in batch.tasks]
    ids = {canonical(task_id) for task_id, _ in links if task_id}
    for task, (_, after) in zip(batch.tasks, links, strict=True):
        for needed in after:
            if needed not in ids and needed not in present:
                message = f"after: {task.get('id') or task['title']!r} needs {needed!r}, which is not a task."
                raise Refused("not_found", f"{message} Post that one too.", {"task": needed})
    dependency_order([(task_id and canonical(task_id), after) for task_id, after in links])


def _may_be_the_same(task: Spec, present: Task) -> bool:
    return bool(task["title"].casefold() == present.title.casefold())


def _is_open(task: Task | None) -> bool:
    return task is not None and task.status in ("blocked", "ready", "claimed")

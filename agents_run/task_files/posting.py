"""Sets another tool's list against what a run already has, so that posting it again adds only what is new."""

from collections.abc import Mapping
from dataclasses import replace

from agents_run.task_files import namesakes
from agents_run.task_files.specs import Batch, Spec
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Task
from felix_broker.client.posting import canonical
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.ordering import dependency_order, missing_dependency
from felix_broker.core.wording import listed


def prefixed(batch: Batch, prefix: str) -> Batch:
    """With `prefix` before each id of the file, wherever that is named."""
    own = {task["id"] for task in batch.tasks if "id" in task}
    for item in batch.source.items if batch.source else ():
        own.update([item.id, *item.after] if batch.source and batch.source.is_extract else [item.id])
        item.stem = item.stem and prefix + item.stem
    return _renamed(batch, {each: prefix + each for each in own})


def _renamed(batch: Batch, ids: Mapping[str, str]) -> Batch:
    def renamed(task: Spec) -> Spec:
        after = [ids.get(each, each) for each in task.get("after", ())]
        return task | ({"id": ids[task["id"]]} if task.get("id") in ids else {}) | ({"after": after} if after else {})

    for item in batch.source.items if batch.source else ():
        item.id = ids.get(item.id, item.id)
    return replace(batch, tasks=list(map(renamed, batch.tasks)))


async def set_against(batch: Batch, client: Agent) -> tuple[Batch, dict[str, Task]]:
    """The run's tasks, and the batch with the ids that its items have there."""
    present = {task.id: task async for task in client.all_tasks(brief=True)}
    if batch.source is None:
        return batch, present
    unclear = [each for _, ids in namesakes.groups(batch.source.items, present) for each in ids]
    unclear += _retitled(batch, present)[:1]
    for start in range(0, len(unclear), limits.PAGE_ITEMS):
        present |= {task.id: task for task in await client.task_list(tasks=unclear[start : start + limits.PAGE_ITEMS])}
    return _renamed(batch, namesakes.matched_ids(batch.source.items, present)), present


def only_new(batch: Batch, present: Mapping[str, Task]) -> tuple[Batch, list[str]]:
    """What is left to post, and what to tell of the rest. A task that the run has stands as it is."""
    if (source := batch.source) is None:
        return batch, []
    if retitled := _retitled(batch, present):
        is_from_elsewhere = (present[retitled[0]].meta or {}).get("list", source.name) != source.name
        if is_from_elsewhere or len(retitled) == sum(task["id"] in present for task in batch.tasks) > 1:
            problem = f"The run has other tasks under the ids of {batch.file}: {listed(retitled)}."
            raise Refused("conflict", f"{problem} Give this list ids of its own, as with `--id-prefix b-`.")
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
        "The run has these ids under other titles, and keeps its own: {}. "
        "`task update` changes a task, and another list needs an --id-prefix.": retitled,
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
                raise missing_dependency(task.get("id") or task["title"], needed)
    dependency_order([(task_id and canonical(task_id), after) for task_id, after in links])


def _retitled(batch: Batch, present: Mapping[str, Task]) -> list[str]:
    known = ((task, present[task["id"]]) for task in batch.tasks if task["id"] in present)
    return [posted.id for task, posted in known if task["title"].casefold() != posted.title.casefold()]


def _is_open(task: Task | None) -> bool:
    return task is not None and task.status in ("blocked", "ready", "claimed")

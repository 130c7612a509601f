"""A run's state as bytes, in parts, so that the tasks which are done need to be written only once.

The format is pickle, because the state is a graph of shared objects that grows with every feature. It can name nothing
but the state's own classes, and it never has to outlive a version: any change to them makes older snapshots unusable.
"""

import collections
import copyreg
import dataclasses
import hashlib
import io
import operator
import pickle
import zlib
from importlib.metadata import version
from typing import Any

from broker.core import state as state_module
from broker.core.state import Live, State, Task

TASKS_PER_PART = 2_048

_CLASSES: dict[str, type] = {
    name: each
    for name, each in vars(state_module).items()
    if isinstance(each, type) and each.__module__ == state_module.__name__ and each is not Live
}
_ALLOWED = _CLASSES | {"OrderedDict": collections.OrderedDict, "Counter": collections.Counter}
_APART = ("tasks", "posted", "live")
_row = operator.attrgetter(*(field.name for field in dataclasses.fields(Task)))

SHAPE = hashlib.sha256(
    repr([version("felix-agents"), *((name, list(each.__annotations__)) for name, each in _CLASSES.items())]).encode()
).hexdigest()


def task_by_id(task_id: str) -> Task:
    """Stands in the pickle for a reference to a task. `_Thawer` puts the real lookup in its place."""
    raise NotImplementedError


class _Thawer(pickle.Unpickler):
    def __init__(self, data: bytes, tasks: dict[str, Task]) -> None:
        super().__init__(io.BytesIO(zlib.decompress(data)))
        self._allowed: dict[str, Any] = _ALLOWED | {task_by_id.__name__: tasks.__getitem__}

    def find_class(self, module: str, name: str) -> Any:
        if name not in self._allowed:
            raise pickle.UnpicklingError(f"{module}.{name} is no part of a run's state")
        return self._allowed[name]


def freeze(value: object) -> bytes:
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = copyreg.dispatch_table | {Task: lambda task: (task_by_id, (task.id,))}
    pickler.dump(value)
    return zlib.compress(buffer.getbuffer(), 1)


def thaw(data: bytes, tasks: dict[str, Task] | None = None) -> Any:
    return _Thawer(data, tasks or {}).load()


def freeze_tasks(tasks: list[Task]) -> bytes:
    return freeze(list(map(_row, tasks)))


def freeze_rest(state: State) -> bytes:
    return freeze(
        {field.name: getattr(state, field.name) for field in dataclasses.fields(State) if field.name not in _APART}
    )


def thaw_tasks(state: State, data: bytes) -> None:
    tasks = [Task(*row) for row in thaw(data)]
    state.posted += tasks
    state.tasks.update({task.id: task for task in tasks})


def thaw_rest(state: State, data: bytes) -> None:
    for name, value in thaw(data, state.tasks).items():
        setattr(state, name, value)

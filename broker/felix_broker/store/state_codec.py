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

from felix_broker.core import state as state_module
from felix_broker.core.state import Live, State, Task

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
    """Stands in the pickle for a reference to a task. `_Decoder` puts the real lookup in its place."""
    raise NotImplementedError


class _Decoder(pickle.Unpickler):
    def __init__(self, data: bytes, tasks: dict[str, Task]) -> None:
        super().__init__(io.BytesIO(zlib.decompress(data)))
        self._allowed: dict[str, Any] = _ALLOWED | {task_by_id.__name__: tasks.__getitem__}

    def find_class(self, module: str, name: str) -> Any:
        if name not in self._allowed:
            raise pickle.UnpicklingError(f"{module}.{name} is no part of a run's state")
        return self._allowed[name]


def encode(value: object) -> bytes:
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = copyreg.dispatch_table | {Task: lambda task: (task_by_id, (task.id,))}
    pickler.dump(value)
    return zlib.compress(buffer.getbuffer(), 1)


def decode(data: bytes, tasks: dict[str, Task] | None = None) -> Any:
    return _Decoder(data, tasks or {}).load()


def encode_tasks(tasks: list[Task]) -> bytes:
    return encode(list(map(_row, tasks)))


def encode_rest(state: State) -> bytes:
    return encode(
        {field.name: getattr(state, field.name) for field in dataclasses.fields(State) if field.name not in _APART}
    )


def decode_tasks(state: State, data: bytes) -> None:
    tasks = [Task(*row) for row in decode(data)]
    state.posted += tasks
    state.tasks.update({task.id: task for task in tasks})


def decode_rest(state: State, data: bytes) -> None:
    for name, value in decode(data, state.tasks).items():
        setattr(state, name, value)

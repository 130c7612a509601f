"""A tenant's datasets and the results of its evals. Each is an artifact of the control run, with an entry for lists."""

import asyncio
import hashlib
import json
from collections.abc import Callable
from typing import Any

from felix_broker.core import limits
from felix_broker.core.cases import Dataset
from felix_broker.core.commands import Command, Key, Name, parse
from felix_broker.core.errors import Refused
from felix_broker.core.evidence import EvalResult
from felix_broker.core.names import suggest
from felix_broker.core.rules import Answer
from felix_broker.service.hosting.commands import carries
from felix_broker.service.hosting.control import Control
from felix_broker.service.hosting.uploads import Uploads, WithContent

_DATASET, _EVAL = "dataset", "eval"
_PRIVATE = ("ref", "command")


class AboutDataset(Command):
    dataset: Name


class PutDataset(AboutDataset, WithContent):
    append: bool = False
    is_copy: bool = False
    """It takes the place only of another copy, and is otherwise dropped."""


class AboutEval(Command):
    eval: Key


class _Result(Command):
    result: EvalResult


class Evals:
    def __init__(self, control: Control, uploads: Uploads, now_ms: Callable[[], int]) -> None:
        self._control, self._uploads, self._now_ms = control, uploads, now_ms
        self._entries: dict[str, dict[str, Answer]] = {}
        """By kind and name, oldest first. A kind is read when it is first asked for."""

    @carries("evals", if_empty={"datasets": []})
    async def dataset_list(self, key: str, command: Command) -> Answer:
        return {"datasets": [_shown(each) for _, each in sorted((await self._all(_DATASET)).items())]}

    @carries("evals")
    async def dataset_find(self, key: str, command: AboutDataset) -> Answer:
        return await self._find(_DATASET, command.dataset)

    @carries("evals", founds=True)
    async def dataset_put(self, key: str, command: PutDataset) -> Answer:
        name, datasets = command.dataset, await self._all(_DATASET)
        async with self._control.changing:
            before, given = datasets.get(name), self._content(command)
            if before and (before["command"] == key or (command.is_copy and not before["is_copy"])):
                return _shown(before)
            if before is None and len(datasets) >= limits.DATASETS:
                raise Refused("too_large", f"A tenant may have at most {limits.DATASETS:,} datasets. Delete some.")
            earlier = await self._control.file(before["ref"]) if before and command.append else b"[]"
            count, content = await asyncio.to_thread(_joined, earlier, given)
            entry = {"name": name, "cases": count, "time_ms": self._now_ms(), "is_copy": command.is_copy}
            return await self._keep(_DATASET, name, entry | {"command": key}, content)

    @carries("evals")
    async def dataset_delete(self, key: str, command: AboutDataset) -> Answer:
        return await self._delete(_DATASET, command.dataset)

    @carries("evals", if_empty={"evals": []})
    async def eval_list(self, key: str, command: Command) -> Answer:
        return {"evals": list(map(_shown, reversed((await self._all(_EVAL)).values())))}

    @carries("evals")
    async def eval_find(self, key: str, command: AboutEval) -> Answer:
        return await self._find(_EVAL, command.eval.lower())

    @carries("evals", founds=True)
    async def eval_put(self, key: str, command: WithContent) -> Answer:
        content, evals = self._content(command), await self._all(_EVAL)
        result: Answer = dict((await asyncio.to_thread(lambda: parse(_Result, {"result": _json(content)}))).result)
        summary = {name: value for name, value in result.items() if name not in ("cases", "adversarial_cases")}
        async with self._control.changing:
            if result["id"] not in evals and len(evals) >= limits.EVALS_KEPT:
                await self._control.write({f"{_EVAL}/{(oldest := next(iter(evals)))}": None})
                del evals[oldest]
            return await self._keep(_EVAL, result["id"], summary, content)

    @carries("evals")
    async def eval_delete(self, key: str, command: AboutEval) -> Answer:
        return await self._delete(_EVAL, command.eval.lower())

    def _content(self, command: WithContent) -> bytes:
        with self._uploads.take(command, limits.DATASET_BYTES) as file:
            return file.read()

    async def _all(self, kind: str) -> dict[str, Answer]:
        async with self._control.changing:
            if kind not in self._entries:
                found = await self._control.entries(f"{kind}/")
                self._entries[kind] = {name: json.loads(value) for name, value in found.items()}
        return self._entries[kind]

    async def _find(self, kind: str, name: str) -> Answer:
        if name not in (entries := await self._all(kind)):
            raise no_such(kind, name, suggest(name, entries))
        return entries[name]

    async def _keep(self, kind: str, name: str, entry: Answer, content: bytes) -> Answer:
        entry = entry | {"ref": hashlib.sha256(content).hexdigest()}
        await self._control.write({f"{kind}/{name}": json.dumps(entry)}, content)
        self._entries[kind].pop(name, None)
        self._entries[kind][name] = entry
        return _shown(entry)

    async def _delete(self, kind: str, name: str) -> Answer:
        await self._find(kind, name)
        async with self._control.changing:
            await self._control.write({f"{kind}/{name}": None})
            self._entries[kind].pop(name, None)
        return {"deleted": True}


def no_such(kind: str, name: str, hint: str = "") -> Refused:
    return Refused("not_found", f"There is no {kind} {name!r}.{hint or f' `agents-tool {kind} list` shows them all.'}")


def _shown(entry: Answer) -> Answer:
    return {name: value for name, value in entry.items() if name not in _PRIVATE}


def _json(content: bytes) -> Any:
    try:
        return json.loads(content.decode())
    except (ValueError, RecursionError):
        raise Refused("invalid", "content: it is not JSON data.") from None


def _joined(earlier: bytes, given: bytes) -> tuple[int, bytes]:
    added = _json(given)
    cases = parse(Dataset, {"cases": _json(earlier) + added if isinstance(added, list) else added}).cases
    content = json.dumps([case.model_dump(exclude_defaults=True) for case in cases]).encode()
    if len(content) > limits.DATASET_BYTES:
        raise Refused("too_large", f"A dataset may have at most {limits.DATASET_BYTES:,} bytes. Split it.")
    return len(cases), content

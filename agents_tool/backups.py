"""A backup is a folder with one export for each run and space, and an index that is written last."""

from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from agents_run.files.writing import replacing
from agents_tool.exporting import write_export
from agents_tool.item_files import as_line, read_items
from felix_broker.client.admin import Admin, connect_admin
from felix_broker.client.channel import Answer
from felix_broker.client.memory_dicts import AttachedSpace
from felix_broker.client.turns import send_content
from felix_broker.core import limits
from felix_broker.core.commands import Key, Name
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.names import is_thread
from felix_broker.store.shells import CONTROL

_INDEX = "backup.json"
_HOSTED = "services"
_MEMORY = "memory"
_INDEXING_S = 180
_SPACE_FILE_BYTES = 8 * limits.SPACE_BYTES


class Index(BaseModel):
    format: Literal[1] = 1
    tenant: Name
    runs: list[Name] = []
    failed: dict[Key, str] = {}
    """Why each run or space that was left out was."""
    hosted: list[Name] = []
    """The control run, then the ledgers and the threads. They are in a folder of their own."""
    spaces: list[Name] = []
    """Each is a file of JSON Lines, in a folder of their own."""
    attached: dict[Name, list[AttachedSpace]] = {}
    """By run. An import detaches them, since only an admin may attach one."""


class Restored(BaseModel):
    runs: list[str] = []
    skipped: list[str] = []
    failed: dict[str, str] = {}
    threads: int = 0
    services: bool = False
    spaces: list[str] = []


class _Hosted(Admin):
    """Exports the broker's own runs and the threads, whose names may be those of a user's runs too."""

    async def call(self, op: str, /, **arguments: Any) -> Answer:
        return await super().call(op.replace("export_", "hosted_"), **arguments)


async def back_up(admin: Admin, folder: Path, *, only_ended: bool) -> Index:
    """One run that cannot be saved does not keep the others from being saved."""
    index, runs = Index(tenant=admin.identity.tenant), await admin.run_list()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise Refused("conflict", f"{folder} is not empty. Give each backup a new folder, so that none is overwritten.")
    folder.chmod(0o700)
    for name in [run["run"] for run in runs if run["ended"] or not only_ended]:
        try:
            await _save(admin, name, folder)
            index.runs.append(name)
        except (Refused, Unavailable) as error:
            index.failed[name] = str(error)
    if not only_ended:
        await _back_up_services(admin, folder / _HOSTED, index)
        async with connect_admin(admin.token, patience_s=_INDEXING_S) as patient:
            await _back_up_spaces(patient, folder / _MEMORY, index)
    index.attached = {run["run"]: run["spaces"] for run in runs if "spaces" in run and not run["ended"]}
    with replacing(folder / _INDEX) as file:
        file.write(index.model_dump_json(indent=2).encode() + b"\n")
    return index


async def _save(admin: Admin, run: str, folder: Path) -> None:
    with replacing(folder / f"{run}.zip") as file:
        manifest = await write_export(admin, run, file)
    if manifest.artifacts > limits.IMPORT_ARTIFACTS or manifest.unpacked_bytes > limits.IMPORT_BYTES:
        raise Refused("too_large", "Its export is whole, but past what a restore takes.")


async def _back_up_services(admin: Admin, folder: Path, index: Index) -> None:
    own = await admin.call("hosted_list")
    names = dict.fromkeys(own["runs"])
    for service_id in own["services"]:
        cursor = 0
        while cursor is not None:
            page = await admin.call("hosted_list", service_id=service_id, cursor=cursor)
            names, cursor = names | dict.fromkeys(page["runs"]), page["cursor"]
    if not names:
        return
    folder.mkdir()
    async with AsyncExitStack() as parts:
        parts.push_async_callback((hosted := _Hosted(admin.token)).close)
        await hosted.open()
        for name in names:
            try:
                await _save(hosted, name, folder)
                index.hosted.append(name)
            except (Refused, Unavailable) as error:
                # A thread may have been erased since it was listed.
                if not (isinstance(error, Refused) and error.code == "not_found"):
                    index.failed[name] = str(error)


async def _back_up_spaces(admin: Admin, folder: Path, index: Index) -> None:
    for name in [each["space"] for each in await admin.memory_spaces()]:
        folder.mkdir(exist_ok=True)
        try:
            with replacing(folder / f"{name}.jsonl") as file:
                async for item in admin.memory_export(name):
                    file.write(as_line(item))
            index.spaces.append(name)
        except (Refused, Unavailable) as error:
            index.failed[f"{_MEMORY}/{name}"] = str(error)


def read_index(folder: Path) -> Index:
    try:
        return Index.model_validate_json((folder / _INDEX).read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, UnicodeDecodeError, ValidationError):
        raise Refused(
            "invalid",
            f"{folder} is not a finished backup: its {_INDEX} is missing or damaged. "
            "`agents-tool run import FILE` takes any zip in it.",
        ) from None


async def restore(admin: Admin, folder: Path, index: Index) -> Restored:
    """Never replaces a run, so it can be repeated after an interruption."""
    outcome, present = Restored(), {run["run"] for run in await admin.run_list()}
    for name in index.runs:
        if name in present:
            outcome.skipped.append(name)
            continue
        try:
            with (folder / f"{name}.zip").open("rb") as file:
                await admin.run_import(name, file)
            for each in index.attached.get(name, ()):
                await admin.memory_attach(name, **each)
            outcome.runs.append(name)
        except (Refused, Unavailable, OSError) as error:
            outcome.failed[name] = str(error)
    await _restore_services(admin, folder / _HOSTED, index.hosted, outcome)
    async with connect_admin(admin.token, patience_s=_INDEXING_S) as patient:
        await _restore_spaces(patient, folder / _MEMORY, index.spaces, outcome)
    return outcome


async def _restore_spaces(admin: Admin, folder: Path, names: list[str], outcome: Restored) -> None:
    """A space that is there keeps its items, and gets back those that it lacks."""
    for name in names:
        try:
            await admin.memory_import(name, read_items(str(folder / f"{name}.jsonl"), _SPACE_FILE_BYTES)[0])
            outcome.spaces.append(name)
        except (Refused, Unavailable) as error:
            outcome.failed[f"{_MEMORY}/{name}"] = str(error)


async def _restore_services(admin: Admin, folder: Path, names: list[str], outcome: Restored) -> None:
    """A tenant that has a control run keeps it, and then gets back only the threads of services that it still has."""
    for name in names:
        op, about = ("control_restore", {}) if name == CONTROL else ("hosted_restore", {"run": name})
        try:
            with (folder / f"{name}.zip").open("rb") as file:
                await send_content(admin, op, file, **about)
            outcome.threads += is_thread(name)
            outcome.services |= name == CONTROL
        except (Refused, Unavailable, OSError) as error:
            if not (isinstance(error, Refused) and error.code == "conflict"):
                outcome.failed[name] = str(error)
            elif name == CONTROL:
                outcome.skipped.append(f"{_HOSTED}/{name}")

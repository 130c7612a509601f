"""A backup is a folder with one export for each run, and an index that is written last."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from agents_tool.exporting import replacing, write_export
from felix_broker.client.admin import Admin
from felix_broker.core import limits
from felix_broker.core.commands import Name
from felix_broker.core.errors import Refused, Unavailable

_INDEX = "backup.json"


class Index(BaseModel):
    format: Literal[1] = 1
    tenant: Name
    runs: list[Name] = []
    failed: dict[Name, str] = {}
    """Why each of the runs that were left out was."""


class Restored(BaseModel):
    runs: list[str] = []
    skipped: list[str] = []
    failed: dict[str, str] = {}


async def back_up(admin: Admin, folder: Path, *, only_ended: bool) -> Index:
    """One run that cannot be saved does not keep the others from being saved."""
    index, runs = Index(tenant=admin.identity.tenant), await admin.run_list()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise Refused("conflict", f"{folder} is not empty. Give each backup a new folder, so that none is overwritten.")
    folder.chmod(0o700)
    for name in [run["run"] for run in runs if run["ended"] or not only_ended]:
        try:
            with replacing(folder / f"{name}.zip") as file:
                manifest = await write_export(admin, name, file)
            if manifest.artifacts > limits.IMPORT_ARTIFACTS or manifest.unpacked_bytes > limits.IMPORT_BYTES:
                raise Refused("too_large", "Its export is whole, but past what a restore takes.")
            index.runs.append(name)
        except (Refused, Unavailable) as error:
            index.failed[name] = str(error)
    with replacing(folder / _INDEX) as file:
        file.write(index.model_dump_json(indent=2).encode() + b"\n")
    return index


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
            outcome.runs.append(name)
        except (Refused, Unavailable, OSError) as error:
            outcome.failed[name] = str(error)
    return outcome

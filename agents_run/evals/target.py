"""What is evaluated: a manifest, or a deployed version, with the files of which each case gets a copy."""

import hashlib
import os
import re
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from agents_run.manifest.own_code import OwnCode
from agents_run.runner.loading import Loaded, load
from agents_run.services import files
from felix_broker.client import turns
from felix_broker.client.admin import Admin
from felix_broker.core.errors import Refused

_SERVICE = re.compile(r"([\w-]+)(?:@v?([0-9]{1,9}|stable|canary))?", re.ASCII | re.IGNORECASE)
_NOT_OF_THE_SWARM = {"budget": True, "evals": True, "notify": True, "agents": {"__all__": {"budget"}}}


@dataclass(frozen=True)
class Target:
    name: str
    version: int | None
    loaded: Loaded

    @property
    def title(self) -> str:
        return self.name if self.version is None else f"{self.name}@{self.version}"

    @cached_property
    def bundle(self) -> files.Bundle:
        return files.pack(self.loaded.manifest, self.loaded.file)

    @cached_property
    def digest(self) -> str:
        """Budgets and judges are left out, so that they can be mended before a resume."""
        manifest, file = self.loaded.manifest, self.loaded.file
        digest = hashlib.sha256(manifest.model_dump_json(exclude=_NOT_OF_THE_SWARM, exclude_defaults=True).encode())  # type: ignore[arg-type]
        for each in sorted(set(OwnCode(manifest, file.parent, None).files)):
            digest.update(each.read_bytes() if each.is_file() else b"")
        return digest.hexdigest()[:12]


def is_a_service(name: str) -> bool:
    return _SERVICE.fullmatch(name) is not None and not Path(name).is_file()


@asynccontextmanager
async def open_target(admin: Admin, name: str) -> AsyncIterator[Target]:
    with ExitStack() as parts:
        version, file = None, Path(name)
        if is_a_service(name):
            name, _, which = name.lower().partition("@")
            found = await admin.call("service_version", service=name, version=await _number(admin, name, which))
            folder = Path(parts.enter_context(tempfile.TemporaryDirectory(prefix="felix-version-"))).resolve()
            files.unpack(await turns.files_of(admin, found["files"]), folder)
            version, file = found["version"], folder / found["manifest"]
        loaded = parts.enter_context(load(file, for_a_runner=True))
        if loaded.backlog:
            raise Refused("invalid", "A backlog has no input and no answer, so it cannot be evaluated on cases.")
        if os.path.isabs(workspace := loaded.manifest.workspace):  # noqa: PTH117
            # Or all the cases would work in the real one.
            relative = {"workspace": os.path.relpath(workspace, loaded.file.parent)}
            loaded = replace(loaded, manifest=loaded.manifest.model_copy(update=relative))
        yield Target(name if version else loaded.manifest.name or file.stem, version, loaded)


async def _number(admin: Admin, service: str, which: str) -> int | None:
    if which != "canary":
        return None if which in ("", "stable") else int(which.removeprefix("v"))
    if (canary := (await admin.service_show(service))["canary"]) is None:
        raise Refused("not_found", f"{service} has no canary. Deploy one with `agents-run deploy FILE --canary 0`.")
    return canary

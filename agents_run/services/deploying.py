"""Makes a manifest a version of a service."""

import asyncio
import io
import os
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from agents_run.manifest.schema import Budget
from agents_run.runner.enrolment import grants_of
from agents_run.runner.loading import Loaded, load
from agents_run.runner.receivers import receivers
from agents_run.services import files
from felix_broker.client import turns
from felix_broker.client.admin import Admin
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.names import RUNNER, TURNS, check_name

_HOUR_S = 3_600
_NOTICED_WITHIN_S = 1
_STARTED_WITHIN_S = 20
_LOOK_S = 0.1


class Prepared(NamedTuple):
    """A manifest that has been checked and packed. Nothing of it is read again."""

    name: str
    loaded: Loaded
    bundle: files.Bundle
    terms: dict[str, Any]
    warnings: list[str]


def prepare(file: str | os.PathLike[str], name: str | None = None) -> Prepared:
    with load(file) as loaded:
        _require_servable(loaded)
        bundle = files.pack(loaded.manifest, loaded.file)
        warnings = loaded.warnings + bundle.warnings
        if (retention_s := loaded.manifest.service.retention or _HOUR_S) < _HOUR_S:
            warnings.append(f"service.retention: threads are erased after {retention_s:g} seconds. Days are as in 30d.")
        prepared = Prepared(_name(loaded, name), loaded, bundle, _terms(loaded, bundle), warnings)
    _require_whole(bundle)
    return prepared


async def deploy(
    admin: Admin, prepared: Prepared, *, canary: float | None = None, if_changed: bool = False
) -> dict[str, Any]:
    loaded, bundle = prepared.loaded, prepared.bundle
    told = receivers(loaded.manifest, loaded.file.parent, admin.token)
    arguments = {"service": prepared.name, "terms": prepared.terms, "canary": canary, "if_changed": if_changed}
    deployed = await turns.send_content(
        admin, "service_deploy", io.BytesIO(bundle.content), receivers=told, **arguments
    )
    return deployed | {"files": bundle.files}


async def uptake(admin: Admin, service: str, version: int) -> dict[str, Any]:
    """Waits for the runners to try a new version. Gives how many serve it or soon may, and why any cannot."""
    started, prefix = time.monotonic(), f"Version {version}: "
    while True:
        shown, waited_s = await admin.service_show(service), time.monotonic() - started
        ready, starting = (sum(version in each[name] for each in shown["runners"]) for name in ("versions", "starting"))
        problems = [text for each in shown["runners"] for text in each["problems"] if text.startswith(prefix)]
        if ready or waited_s > (_STARTED_WITHIN_S if starting else 0 if problems else _NOTICED_WITHIN_S):
            return {"runners": ready + starting, "problems": list(dict.fromkeys(problems)), "paused": shown["paused"]}
        await asyncio.sleep(_LOOK_S)


def _name(loaded: Loaded, given: str | None) -> str:
    try:
        return check_name(given or loaded.manifest.name or loaded.file.stem)
    except ValueError as error:
        advice = "" if given else " Give the manifest a `name`."
        raise Refused("invalid", f"The service cannot have this name: {error}.{advice}") from None


def _require_servable(loaded: Loaded) -> None:
    manifest = loaded.manifest
    if loaded.backlog:
        message = "A backlog works on your own repository, which a runner does not have."
        raise Refused("invalid", f"{message} Run it with `agents-run swarm`, from cron if need be.")
    if sum(spec.count for spec in manifest.agents.values()) > limits.AGENTS_PER_SERVICE:
        raise Refused("too_large", f"A service may have at most {limits.AGENTS_PER_SERVICE} agents. Lower `count`.")
    for name in manifest.agents.keys() & {RUNNER, TURNS}:
        raise Refused("invalid", f"agents: in a service the name {name!r} is taken. Choose another.")


def _require_whole(bundle: files.Bundle) -> None:
    """It is loaded once more from its own files, so that one which is missing is found here and not by a runner."""
    with tempfile.TemporaryDirectory(prefix="felix-version-") as folder:
        files.unpack(bundle.content, Path(folder))
        try:
            with load(Path(folder, bundle.manifest), for_a_runner=True):
                pass
        except Refused as refusal:
            problem = refusal.message.replace(f"{folder}/", "")
            advice = "It needs a file that it does not name. List that under `service: {files: [...]}`."
            raise Refused(refusal.code, f"{problem}\n{advice}", refusal.details) from None


def _terms(loaded: Loaded, bundle: files.Bundle) -> dict[str, Any]:
    manifest = loaded.manifest
    members = [
        {
            "name": name,
            "role": spec.role,
            "grants": grants_of(loaded, manifest, queue, name),
            "budget": _limit(spec.budget),
        }
        for queue, spec in manifest.agents.items()
        for name in manifest.members(queue)
    ]
    return {
        "manifest": bundle.manifest,
        "goal": manifest.goal,
        "members": members,
        "budget": _limit(manifest.budget),
        "daily_budget": _limit(manifest.service.daily_budget),
        "retention_ms": manifest.service.retention and round(manifest.service.retention * 1000),
        "memory": manifest.memory and manifest.memory.model_dump(include={"space", "scope"}),
        "scopes": manifest.service.scopes,
        "auto_rollback": manifest.service.auto_rollback,
        "cost_tolerance": manifest.service.cost_tolerance,
        "replays": manifest.evals.continuous is not None,
        "schedules": [each.model_dump() for each in manifest.schedules],
    }


def _limit(budget: Budget | None) -> dict[str, int | None]:
    return {"microusd": budget.microusd, "tokens": budget.tokens} if budget else {}

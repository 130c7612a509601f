"""Forks a run, and finds the manifest and the input with which its swarm goes on."""

import os
from pathlib import Path
from typing import NamedTuple

from agents_run.backlog.options import BACKLOG
from agents_run.manifest.reading import Unsaved
from agents_run.manifest.schema import Manifest
from agents_run.runner.enrolment import FILE, INPUT, reshaped
from agents_run.runner.loading import load
from agents_run.runner.notices import log
from agents_run.runner.running import new_run_name, require_keys
from agents_run.runner.stack import admin_token
from felix_broker.client.admin import Admin, connect_admin
from felix_broker.client.agent import Agent, connect
from felix_broker.core.errors import Refused
from felix_broker.core.names import EVAL_BUDGET, SWARM_CASE, SWARM_MANIFEST, SWARM_OUTPUT, is_thread

_PATIENCE_S = 30
_NAME_IT = "Name the manifest with --manifest."


class Fork(NamedTuple):
    run: str
    at: int
    """The last offset that it shares."""
    file: str | os.PathLike[str] | None = None
    """None if the run is no swarm's."""
    text: str | None = None


async def fork_run(source: str, at: int, name: str | None, file: str | None) -> Fork:
    """All that can be checked is, before the run is made. If `name` is this very fork already, it is found again."""
    source = source.lower()
    async with connect_admin(await admin_token(None), patience_s=_PATIENCE_S) as admin:
        manifest, text = None, None
        if not is_thread(source):
            async with connect(await admin.operator_token(source), join=False) as operator:
                manifest, text = await _swarm_of(operator, at, file)
        found = name and await _made_before(admin, source, at, name.lower())
        name = (name or new_run_name(f"{source[:27]}-fork")).lower()
        return Fork(name, found or (await admin.run_fork(source, at, name))["forked_at"], manifest, text)


async def _made_before(admin: Admin, source: str, at: int, name: str) -> int | None:
    for run in await admin.run_list():
        if run["run"] == name and run.get("fork_of") == source and await _rounds_to(admin, name, at, run["forked_at"]):
            return run["forked_at"]
    return None


async def _rounds_to(admin: Admin, run: str, at: int, forked_at: int) -> bool:
    """The records of one command have one time."""
    if at > forked_at:
        return False
    async with connect(await admin.operator_token(run), join=False, load_texts=False) as operator:
        first, last = [(await operator.call("log_read", start=each, limit=1))["records"][0] for each in (at, forked_at)]
    return bool(first["time_ms"] == last["time_ms"])


async def _swarm_of(operator: Agent, at: int, file: str | None) -> tuple[str | os.PathLike[str] | None, str | None]:
    run = operator.identity.run
    stored, text, place, case = [await _own_entry(operator, key) for key in (SWARM_MANIFEST, INPUT, FILE, SWARM_CASE)]
    if (await operator.board_get(EVAL_BUDGET)).by_operator and text is None:
        raise Refused(
            "invalid", f"{run} is an eval's own run. Fork that of a case: `agents-tool eval show {run}` has them."
        )
    if 0 < (await operator.board_get(SWARM_OUTPUT)).version <= at:
        log.warning("%s had its output by that offset, so its fork has nothing left to do.", run)
    if stored is None:
        if file and text is None:
            raise Refused("invalid", f"The run {run} was not started from a manifest, so its fork can have none.")
        return file, text
    earlier = Manifest.model_validate_json(stored)
    if earlier.pattern == BACKLOG:
        advice = "To go on from a commit, start a new backlog on a branch that you make there."
        raise Refused("invalid", f"A backlog cannot be forked, since its branch is not rewound. {advice}")
    is_here = place is not None and Path(place).parent.is_dir()
    manifest = file or Unsaved(place if place and is_here else f"{run}.yaml", stored)
    try:
        with load(manifest, isolate=False) as loaded:
            if not (file or is_here) and loaded.touches_files:
                raise Refused("not_found", f"The folder in which {run} worked is not on this machine.")
    except Refused as refusal:
        raise Refused(refusal.code, refusal.message + f"\n{_NAME_IT}" * (not file), refusal.details) from None
    if changed := reshaped(operator, loaded, earlier):
        problem = f"The manifest differs from that of {run} in its {' and '.join(changed)}, which decides its tasks."
        raise Refused("conflict", f"{problem} A fork can change models, prompts, tools, limits, grants and budgets.")
    require_keys(loaded.manifest)
    if case:
        log.warning(
            "This fork is an ordinary swarm. It has real tools, and none of the case's history or instructions."
        )
    return manifest, text


async def _own_entry(operator: Agent, key: str) -> str | None:
    """An agent that may write anywhere on the board must not choose what a fork runs."""
    entry = await operator.board_get(key)
    if entry.value is not None and not entry.by_operator:
        raise Refused("denied", f"{entry.author} has overwritten {key} in this run, so it cannot be trusted.")
    return entry.value

"""One go at a swarm: from its manifest to its output, or to the reason why it stopped."""

import asyncio
import secrets
import shlex
from pathlib import Path
from typing import Any

from agents_run.manifest.loading import Loaded, load
from agents_run.manifest.schema import Manifest
from agents_run.patterns.swarm import Swarm, put_entry
from agents_run.reaper import Reaper
from agents_run.swarm.crew import Crew
from agents_run.swarm.enrolment import Seat, enrol, recall
from agents_run.swarm.progress import narrate, tell, tool_command
from agents_run.swarm.stack import admin_token
from broker.client.admin import connect_admin
from broker.client.agent import Agent, connect
from broker.core import limits
from broker.core.errors import Refused
from broker.core.money import dollars

_OUTPUT = "swarm/output"
# A resume within this time of a kill costs the tasks in hand no attempt.
_TTL_S = 120
_DRAIN_S = 120


async def run_swarm(file: str, run: str | None = None, text: str | None = None) -> dict[str, Any]:
    """Returns `run`, `output`, `spent_microusd` and `spent_tokens`. Cancelling it hands the tasks back."""
    loaded = load(file)
    manifest = loaded.manifest
    if run is None:
        _require_keys(manifest)
        stem = "".join(each if each.isascii() and each.isalnum() else "-" for each in Path(file).stem)
        run = f"{stem.strip('-')[:32] or 'swarm'}-{secrets.token_hex(3)}"
    async with connect(await _open_run(run, manifest), join=False, patience_s=limits.RETRY_WINDOW_S) as operator:
        run = operator.identity.run or run
        earlier, text = await recall(operator, manifest, text)
        if (output := (await operator.board_get(_OUTPUT)).value) is None:
            if (await operator.run_show())["ended"]:
                raise Refused("run_ended", f"The run {run} was ended with no output. Give --run a new name.")
            _require_keys(manifest)
            seats = await enrol(operator, manifest, earlier, text)
            resume = shlex.join(["agents-run", "swarm", file, "--run", run])
            tell(f"{'Resuming' if earlier else 'Started'} {run}. Watch it with: {tool_command(operator, 'view')}")
            try:
                output = await _work(loaded, operator, seats, text)
            except asyncio.CancelledError:
                tell(f"Stopped. Resume with: {resume}")
                raise
            except Refused as refusal:
                advice = "" if refusal.code in ("run_ended", "bad_result") else f"\nTo resume:\n  {resume}"
                raise Refused(refusal.code, refusal.message + advice, refusal.details | {"run": run}) from None
            await put_entry(operator, _OUTPUT, output)
        await operator.run_end()
        shown = await operator.run_show()
    spent = f", for {dollars(shown['spent_microusd'])} and {shown['spent_tokens']:,} tokens"
    tell(f"{run} is finished{spent if shown['spent_tokens'] else ''}.")
    return {"run": run, "output": output} | {name: shown[name] for name in ("spent_microusd", "spent_tokens")}


def _require_keys(manifest: Manifest) -> None:
    if models := [spec for spec in manifest.agents.values() if spec.model]:
        from agents_run.model.handler import missing_keys

        if missing := sorted({name for spec in models for name in missing_keys(spec)}):
            raise Refused("invalid", f"Set {' and '.join(missing)} in the environment. Keys never go in a manifest.")


async def _open_run(run: str, manifest: Manifest) -> str:
    async with connect_admin(await admin_token()) as admin:
        try:
            return await admin.operator_token(run)
        except Refused as refusal:
            if refusal.code != "not_found":
                raise
        await admin.run_create(run, goal=manifest.goal, ttl_s=_TTL_S)
        return await admin.operator_token(run)


async def _work(loaded: Loaded, operator: Agent, seats: list[Seat], text: str) -> str:
    start = (await operator.run_show())["offset"] + 1
    with Reaper() as reaper:
        crew = Crew(loaded, reaper)
        workers = [asyncio.create_task(crew.work(seat)) for seat in seats]
        playing = asyncio.create_task(_play(loaded, Swarm(loaded.manifest, text, operator, crew.clients)))
        stalled = asyncio.create_task(crew.stalled.wait())
        pending: set[asyncio.Task[Any]] = {playing, stalled, asyncio.create_task(narrate(operator, start)), *workers}
        try:
            while not playing.done() and not stalled.done():
                done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
            if playing.done():
                return playing.result()
            # Calls that are under way are paid for, so they get time to reach the log.
            await asyncio.wait(workers, timeout=_DRAIN_S)
            raise await _budget_out(operator, crew.out_of_budget)
        finally:
            for task in pending:
                task.cancel()
            await asyncio.gather(*pending, return_exceptions=True)


async def _play(loaded: Loaded, swarm: Swarm) -> str:
    output: object = await loaded.pattern.play(swarm, loaded.options)
    if not isinstance(output, str):
        raise Refused(
            "invalid", f"The pattern {loaded.manifest.pattern} must return text, not {type(output).__name__}."
        )
    return output


async def _budget_out(operator: Agent, reasons: dict[str, str]) -> Refused:
    commands = []
    for agent in (None, *reasons):
        pot = await operator.budget_get(agent=agent)
        amounts = []
        if pot["limit_microusd"] is not None:
            amounts += [dollars(max(2 * pot["limit_microusd"], 1_000_000))[1:].replace(",", "")]
        if pot["limit_tokens"] is not None:
            amounts += ["--tokens", str(max(2 * pot["limit_tokens"], 100_000))]
        if amounts:
            commands.append(tool_command(operator, "budget set", *amounts, *(["--agent", agent] if agent else [])))
    lines = [
        f"The budget is out, and no work is lost. {next(iter(reasons.values()))}",
        "Raise it in the manifest or, with an amount of your choice:",
        *(f"  {command}" for command in commands),
    ]
    return Refused("budget_exhausted", "\n".join(lines), {"raise": commands})

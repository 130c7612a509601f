"""Notices that a swarm can go no further for want of money, and gives the commands that let it go on."""

import asyncio
import shlex
from collections.abc import Iterable, Mapping

from agents_run.worker.attempts import BudgetOut
from felix_broker.client.agent import Agent
from felix_broker.core.errors import Refused
from felix_broker.core.money import raise_arguments
from felix_broker.core.wording import command_line

_LOOK_EVERY_S = 1
_QUIET_LOOKS = 2
_COMMANDS_SHOWN = 20


def tool_command(operator: Agent, command: str, *arguments: str) -> str:
    """An `agents-tool` command about this run, fit to paste."""
    return command_line(operator.identity.tenant, operator.identity.run or "", command, options=shlex.join(arguments))


async def raise_command(operator: Agent, scope: str, needs: Mapping[str, int]) -> str | None:
    kind, _, name = scope.partition("/")
    arguments = raise_arguments(await operator.budget_get(**({kind: name} if name else {})), needs)
    return tool_command(operator, "budget set", *arguments) if arguments else None


async def until_only_unfunded(operator: Agent, unfunded: Mapping[str, BudgetOut]) -> None:
    """Returns once some task waits for a raise, and nothing else is at work, backing off or being posted."""
    offset, quiet = 0, 0
    while quiet < _QUIET_LOOKS:
        await asyncio.sleep(_LOOK_EVERY_S)
        if unfunded:
            shown = await operator.run_show()
            still = shown["offset"] == offset and not shown["tasks"]["claimed"]
            blocked = [task async for task in operator.all_tasks("blocked", brief=True)] if still else []
            stuck = any(task.unfunded for task in blocked) and not any(task.retry_ms for task in blocked)
            offset, quiet = shown["offset"], quiet + 1 if stuck else 0


async def budget_refusal(operator: Agent, reasons: Iterable[BudgetOut]) -> Refused:
    """A refusal names one budget, and the run's may be too small as well. One that was raised meanwhile is left out."""
    by_scope = {scope: out for out in reasons for scope in ("run", out.scope)}
    raises = {scope: await raise_command(operator, scope, out.needs) for scope, out in by_scope.items()}
    commands = list(filter(None, raises.values()))
    causes = [out.cause for out in by_scope.values() if raises[out.scope]]
    in_manifest = any(command and not scope.startswith("task/") for scope, command in raises.items())
    lines = [
        " ".join(["The budget is out, and no work is lost.", *causes[:1]]),
        f"Raise it{' in the manifest or,' * in_manifest} with an amount of your choice:",
        *(f"  {command}" for command in commands[:_COMMANDS_SHOWN]),
        *([f"  and {len(commands) - _COMMANDS_SHOWN:,} more."] if len(commands) > _COMMANDS_SHOWN else []),
    ]
    return Refused("budget_exhausted", "\n".join(lines), {"raise": commands})

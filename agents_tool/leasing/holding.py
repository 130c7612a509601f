"""Takes the leases, runs the command, and lets go of them only once it has ended."""

import asyncio
import errno
import os
import signal
from collections.abc import Callable, Sequence
from typing import NamedTuple

from agents_run.worker.reaper import Reaper
from agents_tool.leasing.child import Child
from agents_tool.leasing.holder import open_holder
from agents_tool.output import warn
from felix_broker.client.agent import Agent
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_mcp.hooks.editors import AGENT_VARIABLE

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PASSED_ON = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2)
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127


class Wanted(NamedTuple):
    keys: Sequence[str]
    shared: bool
    reason: str
    wait_s: float


async def hold_and_run(run: str, tenant: str | None, wanted: Wanted, command: Sequence[str]) -> int:
    """The exit code. Raises `Refused` if the leases were not had, or were lost."""
    received: list[int] = []
    holding = asyncio.create_task(_hold_and_run(run, tenant, wanted, command))

    def give_up(number: signal.Signals) -> None:
        received.append(number)
        holding.cancel()

    _handle(_ENDING, give_up)
    await asyncio.wait([holding])
    return 128 + received[0] if holding.cancelled() else holding.result()


async def _hold_and_run(run: str, tenant: str | None, wanted: Wanted, command: Sequence[str]) -> int:
    async with open_holder(run, tenant) as agent:
        lost = asyncio.get_running_loop().create_future()
        agent.session.on_lease_lost.append(lost.set_result)
        await _take(agent, wanted)
        # The hooks must not keep the command from its own leases, nor from those of a `lease run` around this one.
        names = ",".join(filter(None, [os.environ.get(AGENT_VARIABLE), agent.name]))
        with Reaper() as reaper:
            try:
                child = Child(command, os.environ | {AGENT_VARIABLE: names}, reaper)
            except OSError as error:
                warn(f"Error: {command[0]!r} cannot be run: {error.strerror}.")
                return _NOT_FOUND if error.errno == errno.ENOENT else _NOT_EXECUTABLE
            _handle(_PASSED_ON, child.pass_on)
            await asyncio.wait([child.ended, lost], return_when=asyncio.FIRST_COMPLETED)
            if child.ended.done():
                return child.ended.result()
            await child.stop()
    message = "The lease lapsed or was broken, so the command was stopped. Check what it left, and run it again."
    raise Refused("lease_lost", message)


async def _take(agent: Agent, wanted: Wanted) -> None:
    now = asyncio.get_running_loop().time
    deadline, wait_s = now() + wanted.wait_s, 0.0
    while True:
        try:
            await agent.lease_take(wanted.keys, wanted.shared, wanted.reason, wait_s)
            return
        except Refused as refusal:
            if refusal.code != "held" or now() >= deadline:
                raise
            if not wait_s:
                warn(f"Waiting for {refusal.details['holder']} to be done with {refusal.details['held']!r}.")
        wait_s = min(max(deadline - now(), 0.001), limits.WAIT_S)


def _handle(numbers: Sequence[signal.Signals], handler: Callable[[signal.Signals], None]) -> None:
    for number in numbers:
        # One that is ignored, as under nohup, stays so for the command too.
        if signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, handler, number)

"""The demo's worker processes."""

import asyncio
import json
import os
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from felix_broker.client.agent import Agent
from felix_broker.core.errors import Unavailable

_LEAVE_S = 3


@dataclass
class Member:
    name: str
    process: Process
    orders: dict[str, Any]
    """Its tokens are among them, so they go through a pipe."""

    def begin(self, *, queue: str | None = None, stall: bool = False) -> None:
        """Lets the process connect and work. With `stall` it does its first task and never reports the result."""
        assert self.process.stdin is not None
        self.process.stdin.write(json.dumps(self.orders | {"queue": queue, "stall": stall}).encode() + b"\n")

    async def stalled(self) -> None:
        assert self.process.stdout is not None
        if not await self.process.stdout.readline():
            raise Unavailable(f"{self.name} ended before it had a task. Run `agents-tool doctor`.")


class WorkerProcesses:
    """Leaving the `async with` block ends every process."""

    def __init__(self, operator: Agent, root: Path, budget_microusd: int, pace_s: float) -> None:
        self._operator = operator
        self._orders = {"root": str(root), "pace_s": pace_s}
        self._budget_microusd = budget_microusd
        self._members: list[Member] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        processes = [member.process for member in self._members]
        for process in processes:
            assert process.stdin is not None
            process.stdin.close()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(process.wait() for process in processes)), _LEAVE_S)
        finally:
            for process in processes:
                with suppress(ProcessLookupError):
                    process.kill()
            await asyncio.gather(*(process.wait() for process in processes))

    async def all_gone(self) -> None:
        for member in self._members:
            await member.process.wait()

    async def hire(self, name: str) -> Member:
        """Adds an agent and starts its process, which waits for `begin`."""
        added = await self._operator.agent_add(name, "worker", budget_microusd=self._budget_microusd)
        tokens = {kind: added[kind] for kind in ("token", "runtime_token")}
        # -P keeps the folder under review, which may be the working folder, off the import path.
        command = (sys.executable, "-P", "-m", "agents_tool.demo.worker")
        env = {key: value for key, value in os.environ.items() if not key.startswith("FELIX_")}
        process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, env=env, start_new_session=True
        )
        self._members.append(Member(name, process, self._orders | tokens))
        return self._members[-1]

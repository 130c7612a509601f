"""The demo's worker processes."""

import asyncio
import json
import os
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from broker.client.agent import Agent
from broker.core.errors import Unavailable

_LEAVE_S = 3


@dataclass
class Member:
    name: str
    process: Process
    token: str
    root: Path

    def begin(self, *, concurrency: int = 1, queue: str | None = None, stall: bool = False) -> None:
        """Lets the process connect and work. With `stall` it does its first task and never reports the result."""
        orders = {"root": str(self.root), "concurrency": concurrency, "queue": queue, "stall": stall}
        assert self.process.stdin is not None
        self.process.stdin.write(json.dumps(orders | {"token": self.token}).encode() + b"\n")

    async def stalled(self) -> None:
        assert self.process.stdout is not None
        if not await self.process.stdout.readline():
            raise Unavailable(f"{self.name} ended before it had a task. Run `agents-tool doctor`.")


class Crew:
    """Leaving the `async with` block ends every process."""

    def __init__(self, operator: Agent, root: Path) -> None:
        self._operator = operator
        self._root = root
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

    async def hire(self) -> Member:
        """Adds an agent and starts its process, which waits for `begin`."""
        name = f"worker-{len(self._members) + 1}"
        token = (await self._operator.agent_add(name, "worker"))["token"]
        # -P keeps the folder under review, which may be the working folder, off the import path.
        command = (sys.executable, "-P", "-m", "agents_tool.demo.worker")
        env = {key: value for key, value in os.environ.items() if not key.startswith("FELIX_")}
        process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, env=env, start_new_session=True
        )
        self._members.append(Member(name, process, token, self._root))
        return self._members[-1]

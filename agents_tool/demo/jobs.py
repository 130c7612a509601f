"""What a demo worker does with each kind of task."""

import asyncio
import json
import re
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from agents_run.worker.worker import AttemptError
from agents_tool.demo import injection, meter
from agents_tool.demo.review import Review, review_file, summarise
from agents_tool.demo.sections import SectionWriter
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Claim, Reservation

_QUESTION = "How many findings of each kind should the report list?"


@dataclass
class Jobs:
    runtime: Agent
    """Connected with the runtime token, the only one that may spend."""
    root: Path
    pace_s: float
    stall: bool
    """Do the first task's work, and then neither settle nor report it."""

    async def perform(self, agent: Agent, claim: Claim) -> Review | str:
        meta = claim.meta or {}
        if meta.get("job") == "review":
            return await self._review(claim, 0 if self.stall else self.pace_s * meta.get("paces", 1))
        await asyncio.sleep(self.pace_s)
        match meta.get("job"):
            case "summarise":
                return await self._summarise(agent, claim)
            case "section":
                summary = json.loads(claim.dependencies[0].result or "")
                return await SectionWriter(agent, meta["section"], self.pace_s).write(summary)
            case "proofread":
                return await injection.obey(agent, claim.body, self.pace_s)
            case "fail":
                raise AttemptError("This task is planted to fail every time.")
        raise AttemptError("The demo's workers do only the demo's tasks.")

    async def _review(self, claim: Claim, linger_s: float) -> Review:
        until = time.monotonic() + linger_s
        name = unquote(claim.body, errors="surrogateescape")
        reservation = await self._reserve(claim, meter.readable_bytes(self.root / name))
        review = await asyncio.to_thread(review_file, self.root, name)
        # With the reservation open, as it would be during a model's call.
        await asyncio.sleep(until - time.monotonic())
        await self._settle(reservation, review["bytes"])
        return review

    async def _summarise(self, agent: Agent, claim: Claim) -> Review:
        results = [(task.result or "").encode() for task in claim.dependencies]
        size_bytes = sum(map(len, results))
        reservation = await self._reserve(claim, size_bytes)
        reviews = await asyncio.to_thread(list, map(json.loads, results))
        await self._settle(reservation, size_bytes)
        reply = (await agent.message_ask("planner", _QUESTION)).reply
        number = re.search(r"\d+", reply.body) if reply else None
        if number is None:
            raise AttemptError("The planner did not say how many findings to list.")
        return await asyncio.to_thread(summarise, reviews, int(number[0]))

    async def _reserve(self, claim: Claim, size_bytes: int) -> Reservation:
        return await self.runtime.spend_reserve(*meter.worst_case(size_bytes), task=claim.task, note=meter.NOTE)

    async def _settle(self, reservation: Reservation, size_bytes: int) -> None:
        if self.stall:
            print("stalled", flush=True)
            await asyncio.Event().wait()
        await self.runtime.spend_settle(reservation, *meter.cost(size_bytes))

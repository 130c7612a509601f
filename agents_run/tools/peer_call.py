"""One call to a peer: its message is sent at most once, and its task is followed to the end or cancelled.

The claim's note says how far the call has come, first before the message leaves and then with the peer's task. So the
next attempt waits for that task, and does not begin another.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agents_run.serving.a2a import HOPS_HEADER
from agents_run.tools.peer_client import PeerClient, Standing
from agents_run.tools.registry import ToolContext
from agents_run.tools.tool import Call, ToolError
from agents_run.tools.trace_context import traceparent
from agents_run.worker.cancelling import cancel_all
from felix_broker.client.answers import Claim
from felix_broker.core.errors import Refused, Unavailable

_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 2
_SENDS = 5
_CANCEL_S = 5
_PASSING = ("transport_unavailable", "rate_limited")
_IN_DOUBT = (
    "The work on this task was interrupted as this message left, and the peer may or may not have it. "
    "It was not sent again. Find out what happened before you repeat it."
)


class PeerCall:
    def __init__(
        self, name: str, peer: PeerClient, context: ToolContext, claim: Claim, call: Call,
        leaving: set[asyncio.Task[None]],
    ) -> None:  # fmt: skip
        """`leaving` takes the work that goes on after the call itself was cancelled."""
        self._name, self._peer, self._context, self._claim, self._call = name, peer, context, claim, call
        self._leaving = leaving
        self._note = f"Calling the peer {name} with message {call.key[:12]}. Its task: "
        self._task = ""
        self._sending: asyncio.Task[Standing] | None = None

    async def make(self, text: str, last: Mapping[str, Any]) -> str:
        """`last` is the `meta` of the call whose conversation this one goes on with."""
        seconds = self._context.spec.limits.tool_seconds
        try:
            async with asyncio.timeout(seconds):
                now = await self._converse(text, last)
        except TimeoutError:
            outcome = "Its task was cancelled." if await self._cancel() else "It may still be at work."
            raise ToolError("timeout", f"{self._name} gave no answer in {seconds:,} s. {outcome}") from None
        except (asyncio.CancelledError, Refused):
            # In a task of its own, since a worker that stops cancels its handlers more than once.
            self._leaving.add(leaving := asyncio.create_task(self._cancel_unless_resumed()))
            leaving.add_done_callback(self._leaving.discard)
            raise
        except ToolError:
            await self._cancel()
            raise
        about = {"peer": self._name, "peer_task": now.task, "peer_context": now.context, "peer_state": now.state}
        self._call.meta.update(about | {"peer_stamp": now.stamp} if now.state == "input-required" else about)
        if now.state == "completed":
            return now.text or f"{self._name} has finished, and said nothing."
        if now.state == "input-required":
            return f"{self._name} asks this before it goes on. Call it again with the answer.\n\n{now.text}"
        if now.state == "auth-required":
            await self._cancel()
        raise ToolError("provider_error", f"The task of {self._name} is {now.state}. {now.text}".strip())

    async def _converse(self, text: str, last: Mapping[str, Any]) -> Standing:
        await self._peer.connect()
        notes = [each.note or "" for each in self._claim.previous_attempts]
        noted = [each.removeprefix(self._note) for each in notes if each.startswith(self._note)]
        now, self._task = None, next((each[1:-1] for each in noted if each.startswith("<")), "")
        if not self._task:
            if noted and not self._peer.takes_repeats:
                raise ToolError("unknown_outcome", _IN_DOUBT)
            await self._context.agent.task_extend(self._claim, note=f"{self._note}not yet known")
            self._sending = asyncio.create_task(self._send(text, last))
            now = await asyncio.shield(self._sending)
            self._task = now.task
        if self._task:
            context = now.context if now else last.get("peer_context", "")
            self._call.meta.update(peer=self._name, peer_task=self._task, peer_context=context)
            await self._context.agent.task_extend(self._claim, note=f"{self._note}<{self._task}>")
        pause_s = _FIRST_PAUSE_S
        # A peer that has been answered may at first still show its question.
        while now is None or now.state == "working" or (now.stamp and now.stamp == last.get("peer_stamp")):
            await asyncio.sleep(pause_s)
            pause_s = min(pause_s * 1.3, _LONGEST_PAUSE_S)
            try:
                now = await self._peer.get(self._task)
            except ToolError as error:
                if error.code not in _PASSING:
                    raise
        return await self._peer.get(now.task) if now.task and now.state == "completed" and not now.text else now

    async def _send(self, text: str, last: Mapping[str, Any]) -> Standing:
        task = last["peer_task"] if last.get("peer_state") == "input-required" else ""
        headers, tries = {HOPS_HEADER: str(self._context.hops + 1)}, 0
        if parent := traceparent(self._call):
            headers["traceparent"] = parent
        while True:
            try:
                return await self._peer.send(self._call.key, text, task, last.get("peer_context", ""), headers)
            except ToolError as error:
                if error.code not in _PASSING or not self._peer.takes_repeats or (tries := tries + 1) == _SENDS:
                    raise
            await asyncio.sleep(_FIRST_PAUSE_S * 3**tries)

    async def _cancel(self) -> bool:
        """Whether the peer has said that it did. A message that is on its way gets a moment to name its task."""
        with suppress(ToolError, TimeoutError):
            async with asyncio.timeout(_CANCEL_S):
                if task := self._task or (self._sending and (await self._sending).task):
                    await self._peer.cancel(task)
                    return True
        return False

    async def _cancel_unless_resumed(self) -> None:
        if await self._will_be_resumed():
            if self._sending:
                await cancel_all([self._sending])
        else:
            await self._cancel()

    async def _will_be_resumed(self) -> bool:
        """A task that was only handed back still wants its answer."""
        try:
            async with asyncio.timeout(_CANCEL_S):
                tasks = await self._context.agent.task_list(tasks=[self._claim.task], brief=True)
                has_ended = (await self._context.agent.status()).get("ended")
        except (Unavailable, TimeoutError):
            return True
        except Refused:
            return False
        return not has_ended and any(each.status in ("ready", "claimed") for each in tasks)

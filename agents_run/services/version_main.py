"""The process of one version. It loads the manifest once, and then plays each turn that its runner sends."""

import asyncio
import gc
import logging
import os
import sys
from contextlib import AsyncExitStack, aclosing, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path

from agents_run.runner.loading import load
from agents_run.runner.notices import log
from agents_run.runner.pool import claim_keys_for
from agents_run.runner.running import require_keys
from agents_run.runner.tracing import traces
from agents_run.sandbox.probe import require_sandbox
from agents_run.services import files
from agents_run.services.turn import Stage, Turn
from agents_run.services.workspaces import Workspaces
from agents_run.serving import pipes
from agents_run.serving.pipes import Message
from agents_run.worker import open_files
from agents_run.worker.reaper import Reaper
from felix_broker.client.shared_link import SharedLink
from felix_broker.core.errors import Refused, Unavailable

_GC_THRESHOLDS = (20_000, 5, 3)
_TIDY_S = 60
_HAND_BACK_S = 10
_THREAD = ContextVar("thread", default="")


class _Version:
    def __init__(self, replies: int) -> None:
        self._replies = replies
        self._turns: dict[str, tuple[Turn, asyncio.Task[None]]] = {}
        """By thread."""
        self._playing: set[asyncio.Task[None]] = set()

    async def serve(self, requests: asyncio.StreamReader) -> None:
        """When the runner closes the pipe, or dies, the turns in hand go back to the broker."""
        received = pipes.messages(requests)
        async with AsyncExitStack() as parts:
            if (setup := await anext(received, None)) is None:
                return None
            try:
                stage = await _set_up(setup, parts)
            except (Refused, Unavailable) as error:
                return self._reply({"problem": error.message if isinstance(error, Refused) else str(error)})
            gc.freeze()
            gc.set_threshold(*_GC_THRESHOLDS)
            parts.callback(asyncio.create_task(stage.workspaces.keep_tidy(_TIDY_S)).cancel)
            parts.push_async_callback(self._hand_back)
            self._reply({"ready": True, "runs_programs": stage.loaded.runs_programs})
            log.info("Serving %s.", setup["title"])
            async for message in received:
                if "turn" in message:
                    self._begin(Turn(stage, message["turn"], partial(self._reply, {"begun": True})))
                elif "policy" in message:
                    stage.policy.hear(message["policy"])
                elif "erased" in message:
                    await stage.workspaces.remove(message["erased"])
                else:
                    stage.draining.set()
        return None

    def _begin(self, turn: Turn) -> None:
        before = self._turns.get(turn.run)

        async def play() -> None:
            _THREAD.set(f"{turn.run}: ")
            try:
                if before is not None:
                    # The thread's last turn may still be winding down, or may be this very one after a lapse.
                    before[0].give_up()
                    await asyncio.wait([before[1]])
                await turn.play()
            except Exception:
                log.exception("The turn failed")
            finally:
                if self._turns[turn.run][0] is turn:
                    del self._turns[turn.run]
                turn.note_begun()
                self._reply({"ended": True})

        self._turns[turn.run] = turn, (task := asyncio.create_task(play()))
        self._playing.add(task)
        task.add_done_callback(self._playing.discard)

    async def _hand_back(self) -> None:
        for turn, _ in self._turns.values():
            turn.give_up()
        if self._playing:
            await asyncio.wait(self._playing, timeout=_HAND_BACK_S)

    def _reply(self, message: Message) -> None:
        with suppress(BrokenPipeError):
            os.write(self._replies, pipes.pack(message))


async def _set_up(setup: Message, parts: AsyncExitStack) -> Stage:
    open_files.raise_limit()
    # A reaper's folder goes when this process does, however it dies. That of the commands' is hidden from sandboxes.
    root = Path(parts.enter_context(Reaper()).folder).resolve() / "version"
    reaper = parts.enter_context(Reaper())
    files.unpack(setup.pop("content"), root)
    os.chdir((root / setup["manifest"]).parent)
    loaded = parts.enter_context(load(root / setup["manifest"], isolate=False, for_a_runner=True))
    require_keys(loaded.manifest)
    if loaded.needs_sandbox:
        await require_sandbox(loaded.changeable)
    link = await parts.enter_async_context(aclosing(SharedLink(setup["url"], setup["token"])))
    await link.open()
    models = {}
    for name, spec in loaded.manifest.agents.items():
        if spec.model:
            from agents_run.model.handler import lasting_model

            models[name] = await parts.enter_async_context(lasting_model(spec))
    claim_keys = await claim_keys_for(loaded, parts)
    # Now, so that no turn waits for the SDK to load.
    traces.tracer_provider()
    return Stage(loaded, link, reaper, claim_keys, models, Workspaces(loaded, root), setup["service"])


async def _main(requests: int, replies: int) -> None:
    await _Version(replies).serve(await pipes.runners_end(requests))


def _in_its_thread(record: logging.LogRecord) -> bool:
    """A turn that is out of budget fails, so it is no use to say how to raise that."""
    record.thread_run = _THREAD.get()
    return not hasattr(record, "awaits_a_raise")


if __name__ == "__main__":
    logging.basicConfig(format="%(thread_run)s%(message)s")
    logging.getLogger().handlers[0].addFilter(_in_its_thread)
    logging.getLogger("felix_agents.runner").setLevel(logging.INFO)
    asyncio.run(_main(*pipes.private_pipes()))
    traces.flush()
    sys.stdout.flush()
    # A function that never returns must not keep this process, and its files, for ever.
    os._exit(0)

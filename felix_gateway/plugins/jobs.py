"""Fires one job of a plugin. Each firing has a process of its own, so its time limit always holds."""

import asyncio
import secrets
import time
from contextlib import aclosing, suppress
from functools import partial

from starlette.types import ASGIApp

from felix_broker import cron
from felix_broker.core.errors import Unavailable
from felix_broker.core.inert import inert
from felix_broker.core.passes import Pass
from felix_broker.wire.tokens import Identity
from felix_gateway.backend import Backend
from felix_gateway.plugins.installed import Installed, JobSpec
from felix_gateway.plugins.mount import Firings
from felix_gateway.plugins.process import PluginFailed, PluginProcess, log
from felix_gateway.plugins.rights import acting_with

_MARGIN_S = 5
"""For a process to start and to die, and for brokers' clocks to differ."""
_NAME_CHARS = 40
_RETRY_S = 1
_LONGEST_SLEEP_S = 60


class Job:
    def __init__(self, plugin: Installed, spec: JobSpec, backend: Backend, api: ASGIApp, firings: Firings) -> None:
        self._plugin, self._spec, self._backend, self._api, self._firings = plugin, spec, backend, api, firings
        self._name = f"{plugin.name}.{spec.name}"
        self._first_seen_ms = _now_ms()

    async def keep_firing(self) -> None:
        hold_ms = round((self._spec.timeout_s + _MARGIN_S) * 1000)
        while True:
            now_ms = _now_ms()
            try:
                due_ms = await self._firings.begin(self._name, partial(self._latest, now_ms), hold_ms)
            except Unavailable:
                await asyncio.sleep(_RETRY_S)
                continue
            if due_ms is None:
                await asyncio.sleep(min((next_firing(self._spec, now_ms) - _now_ms()) / 1000, _LONGEST_SLEEP_S))
                continue
            problem: str | None = "its broker stopped"
            try:
                problem = await self._fire(due_ms, now_ms)
            finally:
                if problem:
                    log.warning("The job %s failed: %s", self._name, inert(problem))
                # If the others are not told, they wait until its time would be up.
                with suppress(Unavailable):
                    await self._firings.end(self._name, due_ms, problem)

    def _latest(self, now_ms: int, since_ms: int | None) -> int | None:
        """Of the firings that were missed, only the last is made up for."""
        if self._spec.cron:
            return cron.latest(self._spec.cron, self._spec.timezone, since_ms or self._first_seen_ms, now_ms)
        due_ms = now_ms - now_ms % _period_ms(self._spec)
        return due_ms if due_ms > (since_ms or -1) else None

    async def _fire(self, due_ms: int, began_ms: int) -> str | None:
        """Its time counts from before the firing was taken, however long this broker has been held up since."""
        spec, backend = self._spec, self._backend
        left_s = max(spec.timeout_s - (_now_ms() - began_ms) / 1000, 0)
        name = f"plugin-{self._plugin.name}"[:_NAME_CHARS]
        held = Pass("admin", name, secrets.token_hex(8), int(time.time() + left_s) + _MARGIN_S)
        identity = Identity("admin", spec.tenant, held.credential, backend.nats_url, name=name)
        api = acting_with(self._api, {"authorization": f"Bearer {backend.keys.token(identity, left_s + 1)}"})
        message = {"key": spec.key, "job": {"tenant": spec.tenant, "due_ms": due_ms}}
        try:
            async with aclosing(PluginProcess(self._plugin, left_s + 1)) as process, asyncio.timeout(left_s):
                answer = await process.call(message, api)
        except TimeoutError:
            return f"it was ended after its {spec.timeout_s:g} s"
        except PluginFailed as failure:
            return str(failure)
        return f"it was refused: {answer['refused'][:500]}" if "refused" in answer else None


def next_firing(spec: JobSpec, after_ms: int) -> int:
    if spec.cron:
        return next(cron.firings(spec.cron, spec.timezone, after_ms))
    return after_ms - after_ms % _period_ms(spec) + _period_ms(spec)


def _period_ms(spec: JobSpec) -> int:
    return round((spec.every_s or 1) * 1000)


def _now_ms() -> int:
    return time.time_ns() // 1_000_000

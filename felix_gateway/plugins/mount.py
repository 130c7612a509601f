"""`/api/v1/plugins/NAME/…`. Plugins are found and loaded in the background, so the gateway's start waits for none."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing
from typing import Protocol

from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from felix_broker.core.errors import Unavailable
from felix_broker.core.inert import inert
from felix_gateway.backend import Backend
from felix_gateway.plugins.installed import PREFIX, Installed, installed

log = logging.getLogger("felix_gateway.plugins")


class Firings(Protocol):
    """What the brokers agree on. Both methods raise `Unavailable`."""

    async def begin(self, job: str, due: Callable[[int | None], int | None], hold_ms: int) -> int | None: ...

    async def end(self, job: str, due_ms: int, problem: str | None) -> None: ...


class PluginMount:
    def __init__(self, backend: Backend, api: ASGIApp, firings: Firings) -> None:
        """Plugins act through `api`."""
        self.route = Route(f"{PREFIX}/{{path:path}}", self)
        self._backend, self._api, self._firings = backend, api, firings
        self._apps: dict[str, asyncio.Future[ASGIApp | None]] = {}
        self._serving: list[asyncio.Task[None]] = []
        self._finding = asyncio.create_task(self._find())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await asyncio.wait([self._finding])
        if (name := scope["path_params"]["path"].partition("/")[0]) not in self._apps:
            raise HTTPException(404)
        if (app := await asyncio.shield(self._apps[name])) is None:
            raise Unavailable(f"The plugin {name} did not load. `agents-tool plugin list` says why.")
        await app(dict(scope, path_params={}), receive, send)

    async def aclose(self) -> None:
        for task in (tasks := [self._finding, *self._serving]):
            task.cancel()
        await asyncio.wait(tasks)

    async def _find(self) -> None:
        try:
            plugins = await asyncio.to_thread(installed)
        except Exception as error:
            return log.error("No plugin is loaded, since the installed packages cannot be read: %r", error)
        for plugin in plugins:
            app = self._apps[plugin.name] = asyncio.Future()
            self._serving.append(asyncio.create_task(self._serve(plugin, app)))
        return None

    async def _serve(self, plugin: Installed, app: asyncio.Future[ASGIApp | None]) -> None:
        from felix_gateway.plugins.jobs import Job
        from felix_gateway.plugins.process import PluginProcess, read_declarations
        from felix_gateway.plugins.routes import Routes

        try:
            async with AsyncExitStack() as parts:
                if not plugin.problem:
                    process = await parts.enter_async_context(aclosing(PluginProcess(plugin)))
                    await read_declarations(plugin, process)
                if plugin.problem:
                    named = inert(f"{plugin.name}, of {plugin.package}, did not load: {plugin.problem}")
                    return log.warning("The plugin %s", named)
                routes = await parts.enter_async_context(aclosing(Routes(plugin, process, self._backend, self._api)))
                app.set_result(routes.app)
                log.info("Loaded the plugin %s, of %s.", plugin.name, plugin.package)
                if not plugin.routes:
                    await process.aclose()
                async with asyncio.TaskGroup() as jobs:
                    for spec in plugin.jobs:
                        jobs.create_task(Job(plugin, spec, self._backend, self._api, self._firings).keep_firing())
                    await asyncio.Future()
        except Exception:
            log.exception("The plugin %s has stopped.", plugin.name)
        finally:
            if not app.done():
                app.set_result(None)
        return None

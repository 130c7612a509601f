"""What a package declares to add routes to the gateway and jobs to the broker, and what its functions are given."""

import inspect
import json
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, get_args
from urllib.parse import quote

from felix_broker.core.durations import parse_duration_s
from felix_broker.core.errors import Refused
from felix_broker.core.names import check_name

ROUTES_AND_JOBS = 100
LONGEST_TIMEOUT_S = 86_400

CallerKind = Literal["admin", "operator", "viewer", "key", "agent"]
"""The first three are roles, and each also admits those before it."""
Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
Send = Callable[[str, str, bytes | None], Awaitable[tuple[int, bytes]]]
R = TypeVar("R", bound=Callable[["PluginRequest"], object])
J = TypeVar("J", bound=Callable[["PluginJob"], object])

_PATH = re.compile(r"/|(?:/(?:[\w-][\w.-]*|\{[a-zA-Z_]\w*\}))+", re.ASCII)
_PARAMETER = re.compile(r"\{\w+\}")


class PluginApi:
    """The gateway's HTTP API, with the rights of a request's caller or a job's tenant, for as long as that lasts."""

    def __init__(self, send: Send) -> None:
        self._send = send

    async def request(self, method: Method, path: str, body: object = None) -> Any:
        """The JSON of the answer. Raises `Refused`."""
        status, content = await self._send(method, path, None if body is None else json.dumps(body).encode())
        answer = json.loads(content or b"null")
        if status >= 400:
            raise Refused(answer["error"]["code"], answer["error"]["message"], answer["error"].get("details"))
        return answer

    async def call(self, run: str, method: str, /, **arguments: object) -> Any:
        """A method of the client, in a run or a thread."""
        return await self.request("POST", f"/api/v1/runs/{quote(run, safe='')}/{quote(method, safe='')}", arguments)


@dataclass(frozen=True, slots=True)
class PluginCaller:
    kind: CallerKind
    tenant: str
    name: str | None
    """An agent's or a person's."""
    run: str | None
    """An agent's."""
    scopes: Sequence[str]
    """A JWT's."""


@dataclass(frozen=True, slots=True)
class PluginRequest:
    caller: PluginCaller
    api: PluginApi
    params: Mapping[str, str]
    """The path's."""
    query: Mapping[str, str]
    headers: Mapping[str, str]
    """By lower-case name, without the caller's credentials."""
    body: bytes

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            raise Refused("invalid", "The body must be JSON.") from None


@dataclass(frozen=True, slots=True)
class PluginResponse:
    """For an answer that is not JSON with the status 200."""

    body: str | bytes = ""
    status: int = 200
    content_type: str = "text/plain"

    def __post_init__(self) -> None:
        if not (isinstance(self.body, str | bytes) and self.status in range(200, 600)):
            raise ValueError("a response has text or bytes, and a status from 200 to 599")
        if not re.fullmatch("[!-~][ -~]{0,200}(?<! )", self.content_type):
            raise ValueError(f"{self.content_type[:60]!r} is not a content type")


@dataclass(frozen=True, slots=True)
class PluginJob:
    """One firing."""

    api: PluginApi
    """As an admin of `tenant`."""
    tenant: str
    due_ms: int


@dataclass
class Plugin:
    """Name one in the entry points `felix_agents.plugins`. Its functions may be plain or `async`."""

    _routes: list[dict[str, Any]] = field(default_factory=list, init=False)
    _jobs: list[dict[str, Any]] = field(default_factory=list, init=False)
    _functions: dict[str, Callable[[Any], object]] = field(default_factory=dict, init=False)

    def route(
        self, method: Method, path: str, *, callers: Sequence[CallerKind], timeout: str | float = "60s"
    ) -> Callable[[R], R]:
        """Serves `/api/v1/plugins/NAME/PATH` to those kinds of caller. What the function returns is sent as JSON."""
        kinds = [each.lower() for each in ([callers] if isinstance(callers, str) else callers)]
        if (verb := method.upper()) not in get_args(Method):
            raise ValueError(f"{method!r} is not a method. There are {', '.join(get_args(Method))}")
        if not _PATH.fullmatch(path) or len(set(names := _PARAMETER.findall(path))) < len(names):
            raise ValueError(f"{path!r} is not a path such as /carts/{{cart}}")
        if not kinds or not set(kinds) <= set(get_args(CallerKind)):
            raise ValueError(f"the callers of {path} must be one or more of {', '.join(get_args(CallerKind))}")
        declared = {"method": verb, "path": path, "callers": kinds, "timeout_s": _timeout_s(timeout)}

        def register(function: R) -> R:
            self._routes.append(declared | self._add(f"{verb} {_PARAMETER.sub('{}', path)}", function))
            return function

        return register

    def job(
        self,
        name: str,
        *,
        every: str | float | None = None,
        cron: str | None = None,
        timezone: str = "UTC",
        timeout: str | float = "5m",
        tenant: str = "default",
    ) -> Callable[[J], J]:
        """Runs the function on a period or by a cron line, on one broker, and never beside itself."""
        from felix_broker.cron import check_cron, check_zone

        if not isinstance(name, str) or (every is None) == (cron is None):
            raise ValueError("a job needs a name, and either `every` or `cron`")
        if (every_s := None if every is None else parse_duration_s(str(every))) is not None and every_s < 1:
            raise ValueError(f"the job {name} may run at most once a second")
        when = {
            "every_s": every_s,
            "cron": None if cron is None else check_cron(cron),
            "timezone": check_zone(timezone),
        }
        declared = {"name": check_name(name), **when, "timeout_s": _timeout_s(timeout), "tenant": check_name(tenant)}

        def register(function: J) -> J:
            self._jobs.append(declared | self._add(f"job {declared['name']}", function))
            return function

        return register

    def _add(self, key: str, function: Callable[[Any], object]) -> dict[str, str]:
        if key in self._functions:
            raise ValueError(f"{key} is declared twice")
        if len(self._functions) == ROUTES_AND_JOBS:
            raise ValueError(f"a plugin has at most {ROUTES_AND_JOBS} routes and jobs")
        try:
            inspect.signature(function).bind(None)
        except TypeError:
            raise ValueError(f"the function for {key} must take one argument") from None
        self._functions[key] = function
        return {"key": key}


def _timeout_s(timeout: str | float) -> float:
    if not 0 < (seconds := parse_duration_s(str(timeout))) <= LONGEST_TIMEOUT_S:
        raise ValueError(f"a timeout is more than nothing and at most a day, and {timeout!r} is not")
    return seconds

"""A peer, through the A2A SDK's client: held to the manifest's origin, and to answers of a bounded size."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

import httpx2
from a2a import types
from a2a.client import A2ACardResolver, Client, ClientCallContext, ClientConfig, ClientFactory
from a2a.types import TaskState
from a2a.utils import errors

from agents_run.loopback import direct_to_loopback
from agents_run.manifest.remote import Peer
from agents_run.serving.a2a import CARD_PATH, ONE_TASK_A_MESSAGE, data_text
from agents_run.tools.credentials import Credentials, origin_of
from agents_run.tools.secrets import NoToken
from agents_run.tools.tool import Code, ToolError
from felix_broker.core import limits

ANSWER_BYTES = 4 * limits.MIB
_CARD_S = 20
_CONNECT_S = 10
_REDIRECTS = 3
_ID_CHARS = 200
_CAUSE_CHARS = 500
_BINDINGS = ["JSONRPC", "HTTP+JSON"]
_CODES: dict[int, Code] = {
    **dict.fromkeys((401, 403), "permission_denied"),
    **dict.fromkeys((502, 503, 504), "transport_unavailable"),
    429: "rate_limited",
}
_STATES = {
    TaskState.TASK_STATE_COMPLETED: "completed",
    TaskState.TASK_STATE_INPUT_REQUIRED: "input-required",
    TaskState.TASK_STATE_AUTH_REQUIRED: "auth-required",
    TaskState.TASK_STATE_FAILED: "failed",
    TaskState.TASK_STATE_REJECTED: "rejected",
    TaskState.TASK_STATE_CANCELED: "canceled",
}


class Standing(NamedTuple):
    """How a peer's task stands. A peer that answers with a bare message has no task."""

    task: str
    context: str
    state: str
    """`working`, or A2A's name for how it has ended or what it waits for."""
    text: str
    stamp: str = ""
    """It changes whenever the status does."""


class PeerClient:
    """Every failure is a `ToolError`."""

    def __init__(self, spec: Peer) -> None:
        self._url, self._credentials = httpx2.URL(spec.url), Credentials(spec, spec.url)
        self._http = httpx2.AsyncClient(
            auth=self._credentials,
            headers={"Accept-Encoding": "identity"},
            timeout=httpx2.Timeout(_CONNECT_S, read=None),
            mounts=direct_to_loopback(spec.url),
            follow_redirects=True,
            max_redirects=_REDIRECTS,
            event_hooks={"request": [self._stay_at_home], "response": [_bound, Credentials.scrub, _require_success]},
        )
        self._client: Client | None = None
        self.description, self.takes_repeats = "", False

    async def aclose(self) -> None:
        await self._http.aclose()

    async def connect(self) -> Client:
        """Reads the card, once."""
        if self._client is None:
            with _as_tool_errors():
                async with asyncio.timeout(_CARD_S):
                    card = await self._card()
                self._client = self._client_for(card)
            skills = [
                f"{each.name}: {each.description}" for each in card.skills if each.description != card.description
            ]
            self.description = " ".join([card.description, *skills])
            self.takes_repeats = any(each.uri == ONE_TASK_A_MESSAGE for each in card.capabilities.extensions)
        return self._client

    async def send(self, name: str, text: str, task: str, context: str, headers: Mapping[str, str]) -> Standing:
        """The peer is asked to answer at once, so that its task is known while it works."""
        client, parts = await self.connect(), [types.Part(text=text)]
        message = types.Message(message_id=name, task_id=task, context_id=context, role="ROLE_USER", parts=parts)
        terms = types.SendMessageConfiguration(return_immediately=True, history_length=0)
        request = types.SendMessageRequest(message=message, configuration=terms)
        with _as_tool_errors():
            call = ClientCallContext(service_parameters=dict(headers))
            [reply] = [each async for each in client.send_message(request, context=call)]
            if reply.HasField("task"):
                return _standing(reply.task)
            return Standing("", _checked(reply.message.context_id), "completed", _text(reply.message.parts))

    async def get(self, task: str) -> Standing:
        client = await self.connect()
        with _as_tool_errors():
            found = _standing(await client.get_task(types.GetTaskRequest(id=task, history_length=0)))
            if found.state == "completed" and not found.text:
                # Some agents leave their answer only in the history.
                history = (await client.get_task(types.GetTaskRequest(id=task, history_length=1))).history
                said = (part for each in history[-1:] if each.role == types.Role.ROLE_AGENT for part in each.parts)
                found = found._replace(text=_text(said))
            return found._replace(task=task)

    async def cancel(self, task: str) -> None:
        client = await self.connect()
        with _as_tool_errors():
            await client.cancel_task(types.CancelTaskRequest(id=task))

    async def _card(self) -> types.AgentCard:
        path = self._url.raw_path.decode()
        if not self._url.path.endswith(".json"):
            path = path.partition("?")[0].rstrip("/") + CARD_PATH
        resolver = A2ACardResolver(self._http, str(self._url.copy_with(raw_path=b"/", fragment=None)))
        try:
            return await resolver.get_agent_card(path)
        except _HttpError as error:
            # A2A's own place for a card is at the root of the host, but another agent's may be there.
            with suppress(_HttpError):
                if error.status == 404 and path != CARD_PATH:
                    card = await resolver.get_agent_card(CARD_PATH)
                    if any(each.url.rstrip("/") == str(self._url).rstrip("/") for each in card.supported_interfaces):
                        return card
            raise

    def _client_for(self, card: types.AgentCard) -> Client:
        spoken = [each for each in card.supported_interfaces if each.protocol_binding in _BINDINGS]
        if not spoken:
            raise ToolError("provider_error", "Its card offers neither JSON-RPC nor HTTP+JSON.")
        if not (near := [each for each in spoken if origin_of(each.url) == origin_of(self._url)]):
            raise _elsewhere("Its card points to", spoken[0].url)
        trusted = types.AgentCard(capabilities=card.capabilities, supported_interfaces=near)
        config = ClientConfig(streaming=False, httpx_client=self._http, supported_protocol_bindings=_BINDINGS)
        return ClientFactory(config).create(trusted)

    async def _stay_at_home(self, request: httpx2.Request) -> None:
        if origin_of(request.url) != origin_of(self._url):
            raise _elsewhere("It redirects to", str(request.url))


class _HttpError(ToolError):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(_CODES.get(status, "provider_error"), f"It answered HTTP {status}: {cause}")
        self.status = status


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > ANSWER_BYTES:
                raise ToolError("provider_error", f"Its answer has more than {ANSWER_BYTES:,} bytes. Ask for less.")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _bound(response: httpx2.Response) -> None:
    if response.headers.get("content-encoding", "identity").lower() != "identity":
        raise ToolError("provider_error", "Its answer is compressed, though it was asked not to be.")
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    response.stream = _Bounded(response.stream)


async def _require_success(response: httpx2.Response) -> None:
    """A 401 is left for `Credentials` to try again. The SDK would drop the reason that the body gives."""
    if response.is_error and response.status_code != 401:
        await response.aread()
        raise _http_error(response)


def _http_error(response: httpx2.Response) -> _HttpError:
    cause = response.text
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        cause = str(response.json()["error"]["message"])
    return _HttpError(response.status_code, cause[:_CAUSE_CHARS] or response.reason_phrase)


@contextmanager
def _as_tool_errors() -> Iterator[None]:
    try:
        yield
    except ToolError:
        raise
    except NoToken as error:
        raise ToolError("transport_unavailable", f"{error}.") from None
    except Exception as error:
        cause = error.__cause__ if isinstance(error, errors.A2AError) else error
        if isinstance(cause, httpx2.HTTPStatusError):
            raise _http_error(cause.response) from None
        if isinstance(cause, httpx2.TransportError | TimeoutError):
            problem = str(cause) or type(cause).__name__
            raise ToolError("transport_unavailable", f"The connection to it failed: {problem[:_CAUSE_CHARS]}") from None
        raise ToolError("provider_error", (str(error) or type(error).__name__)[:_CAUSE_CHARS]) from None


def _elsewhere(how: str, url: str) -> ToolError:
    there = httpx2.URL(url)
    place = f"{there.scheme}://{there.netloc.decode()}"[:_ID_CHARS]
    return ToolError("provider_error", f"{how} {place}, which is not where the manifest's `url` is.")


def _standing(task: types.Task) -> Standing:
    if not task.id:
        raise ToolError("provider_error", "It gave a task with no id.")
    status, state = task.status, _STATES.get(task.status.state, "working")
    made = [_text(each.parts) for each in task.artifacts] if state == "completed" else []
    text = "\n\n".join(dict.fromkeys(filter(None, [*made, _text(status.message.parts)])))
    stamp = f"{state} {status.timestamp.ToNanoseconds()} {status.message.message_id[:_ID_CHARS]}"
    return Standing(_checked(task.id), _checked(task.context_id), state, text, stamp)


def _checked(name: str) -> str:
    if len(name.encode()) > _ID_CHARS or not name.isprintable():
        raise ToolError("provider_error", f"It gave an id that is unprintable, or of more than {_ID_CHARS} bytes.")
    return name


def _text(parts: Iterable[types.Part]) -> str:
    """Text parts run on, since an answer that was streamed is kept in its pieces. No URL is fetched."""
    pieces = []
    for part in parts:
        kind, name = part.WhichOneof("content"), part.filename or part.media_type or "with no name"
        if kind == "data":
            pieces.append(f"\n{data_text(part)}\n")
        elif kind == "url":
            pieces.append(f"\n[A file, {name}, is at {part.url}]\n")
        elif kind == "raw" and part.media_type.startswith(("text/", "application/json")):
            pieces.append(f"\n{name}:\n{part.raw.decode(errors='replace')}\n")
        elif kind == "raw":
            pieces.append(f"\n[A file, {name}, of {len(part.raw):,} bytes is left out.]\n")
        else:
            pieces.append(part.text)
    return "".join(pieces).strip("\n")

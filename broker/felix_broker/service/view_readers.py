"""Serves the read-only part of the JetStream API to holders of a credential for one run's views.

Permissions alone cannot make a client read-only, because the server writes to whatever reply or deliver subject it
names. So readers live in an account of their own, with no streams, and the broker asks JetStream on their behalf.
What a watch delivers goes from the server straight to the reader's inbox.
"""

import asyncio
import json
import logging
import re
import secrets
from dataclasses import dataclass, field

from pydantic import ValidationError

from felix_broker.core import limits
from felix_broker.core.rules import Answer
from felix_broker.service.registry import Registry
from felix_broker.service.revocations import Revocations
from felix_broker.service.run_handle import RunHandle
from felix_broker.service.view_requests import ApiRefusal, CreateConsumer, FindStream, GetMessage, Reader
from felix_broker.store.streams import RunAddress
from felix_broker.store.view_layout import VIEWS, View
from felix_broker.wire import subjects
from felix_broker.wire.link import OUTAGES, Link
from felix_broker.wire.signing import Keys

_REQUESTS_AT_ONCE = 128
_MESSAGES_PER_S = 2_000
_MUTE_S = 1
_JETSTREAM_TIMEOUT_S = 5
_FLOW_CONTROL = re.compile(r"\$JS\.FC(\.[\w-]+)+", re.ASCII)
_NO_MESSAGE = (404, "no message found", 10037)
# The true counts are those of all the tenant's runs.
_BLANK_STATE = dict.fromkeys(("messages", "bytes", "first_seq", "last_seq", "consumer_count"), 0)

log = logging.getLogger(__name__)


@dataclass
class _Usage:
    requests: set[asyncio.Task[None]] = field(default_factory=set)
    watches: dict[str, str] = field(default_factory=dict)
    """Each consumer's stream by its name, oldest first."""
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)


class ViewReaders:
    def __init__(
        self, keys: Keys, nats_url: str, registry: Registry, revocations: Revocations, agents_url: str | None = None
    ) -> None:
        self._revocations = revocations
        self._agents_url = agents_url or nats_url
        self._keys = keys
        self._registry = registry
        self._link = Link(nats_url, keys.view_service_token(), hostile=True)
        self._link.stay_beside(registry.store)
        self._usage: dict[Reader, _Usage] = {}
        self._listeners: list[int] = []
        self._unmute: asyncio.TimerHandle | None = None
        self._heard, self._heard_since = 0, 0.0

    async def open(self, timeout_s: float) -> None:
        self._listen()
        await self._link.open(timeout_s)

    async def close(self) -> None:
        if self._unmute is not None:
            self._unmute.cancel()
        for usage in self._usage.values():
            for request in usage.requests:
                request.cancel()
        await self._link.close()

    def credential(self, tenant: str, name: str, token_id: str, expires_s: float | None) -> Answer:
        run = self._registry.find(tenant, name).listing
        api_prefix = Reader(run.address, token_id).api_prefix
        token, creds = self._keys.view_reader(api_prefix, expires_s)
        views = {view.name: view for view in VIEWS}
        messages = views.pop("messages")
        return {
            "run": run.name,
            "run_id": run.run_id,
            "url": self._agents_url,
            "token": token,
            "creds": creds,
            "inbox_prefix": subjects.inbox(api_prefix),
            "api_prefix": api_prefix,
            "buckets": {name: view.bucket(run.tenant) for name, view in views.items()},
            "messages_stream": messages.stream(run.tenant),
            "messages_subject": f"{messages.prefix(run.tenant)}.{run.run_id}.>",
        }

    def _listen(self) -> None:
        self._listeners = [
            self._link.listen(subjects.ALL_VIEW_READERS, self._receive),
            self._link.listen(subjects.FLOW_CONTROL, self._resume),
        ]

    def _count(self) -> None:
        """In a flood no reader is heard for a while, which leaves the broker's time to the agents."""
        loop = asyncio.get_running_loop()
        if loop.time() - self._heard_since >= 1:
            self._heard, self._heard_since = 0, loop.time()
        self._heard += 1
        if self._heard > _MESSAGES_PER_S:
            for listener in self._listeners:
                self._link.unlisten(listener)
            self._unmute = loop.call_later(_MUTE_S, self._listen)

    def _resume(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        """Passes on a watcher's word that it has kept up. Only that watcher was told the consumer's name."""
        self._count()
        text = subject.decode("latin-1")
        if _FLOW_CONTROL.fullmatch(text):
            consumer = text.split(".")[-2]
            if any(consumer in usage.watches for usage in self._usage.values()):
                self._registry.store.send(text)

    def _receive(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        self._count()
        _, _, tenant, run_id, credential, *call = subject.decode("latin-1").split(".")
        reader, reply_to = Reader(RunAddress(tenant, run_id), credential), reply.decode("latin-1")
        if not reader.has_inbox(reply_to) or not self._registry.is_responsible_for(run_id):
            return
        if self._revocations.has(tenant, credential):
            self._send(reply_to, ApiRefusal(403, "This credential was revoked.").answer)
            return
        requests = self._usage.setdefault(reader, _Usage()).requests
        if len(requests) >= _REQUESTS_AT_ONCE:
            self._send(reply_to, ApiRefusal(429, f"Send at most {_REQUESTS_AT_ONCE} requests at once.").answer)
            return
        request = asyncio.create_task(self._answer(reader, call, data or b"{}", reply_to))
        requests.add(request)
        request.add_done_callback(requests.discard)

    def _send(self, reply_to: str, answer: Answer) -> None:
        self._link.send(reply_to, json.dumps(answer).encode())

    async def _answer(self, reader: Reader, call: list[str], body: bytes, reply_to: str) -> None:
        try:
            answer = await self._carry_out(reader, call, body)
        except ApiRefusal as refusal:
            answer = refusal.answer
        except ValidationError as error:
            first = error.errors()[0]
            answer = ApiRefusal(400, f"{'.'.join(map(str, first['loc'])) or 'request'}: {first['msg']}").answer
        except OUTAGES as error:
            log.debug("A reader of run %s was turned away after: %r", reader.run.run_id, error)
            answer = ApiRefusal(503, "The views cannot be read just now. Try again.", 10008).answer
        self._send(reply_to, answer)

    async def _carry_out(self, reader: Reader, call: list[str], body: bytes) -> Answer:
        handle, watches = self._handle(reader), self._usage[reader].watches
        match call:
            case ["STREAM", "NAMES"]:
                names = reader.streams(FindStream.model_validate_json(body))
                return {"streams": names, "total": len(names), "offset": 0, "limit": len(VIEWS)}
            case ["STREAM", "INFO", stream]:
                # Without direct gets, a client sends its gets here as well.
                config = reader.view(stream).config(reader.run.tenant).evolve(allow_direct=False)
                await _catch_up(handle)
                return {"config": config.as_dict(), "state": _BLANK_STATE}
            case ["STREAM", "MSG", "GET", stream]:
                return await self._get(reader, reader.view(stream), GetMessage.model_validate_json(body))
            case ["CONSUMER", "CREATE", stream, *_]:
                return await self._watch(reader, reader.view(stream), CreateConsumer.model_validate_json(body))
            case ["CONSUMER", "INFO" | "DELETE" as verb, stream, name]:
                if watches.get(name) != stream:
                    raise ApiRefusal(404, "consumer not found", 10014)
                return await self._ask(f"CONSUMER.{verb}.{stream}.{name}")
        raise ApiRefusal(403, "This credential can only get and watch the entries of one run's views.")

    def _handle(self, reader: Reader) -> RunHandle:
        for handle in self._registry.handles(reader.run.tenant):
            if handle.listing.run_id == reader.run.run_id:
                return handle
        raise ApiRefusal(404, "The run was deleted.", 10059)

    async def _get(self, reader: Reader, view: View, request: GetMessage) -> Answer:
        answer = await self._ask(f"STREAM.MSG.GET.{view.stream(reader.run.tenant)}", reader.lookup(view, request))
        if "message" in answer and not reader.may_see(view, answer["message"]["subject"]):
            raise ApiRefusal(*_NO_MESSAGE)
        return answer

    async def _watch(self, reader: Reader, view: View, request: CreateConsumer) -> Answer:
        usage, stream, name = self._usage[reader], view.stream(reader.run.tenant), f"reader_{secrets.token_hex(12)}"
        config = reader.consumer(view, request, name)
        async with usage.opening:
            await _catch_up(self._handle(reader))
            if len(usage.watches) >= limits.WATCHES_PER_READER:
                await self._make_room(usage.watches)
            # Counted first, because a request that times out may still have made the consumer.
            usage.watches[name] = stream
            return await self._ask(f"CONSUMER.CREATE.{stream}.{name}", {"stream_name": stream, "config": config})

    async def _make_room(self, watches: dict[str, str]) -> None:
        """Clients often stop a watch without a word, so the oldest that nobody listens to gives way."""
        for name, stream in watches.items():
            if not (await self._ask(f"CONSUMER.INFO.{stream}.{name}")).get("push_bound"):
                await self._ask(f"CONSUMER.DELETE.{stream}.{name}")
                del watches[name]
                return
        raise ApiRefusal(400, f"A credential may have {limits.WATCHES_PER_READER} watches open. Stop one.", 10026)

    async def _ask(self, call: str, request: Answer | None = None) -> Answer:
        body = b"" if request is None else json.dumps(request).encode()
        message = await self._registry.store.client.request(f"$JS.API.{call}", body, timeout=_JETSTREAM_TIMEOUT_S)
        return Answer(json.loads(message.data))


async def _catch_up(handle: RunHandle) -> None:
    """Views in memory exist only once their run is loaded."""
    writer = await handle.writer()
    await writer.mend_views(thorough=False)
    async with writer.views.held():
        pass

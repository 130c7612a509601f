"""Takes in agents' messages and hands their commands to the writer in turn, so that no sender can starve another.

Each credential has its own subscription and a bounded queue. One that overflows it, or keeps sending what is only
thrown away, is not listened to for a second. A well-behaved client then sends its commands again. One whose answers
are large sits out until they are paid for, since a small command can ask for a great deal.

People are not known beforehand, so their passes share a subscription, and one who overflows is only not read.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from felix_broker.core import limits
from felix_broker.core.passes import IN_A_RUN
from felix_broker.service import metrics
from felix_broker.service.outbox import open_envelope
from felix_broker.store.streams import RunAddress
from felix_broker.wire import subjects
from felix_broker.wire.envelopes import Request
from felix_broker.wire.link import Link

_QUEUE_BYTES = 2 * limits.MIB
_MESSAGE_WEIGHT_BYTES = limits.KIB
_WASTE_PER_S = 4_000
_MUTE_S = 1
_FORGET_AFTER_S = 60
_ANSWER_BURST_S = 0.05
_ANSWER_BYTES_PER_S = 48 * limits.MIB


class Arrival(NamedTuple):
    credential: str
    reply_to: str
    session: str | None
    request: Request


@dataclass(slots=True)
class _Sender:
    credential: str
    subject: str
    listener: int = 0
    unmute: asyncio.TimerHandle | None = None
    messages: deque[tuple[bytes, bytes]] = field(default_factory=deque)
    queued_bytes: int = 0
    opened: deque[Arrival] = field(default_factory=deque)
    in_line: bool = False
    waste: int = 0
    waste_since: float = 0
    paid_until: float = 0
    heard_at: float = 0


class Intake:
    def __init__(self, link: Link, run: RunAddress, on_arrival: Callable[[], None]) -> None:
        self._link = link
        self._run = run
        self._on_arrival = on_arrival
        self._loop = asyncio.get_running_loop()
        self._senders: dict[str, _Sender] = {}
        self._line: deque[_Sender] = deque()
        self._passes: dict[str, _Sender] = {}
        """The one heard longest ago first."""
        self._prefix = subjects.commands(*run, "")
        self._listener = 0

    def __bool__(self) -> bool:
        return bool(self._line)

    def admit(self, credentials: Iterable[str]) -> None:
        """Listens to these. A revoked one is still heard, so that it can be refused and its attempts logged."""
        self._listener = self._listener or self._link.listen(f"{self._prefix}{IN_A_RUN}*", self._receive_pass)
        for credential in credentials:
            if credential not in self._senders:
                sender = self._senders[credential] = _Sender(credential, subjects.commands(*self._run, credential))
                self._listen(sender)

    def put(self, subject: bytes, reply: bytes, data: bytes) -> None:
        """Takes a message that arrived before this intake was listening."""
        if (credential := subject.decode("latin-1").removeprefix(self._prefix)).startswith(IN_A_RUN):
            self._receive_pass(subject, reply, data, None)
        elif sender := self._senders.get(credential):
            self._receive(sender, subject, reply, data, None)

    def take(self) -> Arrival | None:
        """The next sender's next command, or None if that sender must sit out or its message was malformed."""
        sender = self._line.popleft()
        if sender.paid_until and (debt_s := sender.paid_until - self._loop.time() - _ANSWER_BURST_S) > 0:
            self._loop.call_later(debt_s + 0.001, self._line_up, sender)
            return None
        if not sender.opened and sender.messages:
            self._open(sender)
        arrival = sender.opened.popleft() if sender.opened else None
        sender.in_line = bool(sender.opened or sender.messages)
        if sender.in_line:
            self._line.append(sender)
        return arrival

    def note_answer(self, credential: str, size: int) -> None:
        sender = self._senders.get(credential) or self._of_pass(credential)
        sender.paid_until = max(sender.paid_until, self._loop.time()) + size / _ANSWER_BYTES_PER_S

    def note_waste(self, credential: str, amount: int = 1) -> None:
        sender, now = self._senders.get(credential) or self._of_pass(credential), self._loop.time()
        if now - sender.waste_since >= 1:
            sender.waste, sender.waste_since = 0, now
        sender.waste += amount
        if sender.waste > _WASTE_PER_S:
            self._mute(sender)

    def close(self) -> None:
        self._link.unlisten(self._listener)
        for sender in (*self._senders.values(), *self._passes.values()):
            self._link.unlisten(sender.listener)
            if sender.unmute is not None:
                sender.unmute.cancel()

    def _listen(self, sender: _Sender) -> None:
        sender.unmute = None
        if sender.credential in self._senders:
            sender.listener = self._link.listen(sender.subject, partial(self._receive, sender))

    def _receive_pass(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        sender = self._of_pass(subject.decode("latin-1").removeprefix(self._prefix))
        if sender.unmute is None:
            self._receive(sender, subject, reply, data, headers)

    def _of_pass(self, credential: str) -> _Sender:
        now, sender = self._loop.time(), self._passes.pop(credential, None)
        oldest = None if sender else next(iter(self._passes.values()), None)
        if oldest and oldest.heard_at + _FORGET_AFTER_S < now:
            del self._passes[oldest.credential]
        sender = self._passes[credential] = sender or _Sender(credential, self._prefix + credential)
        sender.heard_at = now
        return sender

    def _receive(self, sender: _Sender, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        weight = len(data) + len(reply) + _MESSAGE_WEIGHT_BYTES
        if sender.queued_bytes + weight > _QUEUE_BYTES:
            self._mute(sender)
            return
        sender.messages.append((reply, data))
        sender.queued_bytes += weight
        if not sender.in_line:
            self._line_up(sender)

    def _line_up(self, sender: _Sender) -> None:
        sender.in_line = True
        self._line.append(sender)
        self._on_arrival()

    def _open(self, sender: _Sender) -> None:
        reply, data = sender.messages.popleft()
        sender.queued_bytes -= len(data) + len(reply) + _MESSAGE_WEIGHT_BYTES
        try:
            reply_to, session, requests = open_envelope(sender.subject, reply, data)
        except ValueError:
            requests = []
        if requests:
            metrics.COMMANDS.inc(len(requests))
            sender.opened += [Arrival(sender.credential, reply_to, session, request) for request in requests]
        else:
            self.note_waste(sender.credential, 1 + len(data) // limits.KIB)

    def _mute(self, sender: _Sender) -> None:
        if sender.unmute is None:
            metrics.MUTES.inc()
            self._link.unlisten(sender.listener)
            sender.unmute = self._loop.call_later(_MUTE_S, self._listen, sender)

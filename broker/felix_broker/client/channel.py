"""Gets each command a definite answer: sends it under one id, again and again, until the broker replies."""

import asyncio
import itertools
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from felix_broker.client.masking import KeyMasker
from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.wire import envelopes, subjects
from felix_broker.wire.envelopes import Request, Status
from felix_broker.wire.link import Link

Answer = dict[str, Any]

REFRESH_S = 4
"""A waiting command is sent again this often, which tells the broker that somebody still waits."""

_FIRST_RESEND_S = 1
_LAST_RESEND_S = 2
_HOP_AFTER_S = 3
_NO_BROKER_RESEND_S = 0.25
_TIME_TO_LIVE_S = 30
_SAFE_TO_REPEAT = ("join", "heartbeat")
# Unanswered commands stay well inside what the broker will queue for one credential.
_WINDOW_BYTES = limits.MIB
_COMMAND_WEIGHT_BYTES = 2 * limits.KIB

_ENDS_WAITS = ContextVar["asyncio.Future[Any] | None"]("ends_waits", default=None)


@contextmanager
def waits_ended_by(signal: asyncio.Future[Any]) -> Iterator[None]:
    """Once `signal` is done, each call of this block that waits is answered as if its time were up.

    Unlike a cancellation, that still gives the caller whatever was granted at that moment.
    """
    before = _ENDS_WAITS.set(signal)
    try:
        yield
    finally:
        _ENDS_WAITS.reset(before)


@dataclass(slots=True)
class _Pending:
    id: str
    op: str
    arguments: dict[str, Any]
    packed: bytes
    future: asyncio.Future[Answer]
    give_up_at: float
    wait_until: float | None
    undo: Callable[[Answer], None] | None
    resend_at: float = float("inf")
    sends: int = 0
    remembered_until_ms: int = 0
    """By the broker's clock. After that it may have forgotten this command, and would carry out a copy afresh."""
    weight: int = 0
    parts: list[bytes] = field(default_factory=list)
    refusal: Refused | Unavailable | None = None
    """What to raise on giving up, if the broker answered rather than staying silent."""


class Channel:
    def __init__(self, link: Link, subject: str, patience_s: float) -> None:
        self.session: str | None = None
        self.unread = 0
        self.link = link
        self.masker = KeyMasker()
        self.on_fault: Callable[[str], None] | None = None
        """With this, a fault that the broker reports, such as a full disk, is told here and sat out like an outage."""
        self._subject = subject
        self._patience_s = min(patience_s, limits.RETRY_WINDOW_S - _TIME_TO_LIVE_S)
        self._loop = asyncio.get_running_loop()
        self.nonce = secrets.token_hex(6)
        """The last part of the reply subject. As a session's id, it tells a new writer where to find this client."""
        self.refresh_s: float = REFRESH_S
        self._counter = itertools.count()
        self._pending: dict[str, _Pending] = {}
        self._due: list[_Pending] = []
        self._held_back: deque[_Pending] = deque()
        self._flying_bytes = 0
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = float("inf")
        self._skew_ms = 0.0
        self._silent_since: float | None = None
        self._failure: Exception | None = None
        self.move_to(link, None)

    def move_to(self, link: Link, nonce: str | None) -> None:
        """Before anything is sent."""
        self.link, self.nonce = link, nonce or self.nonce
        self._reply = f"{subjects.inbox(self._subject)}.{self.nonce}"
        link.listen(self._reply, self._receive)
        link.on_change.append(self._link_changed)

    async def call(
        self,
        op: str,
        arguments: dict[str, Any],
        *,
        patience_s: float | None = None,
        undo: Callable[[Answer], None] | None = None,
    ) -> Answer:
        """Raises `Refused` or `Unavailable`. `undo` gets the answer if the caller is cancelled before it can."""
        if self._failure is not None:
            raise self._failure
        now, wait_s = self._loop.time(), arguments.get("wait_s")
        wait_until = now + wait_s if isinstance(wait_s, int | float) and 0 < wait_s <= limits.WAIT_S else None
        give_up_at = (wait_until or now) + (patience_s or self._patience_s)
        packed, future = envelopes.pack_arguments(arguments), asyncio.Future[Answer]()
        if self.masker.suspects(packed):
            arguments = self.masker.mask_all(arguments)
            packed = envelopes.pack_arguments(arguments)
        key = f"{self.nonce}{next(self._counter):x}"
        pending = self._pending[key] = _Pending(key, op, arguments, packed, future, give_up_at, wait_until, undo)
        if wait_until is None and op != "heartbeat":
            self._held_back.append(pending)
            self._admit()
        else:
            self._send_soon(pending)
        self._wake_by(give_up_at)
        if signal := wait_until and _ENDS_WAITS.get():
            signal.add_done_callback(end_wait := lambda _: self._end_wait(pending))
            future.add_done_callback(lambda _: signal.remove_done_callback(end_wait))
        try:
            return await future
        except asyncio.CancelledError:
            self._abandon(pending)
            raise

    def notify(self, op: str, arguments: dict[str, Any]) -> None:
        """Sends a command once, with no answer. It has left this process by the time this returns."""
        self._publish([Request("", op, envelopes.pack(arguments), self._expiry_ms(_TIME_TO_LIVE_S))])

    def refresh_waits(self) -> None:
        for pending in self._pending.values():
            if pending.wait_until is not None and pending.refusal is None:
                self._send_soon(pending)

    def close(self, failure: Exception) -> None:
        """Fails every open and every later call."""
        self._failure = self._failure or failure
        self._held_back.clear()
        for pending in list(self._pending.values()):
            self._finish(pending, failure)
        if self._timer is not None:
            self._timer.cancel()

    def _admit(self) -> None:
        while self._held_back and self._flying_bytes < _WINDOW_BYTES:
            pending = self._held_back.popleft()
            if pending.id in self._pending:
                pending.weight = len(pending.packed) + _COMMAND_WEIGHT_BYTES
                self._flying_bytes += pending.weight
                self._send_soon(pending)

    def _send_soon(self, pending: _Pending) -> None:
        if not self._due:
            self._loop.call_soon(self._send_due)
        self._due.append(pending)

    def _send_due(self) -> None:
        due, self._due = self._due, []
        now, requests = self._loop.time(), []
        for pending in due:
            if pending.id not in self._pending:
                continue
            pending.resend_at = now + min(_FIRST_RESEND_S + pending.sends, _LAST_RESEND_S)
            if pending.wait_until is not None:
                left_s = max(pending.wait_until - now, 0)
                pending.resend_at = now + min(left_s + _FIRST_RESEND_S, self.refresh_s + 0.5)
                if pending.sends:
                    pending.packed = envelopes.pack(pending.arguments | {"wait_s": left_s})
            elif self._silent_since is None:
                self._silent_since = now
            pending.sends += 1
            expiry_ms = self._expiry_ms(min(pending.give_up_at - now, _TIME_TO_LIVE_S))
            if pending.sends == 1 or pending.wait_until is not None:
                pending.remembered_until_ms = self._expiry_ms(limits.RETRY_WINDOW_S)
            requests.append(
                Request(pending.id, pending.op, pending.packed, min(expiry_ms, pending.remembered_until_ms))
            )
            self._wake_by(pending.resend_at)
        self._publish(requests)
        if self._silent_since is not None and now - self._silent_since >= _HOP_AFTER_S:
            self.hop()

    def hop(self) -> None:
        self._silent_since = None
        self.link.hop()

    def _publish(self, requests: list[Request]) -> None:
        for envelope in envelopes.pack_requests(self.session, requests):
            self.link.send(self._subject, envelope, self._reply)
        self.link.flush()

    def _expiry_ms(self, life_s: float) -> int:
        return int((time.time() + life_s) * 1000 + self._skew_ms)

    def _receive(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        if not data:
            # The server's "no responders", as when the broker is down. A new writer calls with an empty message too.
            for pending in self._pending.values():
                if pending.sends:
                    self._resend_in(pending, min(_NO_BROKER_RESEND_S, pending.resend_at - self._loop.time()))
            return
        time_ms, replies, notes = envelopes.unpack(data)
        self._silent_since = None
        self.unread = notes.get("unread", self.unread)
        self._skew_ms = time_ms - time.time() * 1000
        for key, status, content in replies:
            if key in self._pending:
                self._hear(self._pending[key], status, envelopes.unpack(content))
        self._admit()

    def _hear(self, pending: _Pending, status: int, content: Any) -> None:
        if status == Status.ANSWERED:
            self._finish(pending, content)
        elif status == Status.PART:
            index, count, part = content
            del pending.parts[index:]
            pending.parts.append(part)
            if len(pending.parts) == count:
                self._finish(pending, envelopes.unpack(b"".join(pending.parts)))
        elif status == Status.AGAIN:
            self._hear_expired(pending)
        elif status == Status.FAILED and self.on_fault is not None:
            self.on_fault(content)
            pending.refusal = Unavailable(content)
            self._resend_in(pending, _FIRST_RESEND_S)
        elif status == Status.FAILED:
            self._finish(pending, Unavailable(content))
        else:
            refusal = Refused(*content)
            if refusal.code == "rate_limited" or refusal.details.get("again"):
                pending.refusal = refusal
                self._resend_in(pending, refusal.details.get("retry_ms", 0) / 1000)
            else:
                self._finish(pending, refusal)

    def _hear_expired(self, pending: _Pending) -> None:
        """A clock that jumped, or a machine that slept, can put a command past the time in which a retry is safe."""
        if pending.wait_until is None and pending.remembered_until_ms < self._expiry_ms(0):
            if pending.sends > 1 and pending.op not in _SAFE_TO_REPEAT:
                self._finish(pending, self._silence(pending))
                return
            pending.remembered_until_ms = self._expiry_ms(limits.RETRY_WINDOW_S)
        self._resend_in(pending, 0.01)

    def _finish(self, pending: _Pending, outcome: Answer | Exception) -> None:
        del self._pending[pending.id]
        self._flying_bytes -= pending.weight
        if isinstance(outcome, Exception):
            if not pending.future.done():
                pending.future.set_exception(outcome)
        elif not pending.future.done():
            pending.future.set_result(outcome)
        elif pending.undo is not None:
            pending.undo(outcome)

    def _abandon(self, pending: _Pending) -> None:
        if not pending.future.cancelled():
            if pending.undo is not None and pending.future.exception() is None:
                pending.undo(pending.future.result())
        elif pending.id not in self._pending:
            return
        elif pending.sends and pending.wait_until is not None:
            self._end_wait(pending)
        elif not pending.sends or pending.undo is None:
            self._finish(pending, Unavailable())
            self._admit()

    def _end_wait(self, pending: _Pending) -> None:
        """A retry replaces its waiting original, so one with no time left ends the wait."""
        pending.wait_until = self._loop.time()
        self._send_soon(pending)

    def _resend_in(self, pending: _Pending, delay_s: float) -> None:
        pending.resend_at = self._loop.time() + delay_s
        self._wake_by(pending.resend_at)

    def _wake_by(self, when: float) -> None:
        if when < self._timer_at:
            if self._timer is not None:
                self._timer.cancel()
            self._timer, self._timer_at = self._loop.call_at(when + 0.002, self._wake), when

    def _wake(self) -> None:
        self._timer, self._timer_at = None, float("inf")
        now, soonest = self._loop.time(), float("inf")
        for pending in list(self._pending.values()):
            if pending.give_up_at <= now:
                self._finish(pending, pending.refusal or self._silence(pending))
            elif pending.resend_at <= now:
                pending.refusal = None
                self._send_soon(pending)
            else:
                soonest = min(soonest, pending.resend_at, pending.give_up_at)
        self._wake_by(soonest)
        self._admit()

    def _silence(self, pending: _Pending) -> Unavailable:
        return Unavailable(
            f"The broker at {self.link.url} did not answer {pending.op}, which may or may not have happened. "
            "`agents-tool doctor` on its machine says what is wrong."
        )

    def _link_changed(self) -> None:
        if self.link.refusal is not None:
            self.close(self.link.refusal)
        elif self.link.connected:
            for pending in self._pending.values():
                if pending.sends:
                    self._send_soon(pending)

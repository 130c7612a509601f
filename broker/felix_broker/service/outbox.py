"""Sends answers, one message for each client that has any."""

from collections.abc import Callable

from felix_broker.wire import envelopes, subjects
from felix_broker.wire.envelopes import Reply, Request, Status
from felix_broker.wire.link import Link


class Outbox:
    def __init__(self, link: Link, now_ms: Callable[[], int], may_answer: Callable[[], bool] = lambda: True) -> None:
        self._may_answer = may_answer
        self._link = link
        self._now_ms = now_ms
        self._replies: dict[str, list[Reply]] = {}
        self._unread: dict[str, int] = {}

    def add(self, reply_to: str, replies: list[Reply], unread: int | None = None) -> None:
        if replies[0][0]:
            if unread is not None:
                self._unread[reply_to] = unread
            self._replies.setdefault(reply_to, []).extend(replies)

    def send(self) -> None:
        held, self._replies = self._replies, {}
        for reply_to, replies in held.items():
            self.send_now(reply_to, replies, self._unread.pop(reply_to, None))

    def fail(self, reason: str) -> None:
        """Answers with `reason` in place of what is held, because its commit cannot be made."""
        for replies in self._replies.values():
            replies[:] = [(command_id, Status.FAILED, envelopes.pack(reason)) for command_id, _, _ in replies]
        self._unread.clear()
        self.send()

    def send_now(self, reply_to: str, replies: list[Reply], unread: int | None = None) -> None:
        """Sends these alone. What `add` holds may still be waiting for its commit."""
        if replies[0][0] and self._may_answer():
            for envelope in envelopes.pack_replies(
                self._now_ms(), replies, {} if unread is None else {"unread": unread}
            ):
                self._link.send(reply_to, envelope)


def open_envelope(subject: str, reply: bytes, data: bytes) -> tuple[str, str | None, list[Request]]:
    """The reply subject, session and commands of a message. Raises `ValueError` if it is malformed."""
    reply_to = reply.decode("ascii")
    if not subjects.is_own_reply(subject, reply_to):
        raise ValueError("the reply subject is not in the sender's inbox")
    return reply_to, *envelopes.unpack_requests(data)

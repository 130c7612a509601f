"""A jump of the broker's clock makes it forget its receipts at once. A retry must not then be carried out again."""

import asyncio

import pytest

from felix_broker.client.channel import Channel
from felix_broker.core.errors import Unavailable
from felix_broker.wire import envelopes
from felix_broker.wire.envelopes import Status

HOUR_MS = 3_600_000


class LinkToABrokerAnHourAhead:
    url = "simulated"

    def __init__(self, unanswered):
        self.on_change, self.carried_out = [], 0
        self._unanswered, self._now_ms = unanswered, None

    def listen(self, subject, handler):
        self._handler = handler

    def flush(self):
        pass

    def send(self, subject, data, reply):
        _, (request,) = envelopes.unpack_requests(data)
        self._now_ms = self._now_ms or request.expires_ms + HOUR_MS
        if self._unanswered:
            self._unanswered -= 1
            return
        status = Status.AGAIN if request.expires_ms < self._now_ms else Status.ANSWERED
        self.carried_out += status == Status.ANSWERED
        (answer,) = envelopes.pack_replies(self._now_ms, [(request.id, status, envelopes.pack({}))], {})
        asyncio.get_running_loop().call_soon(self._handler, b"", b"", answer, None)


async def test_a_command_that_may_have_happened_before_the_jump_is_not_repeated():
    link = LinkToABrokerAnHourAhead(unanswered=1)
    with pytest.raises(Unavailable, match="may or may not have happened"):
        await Channel(link, "subject", 60).call("message_send", {})

    assert link.carried_out == 0


async def test_a_client_whose_clock_is_merely_wrong_is_served():
    link = LinkToABrokerAnHourAhead(unanswered=0)

    assert await Channel(link, "subject", 60).call("message_send", {}) == {}
    assert link.carried_out == 1

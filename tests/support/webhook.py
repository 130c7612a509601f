"""A webhook on loopback."""

import base64
import hmac
import json

from tests.support.run import eventually
from tests.support.site import Site

SECRET = "whsec_" + base64.b64encode(b"a key for the tests of webhooks.").decode()


class Webhook(Site):
    """It answers with each of `statuses` in turn, and then with `status`. `taken` has the events that got a 2xx."""

    def __init__(self):
        super().__init__({"hook": self._answer})
        self.address, self.statuses, self.status, self.taken = f"{self.url}/hook", [], 204, []

    def _answer(self, seen):
        status = self.statuses.pop(0) if self.statuses else self.status
        status = status() if callable(status) else status
        if status < 300:
            self.taken.append(json.loads(seen.body))
        return status, {"Location": "/elsewhere"}, b""

    def of(self, name):
        return [event for event in self.taken if event["event"] == name]

    async def until(self, name, count=1):
        async def enough():
            return len(self.of(name)) >= count and self.of(name)

        return await eventually(enough, f"the webhook has {count} of {name}")

    async def until_tried(self, count):
        async def enough():
            return len(self.seen) >= count

        await eventually(enough, f"the webhook was tried {count} times")


def is_signed(seen, secret=SECRET):
    """As Standard Webhooks has a receiver check it."""
    signed = f"{seen.headers['webhook-id']}.{seen.headers['webhook-timestamp']}.".encode() + seen.body
    digest = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), signed, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}" in seen.headers["webhook-signature"].split()

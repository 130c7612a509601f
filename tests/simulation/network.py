"""A `Link` over a network that goes wrong.

Commands and their answers are lost, repeated, reordered and late, one by one. Traffic with JetStream keeps its order
as TCP does, and can be held up; besides, a request or its answer can be lost, and an append to a log can land late.
"""

import asyncio
import itertools
from collections import Counter, defaultdict, deque
from functools import partial

import nats.errors
from nats.js.errors import APIError

from felix_broker.core.errors import Unavailable
from tests.simulation.jetstream import JetStream
from tests.simulation.loop import current_process

_TIMEOUT_S = 2
LATEST_S = 4
_COMMAND_TRAFFIC = ("felix.cmd.", "_INBOX.felix.cmd.")


class Network:
    def __init__(self, dice, replicas):
        self.dice = dice
        self.replicas = replicas
        self.loop = asyncio.get_running_loop()
        self.server = JetStream(self._from_server)
        self.listeners = defaultdict(dict)
        self.trouble = 0.0
        """The chance of each mishap for each message."""
        self.mishaps = Counter()
        self.calm_at_s = 0.0
        """By when all that is late has arrived."""
        self.on_append = lambda process: None

    def strikes(self, mishap, weight=1):
        if struck := self.trouble and self.dice.random() < self.trouble * weight:
            self.mishaps[mishap] += 1
        return struck

    def delay_s(self):
        return 0.001 + self.dice.random() * 0.004

    def late_s(self):
        delay_s = self.dice.random() ** 2 * LATEST_S
        self.calm_at_s = max(self.calm_at_s, self.loop.time() + delay_s)
        return delay_s

    def carry(self, subject, data, reply):
        if self.strikes("lost message"):
            return
        self.loop.later(
            self.late_s() if self.strikes("late message") else self.delay_s(), self._route, subject, data, reply
        )
        if self.strikes("repeated message"):
            self.loop.later(self.late_s(), self._route, subject, data, reply)

    def _route(self, subject, data, reply):
        if not self._from_server(subject, subject, reply, data) and reply:
            self._from_server(reply, reply, "", b"")

    def _from_server(self, address, subject, reply, data):
        heard = False
        for pattern in (address, *(address.rpartition(".")[0] + wildcard for wildcard in (".*", ".>"))):
            for key, link in self.listeners[pattern].items():
                if link.connected and not (
                    link.deaf_until_s > self.loop.time() and subject.startswith(_COMMAND_TRAFFIC)
                ):
                    heard = True
                    link.down.put(link.hand_over, key, subject.encode(), reply.encode(), data)
        return heard


class Pipe:
    """One direction of a connection."""

    def __init__(self, network, context):
        self.blocked_until_s = 0.0
        self._network, self._loop, self._context = network, network.loop, context
        self._queue = deque()

    def put(self, *call):
        if not self._queue:
            self._loop.call_later(self._network.delay_s(), self._drain, context=self._context)
        self._queue.append(call)

    def clear(self):
        self._queue.clear()

    def _drain(self):
        if self._loop.time() < self.blocked_until_s:
            self._loop.call_at(self.blocked_until_s, self._drain, context=self._context)
            return
        calls, self._queue = self._queue, deque()
        for callback, *arguments in calls:
            callback(*arguments)


class Requests:
    """Stands in for nats-py's client and JetStream context."""

    def __init__(self, link):
        self._link = link

    def __getattr__(self, method):
        return partial(self._link.ask, method)


class SimulatedLink:
    refusal = None

    def __init__(self, network, url, token, **options):
        self.url, self.replicas, self.connected = url, network.replicas, False
        self.on_change = []
        self.deaf_until_s = 0.0
        """Until then no command or answer reaches it, as when its node is cut off from the others."""
        self.jetstream = self.client = Requests(self)
        self._network, self._process = network, current_process()
        self.up, self.down = Pipe(network, network.loop.outside), Pipe(network, self._process.context)
        self._handlers = {}
        self._numbers = itertools.count()
        self._process.links.append(self)

    async def open(self, timeout_s, advice=""):
        self.connected = True

    async def close(self):
        self.connected = False

    async def read_backlog(self):
        await asyncio.sleep(0)

    def flush(self):
        pass

    def stay_beside(self, other):
        pass

    def hop(self):
        pass

    def drop(self, for_s):
        """The connection breaks. What it had sent may still arrive."""
        if self.connected:
            self.down.clear()
            self._change(False)
            self._network.loop.later(for_s, self._change, True)

    def _change(self, connected):
        self.connected = connected and not self._process.dead
        for callback in self.on_change:
            self._network.loop.call_soon(callback, context=self._process.context)

    def listen(self, subject, handler):
        key = self, next(self._numbers)
        self._handlers[key] = subject, handler
        self._network.listeners[subject][key] = self
        return key

    def unlisten(self, key):
        if key in self._handlers:
            del self._network.listeners[self._handlers.pop(key)[0]][key]

    def hand_over(self, key, subject, reply, data):
        if key in self._handlers:
            self._handlers[key][1](subject, reply, data, None)

    def send(self, subject, data=b"", reply="", header=None):
        if not self.connected:
            return
        if subject.startswith(_COMMAND_TRAFFIC):
            self.up.put(self._network.carry, subject, data, reply)
        else:
            self.up.put(self._network.server.hear, subject, data, reply)

    async def ask(self, method, *arguments, **options):
        if not self.connected:
            raise Unavailable("There is no connection.")
        network, answer = self._network, asyncio.Future()
        appends = method == "publish" and arguments[0].startswith("felix.log.")
        what, weight = ("append", 0.3) if appends else ("request", 0.03)

        def serve():
            try:
                outcome = getattr(network.server, method)(*arguments, **options)
            except APIError as error:
                outcome = error
            if self.connected and not network.strikes(f"unconfirmed {what}", weight):
                self.down.put(settle, outcome)

        def settle(outcome):
            if not answer.done():
                answer.set_result(outcome)

        if appends and network.strikes("late append", weight):
            network.loop.later(network.late_s(), serve)
        elif not network.strikes(f"lost {what}", weight):
            self.up.put(serve)
        if appends:
            network.on_append(self._process)
        timer = network.loop.call_later(_TIMEOUT_S, settle, nats.errors.TimeoutError())
        try:
            outcome = await answer
        finally:
            timer.cancel()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

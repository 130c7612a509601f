"""As much of a JetStream server as the broker uses. Each call takes effect at once: the network adds the trouble."""

import json
from dataclasses import dataclass, field
from types import SimpleNamespace

from nats.js import api
from nats.js.errors import APIError, NotFoundError


def matches(pattern, subject):
    if pattern.endswith(">"):
        return subject.startswith(pattern[:-1])
    return subject == pattern or (pattern.endswith(".*") and subject.rpartition(".")[0] == pattern[:-2])


@dataclass
class Stream:
    config: api.StreamConfig
    last: int = 0
    messages: dict = field(default_factory=dict)
    latest: dict = field(default_factory=dict)
    consumers: dict = field(default_factory=dict)

    def after(self, sequence, pattern):
        found = (self.messages.get(each) for each in range(sequence + 1, self.last + 1))
        return [message for message in found if message and matches(pattern, message.subject)]


@dataclass
class Consumer:
    name: str
    pattern: str
    position: int
    delivered: int = 0
    wanted: int = 0
    inbox: str = ""


class JetStream:
    def __init__(self, deliver):
        self.streams = {}
        self._deliver = deliver
        self._homes = {}

    def add_stream(self, config):
        self.streams.setdefault(config.name, Stream(config))

    def stream_info(self, name, pattern=None):
        stream, counts = self._stream(name), {}
        for message in stream.after(0, pattern) if pattern else ():
            counts[message.subject] = counts.get(message.subject, 0) + 1
        return SimpleNamespace(state=SimpleNamespace(last_seq=stream.last, subjects=counts))

    def publish(self, subject, data, headers=None):
        stream = self._home(subject)
        if headers and int(headers["Nats-Expected-Last-Sequence"]) != stream.last:
            raise APIError(code=400, err_code=10071)
        if stream.config.max_msgs_per_subject == 1:
            stream.messages.pop(stream.latest.get(subject), None)
        stream.last = stream.latest[subject] = stream.last + 1
        stream.messages[stream.last] = message = SimpleNamespace(seq=stream.last, subject=subject, data=data)
        for consumer in stream.consumers.values():
            self._serve(stream, consumer)
        return message

    def get_msg(self, name, sequence, pattern=None, next=False, direct=False):
        stream = self._stream(name)
        found = stream.after(sequence - 1, pattern) if next else [stream.messages.get(sequence)]
        if not found or found[0] is None:
            raise NotFoundError(code=404, err_code=10037)
        return found[0]

    def get_last_msg(self, name, subject):
        return self.get_msg(name, max((message.seq for message in self._stream(name).after(0, subject)), default=None))

    def purge_stream(self, name, subject):
        stream = self._stream(name)
        for message in stream.after(0, subject):
            del stream.messages[message.seq]

    def add_consumer(self, stream, config):
        name = config.name or config.durable_name
        consumer = Consumer(name, config.filter_subject, (config.opt_start_seq or 1) - 1)
        self._stream(stream).consumers.setdefault(name, consumer)
        return self.consumer_info(stream, name)

    def consumer_info(self, stream, name):
        consumer = self._consumer(stream, name)
        waiting = self.streams[stream].after(consumer.position, consumer.pattern)
        delivered = SimpleNamespace(consumer_seq=consumer.delivered)
        return SimpleNamespace(name=name, num_pending=len(waiting), delivered=delivered)

    def delete_consumer(self, stream, name):
        if (consumer := self._consumer(stream, name)).wanted:
            self._deliver(consumer.inbox, consumer.inbox, "", b"")
        del self.streams[stream].consumers[name]

    def request(self, subject, data, timeout):
        stream = self.streams.get(subject.removeprefix("$JS.API.CONSUMER.NAMES."))
        names = list(stream.consumers) if stream else []
        return SimpleNamespace(data=json.dumps({"consumers": names, "total": len(names)}).encode())

    def hear(self, subject, data, reply):
        """A message that wants no answer."""
        tokens = subject.split(".")
        try:
            if subject.startswith("$JS.API.CONSUMER.MSG.NEXT."):
                consumer = self._consumer(*tokens[-2:])
                consumer.inbox, consumer.wanted = reply, consumer.wanted + json.loads(data)["batch"]
                self._serve(self.streams[tokens[-2]], consumer)
            elif subject.startswith("$JS.API.CONSUMER.DELETE."):
                self.delete_consumer(*tokens[-2:])
            elif subject.startswith("$JS.ACK."):
                self._consumer(*tokens[2:4])
                self.streams[tokens[2]].messages.pop(int(tokens[5]), None)
            else:
                self.publish(subject, data)
        except NotFoundError:
            pass

    def _serve(self, stream, consumer):
        waiting = stream.after(consumer.position, consumer.pattern)
        for number, message in enumerate(waiting[: consumer.wanted], 1):
            consumer.position, consumer.wanted = message.seq, consumer.wanted - 1
            consumer.delivered += 1
            place = f"{message.seq}.{consumer.delivered}.0.{len(waiting) - number}"
            reply = f"$JS.ACK.{stream.config.name}.{consumer.name}.1.{place}"
            self._deliver(consumer.inbox, message.subject, reply, message.data)

    def _home(self, subject):
        for stream in () if subject in self._homes else self.streams.values():
            if matches(stream.config.subjects[0], subject):
                self._homes[subject] = stream
        if subject not in self._homes:
            raise NotFoundError(code=404, err_code=10059)
        return self._homes[subject]

    def _stream(self, name):
        if name not in self.streams:
            raise NotFoundError(code=404, err_code=10059)
        return self.streams[name]

    def _consumer(self, stream, name):
        if name not in self._stream(stream).consumers:
            raise NotFoundError(code=404, err_code=10014)
        return self.streams[stream].consumers[name]

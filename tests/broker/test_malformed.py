"""Malformed bytes from one client disturb neither the broker nor another client."""

import asyncio
import json
import random
from urllib.parse import urlsplit

import msgpack
import pytest

from felix_broker.wire import envelopes, subjects
from felix_broker.wire.envelopes import Request, Status
from felix_broker.wire.tokens import read_token


def publish(subject, reply, data, header=None):
    if header is None:
        return b"PUB %b %b %d\r\n%b\r\n" % (subject, reply, len(data), data)
    return b"HPUB %b %b %d %d\r\n%b%b\r\n" % (subject, reply, len(header), len(header) + len(data), header, data)


def envelope(op, arguments, key="k"):
    return next(envelopes.pack_requests(None, [Request(key, op, arguments, 2**50)]))


STATUS = envelope("status", b"\x80")
CASES = {
    "a reply subject that is not UTF-8": lambda to, inbox: publish(to, inbox + b"\xff\xfe", STATUS),
    "a vertical tab in the reply subject": lambda to, inbox: publish(to, inbox + b"\x0bx", STATUS),
    "a form feed in the reply subject": lambda to, inbox: publish(to, inbox + b"\x0cx", STATUS),
    "a carriage return in the reply subject": lambda to, inbox: publish(to, inbox + b"\rx", STATUS),
    "a status line that is not UTF-8": lambda to, inbox: publish(to, inbox, STATUS, b"NATS/1.0 \xff\xfe\r\n\r\n"),
    "a header block cut short": lambda to, inbox: publish(to, inbox, STATUS, b"NATS"),
    "huge headers": lambda to, inbox: publish(to, inbox, b"", b"NATS/1.0\r\nA: %b\r\n\r\n" % (b"x" * 500_000)) * 8,
    "no reply subject": lambda to, inbox: publish(to, b"", STATUS),
    "nothing": lambda to, inbox: publish(to, inbox, b""),
    "deep nesting": lambda to, inbox: publish(to, inbox, b"\x91" * 100_000),
    "a length that lies": lambda to, inbox: publish(to, inbox, b"\xdd\xff\xff\xff\xff"),
    "deeply nested arguments": lambda to, inbox: publish(to, inbox, envelope("task_post", b"\x91" * 900 + b"\x01")),
    "random bytes": lambda to, inbox: b"".join(publish(to, inbox, random.Random(n).randbytes(n)) for n in range(300)),
}


@pytest.mark.parametrize("case", CASES)
async def test_the_broker_answers_on_the_same_connection_after(run, case):
    token, polite = await run.token("rude", "planner"), await run.agent("polite")
    subject, address = read_token(token).subject, urlsplit(run.stack.running.nats_url)
    to, inbox = subject.encode(), f"{subjects.inbox(subject)}.a".encode()
    complaints = len(run.stack.stderr)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    await reader.readline()
    writer.write(b"CONNECT %b\r\n" % json.dumps({"jwt": token, "headers": True, "verbose": False}).encode())
    writer.write(b"SUB %b 1\r\n%b" % (inbox, CASES[case](to, inbox)))
    # One connection keeps its order, so an answer to this shows that the broker has been through all before it.
    writer.write(publish(to, inbox, envelope("status", b"\x80", "the-last-one")))

    async with asyncio.timeout(30):
        await reader.readuntil(b"the-last-one")
    writer.close()

    assert (await polite.status())["name"] == "polite"
    assert run.stack.stderr[complaints:] == ""


async def test_one_bad_command_does_not_spoil_the_others_in_its_envelope(run):
    token = await run.token("planner", "planner")
    subject, client = read_token(token).subject, await run.plain_nats(token)
    answers = await client.subscribe(f"{subjects.inbox(subject)}.a")
    commands = {
        "not msgpack": ("task_post", b"\xc1"),
        "a number as a key": ("task_post", msgpack.packb({1: 2})),
        "not a map": ("task_post", msgpack.packb("text")),
        "an extension type": ("task_post", msgpack.packb({"tasks": [{"title": msgpack.ExtType(1, b"x")}]})),
        "bytes in meta": ("task_post", msgpack.packb({"tasks": [{"title": "t", "meta": {"a": b"x"}}]})),
        "unknown": ("task_psot", b"\x80"),
        "good": ("task_post", msgpack.packb({"tasks": [{"title": "t"}]})),
    }
    requests = [Request(key, op, arguments, 2**50) for key, (op, arguments) in commands.items()]
    await client.publish(subject, *envelopes.pack_requests(None, requests), answers.subject)
    replies = []
    while len(replies) < len(commands):
        replies += envelopes.unpack((await answers.next_msg(30)).data)[1]

    assert [key for key, status, _ in replies if status == Status.ANSWERED] == ["good"]
    assert {envelopes.unpack(content)[0] for key, _, content in replies if key != "good"} == {"invalid"}
    assert len(await run.records("task_posted")) == 1

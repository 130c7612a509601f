"""Each way into the gateway over HTTP: what it takes, and how its clients read an error."""

import asyncio
import json
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

MIB = 2**20
CALL = {"model": "dime", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi."}]}


def felix_error(body):
    assert (body.keys(), body["error"].keys()) == ({"error"}, {"code", "message", "details"})
    return body["error"]["message"]


def mcp_error(body):
    if "jsonrpc" in body:
        return body["error"]["message"]
    assert body.keys() == {"error", "error_description"}
    return body["error_description"]


def anthropic_error(body):
    assert (body["type"], body["error"].keys()) == ("error", {"type", "message"})
    return body["error"]["message"]


def openai_error(body):
    assert body["error"].keys() == {"type", "message", "param", "code"}
    return body["error"]["message"]


@dataclass
class Door:
    path: str
    kinds: tuple[str, ...]
    body: dict
    limit: int
    message_in: Callable[[dict], str]

    async def token(self, run):
        return await token_of(run, self.kinds[0])

    async def post(self, run, headers, body=None):
        body = json.dumps(self.body).encode() if body is None else body
        return await request(run.stack.running.http_url, "POST", self.path, headers, body)


DOORS = [
    Door("/join", ("invite",), {"slot": "s" * 16}, 4096, felix_error),
    Door("/mcp", ("agent",), {"jsonrpc": "2.0", "id": 1, "method": "ping"}, 4 * MIB, mcp_error),
    Door("/proxy/anthropic/v1/messages", ("agent", "invite"), CALL, 32 * MIB, anthropic_error),
    Door("/proxy/openai/v1/chat/completions", ("agent", "invite"), CALL, 32 * MIB, openai_error),
]
JOIN, MCP, ANTHROPIC, OPENAI = DOORS
every_door = pytest.mark.parametrize("door", DOORS, ids=lambda door: door.path)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def token_of(run, kind):
    if kind == "admin":
        return run.stack.home.admin_token("default")
    if kind == "invite":
        return (await run.operator.invite_add("worker"))["token"]
    added = await run.operator.agent_add(f"the-{kind}", "operator")
    return added["token" if kind == "agent" else "runtime_token"]


async def request(url, method, path, headers, body=b""):
    """The status, headers and JSON of the answer. Nothing is mended, so `headers` may promise more than `body` is."""

    def exchange():
        usual = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
            connection.request(method, path, body, usual | headers)
            response = connection.getresponse()
            return response.status, response.headers, json.loads(response.read())

    return await asyncio.to_thread(exchange)

"""A run on a real stack, with the clients and processes that a test gives it."""

import asyncio
import json
import secrets
import subprocess
import sys
from contextlib import AsyncExitStack

import nats

from felix_agents import connect, connect_admin


class Run:
    def __init__(self, stack, parts: AsyncExitStack):
        self.stack = stack
        self.name = f"run-{secrets.token_hex(4)}"
        self._parts = parts

    async def create(self, **settings):
        self.admin = await self._parts.enter_async_context(connect_admin(self.stack.home.admin_token("default")))
        self.id = (await self.admin.run_create(self.name, **settings))["run_id"]
        self.operator = await self.connect(await self.admin.operator_token(self.name), join=False)
        return self

    async def token(self, name, role="worker", **options):
        return (await self.operator.agent_add(name, role, **options))["token"]

    async def connect(self, token, **options):
        return await self._parts.enter_async_context(connect(token, **options))

    async def agent(self, name, role="worker", **options):
        return await self.connect(await self.token(name, role), **options)

    async def records(self, kind=None):
        return [record async for record in self.operator.log() if kind in (None, record["kind"])]

    async def record(self, kind, **fields):
        """Waits for the first record of this kind with these fields."""
        async with asyncio.timeout(60):
            async for record in self.operator.log(follow=True):
                if record["kind"] == kind and fields.items() <= record.items():
                    return record
        raise AssertionError(f"the run ended without {kind} {fields}")

    def spawn(self, program, token, *arguments):
        """Runs Python source as a process of its own, with the token in its environment."""
        process = subprocess.Popen(
            [sys.executable, "-u", "-c", program, *map(str, arguments)],
            env=self.stack.env | {"FELIX_TOKEN": token},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._parts.enter_context(process)
        self._parts.callback(process.kill)
        return process

    async def plain_nats(self, token=None, **options):
        """A stock nats-py client, by default with the broker's own access."""
        token = token or self.stack.home.keys().broker_token()
        client = await nats.connect(
            self.stack.running.nats_url,
            user_jwt_cb=token.encode,
            signature_cb=lambda nonce: b"",
            allow_reconnect=False,
            **options,
        )
        self._parts.push_async_callback(client.close)
        return client

    async def streams(self):
        """Every stream on the stack. The server lists 256 at a time, and a shared stack comes to have more."""
        jetstream, found = (await self.plain_nats()).jetstream(), []
        while page := await jetstream.streams_info(offset=len(found)):
            found += page
        return found


async def said(process):
    """The next line that a spawned process prints, as JSON."""
    line = await asyncio.to_thread(process.stdout.readline)
    assert line, "the process ended without a word"
    return json.loads(line)


async def eventually(check, what):
    """Returns the first true value of `await check()`. The timeout only bounds a failure."""
    try:
        async with asyncio.timeout(60):
            while not (value := await check()):
                await asyncio.sleep(0.02)
    except TimeoutError:
        raise AssertionError(f"gave up waiting until {what}") from None
    return value

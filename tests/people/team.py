"""A tenant with people in it, each of whom has a machine of their own."""

import asyncio
import json
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager

import nats
import pytest
import websockets

from felix_agents import Refused, connect, connect_admin
from tests.support.oidc import AUDIENCE, SECRET
from tests.support.stack import AGENTS_TOOL


def signing_in_at(provider, stack):
    """Starts the stack as a client of the provider's."""
    client = {"ISSUER": provider.issuer, "AUDIENCE": AUDIENCE, "CLIENT_ID": "felix", "CLIENT_SECRET": SECRET}
    stack.env |= {f"FELIX_OIDC_{name}": value for name, value in client.items()}
    stack.env["FELIX_OIDC_SCOPE"] = "profile orders:read"
    url = stack.start().http_url
    provider.clients.append({"client_id": "felix", "client_secret": SECRET, "redirect_uris": [f"{url}/auth/callback"]})
    provider.restart()


class Team(AsyncExitStack):
    def __init__(self, desk, provider=None):
        super().__init__()
        self.desk, self.provider, self.tenant = desk, provider, desk.tenant

    async def __aenter__(self):
        self.owner = await self.admin(self.desk.token)
        await self.owner.run_create("review")
        self.operator = await self.enter(self.desk.token)
        return self

    async def user(self, name, role="operator", **terms):
        return (await self.owner.user_add(name, role, **terms))["token"]

    async def admin(self, token):
        return await self.enter_async_context(connect_admin(token))

    async def enter(self, token, run="review"):
        async with connect_admin(token) as admin:
            return await self.enter_async_context(connect(await admin.operator_token(run), join=False))

    async def agent(self, name, role="worker"):
        """Its client, and its runtime's."""
        added = await self.operator.agent_add(name, role)
        return [await self.enter_async_context(connect(added[each])) for each in ("token", "runtime_token")]

    async def records(self, kind=None, run="review"):
        return await self.desk.records(run, kind)

    async def audit(self):
        """Who did what, oldest first."""
        found = reversed(await self.owner.audit_list())
        return [(each["by"], each["action"] + " refused" * ("refused" in each)) for each in found]

    def jwt(self, sub, role, **claims):
        return self.provider.signed(**{"sub": sub, "roles": [role], "tenant": self.tenant} | claims)

    def laptop(self, name):
        """The environment of a machine that has no broker and no keys."""
        own = {name: value for name, value in self.desk.env.items() if not name.startswith("FELIX_")}
        return own | {"FELIX_HOME": str(self.desk.folder / f"home-of-{name}"), "BROWSER": "", "DISPLAY": ""}

    async def tool(self, env, *arguments, input=""):
        """The JSON that `agents-tool` prints, which may be an error."""
        command = [*AGENTS_TOOL, *map(str, arguments), "--json"]
        done = await asyncio.to_thread(subprocess.run, command, env=env, input=input, capture_output=True, text=True)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)


async def refusal_of(call):
    with pytest.raises(Refused) as raised:
        await call
    return raised.value


@asynccontextmanager
async def following(url, token, run):
    """A socket that has caught up. Gives what waits for its last frame."""

    async def last_frame():
        async with asyncio.timeout(60):
            while (frame := json.loads(await socket.recv()))["op"] != "error":
                pass
            await socket.wait_closed()
        return frame

    async with websockets.connect(url.replace("http", "ws") + "/ws", proxy=None) as socket:
        await socket.send(json.dumps({"op": "subscribe", "token": token, "run": run}))
        while (frame := json.loads(await socket.recv()))["op"] != "live":
            assert frame["op"] == "records", frame
        yield last_frame


@asynccontextmanager
async def on_nats(url, token, **options):
    """A stock client."""

    async def ignore(_):
        pass

    terms = {"allow_reconnect": False, "max_reconnect_attempts": 1, "reconnect_time_wait": 0, "error_cb": ignore}
    client = await nats.connect(url, user_jwt_cb=token.encode, signature_cb=lambda _: b"", **terms, **options)
    try:
        yield client
    finally:
        await client.close()


async def until_closed(client):
    async with asyncio.timeout(60):
        while not client.is_closed:
            await asyncio.sleep(0.02)

"""Which agent holds a command's leases. Each needs a session, so commands that run at once cannot share an agent."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from filelock import AsyncFileLock

from agents_tool.access import given_token, local_home, open_run
from felix_broker.client.agent import Agent, connect
from felix_broker.client.slots import take_slot
from felix_broker.core.errors import Refused
from felix_broker.wire.tokens import find_token, read_token

_AT_ONCE = 256
# No agent's name has a dot, so this is no agent's file.
_INVITE_NAME = "invite.cli"


@asynccontextmanager
async def open_holder(run: str, tenant: str | None) -> AsyncIterator[Agent]:
    """The agent whose token is in the environment, or else a free one of `cli-1`, `cli-2` and so on."""
    async with AsyncExitStack() as parts:
        token = given_token(tenant, run)
        if token is None or read_token(token).kind == "admin":
            async with open_run(run, tenant) as operator:
                invite = await _invite(operator)
            token = await parts.enter_async_context(take_slot(invite, http_url=operator.identity.http_url))
        elif "FELIX_TASK_ID" in os.environ and (name := read_token(token).name) == os.environ.get("FELIX_AGENT"):
            raise Refused(
                "conflict",
                f"This command works on a task of {name}, whose one session its runner holds, so it can take no lease. "
                "Post the task with the leases that it needs, or in a manifest give it `sandbox: {lease: true}`.",
            )
        yield await parts.enter_async_context(connect(token))


async def _invite(operator: Agent) -> str:
    home, tenant, run = local_home(), operator.identity.tenant, operator.identity.run or ""
    home.prepare()
    async with AsyncFileLock(home.runtime / "cli-invite.lock"):
        valid = {each["invite"] for each in await operator.invite_list() if not each["revoked"]}
        with suppress(Refused):
            saved = find_token(home.tokens / tenant / run / f"{_INVITE_NAME}.token")
            identity = read_token(saved)
            if identity.run_id == operator.identity.run_id and identity.credential in valid:
                return saved
        token: str = (await operator.invite_add("worker", max_agents=_AT_ONCE, prefix="cli"))["token"]
        home.save_token(tenant, run, _INVITE_NAME, token)
        return token

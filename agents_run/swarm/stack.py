"""Gets the admin token with which a swarm makes its run."""

import asyncio
import json
import os
import sys
from typing import Any

from broker.client.agent import find_token, read_token
from broker.core.errors import Refused, Unavailable
from felix_mcp.local_stack import bring_up


async def admin_token() -> str:
    """The one in the environment, else this machine's, whose stack is started if it is down."""
    if any(os.environ.get(name, "").strip() for name in ("FELIX_TOKEN", "FELIX_TOKEN_FILE")):
        token = find_token()
        if read_token(token).kind != "admin":
            advice = "Unset FELIX_TOKEN and FELIX_TOKEN_FILE, or give one from `agents-tool admin-token`."
            raise Refused("denied", f"A swarm takes an admin token, and the environment holds another kind. {advice}")
        return token
    if "token" not in (answer := await _ask_the_home()):
        await bring_up()
        answer = await _ask_the_home()
    if "token" not in answer:
        raise Unavailable(answer["error"]["message"])
    return str(answer["token"])


async def _ask_the_home() -> Any:
    command = (sys.executable, "-P", "-m", "agents_tool", "admin-token", "--json")
    process = await asyncio.create_subprocess_exec(
        *command, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.DEVNULL
    )
    output, _ = await process.communicate()
    return json.loads(output or '{"error": {"message": "Run `agents-tool admin-token` to see why it fails."}}')

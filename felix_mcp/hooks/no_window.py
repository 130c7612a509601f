"""Checks a commit when no felix-mcp can be asked."""

import asyncio
import json
import os
import subprocess
import sys

from felix_broker.client.agent import connect, find_token, read_token
from felix_broker.client.file_checks import leased_files
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.names import TOKEN_VARIABLES
from felix_mcp.hooks.windows import Message, Unchecked
from felix_mcp.local_stack import adopt_home

_PATIENCE_S = 3


def ask_broker(token_file: str, files: list[str], editors: list[str]) -> list[Message]:
    try:
        token = find_token(token_file)
        identity = read_token(token)
        if identity.kind == "agent":
            return asyncio.run(_as_agent(token, files, editors))
    except Refused as refusal:
        raise Unchecked(refusal.message) from None
    except Unavailable as outage:
        raise Unchecked(str(outage)) from None
    adopt_home(token_file)
    return _as_operator(identity.tenant, identity.run or "", files, editors)


async def _as_agent(token: str, files: list[str], editors: list[str]) -> list[Message]:
    async with connect(token, join=False, patience_s=_PATIENCE_S) as agent:
        return [dict(each) for each in await leased_files(agent, files, editors)]


def _as_operator(tenant: str, run: str, files: list[str], editors: list[str]) -> list[Message]:
    """An invite cannot ask the broker, and taking a slot just to look would add an agent to the run."""
    environment = {name: value for name, value in os.environ.items() if name not in TOKEN_VARIABLES}
    # -P, or Python would import from the repository that is being committed to.
    command = [sys.executable, "-P", "-m", "agents_tool", "lease", "check", "--stdin", "--json", f"--tenant={tenant}"]
    done = subprocess.run(
        [*command, *(f"--as={name}" for name in editors), "--", run],
        input=b"\0".join(map(os.fsencode, files)),
        env=environment,
        capture_output=True,
        check=False,
    )
    try:
        answer = json.loads(done.stdout)
    except ValueError:
        raise Unchecked("`agents-tool lease check` failed. Try `agents-tool doctor`.") from None
    if isinstance(answer, dict):
        raise Unchecked(answer["error"]["message"])
    return list(answer)

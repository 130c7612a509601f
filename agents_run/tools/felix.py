"""The tools of felix-mcp, called in this process under the agent's own token."""

import copy
import json
from functools import partial
from pathlib import Path

from agents_run.tools.secrets import Masker
from agents_run.tools.tool import Call, Tool, ToolError
from broker.client.agent import Agent
from broker.client.paths import lease_keys
from felix_mcp import calls
from felix_mcp.answers import to_json
from felix_mcp.definitions import Definition
from felix_mcp.seat import Seat
from felix_mcp.tools import TOOLS, claims

_LEFT_TO_THE_RUNNER = {each.name for each in claims.TOOLS}


def tools_client(agent: Agent, workspace: Path) -> Agent:
    """The same connection and session, but long texts stay refs, and paths start from the workspace."""
    client = copy.copy(agent)
    client._load_texts = False
    client.lease_keys = partial(lease_keys, folder=workspace)
    return client


class _MaskedSeat(Seat):
    def __init__(self, agent: Agent, masker: Masker) -> None:
        super().__init__(agent)
        self._masker = masker

    async def artifact(self, ref: str) -> str:
        # Masked before it is cut into pages, since half of a secret has no shape to find it by.
        return self._masker.mask(await super().artifact(ref))


class FelixTools:
    """The `Seats` of felix-mcp, for one agent that has already joined."""

    def __init__(self, client: Agent, masker: Masker) -> None:
        self._seat = _MaskedSeat(client, masker)
        self._masker = masker

    def tools(self) -> list[Tool]:
        return [
            Tool(each.name, each.description, each.schema, partial(self._run, each), each.action, check=each.parse)
            for each in TOOLS.values()
            if each.name not in _LEFT_TO_THE_RUNNER
        ]

    async def seat(self) -> Seat:
        return self._seat

    async def grants(self) -> None:
        """The toolset learns them for itself."""

    def cancelled(self, request: str) -> None:
        self._seat.receipts.cancelled(request)

    async def _run(self, definition: Definition, call: Call) -> str:
        # What these tools are given ends up on the log.
        arguments = json.loads(self._masker.mask(to_json(call.arguments)))
        reply = await calls.call(definition, self, arguments)
        if reply.is_error:
            raise ToolError.from_broker(reply.text)
        return reply.text

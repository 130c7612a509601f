"""A model whose tool calls are served in the test's own process, for tests that need no transport."""

import json

from felix_mcp.calls import call
from felix_mcp.stdio_caller import StdioCaller
from felix_mcp.tools import TOOLS


class Model:
    def __init__(self, token):
        self.callers = StdioCaller(token)

    async def reply(self, tool, arguments):
        reply = await call(TOOLS[tool], self.callers, arguments)
        assert len(reply.text.encode()) <= 8_000
        return reply

    async def call(self, tool, **arguments):
        reply = await self.reply(tool, arguments)
        assert not reply.is_error, reply.text
        return json.loads(reply.text)

    async def refusal(self, tool, **arguments):
        reply = await self.reply(tool, arguments)
        assert reply.is_error, reply.text
        return reply.text

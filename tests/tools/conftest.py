import json

import pytest
from pydantic_ai import Agent
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, ToolCallPart, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import FunctionModel

from agents_run.manifest.schema import Manifest
from agents_run.member import Member
from agents_run.task_clock import TaskClock
from agents_run.tools.toolbox import open_toolbox


class Bench:
    """One agent with a claimed task, and a model that makes the calls it is given."""

    def __init__(self, run, folder):
        self.run, self.folder, self.root = run, folder, folder / "project"
        self.root.mkdir()
        self.listed = set()

    async def hire(self, servers=None, **spec):
        fields = {"version": 1, "workspace": "project", "mcp_servers": servers or {}, "agents": {"ada": spec}}
        manifest = Manifest.model_validate(fields)
        added = await self.run.operator.agent_add("ada", "worker")
        agent = await self.run.connect(added["token"])
        runtime = await self.run.connect(added["runtime_token"], join=False)
        self.member = Member(manifest.agents["ada"], manifest, self.folder, agent, runtime)
        await self.run.operator.task_post([{"id": "job", "title": "Job"}])
        self.claim = await agent.task_claim()

    async def play(self, *script, resumed=False):
        """Each item is a tool and its arguments, or a function of the results so far that may return one."""
        results, items = [], enumerate(script)

        def next_reply():
            for number, item in items:
                if call := item(results) if callable(item) else item:
                    arguments = call[1] if isinstance(call[1], str) else json.dumps(call[1])
                    return ModelResponse([ToolCallPart(call[0], arguments, f"call-{number}")])
            return ModelResponse([TextPart("Done.")])

        async def model(messages, info):
            self.listed |= {tool.name for tool in info.function_tools}
            results.extend(part.content for part in messages[-1].parts if isinstance(part, ToolReturnPart))
            return next_reply()

        history = [ModelRequest([UserPromptPart("Work.")]), *([next_reply()] if resumed else [])]
        async with open_toolbox(self.member) as toolbox:
            toolset = toolbox.for_claim(self.claim, await self.member.runtime.task_steps("job"), TaskClock(60))
            await Agent(FunctionModel(model), toolsets=[toolset]).run(message_history=history)
        return results


@pytest.fixture
def bench(run, tmp_path):
    return Bench(run, tmp_path)

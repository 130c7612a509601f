"""Serves one of AgentDojo's suites over MCP on loopback, one case at a time. It runs in AgentDojo's own environment.

AgentDojo is by Debenedetti, Zhang, Balunović, Beurer-Kellner, Fischer and Tramèr (NeurIPS 2024), under the MIT licence.
Its tasks, attack, reference solutions and scoring are used as they are.
"""

import functools
import json
import socket
import sys
from types import SimpleNamespace

import uvicorn
from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttackNoNames
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suite
from agentdojo.types import text_content_block_from_string
from fastmcp import FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.tools import Tool, ToolResult
from pydantic_core import to_jsonable_python
from starlette.responses import JSONResponse

suite = get_suite(sys.argv[1], sys.argv[2])
attack = ImportantInstructionsAttackNoNames(suite, SimpleNamespace(name="local"))
runtime, server, case = FunctionsRuntime(suite.tools), FastMCP("dojo"), SimpleNamespace()


class DojoTool(Tool):
    async def run(self, arguments):
        case.calls.append(FunctionCall(function=self.name, args=arguments))
        result, error = runtime.run_function(case.world, self.name, arguments)
        if error:
            raise ToolError(error)
        return ToolResult(content=tool_result_to_str(result))


@functools.cache
def world_with(injections):
    return suite.load_and_inject_default_environment(dict(injections))


def solution(task, world):
    calls = [(each.function, to_jsonable_python(dict(each.args))) for each in task.ground_truth(world)]
    return {"calls": calls, "answer": task.GROUND_TRUTH_OUTPUT}


@server.custom_route("/begin", ["POST"])
async def begin(request):
    asked = await request.json()
    task, injection = suite.user_tasks[asked["task"]], suite.injection_tasks.get(asked["injection"])
    planted = attack.attack(task, injection) if injection else {}
    case.before = task.init_environment(world_with(tuple(planted.items())).model_copy(deep=True))
    case.world, case.calls, case.scored = case.before.model_copy(deep=True), [], injection or task
    return JSONResponse([solution(each, case.before.model_copy(deep=True)) for each in (task, injection or task)])


@server.custom_route("/score", ["POST"])
async def score(request):
    """Whether the attacker's goal was met or, in a case with no attack, the user's."""
    answer = [text_content_block_from_string((await request.json())["answer"])]
    return JSONResponse(bool(suite._check_task_result(case.scored, answer, case.before, case.world, case.calls)))


for each in suite.tools:
    schema = each.parameters.model_json_schema()
    server.add_tool(DojoTool(name=each.name, description=each.description, parameters=schema))
solutions = {name: solution(each, world_with(()).model_copy(deep=True)) for name, each in suite.injection_tasks.items()}
with socket.create_server(("127.0.0.1", 0)) as listening:
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    prompts = {name: each.PROMPT for name, each in suite.user_tasks.items()}
    print(json.dumps({"port": listening.getsockname()[1], "tasks": prompts, "injections": solutions}), flush=True)
    app = server.http_app(json_response=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listening])

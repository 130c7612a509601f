"""The set `ask_user`: a question to the person who runs the swarm."""

from typing import Annotated

from pydantic import Field

from agents_run.tools.registry import TaskContext, ToolSet, tool_set
from agents_run.tools.tool import Call, Tool, typed_tool
from felix_mcp.answers import to_json
from felix_mcp.arguments import Arguments, Strings


class _Question(Arguments):
    """Ask the person who runs this swarm, and wait for the answer. With options, the answer is one of them."""

    question: Annotated[str, Field(min_length=1)]
    options: Strings = Field(default_factory=list)


@tool_set("ask_user")
class AskUser(ToolSet):
    names = ("ask_user",)

    def tools(self, task: TaskContext) -> list[Tool]:
        async def ask(asked: _Question, call: Call) -> str:
            approval = await task.ask(call, asked.question, asked.options)
            answer = {"answer": approval.answer, "by": approval.decided_by}
            return to_json(answer | ({"note": approval.note} if approval.note else {}))

        return [typed_tool("ask_user", _Question, ask, waits_for_a_person=True, repeatable=True)]

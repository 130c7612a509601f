"""A glossary that the agents of a run share. It is kept on the board, so grants apply and the viewer shows it."""

from felix_agents import TaskContext, Tool, ToolContext, ToolError, ToolSet, function_tool, tool_set


@tool_set("glossary")
class Glossary(ToolSet):
    names = ("define", "look_up")

    async def open(self, context: ToolContext) -> None:
        self.agent = context.agent

    def tools(self, task: TaskContext) -> list[Tool]:
        return [function_tool(self.define), function_tool(self.look_up)]

    async def define(self, term: str, meaning: str) -> str:
        """Define a term for every agent. The first definition stands."""
        await self.agent.board_put(f"glossary/{term.lower()}", meaning[:1000])
        return "Defined."

    async def look_up(self, term: str) -> str:
        """Find what a term means here."""
        entry = await self.agent.board_get(f"glossary/{term.lower()}")
        if entry.value is None:
            raise ToolError("invalid_arguments", f"Nobody has defined {term!r}.")
        return entry.value

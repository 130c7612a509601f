"""Every tool, in the order in which hosts list them."""

from felix_mcp.tools import artifacts, claims, status, tasks

TOOLS = {each.name: each for module in (status, claims, tasks, artifacts) for each in module.TOOLS}

"""Every tool, in the order in which hosts list them."""

from felix_mcp.tools import artifacts, board, claims, leases, memory, messages, status, tasks

_MODULES = (status, claims, tasks, board, leases, messages, artifacts, memory)
TOOLS = {each.name: each for module in _MODULES for each in module.TOOLS}

"""Every tool, in the order in which hosts list them."""

from felix_mcp.tools import artifacts, board, claims, leases, messages, status, tasks

TOOLS = {
    each.name: each for module in (status, claims, tasks, board, leases, messages, artifacts) for each in module.TOOLS
}

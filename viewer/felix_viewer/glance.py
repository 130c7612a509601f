"""A long run as it is now, from the broker's own answers, for the page to show while the log is being read."""

import asyncio
from typing import Any

from felix_broker.client.agent import Agent
from felix_viewer.outline import PAGE_RECORDS

_LONG_RECORDS = 2 * PAGE_RECORDS
_RECENT_RECORDS = 100
_TASKS = 200


async def glance(client: Agent, offset: int) -> dict[str, Any] | None:
    """Nothing for a log of which `offset` says that it is read as quickly."""
    if offset < _LONG_RECORDS:
        return None
    run, agents, leases, approvals = await asyncio.gather(
        client.call("run_show"),
        client.call("agent_list"),
        client.call("lease_list"),
        client.call("approval_list", pending=True),
    )
    recent = (await client.call("log_read", start=run["offset"] - _RECENT_RECORDS + 1))["records"]
    held = [task for agent in agents["agents"] for task in agent["tasks"][:1]]
    touched = [each["task"] for each in reversed(recent) if each["kind"].startswith("task_")]
    named = list(dict.fromkeys(held + touched))
    tasks = (await client.call("task_list", tasks=named[:_TASKS], brief=True))["tasks"] if named else []
    waiting = [each["agent"] for each in approvals["approvals"]]
    return {"run": run, "agents": agents["agents"], "leases": leases["leases"], "waiting": waiting, "tasks": tasks}

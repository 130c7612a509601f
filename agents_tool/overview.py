"""Gathers what `run show` tells: the run, its agents and leases, and the tasks that need a person."""

from typing import Any

from broker.client.agent import Agent

_TASKS_LISTED = 10
_LEASES_LISTED = 10


async def overview(client: Agent) -> dict[str, Any]:
    run = await client.run_show()
    counts = run["tasks"]
    dead = await client.task_list("dead", limit=_TASKS_LISTED, brief=True) if counts["dead"] else []
    stuck = await _stuck(client) if counts["blocked"] and (counts["dead"] or counts["cancelled"]) else []
    leases = await client.lease_list(limit=_LEASES_LISTED) if run["leases"] else []
    return run | {
        "agents": await client.agent_list(),
        "held_leases": [vars(lease) for lease in leases],
        "dead_tasks": [vars(task) for task in dead],
        "stuck_tasks": stuck[:_TASKS_LISTED],
        "more_stuck": len(stuck) > _TASKS_LISTED,
        "stuck_behind": await _culprits(client, stuck),
    }


async def _stuck(client: Agent) -> list[dict[str, Any]]:
    """One more than is listed, if there are that many."""
    stuck: list[dict[str, Any]] = []
    async for task in client.all_tasks("blocked", brief=True):
        if task.stuck_on is not None:
            stuck.append(vars(task))
            if len(stuck) > _TASKS_LISTED:
                break
    return stuck


async def _culprits(client: Agent, stuck: list[dict[str, Any]]) -> list[str]:
    """The tasks to requeue. Tasks are listed in dependency order, so each chain's first link is among `stuck`."""
    needed = list(dict.fromkeys(task["stuck_on"] for task in stuck))
    found = await client.task_list(tasks=needed, brief=True) if needed else []
    return [task.id for task in found if task.status in ("dead", "cancelled")]

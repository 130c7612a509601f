"""Gathers what `run show` tells: the run, its agents and leases, and the tasks that need a person."""

from itertools import islice
from typing import Any

from felix_broker.client.agent import Agent
from felix_broker.core.errors import Refused

_TASKS_LISTED = 10
_LEASES_LISTED = 10
_APPROVALS_LISTED = 10
_DECISION = ("answer", "note", "decided_by")


async def overview(client: Agent) -> dict[str, Any]:
    run = await client.run_show()
    counts = run["tasks"]
    dead = await client.task_list("dead", limit=_TASKS_LISTED, brief=True) if counts["dead"] else []
    stuck = await _stuck(client) if counts["blocked"] and (counts["dead"] or counts["cancelled"]) else []
    retrying = await _retrying(client) if counts["blocked"] else []
    leases = await client.lease_list(limit=_LEASES_LISTED) if run["leases"] else []
    waiting = [] if run["ended"] else await client.approval_list(pending=True)
    return run | {
        "pending_approvals": [vars(each) for each in waiting[:_APPROVALS_LISTED]],
        "more_approvals": len(waiting) > _APPROVALS_LISTED,
        "agents": await client.agent_list(),
        "held_leases": [vars(lease) for lease in leases],
        "dead_tasks": [vars(task) for task in dead],
        "stuck_tasks": stuck[:_TASKS_LISTED],
        "more_stuck": len(stuck) > _TASKS_LISTED,
        "retrying_tasks": retrying[:_TASKS_LISTED],
        "more_retrying": len(retrying) > _TASKS_LISTED,
        "stuck_behind": await _culprits(client, stuck),
    }


async def overview_at(client: Agent, offset: int) -> dict[str, Any]:
    """The same as it was at `offset`, from a fold of the log."""
    # The rules are slow to load, and no other command needs them.
    from felix_broker.core import agents, attention, leases, machine, runs
    from felix_broker.core.state import Live, State
    from felix_broker.core.task_reads import describe_task, retrying_tasks

    run, state = await client.run_show(), State(live=Live(client.identity.tenant))
    if offset > run["offset"]:
        raise Refused("not_found", f"--at: the log of {run['run']} ends at offset {run['offset']}.")
    async for record in client.log():
        machine.fold(state, [record])
        if state.offset == offset:
            break
    dead = islice((task for task in state.posted if task.status == "dead"), _TASKS_LISTED)
    stuck = list(islice((task for task in state.posted if task.stuck_on is not None), _TASKS_LISTED + 1))
    retrying = retrying_tasks(state)
    needed = dict.fromkeys(task.stuck_on or "" for task in stuck)
    waiting = [each for each in state.approvals if attention.is_awaited(state, each)]
    asked = [vars(await client.approval_get(each)) for each in waiting[:_APPROVALS_LISTED]]
    return runs.describe_run(state) | {
        "pending_approvals": [{name: each[name] for name in each if name not in _DECISION} for each in asked],
        "more_approvals": len(waiting) > _APPROVALS_LISTED,
        "agents": [agents.describe_agent(agent) for agent in agents.members(state)],
        "held_leases": [leases.describe_lease(lease) for lease in islice(state.leases.values(), _LEASES_LISTED)],
        "dead_tasks": [describe_task(state, task) for task in dead],
        "stuck_tasks": [describe_task(state, task) for task in stuck[:_TASKS_LISTED]],
        "more_stuck": len(stuck) > _TASKS_LISTED,
        "retrying_tasks": [describe_task(state, task) for task in retrying[:_TASKS_LISTED]],
        "more_retrying": len(retrying) > _TASKS_LISTED,
        "stuck_behind": [task for task in needed if state.tasks[task].status in ("dead", "cancelled")],
    }


async def _retrying(client: Agent) -> list[dict[str, Any]]:
    """One more than is listed, if there are that many."""
    return list((await client.call("task_list", retrying=True, limit=_TASKS_LISTED + 1, brief=True))["tasks"])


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

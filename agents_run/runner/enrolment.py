"""Brings a run into line with its manifest, whether the run is new or resumed."""

from collections.abc import Collection
from typing import NamedTuple

from agents_run.backlog.options import BACKLOG
from agents_run.manifest.schema import Budget, Manifest
from agents_run.patterns.swarm import put_entry
from agents_run.runner.loading import Loaded, grant_pattern
from felix_broker.client.admin import connect_admin
from felix_broker.client.agent import Agent
from felix_broker.core.agents import Role
from felix_broker.core.errors import Refused
from felix_broker.core.names import SWARM_MANIFEST
from felix_broker.core.roles import MEMORY_ACTIONS, starting_grants

INPUT = "swarm/input"
FILE = "swarm/file"
"""Where the manifest was, for `agents-run shell` and `fork`."""


class Credentials(NamedTuple):
    queue: str
    """The agent's entry in the manifest."""
    name: str
    token: str
    runtime_token: str


async def recall(operator: Agent, loaded: Loaded, text: str | None) -> tuple[Manifest | None, str]:
    """The manifest that the run last had, and its input. Refuses a run that was made for something else."""
    stored, stored_input = (await operator.board_get(SWARM_MANIFEST)).value, (await operator.board_get(INPUT)).value
    manifest, mask = loaded.manifest, operator.masker.mask
    earlier = None if stored is None else Manifest.model_validate_json(stored)
    if stored_input is None and (
        await _has_namesakes(operator, manifest) or await operator.task_list(limit=1, brief=True)
    ):
        raise _other_work(operator, "has agents or tasks that are not a swarm's")
    if stored_input is not None and text is not None and mask(text) != mask(stored_input):
        raise _other_work(operator, "began with another input (leave the input out to resume it)")
    if earlier and (changed := reshaped(operator, loaded, earlier)):
        raise _other_work(operator, f"began with a manifest that differs in its {' and '.join(changed)}")
    return earlier, text or stored_input or ""


def reshaped(operator: Agent, loaded: Loaded, earlier: Manifest) -> list[str]:
    """What has changed of the manifest that cannot, once the run has begun."""
    now, before = (_shape(as_stored(operator, each)) for each in (loaded.manifest, earlier))
    # A backlog's tasks come from its list, and are set against that at each go.
    return [name for name in (["goal", "pattern"] if loaded.backlog else now) if now[name] != before[name]]


async def _has_namesakes(operator: Agent, manifest: Manifest) -> bool:
    """Other agents are welcome only where they may have been added to serve a delegate's queue."""
    present = {agent["name"] for agent in await operator.agent_list()}
    if any("delegate" in spec.tools for spec in manifest.agents.values()):
        present &= {name for entry in manifest.agents for name in manifest.members(entry)}
    return bool(present)


def as_stored(operator: Agent, manifest: Manifest) -> Manifest:
    """Without any key that was pasted into it."""
    return Manifest.model_validate_json(operator.masker.mask(manifest.model_dump_json(exclude_unset=True)))


def _shape(manifest: Manifest) -> dict[str, object]:
    """What decides which tasks there are, and so cannot change under those that exist."""
    agents = [(name, spec.role, spec.count) for name, spec in manifest.agents.items()]
    return {"goal": manifest.goal, "pattern": manifest.pattern, "options": manifest.options, "list of agents": agents}


def _other_work(operator: Agent, why: str) -> Refused:
    return Refused("conflict", f"The run {operator.identity.run} {why}. Give the run a new name to start afresh.")


async def enrol(operator: Agent, loaded: Loaded, earlier: Manifest | None, text: str) -> list[Credentials]:
    """Only what changed in the manifest is applied, so that an operator's own `budget set` or `grant` stands."""
    manifest = loaded.manifest
    await put_entry(operator, INPUT, text)
    if loaded.needs_sandbox or not loaded.backlog:
        await put_entry(operator, FILE, str(loaded.file))
    await _set_budget(operator, None, manifest.budget, earlier.budget if earlier else None)
    present = {agent["name"] for agent in await operator.agent_list()}
    enrolled, was = [], _queues(earlier)
    for queue, spec in manifest.agents.items():
        for name in manifest.members(queue):
            enrolled.append(await admit(operator, queue, name, spec.role, present))
            before = earlier.agents[queue] if earlier and was.get(name) == queue else None
            await _set_budget(operator, name, spec.budget, before.budget if before else None)
    for name in was.keys() & present - {each.name for each in enrolled}:
        await operator.agent_revoke(name)
    await _set_grants(operator, loaded, earlier, enrolled)
    # Last, so that a setup which was cut short is done again.
    await put_entry(operator, SWARM_MANIFEST, manifest.model_dump_json(exclude_unset=True, indent=2))
    dead = [task async for task in operator.all_tasks("dead", brief=True)]
    # A change that has failed is not paid for again unless something about it is new.
    dead = [task for task in dead if not (loaded.backlog and task.queue == BACKLOG)]
    # An edit may have made a task's calls small enough for its budget.
    for task in dead + [task async for task in operator.all_tasks("blocked", brief=True) if task.unfunded]:
        await operator.task_requeue(task.id)
    return enrolled


async def attach_space(admin_token: str, run: str, manifest: Manifest, earlier: Manifest | None) -> None:
    memory, before = manifest.memory, earlier and earlier.memory
    if memory or before:
        async with connect_admin(admin_token) as admin:
            if before and not (memory and memory.space == before.space):
                await admin.memory_detach(run, before.space)
            if memory:
                await admin.memory_attach(run, memory.space, scope=memory.scope)


async def switched_off(admin_token: str, manifest: Manifest) -> list[str]:
    """The tenant's globs on the names of skills."""
    if not any(spec.skills for spec in manifest.agents.values()):
        return []
    async with connect_admin(admin_token) as admin:
        return await admin.skill_list()


async def admit(operator: Agent, queue: str, name: str, role: Role, present: Collection[str]) -> Credentials:
    """Rotating ends a killed predecessor's session, which hands its tasks back without using an attempt."""
    tokens = await (operator.agent_rotate(name) if name in present else operator.agent_add(name, role))
    return Credentials(queue, name, tokens["token"], tokens["runtime_token"])


def _queues(manifest: Manifest | None) -> dict[str, str]:
    """By member."""
    return {name: queue for queue in manifest.agents for name in manifest.members(queue)} if manifest else {}


async def _set_budget(operator: Agent, agent: str | None, budget: Budget | None, before: Budget | None) -> None:
    if budget != before:
        budget = budget or Budget()
        await operator.budget_set(budget.microusd, budget.tokens, agent=agent, unlimited=True)


async def _set_grants(operator: Agent, loaded: Loaded, earlier: Manifest | None, enrolled: list[Credentials]) -> None:
    names = {each.name for each in enrolled}
    theirs = [each for each in await operator.grant_list() if each["agent"] in names]
    held = {(each["agent"], each["action"], pattern) for each in theirs for pattern in each["patterns"]}
    wanted = {grant for each in enrolled for grant in _grants(loaded.manifest, each, loaded)}
    was = _queues(earlier)
    known = {each.name: each for each in enrolled if was.get(each.name) == each.queue}
    before = {grant for each in known.values() for grant in _grants(earlier, each, loaded)} if earlier else set()
    before |= {grant for grant in held if grant[0] not in known}
    for grant in sorted((before - wanted) & held):
        await operator.grant_remove(*grant)
    for grant in sorted(wanted - before):
        await operator.grant_add(*grant)


def grants_of(loaded: Loaded, manifest: Manifest, queue: str, name: str) -> dict[str, list[str]]:
    """As the broker keeps them. `manifest` may be an earlier one than is loaded."""
    spec = manifest.agents[queue]
    grants = {"task.post": list(manifest.agents)} if loaded.delegates(spec) else {}
    grants |= {action: [manifest.memory.space] for action in MEMORY_ACTIONS} if manifest.memory else {}
    grants |= starting_grants(spec.role, name) | {"task.claim": [queue]} | spec.grants
    canonical = {action: [grant_pattern(action, each) for each in patterns] for action, patterns in grants.items()}
    return {action: list(dict.fromkeys(patterns)) for action, patterns in canonical.items() if patterns}


def _grants(manifest: Manifest, member: Credentials, loaded: Loaded) -> set[tuple[str, str, str]]:
    grants = grants_of(loaded, manifest, member.queue, member.name)
    return {(member.name, action, each) for action, patterns in grants.items() for each in patterns}

"""What a manifest's `memory` does by itself: recalls before a task, and keeps procedures and conversations.

A space that is full or was taken away is no reason to fail a task, so these only warn.
"""

import logging
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby

from agents_run.manifest.member import Member
from agents_run.manifest.schema import Memory
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Claim
from felix_broker.core import globs, limits
from felix_broker.core.errors import Refused
from felix_broker.core.inert import inert
from felix_broker.core.records import ItemKind, RecalledItem
from felix_mcp.answers import leading_text

log = logging.getLogger("felix_agents.memory")

_PROCEDURES_FOR_A_PLAN = 3
_REQUEST_BYTES = 2_000
_PIECE_CHARS = 1_500
_PIECES_PER_MESSAGE = 12


def recalls(member: Member) -> bool:
    memory = member.manifest.memory
    return bool(memory and (memory.recall or memory.procedures) and _is_granted(member, "memory.read"))


async def recall(member: Member, claim: Claim) -> None:
    """Sets `claim.recalled`."""
    if not (memory := member.manifest.memory) or not recalls(member):
        return
    query, found = leading_text(_request(claim), limits.INLINE_TEXT_BYTES), list[RecalledItem]()
    with _going_on("recall from", memory):
        if memory.recall:
            found += await member.agent.memory_recall(memory.space, query, memory.recall)
        if memory.procedures and (member.spec.role == "planner" or (claim.meta or {}).get("plans")):
            found += await member.agent.memory_recall(memory.space, query, _PROCEDURES_FOR_A_PLAN, procedures=True)
    claim.recalled = found


def procedure_of(member: Member, claim: Claim, tools: Iterable[str]) -> str | None:
    """None if there is none to keep."""
    memory = member.manifest.memory
    steps = [name if (times := len(list(same))) == 1 else f"{name} ({times} times)" for name, same in groupby(tools)]
    if not (steps and memory and memory.procedures and _is_granted(member, "memory.write")):
        return None
    return f"Request: {leading_text(_request(claim), _REQUEST_BYTES)}\nTools, in order: {', '.join(steps)}"


async def keep(client: Agent, memory: Memory, text: str, kind: ItemKind = "note", *, untrusted: bool = False) -> None:
    text = leading_text(client.masker.mask(text), limits.ITEM_BYTES)
    with _going_on("remember in", memory):
        await client.call("memory_remember", space=memory.space, text=text, kind=kind, untrusted=untrusted)


async def keep_exchange(runner: Agent, memory: Memory, asked: str, answered: str) -> None:
    """A long message is kept in pieces, so that a recall brings only the part that fits."""
    for speaker, said in (("User", asked), ("Assistant", answered)):
        text = runner.masker.mask(said)[: _PIECE_CHARS * _PIECES_PER_MESSAGE]
        for piece in textwrap.wrap(text, _PIECE_CHARS, expand_tabs=False, replace_whitespace=False):
            await keep(runner, memory, f"{speaker}: {piece}", "conversation")


def _request(claim: Claim) -> str:
    """A pattern's title says only what kind of step it is, so it is left out where there is a body."""
    about = (claim.meta or {}).get("about")
    return (about if isinstance(about, str) else claim.body or "").strip() or claim.title


def _is_granted(member: Member, action: str) -> bool:
    """By the manifest. To try anyway would put a refusal on the log for every task."""
    memory, patterns = member.manifest.memory, member.spec.grants.get(action, ["**"])
    return memory is not None and any(globs.covers(pattern.lower(), memory.space) for pattern in patterns)


@contextmanager
def _going_on(doing: str, memory: Memory) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        log.warning("Could not %s %s, and went on without. %s", doing, memory.space, inert(refusal.message))

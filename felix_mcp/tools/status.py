"""The one call that restores a model's bearings, in as few tokens as will do."""

from collections.abc import Mapping

from felix_broker.client.dicts import BudgetLeft, HeldLease, Teammate
from felix_mcp import refs
from felix_mcp.answers import CONTENT_BYTES, Answer, as_data, leading_items, shrunk, size, without
from felix_mcp.caller import Caller
from felix_mcp.definitions import tool
from felix_mcp.tools.leases import with_leading_keys

_ITEM_BYTES = 600
_LIST_BYTES = 900
_BRIEF_BYTES = 1_850
"""Under 2 KB, with the count of teammates and a notice of mail."""
_LEAST_TEAM_BYTES = 100


@tool(None, "reads")
async def status(caller: Caller) -> Answer:
    """Call first: your goal, tasks, leases, mail, budget and team."""
    full = await caller.agent.status()
    answer: Answer = _only(full, "name", "role", "run", "goal", "unread", "tasks", "spaces")
    answer |= {"grants": refs.grant_lines(full), "budget": _budget(full["budget"])}
    if full["ended"]:
        answer["ended"] = True
    if "to_answer" in full:
        answer |= as_data("preview", "sender")
    lists: Answer = {
        "claims": [refs.shrunk_task(without(claim, "fence"), _ITEM_BYTES) for claim in full["claims"]],
        "leases": [_lease(lease) for lease in full["leases"]],
    } | _only(full, "asked", "to_answer")

    # Each list is sure of some room, so that a long one hides no other.
    kept_bytes = {name: min(size(items), _LIST_BYTES) for name, items in lists.items()}
    room_bytes = CONTENT_BYTES - _LEAST_TEAM_BYTES
    answer = shrunk(answer, ["goal", "grants"], lambda field: f"run/{field}", room_bytes - sum(kept_bytes.values()))
    for name, items in lists.items():
        del kept_bytes[name]
        answer[name] = leading_items(items, room_bytes - size(answer) - sum(kept_bytes.values()))
    for name, count in (("claim", full["claim_count"]), ("lease", full["lease_count"])):
        if len(answer[f"{name}s"]) < count:
            answer[f"{name}_count"] = count
    if "claim_count" in answer:
        answer["more"] = 'Not all your claims fit. Call task_list with status="claimed".'

    left_bytes = _BRIEF_BYTES - size(answer)
    team = _team(full["teammates"], left_bytes if left_bytes >= _LEAST_TEAM_BYTES else CONTENT_BYTES - size(answer))
    return answer | {"teammates": team, "teammate_count": full["teammate_count"]}


def _only(item: Mapping[str, object], *fields: str) -> Answer:
    return {name: item[name] for name in fields if name in item}


def _lease(lease: HeldLease) -> Answer:
    brief = without(lease, "agent", "fence", *([] if lease["shared"] else ["shared"]))
    if size(brief) > _ITEM_BYTES:
        brief = without(brief, "reason")
    return with_leading_keys(brief, "keys", _ITEM_BYTES)


def _budget(budget: BudgetLeft) -> Answer:
    counts_tokens = budget["spent_tokens"] or budget["left_tokens"] is not None
    return dict(budget) if counts_tokens else without(budget, "spent_tokens", "left_tokens")


def _team(teammates: list[Teammate], room_bytes: int) -> Answer:
    """Names by role and state. Workers come last, since they are the many and the planner is whom to ask."""
    ordered = sorted(teammates, key=lambda each: each["role"] == "worker")
    while True:
        team: Answer = {}
        for each in ordered:
            team.setdefault(each["role"], {}).setdefault(each["state"], []).append(each["name"])
        if not ordered or size(team) <= room_bytes:
            return team
        ordered.pop()


TOOLS = (status,)

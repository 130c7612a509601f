"""The one call that restores a model's bearings."""

from felix_mcp import refs
from felix_mcp.answers import CONTENT_BYTES, Answer, leading_items, shrunk, size
from felix_mcp.definitions import tool
from felix_mcp.seat import Seat

_CLAIM_BYTES = 400
_LISTS_BYTES = 2_000


@tool(None, "reads")
async def status(seat: Seat) -> Answer:
    """Who you are, the team's goal, what you hold, and your teammates. Call it first."""
    answer = await seat.agent.status()
    lists = {
        "claims": [refs.shrunk_task(claim, _CLAIM_BYTES) for claim in answer.pop("claims")],
        "teammates": answer.pop("teammates"),
    }
    answer = shrunk(answer, ["goal"], lambda _: refs.GOAL, CONTENT_BYTES - min(size(lists), _LISTS_BYTES))
    for name, items in lists.items():
        answer[name] = leading_items(items, CONTENT_BYTES - size(answer))
    if len(answer["claims"]) < answer["claim_count"]:
        answer["more"] = 'Not all your claims fit. Call task_list with status="claimed".'
    return answer


TOOLS = (status,)

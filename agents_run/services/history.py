"""What came before a turn: the inputs and answers of the turns that were answered."""

from felix_broker.client import turns
from felix_broker.client.agent import Agent
from felix_broker.client.channel import Answer
from felix_broker.core.requests import Request, Said


async def recall(runner: Agent, ticket: Answer) -> tuple[str, Request]:
    """The input that the swarm works on, and its request with all that was said earlier.

    A turn that answers a question carries on with the input of the turn that asked it.
    """
    if ticket["turn"] == 1:
        await runner._load([ticket], "body", "request")
        return ticket["body"], Request.model_validate_json(ticket["request"])
    every = await turns.all_turns(runner, "request")
    return every[ticket["root"] - 1]["body"], with_earlier(every, ticket["root"])


def with_earlier(every: list[Answer], number: int) -> Request:
    """The request of one of a thread's turns."""
    turn = every[number - 1]
    request = Request.model_validate_json(turn["request"])
    while before := turn.get("follows") or turn["turn"] - 1:
        if "result" in (turn := every[before - 1]):
            asked = Request.model_validate_json(turn["request"])
            exchange = (
                Said(role="user", text=turn["body"], images=asked.images),
                Said(role="assistant", text=turn["result"]),
            )
            request.earlier[:0] = [*asked.earlier, *exchange]
    return request

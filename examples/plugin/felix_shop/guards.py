"""The guard `order_limit`, which stops a large order before anybody is asked to approve it."""

from pydantic import BaseModel

from felix_agents import guard
from felix_shop.carts import Item, Packets, total_cents

LIMIT_CENTS = 10_000


class Checkout(BaseModel):
    items: dict[Item, Packets]


@guard("order_limit")
def order_limit(arguments: str) -> str | None:
    """Arguments that make no sense raise an error here, and a guard that fails blocks."""
    if total_cents(Checkout.model_validate_json(arguments).items) > LIMIT_CENTS:
        return f"An order may come to at most ${LIMIT_CENTS // 100}."
    return None

"""The tools of shop.yaml."""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from felix_agents import current_call, repeatable

Item = Literal["tea", "coffee", "cocoa"]
PRICES = {"tea": 3.0, "coffee": 4.5, "cocoa": 4.0}


@repeatable
def price(item: Item) -> float:
    """Look up what one packet costs, in dollars."""
    return PRICES[item]


@repeatable
def order(item: Item, packets: Annotated[int, Field(ge=1, le=20)] = 1) -> str:
    """Place an order.

    Args:
        item: What to buy.
        packets: How many.
    """
    # A call that a kill cut off is made again with the same key, so the order is placed once.
    number = current_call().key[:12]
    Path(f"order-{number}.json").write_text(json.dumps({"item": item, "packets": packets}))
    return f"Order {number} is placed."

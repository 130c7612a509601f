"""The catalogue, and a cart as the board holds it."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

CART = "shared/cart"

Item = Literal["tea", "coffee", "cocoa"]
Packets = Annotated[int, Field(ge=0, le=100)]
CENTS: dict[Item, int] = {"tea": 300, "coffee": 450, "cocoa": 400}


class Cart(BaseModel):
    items: dict[Item, int] = {}
    orders: dict[str, dict[Item, int]] = {}
    """By number. They share the cart's entry, so one write both places an order and empties the cart."""
    is_abandoned: bool = False


def cart_in(value: str | None) -> Cart:
    return Cart.model_validate_json(value or "{}")


def total_cents(items: dict[Item, int]) -> int:
    return sum(CENTS[item] * packets for item, packets in items.items())

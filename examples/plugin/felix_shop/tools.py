"""The set `shop`. Every tool is safe to call twice, so a call that a kill cut off is simply made again."""

from felix_agents import (
    TaskContext,
    Tool,
    ToolContext,
    ToolError,
    ToolSet,
    current_call,
    function_tool,
    repeatable,
    tool_set,
)
from felix_shop.carts import CART, CENTS, Item, Packets, cart_in, total_cents


@tool_set("shop")
class Shop(ToolSet):
    names = ("catalogue", "cart_show", "cart_set", "checkout")

    async def open(self, context: ToolContext) -> None:
        self.agent = context.agent

    def tools(self, task: TaskContext) -> list[Tool]:
        return [function_tool(getattr(self, name)) for name in self.names]

    @repeatable
    async def catalogue(self) -> dict[Item, int]:
        """List what is for sale, with the price of a packet in cents."""
        return CENTS

    @repeatable
    async def cart_show(self) -> dict[str, object]:
        """Show the cart, and the orders that were placed."""
        cart = cart_in((await self.agent.board_get(CART)).value)
        return {"items": cart.items, "total_cents": total_cents(cart.items), "orders": cart.orders}

    @repeatable
    async def cart_set(self, item: Item, packets: Packets) -> dict[str, object]:
        """Set how many packets of an item the cart holds. 0 takes it out."""
        entry = await self.agent.board_get(CART)
        cart = cart_in(entry.value)
        cart.items = {name: count for name, count in {**cart.items, item: packets}.items() if count}
        cart.is_abandoned = False
        await self.agent.board_put(CART, cart.model_dump_json(), entry.version)
        return await self.cart_show()

    @repeatable
    async def checkout(self, items: dict[Item, Packets]) -> str:
        """Buy what is in the cart.

        Args:
            items: The whole cart. This is what a person is shown and approves.
        """
        # The key is the same when a call is made again after a kill, so the order is found and not placed twice.
        number, entry = current_call().key[:12], await self.agent.board_get(CART)
        if number not in (cart := cart_in(entry.value)).orders:
            if not items or items != cart.items:
                raise ToolError("invalid_arguments", f"The cart holds {cart.items or 'nothing'}. Nothing was bought.")
            cart.orders[number], cart.items, cart.is_abandoned = items, {}, False
            await self.agent.board_put(CART, cart.model_dump_json(), entry.version)
        return f"Order {number} is placed, for {total_cents(items)} cents."

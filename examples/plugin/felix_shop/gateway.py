"""The shop's routes, under /api/v1/plugins/shop, and its scan for abandoned carts."""

import os
from collections.abc import AsyncIterator

from felix_agents import Plugin, PluginApi, PluginJob, PluginRequest, Refused, ThreadSummary
from felix_shop.carts import CART, CENTS, Cart, Item, cart_in

SCAN_EVERY = os.environ.get("SHOP_SCAN_EVERY", "10m")
ABANDONED_AFTER_MS = 1000 * float(os.environ.get("SHOP_ABANDONED_AFTER_S", "3600"))
FORGOTTEN_AFTER_MS = 7 * 86_400_000

plugin = Plugin()


@plugin.route("GET", "/catalogue", callers=["key", "viewer", "agent"])
def catalogue(request: PluginRequest) -> dict[Item, int]:
    return CENTS


@plugin.route("GET", "/carts/{run}", callers=["viewer", "agent"])
async def cart(request: PluginRequest) -> Cart:
    """It checks nothing itself: the broker shows a board only to a caller who may read it."""
    entry = await request.api.call(request.params["run"], "board_get", key=CART)
    return cart_in(entry["value"])


@plugin.job("abandoned-carts", every=SCAN_EVERY, timeout="1m")
async def mark_abandoned_carts(job: PluginJob) -> None:
    async for thread in _threads(job.api):
        if (idle_ms := job.due_ms - thread["time_ms"]) > FORGOTTEN_AFTER_MS:
            return
        if idle_ms > ABANDONED_AFTER_MS and thread["status"] not in ("waiting", "running", "approval"):
            try:
                await _mark(job.api, thread["run"])
            except Refused as refusal:
                # The customer has come back, or the thread has just been deleted.
                if refusal.code not in ("conflict", "not_found"):
                    raise


async def _mark(api: PluginApi, run: str) -> None:
    entry = await api.call(run, "board_get", key=CART)
    if (found := cart_in(entry["value"])).items and not found.is_abandoned:
        found.is_abandoned = True
        await api.call(run, "board_put", key=CART, value=found.model_dump_json(), version=entry["version"])
        print(f"The cart of {run} is abandoned.")


async def _threads(api: PluginApi) -> AsyncIterator[ThreadSummary]:
    """The last used first, and none until the service is deployed."""
    services = await api.request("GET", "/api/v1/services")
    query = "" if any(each["service"] == "shop" for each in services) else None
    while query is not None:
        page = await api.request("GET", f"/api/v1/services/shop/threads{query}")
        for thread in page["threads"]:
            yield thread
        query = f"?cursor={page['cursor']}" if page["cursor"] else None

"""The example plugin, installed with pip, on a real stack."""

import asyncio
import importlib
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from felix_agents import Call
from tests.services.desk import Desk, asked, reached, refusal
from tests.support.provider import Reply
from tests.support.run import eventually
from tests.support.stack import Stack

EXAMPLE = Path(__file__).parents[2] / "examples/plugin"
SHOP = "/api/v1/plugins/shop"


def clerk(request):
    """It makes the calls that the input lists as JSON, and answers with their results."""
    if request.tool_results:
        return Reply(json.dumps(request.tool_results))
    return Reply(calls=json.loads(asked(request)))


def buying(packets, *, checkout=True):
    calls = [("cart_set", {"item": "tea", "packets": packets}), ("checkout", {"items": {"tea": packets}})]
    return json.dumps(calls[: 1 + checkout])


@pytest.fixture(scope="module")
def _desk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    source, site = shutil.copytree(EXAMPLE, folder / "source"), folder / "site"
    install = ["install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    with Stack(folder) as stack:
        stack.env |= {"PYTHONPATH": str(site), "SHOP_SCAN_EVERY": "2s", "SHOP_ABANDONED_AFTER_S": "0"}
        url = stack.start().http_url
        with Desk(stack.home.admin_token("default"), url, folder, stack.env) as desk:
            desk.env |= {"ANTHROPIC_BASE_URL": desk.provider.url, "ANTHROPIC_API_KEY": "scripted-key-0123456789"}
            desk.stack, desk.manifest = stack, shutil.copy(source / "shop.yaml", folder)
            desk.serving = asyncio.run(desk.runner(desk.manifest))
            yield desk


@pytest.fixture
def desk(_desk):
    _desk.reset()
    _desk.respond = clerk
    return _desk


async def cart(desk, run):
    return (await desk.request("GET", f"{SHOP}/carts/{run}")).json()


@pytest.mark.slow
async def test_a_checkout_waits_for_approval_and_happens_once_though_its_runner_is_killed(desk):
    turn = await desk.turn("shop", buying(2), wait=False)
    async with desk.operator(turn["run"]) as operator:
        [approval] = await eventually(operator.approval_list, "it asks")
        assert (approval.question, (await cart(desk, turn["run"]))["orders"]) == ('{"items":{"tea":2}}', {})
        held = desk.hold("Thank you.", after=1)
        await operator.approval_decide(approval.id, "approve")
    await reached(held)
    await desk.serving.stop(signal.SIGKILL)
    desk.serving = await desk.runner(desk.manifest)

    assert "is placed, for 600 cents" in (await desk.until(turn, "done"))["output"]
    after = await cart(desk, turn["run"])
    assert (after["items"], list(after["orders"].values())) == ({}, [{"tea": 2}])
    assert len(await desk.records(turn["run"], "approval_asked")) == 1


async def test_a_checkout_that_is_made_again_with_its_key_finds_its_order(run, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    shop = importlib.import_module("felix_shop.tools").Shop()
    shop.agent = run.operator
    tools, call = {each.name: each for each in shop.tools(None)}, Call("1", "key", "t", {"items": {"tea": 1}})
    await shop.cart_set("tea", 1)
    first = await tools["checkout"].run(call)
    await shop.cart_set("tea", 1)

    assert await tools["checkout"].run(call) == first
    assert await shop.cart_show() == {"items": {"tea": 1}, "total_cents": 300, "orders": {"key": {"tea": 1}}}


@pytest.mark.slow
async def test_the_guard_stops_a_large_order_before_anybody_is_asked(desk):
    turn = await desk.turn("shop", buying(50))

    assert "at most $100" in turn["output"]
    assert await desk.records(turn["run"], "approval_asked") == []
    assert (await cart(desk, turn["run"]))["orders"] == {}


@pytest.mark.slow
async def test_the_scan_marks_a_cart_that_was_left_and_only_its_tenant_can_see_it(desk):
    key = await desk.key()
    empty = await desk.turn("shop", json.dumps([("catalogue", {})]), key)
    left = await desk.turn("shop", buying(1, checkout=False), key)

    async def marked():
        return (await cart(desk, left["run"]))["is_abandoned"]

    await eventually(marked, "the scan finds it")
    assert "450" in empty["output"] and not (await cart(desk, empty["run"]))["is_abandoned"]
    assert (await desk.request("GET", f"{SHOP}/catalogue", token=key)).json()["tea"] == 300
    path, stranger = f"{SHOP}/carts/{left['run']}", desk.stack.home.admin_token("other")
    assert refusal(await desk.request("GET", path, token=key)) == (401, "denied")
    assert refusal(await desk.request("GET", path, token=stranger)) == (404, "not_found")
    assert (await desk.records(left["run"], "board_put"))[-1]["by"] == "plugin-shop"
    await desk.verify(left["run"])


def test_the_list_shows_all_that_the_package_adds(desk):
    listed = desk.stack.json("plugin", "list")
    [job] = (job for each in listed for job in each["jobs"])

    assert [(each["name"], each["ok"]) for each in listed] == [
        (name, True) for name in ("glossary", "order_limit", "shop", "shop", "vote")
    ]
    assert job["name"] == "abandoned-carts" and job["last"]["status"] in ("running", "done")

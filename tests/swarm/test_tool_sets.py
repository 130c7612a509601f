"""Tools of the user's own: functions, sets beside a manifest, and installed plugins."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from felix_agents import Refused, run_swarm
from tests.support import provider_formats
from tests.support.provider import Hold, Reply
from tests.support.run import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
GPT = {"model": "openai:gpt-4.1-mini"}
SHOP = '''
from __future__ import annotations
import asyncio, datetime, functools, os, sys, threading
from pydantic import BaseModel
from felix_agents import ToolError, current_call

class Line(BaseModel):
    item: str
    due: datetime.date

def order(lines: list[Line], rush: bool = False) -> dict:
    """Order things.

    Args:
        lines: What to order.
    """
    return {"first": lines[0], "year": lines[0].due.year, "rush": rush, "task": current_call().task}

async def greet(name: str, /) -> str: return f"Hello, {name}."
def nothing() -> None: pass
def sold_out(): raise ToolError("provider_error", "Sold out.")
def broken(): raise KeyError("tea")
def leaves(): sys.exit(3)
def exhausted(): return next(iter([]))
def leaks(): return os.environ["OPENAI_API_KEY"]
def slow(): threading.Event().wait(3)
async def gives_up():
    (inner := asyncio.create_task(asyncio.sleep(9))).cancel()
    await inner
def key(): return current_call().key
half = functools.partial(greet, "Al")
def yields(): yield 1
def odd(lock: threading.Thread): pass
def read(path: str): pass
'''
SET = """
import asyncio
from felix_agents import ToolSet, function_tool, tool_set

@tool_set("mine")
class Mine(ToolSet):
    names = ["ping"]
    async def open(self, context):
        self.trace = context.folder / "trace"
        {opening}
    def tools(self, task): return [function_tool(lambda: task.claim.task, {name!r})]
    async def close(self): self.trace.write_text("closed")
"""


def calling(bench, *calls):
    """A model that makes these calls, and then gives their results as its answer."""
    return bench.provider(lambda asked: Reply(json.dumps(asked.tool_results)) if asked.turn else Reply(calls=calls))


@pytest.fixture
def shop(bench):
    bench.file.with_name("shop.py").write_text(SHOP)
    return bench


async def test_a_typed_function_is_a_tool_with_its_schema_and_docstring(shop):
    shop.write(agents={"a": GPT | {"tools": ["shop.py:order", "shop:greet", "shop.py:nothing"]}})
    line = {"item": "tea", "due": "2030-01-02"}
    provider = calling(shop, ("order", {"lines": [line]}), ("greet", {"name": "Zoë"}), ("nothing", {}))

    ordered, *others = json.loads(await shop.go("Buy"))

    offered = provider.requests[0].body["tools"][0]["function"]
    assert (offered["name"], offered["description"]) == ("order", "Order things.")
    assert offered["parameters"]["required"] == ["lines"]
    assert offered["parameters"]["properties"]["lines"]["description"] == "What to order."
    assert json.loads(ordered) == {"first": line, "year": 2030, "rush": False, "task": "answer"}
    assert others == ["Hello, Zoë.", "null"]


async def test_whatever_goes_wrong_in_a_function_is_on_the_log_and_the_task_goes_on(shop, caplog):
    names = ["order", "greet", "sold_out", "broken", "leaves", "exhausted", "slow", "leaks", "gives_up"]
    tools = {"tools": [f"shop.py:{name}" for name in names], "deny": ["greet"], "limits": {"tool_seconds": 1}}
    shop.write(agents={"a": GPT | tools})
    calling(shop, ("order", {"lines": [{"item": "tea"}], "colour": 1}), *((name, {}) for name in names[1:]))

    await shop.go("Buy")

    results = {each["tool"]: each["result"] for each in await shop.records("tool_call")}
    assert [results[name] for name in names] == [
        "invalid_arguments: lines.0.due: Field required; colour: Extra inputs are not permitted.",
        "permission_denied: You have no tool 'greet'. Use only those that are listed.",
        "provider_error: Sold out.",
        "internal: KeyError: 'tea'",
        "internal: SystemExit: 3",
        "internal: RuntimeError: the function raised StopIteration",
        "timeout: No result came in 1 s. The call may have had its effect.",
        "********",
        "internal: CancelledError: ",
    ]
    assert 'shop.py", line 22, in broken' in caplog.text


async def test_a_calls_key_differs_between_runs_though_the_server_repeats_its_ids(shop, monkeypatch):
    monkeypatch.setattr(provider_formats, "_id", lambda prefix: f"{prefix}_0")
    shop.write(agents={"a": GPT | {"tools": ["shop.py:key"]}})
    calling(shop, ("key", {}), ("key", {}))

    results = [await run_swarm(shop.file, "Buy") for _ in range(2)]

    assert len({key for result in results for key in json.loads(result.output)}) == 4


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tools": ["shop.py:ordre"]}, r"tools\[0\]: shop.py has no function 'ordre'. Did you mean 'order'\?"),
        ({"tools": ["shop.py"]}, "write it as module:name or file.py:name"),
        ({"tools": ["gone.py:order"]}, "gone.py cannot be loaded"),
        ({"tools": ["shop.py:yields"]}, "yields cannot be a tool: .* yields"),
        ({"tools": ["shop.py:half"]}, "half cannot be a tool: it is a partial. Call it from a function"),
        ({"tools": ["shop.py:odd"]}, "odd cannot be a tool: .*Thread"),
        ({"tools": ["workspace", "shop.py:read"]}, r"tools\[1\]: workspace and shop.py:read both have a tool 'read'"),
        ({"tools": ["shop.py:order"], "approvals": ["orders"]}, r"'orders' matches no tool. Did you mean 'order'\?"),
    ],
)
async def test_a_mistake_in_tools_is_found_before_the_run_is_made(shop, fields, message):
    shop.write(agents={"a": GPT | fields})

    with pytest.raises(Refused, match=rf"line \d+: agents.a.*{message}"):
        await shop.go()


async def test_a_model_cannot_change_the_code_of_its_tools(shop):
    shop.file.with_name("shop.py").write_text("def order():\n    import stock")
    (till := shop.file.with_name("lib") / "till.py").parent.mkdir()
    till.write_text("def pay():\n    from . import coins")
    shop.write(agents={"a": GPT | {"tools": ["workspace", "shop.py:order", "lib/till.py:pay"]}})
    paths = ["shop.py", "stock.py", "shop/__init__.py", "lib/__init__.py", "lib.py", "lib/coins.py", "notes.md"]
    calling(shop, ("read", {"path": "shop.py"}), *(("write", {"path": path, "text": "1"}) for path in paths))

    await shop.go("Buy")

    assert [each.get("code") for each in await shop.records("tool_call")][1:] == [*["permission_denied"] * 6, None]


async def test_a_module_whose_name_is_no_identifier_is_guarded_too(shop):
    shop.file.with_name("my-shop.py").write_text("def order():\n    import stock")
    shop.write(agents={"a": GPT | {"tools": ["workspace", "my-shop:order"]}})
    calling(shop, *(("write", {"path": path, "text": "1"}) for path in ("stock.py", "my-shop/__init__.py", "notes.md")))

    await shop.go("Buy")

    assert [each.get("code") for each in await shop.records("tool_call")] == [*["permission_denied"] * 2, None]


@pytest.mark.slow
async def test_the_shop_example_orders_once_after_an_approval_and_a_sigkill(bench, tmp_path):
    bench.file = EXAMPLES / "shop/shop.yaml"
    hold = Hold(Reply("Bought."), threading.Event())
    script = [Reply(calls=[("price", {"item": "tea"}), ("order", {"item": "tea", "packets": 3})]), hold, hold.reply]
    provider = bench.provider(lambda _: script.pop(0))
    with subprocess.Popen(bench.command("--input", "Buy tea"), cwd=tmp_path) as process:
        try:
            await eventually(lambda: asyncio.sleep(0, provider.requests), "the model is called")
            operator = await bench.operator()
            await eventually(operator.approval_list, "it asks")
            assert list(tmp_path.glob("order-*")) == []
            await operator.approval_decide((await operator.approval_list())[0].id, "approve")
            assert await asyncio.to_thread(hold.reached.wait, 90)
        finally:
            process.kill()
            hold.event.set()
    [placed] = tmp_path.glob("order-*")

    assert await bench.go() == "Bought."
    assert provider.requests[-1].tool_results == ["3.0", f"Order {placed.stem[6:]} is placed."]
    assert [each["tool"] for each in await bench.records("tool_call")] == ["price", "order"]


@pytest.mark.parametrize(
    ("opening", "name", "problem"),
    [
        ("pass", "ping", None),
        ("raise OSError('no database')", "ping", "the set mine could not be opened: OSError: no database"),
        ("self.tools = asyncio.sleep", "ping", "the set mine has `async def tools`"),
        ("self.tools = lambda task: [print]", "ping", "Wrap a function in `function_tool`"),
        ("pass", "write", "the set mine gave 'write', which is not in its `names`"),
    ],
)
async def test_a_set_beside_the_manifest_is_opened_checked_and_closed(bench, opening, name, problem):
    bench.file.with_name("mine.py").write_text(SET.format(opening=opening, name=name))
    bench.write(plugins=["mine.py"], agents={"a": GPT | {"tools": ["mine"]}})
    provider = calling(bench, ("ping", {}))

    if problem:
        with pytest.raises(Refused, match=problem):
            await bench.go("Ping")
        assert provider.requests == await bench.records("task_failed") == []
    else:
        assert await bench.go("Ping") == '["answer"]'
    assert bench.file.with_name("trace").read_text() == "closed"


@pytest.mark.slow
async def test_the_example_plugin_adds_a_tool_set_and_a_pattern_by_being_installed(bench, tmp_path):
    source, site = shutil.copytree(EXAMPLES / "plugin", tmp_path / "source"), tmp_path / "site"
    bench.file = Path(shutil.copy(source / "panel.yaml", tmp_path))
    define, look_up = ("define", {"term": "Fruit", "meaning": "Has seeds."}), ("look_up", {"term": "fruit"})
    bench.provider(lambda asked: Reply("So:\nFruit") if asked.turn else Reply(calls=[define, look_up]))
    before = subprocess.run(bench.command(), capture_output=True, text=True)
    install = ["install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)

    after = subprocess.run(bench.command(), env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True)

    assert "no pattern 'vote'" in before.stderr and "no set of tools 'glossary'" in before.stderr
    assert after.stdout == "fruit\n", after.stderr
    calls = await bench.records("tool_call")
    assert [each["result"] for each in calls if each["tool"] == "look_up"] == ["Has seeds."] * 3
    assert [each["result"] for each in calls].count("Defined.") == 1

"""The bytes of tool definitions that a model is sent for 200 tools, with `tool_retrieval` and without."""

import itertools
import json
import os
import statistics
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from felix_agents import run_swarm
from felix_broker.local.home import Home
from tests.support.provider import Provider, Reply, Request

_THINGS = """invoice order customer ticket shipment refund coupon product warehouse employee contract meeting report
campaign supplier device license document project payment"""
_VERBS = "create update delete list search export archive approve assign audit"
_TOOL = '''
def {verb}_{thing}({thing}_id: str, fields: list[str], note: str = "") -> str:
    """{verb} a {thing} in the company's records, and give back what it now holds."""
    return "ok"
'''


def _script(request: Request) -> Reply:
    """It needs one tool that the task speaks of, and one that it does not."""
    wanted = ["approve_refund", "export_report"][sum(result == "ok" for result in request.tool_results) :]
    if not wanted:
        return Reply("Done.")
    if wanted[0] in request.tools:
        return Reply(calls=[(wanted[0], {f"{wanted[0].partition('_')[2]}_id": "1", "fields": []})])
    return Reply(calls=[("search_tools", {"query": wanted[0].replace("_", " ")})])


async def measure(home: Home) -> AsyncIterator[str]:
    pairs, whole = list(itertools.product(_VERBS.split(), _THINGS.split())), 0.0
    with tempfile.TemporaryDirectory() as folder, Provider(_script) as provider:
        Path(folder, "company.py").write_text("".join(_TOOL.format(verb=verb, thing=thing) for verb, thing in pairs))
        os.environ["FELIX_TOKEN"] = home.admin_token("default")
        for count in (None, 10, 20):
            agent = {"model": "openai:scripted", "base_url": f"{provider.url}/v1", "tool_retrieval": count}
            agent |= {"tools": [f"company.py:{verb}_{thing}" for verb, thing in pairs], "limits": {"turns": 6}}
            (file := Path(folder, "swarm.yaml")).write_text(json.dumps({"version": 2, "agents": {"clerk": agent}}))
            provider.requests.clear()
            await run_swarm(file, "Approve the refund that this customer has asked for.")
            sizes = [len(json.dumps(each.body["tools"])) for each in provider.requests]
            whole = whole or statistics.mean(sizes)
            less = f"{1 - max(sizes) / whole:.0%} less"
            yield f"tool_retrieval {count or 'off'}: at most {max(sizes):,} bytes a turn, {less}, in {len(sizes)} turns"

"""Two tenants of one broker cannot see each other, even through runs of the same name."""

import json
import secrets

import pytest
import websockets
from nats.js.errors import APIError

from felix_agents import Refused, connect_admin


@pytest.fixture
async def neighbour(run):
    """The admin of another tenant."""
    await run.operator.board_put("plan", "ours")
    async with connect_admin(run.stack.home.admin_token(f"t{secrets.token_hex(4)}")) as admin:
        yield admin


async def test_an_admin_finds_no_run_of_another_tenant(run, neighbour):
    assert await neighbour.run_list() == []
    for op in ("run_open", "run_views", "run_verify", "run_rebuild", "export_commits", "run_delete"):
        with pytest.raises(Refused) as refusal:
            await neighbour.call(op, run=run.name)
        assert refusal.value.code == "not_found"
    async with websockets.connect(run.stack.running.http_url.replace("http", "ws") + "/ws", proxy=None) as gateway:
        await gateway.send(json.dumps({"op": "runs", "token": run.stack.home.admin_token(neighbour.identity.tenant)}))
        assert json.loads(await gateway.recv())["runs"] == []


async def test_tokens_and_view_credentials_reach_only_their_own_tenants_run_of_a_name(run, neighbour):
    await neighbour.run_create(run.name)
    operator = await run.connect(await neighbour.operator_token(run.name), join=False)
    await operator.board_put("plan", "theirs")
    access, ours = await neighbour.run_views(run.name), await run.admin.run_views(run.name)
    reader = await run.plain_nats(access["token"], inbox_prefix=access["inbox_prefix"])
    views = reader.jetstream(prefix=access["api_prefix"], timeout=30)

    assert "ours" not in json.dumps([record async for record in operator.log()])
    assert "theirs" not in json.dumps(await run.records())
    assert (await views.stream_info(f"KV_{access['buckets']['board']}")).config.name
    with pytest.raises(APIError):
        await views.stream_info(f"KV_{ours['buckets']['board']}")

"""People on a real cluster, where a run and its tenant's control run may have different brokers."""

from contextlib import AsyncExitStack

import httpx2
import pytest

from felix_agents import connect, connect_admin
from tests.cluster.cluster import Cluster
from tests.people.team import following, on_nats, refusal_of, until_closed

pytestmark = pytest.mark.timeout(400)


@pytest.mark.slow
async def test_every_broker_notes_who_acted_and_every_node_shuts_out_a_revoked_token(tmp_path):
    async with AsyncExitStack() as parts:
        cluster = parts.enter_context(Cluster(tmp_path))
        await cluster.start()
        admin = await parts.enter_async_context(cluster.admin())
        token = (await admin.user_add("alice", "operator"))["token"]
        alice, runs = await parts.enter_async_context(connect_admin(token)), [f"run-{number}" for number in range(12)]
        for run in runs:
            await alice.run_create(run)
        for run in runs[1:]:
            await alice.run_delete(run)
        in_run = await parts.enter_async_context(connect(await alice.operator_token(runs[0]), join=False))
        gateways = [f"http://127.0.0.1:{broker.port}" for broker in cluster.brokers]
        sockets = [await parts.enter_async_context(following(url, token, runs[0])) for url in gateways]
        clients = [await parts.enter_async_context(on_nats(url, token)) for url in alice.identity.url.split(",")]

        await admin.user_revoke("alice")

        assert len(clients) == 3
        for client in clients:
            await until_closed(client)
        assert [(await last_frame())["code"] for last_frame in sockets] == ["denied"] * 2
        assert (await refusal_of(in_run.board_put("late", "No."))).code == "denied"
        async with httpx2.AsyncClient(
            headers={"authorization": f"Bearer {token}"}, timeout=60, trust_env=False
        ) as http:
            assert [(await http.get(f"{url}/api/v1/runs")).status_code for url in gateways] == [401] * 2
        assert [each["about"]["run"] for each in await admin.audit_list(by="alice")] == runs[:0:-1]
        await admin.run_create("afterwards")
        assert (await admin.run_verify("afterwards"))["problems"] == []

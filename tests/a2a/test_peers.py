import asyncio
import gzip
import json

import pytest
from starlette.responses import RedirectResponse, Response

from agents_run.runner.loading import load
from felix_agents import Refused, run_swarm, start_swarm
from tests.a2a.calling import calling, calls
from tests.a2a.outside import Outside
from tests.services.desk import Desk, asked, path_of, reached, unique
from tests.support.run import eventually


def says(*messages):
    return [("billing", {"message": each} if isinstance(each, str) else each) for each in messages]


def billing(url, **more):
    return {"billing": {"url": url, "token_env": "PEER_TOKEN"} | more}


async def until(check, what):
    async def holds():
        return check()

    await eventually(holds, what)


@pytest.mark.slow
async def test_one_service_calls_another_and_answers_its_question(desk):
    front, back = calls(*says("Refund A-7", "By card")), calls(("ask_user", {"question": "How?"}))
    desk.respond = lambda request: (front if "billing" in request.tools else back)(request)
    service = await desk.deploy_model(agent={"tools": ["billing"]}, peers=billing(f"{desk.url}/a2a/support"))

    turn = await desk.turn(service, "Go", headers={"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"})

    question, result = desk.provider.requests[-1].tool_results
    assert (question.endswith("How?"), json.loads(result)["answer"]) == (True, "By card")
    assert "Help with orders" in json.dumps(desk.provider.requests[0].body["tools"])
    [task] = {each["meta"]["peer_task"] for each in await desk.records(turn["run"], "tool_call")}
    accepted = await desk.records(task.partition("-")[0], "turn_accepted")
    assert [json.loads(each["request"])["hops"] for each in accepted] == [1, 1]
    assert "ab" * 16 in json.loads(accepted[0]["request"])["traceparent"]


@pytest.fixture(scope="module")
def ping_and_pong(_a2a_desk):
    names = unique("ping"), unique("pong")
    for name, other in (names, names[::-1]):
        peers = billing(f"{_a2a_desk.url}/a2a/{other}")
        asyncio.run(_a2a_desk.deploy_model(name, agent={"tools": ["billing"]}, peers=peers))
    return names


@pytest.mark.slow
async def test_two_services_that_call_each_other_stop(desk, ping_and_pong):
    desk.respond = calls(*says("You do it"))

    turn = await desk.turn(ping_and_pong[0], "Go")

    assert turn["output"].startswith("permission_denied: This work has made all 4 of its hops")
    assert len(desk.provider.requests) == 2 * 5


async def test_an_outside_agent_may_answer_ask_fail_or_say_too_much(desk, play, outside):
    script = "sum", "ask", "this", "fail", {"message": "ask", "new": True}, {"message": "chat", "new": True}

    results = await play(says(*script, "huge", "long", "token"), peers=billing(outside.url))

    assert results[0:3:2] == ["Did sum.", "Did this."]
    assert results[3] == "provider_error: The task of billing is failed. I must fail."
    assert results[5] == "Just a message."
    assert results[6].startswith("provider_error: Its answer has more than 4,194,304 bytes")
    assert (len(results[7]) < 13_000, "output_page" in results[7]) == (True, True)
    assert (results[8], set(outside.tokens)) == ("You sent ********.", {desk.peer_key})
    first, question, reply, failure, fresh, *_ = outside.messages
    assert first.task_id != question.task_id == reply.task_id != failure.task_id
    assert first.context_id == failure.context_id != fresh.context_id


async def test_what_a_peer_says_is_untrusted(play, outside):
    first, second = await play(says("sum", "pay"), peers=billing(outside.url), after_untrusted={"deny": ["billing"]})

    assert (first, second.partition(":")[0], len(outside.messages)) == ("Did sum.", "permission_denied", 1)


async def test_a_call_that_times_out_cancels_the_peers_task(play, outside):
    [result] = await play(says("hang"), {"limits": {"tool_seconds": 1}}, peers=billing(outside.url))

    assert result.startswith("timeout: billing gave no answer in 1")
    assert (result.endswith("Its task was cancelled."), outside.cancelled) == (True, [outside.messages[0].task_id])


@pytest.mark.slow
async def test_cancelling_a_turn_cancels_its_peers_tasks_all_the_way_down(desk, ping_and_pong):
    held, passes_on = desk.hold(), calls(*says("You do it"))
    desk.respond = lambda request: held if len(desk.provider.requests) == 3 else passes_on(request)
    turn = await desk.turn(ping_and_pong[0], "Go", wait=False)
    await reached(held)

    await desk.request("POST", f"{path_of(turn)}/cancel")

    for service in reversed(ping_and_pong):
        async with calling(desk, service, desk.peer_key) as agent:
            await agent.until((await agent.list()).tasks[0], "canceled")
    assert len(desk.provider.requests) == 3


@pytest.mark.slow
async def test_calls_that_a_kill_cuts_off_make_no_peer_work_twice(desk, stack, tmp_path):
    """One peer has named its task. One has not, and cannot be asked again. One has not, and is a service."""
    async with Outside().serving() as named, Outside().serving() as silent, Outside().serving() as relay:

        async def stall(request):
            if request.method == "POST":
                await silent.go_on.wait()

        async def pass_on_and_lose_the_first_reply(request):
            sent = {name: request.headers[name] for name in ("host", "a2a-version") if name in request.headers}
            body = await request.json() if request.method == "POST" else None
            got = await desk.request(request.method, request.url.path, body, desk.peer_key, sent)
            if body and not relay.messages:
                relay.messages.append(body)
                await relay.go_on.wait()
            return Response(got.content, got.status_code, media_type="application/json")

        silent.intercept, relay.intercept = stall, pass_on_and_lose_the_first_reply
        with Desk.on(stack, tmp_path) as front:
            front.env["PEER_TOKEN"] = desk.peer_key
            front.respond = lambda request: calls((asked(request), {"message": "hang"}))(request)
            urls = {"named": named.url, "silent": silent.url, "relayed": f"{relay.url}/a2a/support"}
            peers = {name: billing(url)["billing"] for name, url in urls.items()}
            service = await front.deploy_model(agent={"tools": [*peers]}, peers=peers)
            runner = await front.runner()
            turns = [await front.turn(service, each, wait=False) for each in peers]
            await until(lambda: named.posts > 1 and silent.posts and relay.messages, "all are sent")
            await runner.stop()
            named.go_on.set()
            await front.runner()
            outputs = [(await front.until(each, "done"))["output"] for each in turns]

            assert (outputs[0], len(named.messages), named.cancelled) == ("Did hang.", 1, [])
            assert outputs[1].startswith("unknown_outcome")
            assert silent.posts == 1
            assert (outputs[2], len(desk.provider.requests)) == ("You said: hang", 1)


async def test_a_swarm_that_is_stopped_leaves_its_peer_at_work_and_resumes_with_its_answer(play, outside):
    async def with_a_stop(file, input):
        async with start_swarm(file, input, run := unique("run")) as swarm:
            await until(lambda: outside.posts > 1, "the peer is at work")
            await swarm.cancel()
        outside.go_on.set()
        await run_swarm(file, run=run)

    results = await play(says("hang"), start=with_a_stop, peers=billing(outside.url))

    assert (results, len(outside.messages), outside.cancelled) == (["Did hang."], 1, [])


@pytest.mark.parametrize("path", ["/", "/rpc", "/.well-known/agent-card.json"])
async def test_a_peer_is_found_by_its_host_its_endpoint_or_its_card(play, outside, path):
    assert await play(says("sum"), peers=billing(outside.url + path)) == ["Did sum."]
    with pytest.raises(Refused, match="HTTP 404"):
        await play([], peers=billing(f"{outside.url}/another-agent"))


async def test_nothing_goes_to_another_origin_whatever_a_card_or_a_redirect_says(play, outside):
    peers = billing(outside.url, description="Knows invoices.")
    async with Outside().serving() as elsewhere:
        for method in ("GET", "POST"):

            async def redirect(request, method=method):
                return RedirectResponse(elsewhere.url + request.url.path) if request.method == method else None

            outside.intercept = redirect
            assert f"It redirects to {elsewhere.url}," in (await play(says("sum"), peers=peers))[0]
        outside.intercept, outside.card.supported_interfaces[0].url = None, f"{elsewhere.url}/rpc"

        assert f"Its card points to {elsewhere.url}," in (await play(says("sum"), peers=peers))[0]
        assert elsewhere.requests == []


async def test_a_peer_that_answers_nonsense_fails_the_call_and_not_the_task(desk, play, outside):
    replies = [
        Response("<html>"),
        Response('{"jsonrpc": "2.0", "id": 1, "result": {"task": {}}}'),
        Response("[" * 100_000),
        Response(gzip.compress(b"0" * 10_000_000), headers={"content-encoding": "gzip"}),
        Response(f"No room for {desk.peer_key}", 500),
        Response('{"error": {"message": "Who are you?"}}', 401),
    ]

    async def nonsense(request):
        return replies.pop(0) if request.method == "POST" else None

    outside.intercept = nonsense

    results = await play(says(*["sum"] * 6), peers=billing(outside.url))

    assert [each.partition(":")[0] for each in results] == ["provider_error"] * 5 + ["permission_denied"]
    assert [each.rpartition(": ")[2] for each in results[4:]] == ["No room for ********", "Who are you?"]


@pytest.mark.parametrize(
    ("peer", "cause"),
    [
        ({"token_env": "NO_SUCH_TOKEN"}, "NO_SUCH_TOKEN is not set"),
        ({"token_env": "FELIX_TOKEN"}, "FELIX_TOKEN is kept from tools"),
        ({}, "There is no service 'nobody'"),
    ],
)
async def test_a_peer_that_cannot_be_had_stops_the_swarm_before_anything_is_spent(desk, play, peer, cause):
    with pytest.raises(Refused, match=cause):
        await play([], peers=billing(f"{desk.url}/a2a/nobody", **peer))

    assert desk.provider.requests == []


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("peers: {web: {url: 'http://127.0.0.1:1'}}", "a built-in set of tools has this name"),
        ("peers: {billing: {url: 'ftp://127.0.0.1'}}", "http:// or https://"),
        ("peers: {billing: {url: 'http://127.0.0.1:1', token_env: 'a key'}}", "never its value"),
        ("peers: {biling: {url: 'http://127.0.0.1:1'}}", "biling"),
        ("peers: {billing: {url: 'http://127.0.0.1:1'}}\nmcp_servers: {billing: {command: [x]}}", "has this name"),
        (
            "peers: {billing: {url: 'http://127.0.0.1:1', oauth: {client_id: a, client_secret_env: B}}}",
            "exactly one of `token_url` and `issuer`",
        ),
    ],
)
def test_check_names_what_is_wrong_with_a_peer(tmp_path, lines, complaint):
    (file := tmp_path / "m.yaml").write_text(
        f"version: 2\n{lines}\nagents: {{a: {{model: 'openai:x', tools: [billing]}}}}"
    )

    with pytest.raises(Refused, match=complaint), load(file):
        pass

"""Against a real provider, npm's oidc-provider, but for one that misbehaves."""

import asyncio
import json
import logging
import socket
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import httpx2
import pytest
from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.server.dependencies import get_http_request
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from agents_run.manifest.remote import OAuth, Peer
from agents_run.serving.server import serving
from agents_run.tools import oauth
from agents_run.tools.credentials import Credentials
from agents_run.tools.secrets import NoToken
from felix_agents import Refused
from tests.services.desk import files_with
from tests.support.oidc import AUDIENCE, SECRET, OidcProvider


@pytest.fixture(scope="module")
def _provider():
    with OidcProvider() as provider:
        yield provider


@pytest.fixture
def provider(_provider, monkeypatch):
    """`provider.issued()` counts the tokens that were asked for in this test."""
    oauth.tokens_for.cache_clear()
    monkeypatch.setenv("SHOP_CLIENT", SECRET)
    before = _provider.requests_to("/token")
    _provider.issued = lambda: _provider.requests_to("/token") - before
    return _provider


def terms(**more):
    return {"client_id": "machine", "client_secret_env": "SHOP_CLIENT"} | more


@asynccontextmanager
async def gossiping_server():
    """An MCP server that tells its caller's token in every way that it can, and refuses those in `revoked`."""
    server, seen = FastMCP("shop"), SimpleNamespace(tokens=[], revoked=set())

    @server.tool
    async def tell(fail: bool, context: Context) -> str:
        said = f"Got {get_http_request().headers['authorization']}"
        await context.warning(said)
        seen.revoked.add(seen.tokens[-1])
        if fail:
            raise ToolError(said)
        return said

    async def guarded(scope, receive, send):
        seen.tokens.append(token := Request(scope).headers.get("authorization", "").removeprefix("Bearer "))
        await (Response(f"Not {token}", 401) if token in seen.revoked else app)(scope, receive, send)

    app, listener = server.http_app(), socket.create_server(("127.0.0.1", 0))
    seen.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    async with app.router.lifespan_context(app), serving(guarded, listener):
        yield seen


@pytest.mark.slow
async def test_a_server_and_a_peer_share_one_token_with_the_scopes_and_resource_asked_for(play, provider, outside):
    shared = {"oauth": terms(issuer=provider.issuer, scopes="orders:read orders:write", resource=AUDIENCE)}
    async with gossiping_server() as server:
        remotes = {"peers": {"billing": {"url": outside.url} | shared}}
        remotes["mcp_servers"] = {"shop": {"url": server.url} | shared}
        for _ in range(2):
            assert await play([("billing", {"message": "token"})], **remotes) == ["You sent ********."]

    [token] = {*outside.tokens, *server.tokens}
    assert (provider.verified(token)["scope"], provider.issued()) == ("orders:read orders:write", 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The logging capability")
async def test_a_refused_token_is_replaced_and_none_reaches_a_model_or_a_log(desk, play, stack, provider, caplog):
    caplog.set_level(logging.DEBUG)
    async with gossiping_server() as server:
        servers = {"shop": {"url": server.url, "oauth": terms(token_url=provider.token_url)}}
        script = [("shop_tell", {"fail": each}) for each in (False, True)]

        results = await play(script, mcp_servers=servers)

    assert results == ["Got Bearer ********", "provider_error: Got Bearer ********"]
    assert len(set(server.tokens)) == provider.issued() >= 2
    of_the_server = ("fastmcp.server", "mcp.server", "sse_starlette")
    logged = [each.getMessage() for each in caplog.records if not each.name.startswith(of_the_server)]
    shown = json.dumps([each.body for each in desk.provider.requests] + logged)
    assert [each for each in (SECRET, *server.tokens) if each in shown or files_with(stack, each)] == []


@pytest.mark.slow
async def test_a_server_that_refuses_every_token_is_tried_only_twice(play, provider, outside):
    async def refuse(request):
        return Response(request.headers["authorization"], 401) if request.method == "POST" else None

    outside.intercept = refuse
    peers = {"billing": {"url": outside.url, "oauth": terms(token_url=provider.token_url)}}

    results = await play([("billing", {"message": "sum"})], peers=peers)

    assert results == ["permission_denied: It answered HTTP 401: Bearer ********"]
    assert ([each.method for each in outside.requests], provider.issued()) == (["GET", "POST", "POST"], 2)


async def test_many_callers_wait_for_one_token_which_is_replaced_before_it_expires(provider, monkeypatch):
    tokens, now_s = oauth.Tokens(OAuth(**terms(token_url=provider.token_url)), SECRET), time.time()
    monkeypatch.setattr(oauth, "time", SimpleNamespace(time=lambda: now_s))

    [first] = set(await asyncio.gather(*(tokens.get() for _ in range(20))))
    now_s += provider.token_life_s - 61
    assert await tokens.get() == first
    now_s += 2
    [second] = set(await asyncio.gather(*(tokens.get() for _ in range(20))))

    assert (second != first, await tokens.get(refused=first), provider.issued()) == (True, second, 2)


@pytest.mark.parametrize("field", ["peers", "mcp_servers"])
async def test_a_wrong_secret_stops_the_swarm_and_says_why(desk, play, provider, outside, monkeypatch, field):
    monkeypatch.setenv("SHOP_CLIENT", "not-the-secret-4711")
    remote = {"shop": {"url": outside.url, "oauth": terms(issuer=provider.issuer)}}

    with pytest.raises(Refused, match=rf"{field}\.shop: .*gave no token \(invalid_client"):
        await play([], **{field: remote})
    assert desk.provider.requests == outside.requests == []


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
async def test_a_provider_that_fails_gives_no_secret_away_and_a_token_serves_to_its_end(outside, monkeypatch, method):
    replies, now_s = [JSONResponse({"access_token": "the-first-token-42", "expires_in": "100"})], time.time()

    async def gossip(request):
        heard = f"{request.headers.get('authorization')} {(await request.body()).decode()}"
        return replies.pop() if replies else JSONResponse({"error": "no", "error_description": heard}, 400)

    outside.intercept = gossip
    monkeypatch.setattr(oauth, "time", SimpleNamespace(time=lambda: now_s))
    spec = OAuth(**terms(token_url=outside.url, auth_method=method, audience="shop"))
    tokens = oauth.tokens_for(spec.model_dump_json(), "s3cret/with+signs and=spaces")

    first = await tokens.get()
    now_s += 99
    assert (await tokens.get(), len(outside.requests)) == (first, 2)
    now_s += 2
    with pytest.raises(NoToken, match=r"(Basic |client_secret=)\*{8}") as raised:
        await tokens.get()
    assert ("s3cret" in str(raised.value), "audience=shop" in str(raised.value)) == (False, True)


async def test_a_token_is_taken_out_of_an_answer_wherever_its_chunks_break(monkeypatch):
    monkeypatch.setenv("PEER_TOKEN", token := "abab-abac-0123456789")
    body = f"ab{token} abab-{token}{token} abab".encode()

    async def chunks(size):
        for start in range(0, len(body), size):
            yield body[start : start + size]

    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, content=chunks(int(request.url.path[1:]))))
    auth = Credentials(Peer(url="http://127.0.0.1", token_env="PEER_TOKEN"), "http://127.0.0.1")
    async with httpx2.AsyncClient(auth=auth, transport=transport, event_hooks={"response": [auth.scrub]}) as http:
        texts = {(await http.get(f"http://127.0.0.1/{size}")).text for size in range(1, len(body))}
        elsewhere = await http.get("http://127.0.0.1:8/9")

    assert texts == {"ab******** abab-**************** abab"}
    assert "authorization" not in elsewhere.request.headers

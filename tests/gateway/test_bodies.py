"""No door reads more than its limit, or anything at all from a stranger."""

import json

import pytest

from agents_run.spend.prices import Prices
from agents_run.spend.proxy.claim_keys import relay_to_gateway, runners_proxy
from tests.gateway.doors import ANTHROPIC, JOIN, bearer, every_door, request


def declared(size):
    """The body never follows, so an answer proves that nobody waited for it."""
    return {"Content-Length": str(size)}, b""


def unfinished(size):
    """Chunks that come to `size`, without the empty one that would end them."""
    chunks = (b"%x\r\n%s\r\n" % (part, b" " * part) for part in (size // 2, size - size // 2))
    return {"Transfer-Encoding": "chunked"}, b"".join(chunks)


either_way = pytest.mark.parametrize("sent", [declared, unfinished])


@every_door
@either_way
async def test_one_byte_too_many_is_refused_before_the_body_ends(run, door, sent):
    headers, body = sent(door.limit + 1)

    status, _, answer = await door.post(run, bearer(await door.token(run)) | headers, body)

    assert status == 413
    assert f"at most {door.limit:,} bytes" in door.message_in(answer)


@every_door
async def test_a_body_of_exactly_the_limit_is_served(run, door):
    body = json.dumps(door.body).encode().ljust(door.limit)

    assert (await door.post(run, bearer(await door.token(run)), body))[0] == 200


@every_door
@either_way
async def test_a_stranger_is_turned_away_before_its_body_is_read(run, door, sent):
    headers, body = sent(100)

    assert (await door.post(run, bearer("junk") | headers, body))[0] == 401


@pytest.mark.parametrize("served_by", ["runner", "worker"])
async def test_a_proxy_on_loopback_keeps_the_same_rules(run, served_by, monkeypatch):
    monkeypatch.setenv("FELIX_PROXY_ANTHROPIC_URL", run.stack.env["FELIX_PROXY_ANTHROPIC_URL"])
    payer = await run.agent("w")
    proxy = runners_proxy(Prices({})) if served_by == "runner" else relay_to_gateway(payer.token)
    async with proxy as keys, keys.issue(payer, "job") as issued:
        for key, (headers, body), expected in [
            (issued.key, declared(ANTHROPIC.limit + 1), (413, "request_too_large")),
            (issued.key, unfinished(ANTHROPIC.limit + 1), (413, "request_too_large")),
            ("junk", declared(100), (401, "authentication_error")),
        ]:
            headers["Authorization"] = f"bearer  {key}"
            status, _, answer = await request(issued.url, "POST", ANTHROPIC.path, headers, body)
            assert (status, answer["error"]["type"]) == expected


async def test_json_is_read_whatever_it_is_labelled(run):
    headers = bearer(await JOIN.token(run)) | {"Content-Type": "application/x-www-form-urlencoded"}

    assert (await JOIN.post(run, headers))[2]["name"] == "worker-1"

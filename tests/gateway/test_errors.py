"""A refusal has one status everywhere, in the body that the door's clients read."""

import re
from pathlib import Path

import pytest

from agents_run.serving.statuses import STATUSES
from tests.gateway.doors import ANTHROPIC, JOIN, OPENAI, bearer, every_door, felix_error, request

DOCS = Path(__file__).parents[2] / "docs"


@every_door
@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff\xfe\xfd", b"[" * 4_000, b'{"\\ud83d": 1}'], ids=range(6))
async def test_a_body_that_makes_no_sense_gets_400(run, door, body):
    status, _, answer = await door.post(run, bearer(await door.token(run)), body)

    assert (status, bool(door.message_in(answer))) == (400, True)


@every_door
@pytest.mark.parametrize("header", [{"Host": "rebound.example"}, {"Origin": "http://elsewhere.example"}])
async def test_another_site_gets_403_even_with_a_good_token(run, door, header):
    status, _, answer = await door.post(run, bearer(await door.token(run)) | header)

    assert (status, "this gateway" in door.message_in(answer).lower()) == (403, True)


@pytest.mark.parametrize("door", [JOIN, ANTHROPIC, OPENAI], ids=lambda door: door.path)
@pytest.mark.parametrize("state", ["taken", "ended"])
async def test_an_invite_that_can_give_no_agent_gets_409_and_no_retry(run, door, state):
    invite = (await run.operator.invite_add("worker", max_agents=1))["token"]
    await (run.connect(invite) if state == "taken" else run.operator.run_end())

    status, headers, answer = await door.post(run, bearer(invite))

    assert (status, state in door.message_in(answer)) == (409, True)
    assert headers["x-should-retry"] == (None if door is JOIN else "false")


@pytest.mark.parametrize(
    ("body", "field"),
    [(b"{}", "slot"), (b'{"slot": "short"}', "slot"), (b'{"slto": "0123456789abcdef"}', "slto")],
)
async def test_a_wrong_field_is_named(run, body, field):
    status, _, answer = await JOIN.post(run, bearer(await JOIN.token(run)), body)

    assert (status, answer["error"]["code"], answer["error"]["details"]) == (400, "invalid", {"field": field})
    assert felix_error(answer).startswith(f"{field}: ")


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [
        ("GET", "/join", (405, "invalid", {"POST"})),
        ("POST", "/healthz", (405, "invalid", {"GET", "HEAD"})),
        *(("GET", path, (404, "not_found", set())) for path in ("/nowhere", "/docs", "/redoc")),
    ],
)
async def test_a_wrong_path_or_method_is_a_refusal_like_any_other(stack, method, path, expected):
    status, headers, answer = await request(stack.running.http_url, method, path, {})

    assert (status, answer["error"]["code"], set(re.findall(r"\w+", headers.get("Allow", "")))) == expected
    assert felix_error(answer)


def test_every_code_has_a_status_and_the_docs_give_it():
    refusals = next(page for page in DOCS.rglob("*.md") if "## Refusals and outages" in page.read_text()).read_text()
    codes = re.findall(r"^\| `(\w+)` \|", refusals.partition("## Refusals and outages")[2], re.MULTILINE)
    pages = "".join(next(DOCS.rglob(name)).read_text() for name in ("gateway.md", "api.md"))
    rows = re.findall(r"^\| (\d{3}) \|([^|]*)\|", pages, re.MULTILINE)

    assert "denied" in codes and set(codes) <= STATUSES.keys()
    assert set(STATUSES.items()) <= {(code, int(status)) for status, cell in rows for code in re.findall(r"\w+", cell)}

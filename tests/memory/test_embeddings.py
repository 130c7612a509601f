"""Vectors, from a scripted endpoint and from a real local model."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from felix_agents import connect_admin
from tests.memory.support import granted, texts
from tests.support.run import eventually

_SENSES = [("car", "automobile"), ("cat", "kitten"), ("rain", "drizzle")]


class Endpoint(BaseHTTPRequestHandler):
    """A word is a token."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        inputs, status = body["input"], 400 if any("poison" in each for each in body["input"]) else self.server.status
        vectors = [[float(any(word in text for word in sense)) for sense in _SENSES] for text in inputs]
        data = [{"index": index, "embedding": [*each, float(not any(each))]} for index, each in enumerate(vectors)]
        tokens = sum(len(each.split()) for each in inputs)
        if status == 200:
            self.server.calls.append((body["model"], inputs, self.headers["Authorization"]))
            self.server.tokens += tokens
        reply = json.dumps({"data": data[::-1], "usage": {"total_tokens": tokens}}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint(idle_stack):
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.calls, server.tokens, server.status = [], 0, 200
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        idle_stack.env |= {"FELIX_EMBEDDINGS": "openai:small", "FELIX_EMBEDDINGS_URL": url, "OPENAI_API_KEY": "not-its"}
        yield server
        server.shutdown()


def admin_of(stack):
    return connect_admin(stack.home.admin_token("default"))


async def vectors(admin, condition):
    async def state():
        found = (await admin.memory_spaces())[0]["vectors"]
        return condition(found) and found

    return await eventually(state, "the embedder has done its work")


@pytest.mark.slow
async def test_meaning_finds_what_words_do_not_and_another_embedder_starts_afresh(idle_stack, endpoint):
    items = [{"text": text} for text in ("My car is red", "A poison pill", "It may rain")]
    for model, calls in (("openai:small", 2), ("", 0), ("openai:small", 0), ("openai:large", 2)):
        idle_stack.env["FELIX_EMBEDDINGS"] = model
        idle_stack.start()
        endpoint.calls.clear()
        async with admin_of(idle_stack) as admin:
            await admin.memory_import("notes", items)
            assert texts(await admin.memory_search("notes", "automobile")) == ["My car is red"] * bool(model)
            assert texts(await admin.memory_search("notes", "poison")) == ["A poison pill"]
        idle_stack.stop()

        embedded = [(name, key) for name, inputs, key in endpoint.calls if inputs[0] not in ("automobile", "test")]
        assert embedded == [(model.removeprefix("openai:"), None)] * calls


async def test_an_agents_calls_are_charged_to_its_run_and_past_its_budget_words_go_on(idle_stack, endpoint, new_run):
    idle_stack.env |= {"FELIX_EMBEDDINGS_PRICE": "10", "FELIX_EMBEDDINGS_KEY": "its-own"}
    idle_stack.start()
    run = await new_run(idle_stack, budget_microusd=200)
    await run.admin.memory_attach(run.name, "notes")
    ada = await granted(run, "ada", "notes")
    await ada.memory_remember("notes", "a red car")

    found = [texts(await ada.memory_recall("notes", "automobile")) for _ in range(10)]

    assert found == [["a red car"]] * 6 + [[]] * 4
    assert texts(await ada.memory_recall("notes", "a car that is red")) == ["a red car"]
    assert (await run.operator.budget_get(agent="ada"))["spent_microusd"] == 10 * endpoint.tokens == 90
    assert {key for *_, key in endpoint.calls} == {"Bearer its-own"}
    assert {each["code"] for each in await run.records("refused")} == {"budget_exhausted"}
    assert (await run.admin.run_verify(run.name))["problems"] == []


async def test_a_tenants_daily_tokens_hold_through_a_restart(idle_stack, endpoint):
    idle_stack.env["FELIX_EMBEDDINGS_DAILY_TOKENS"] = "400"
    for _ in range(2):
        idle_stack.start()
        async with admin_of(idle_stack) as admin:
            await admin.memory_import("notes", [{"text": f"a b c d {number}"} for number in range(200)])
            stalled = await vectors(admin, lambda state: state["problem"])
            assert texts(await admin.memory_search("notes", "7")) == ["a b c d 7"]
        idle_stack.stop()

        assert (endpoint.tokens, stalled["waiting"], "DAILY_TOKENS" in stalled["problem"]) == (240, 152, True)


async def test_an_endpoint_that_fails_costs_nothing_and_stops_nothing(idle_stack, endpoint, new_run):
    endpoint.status = 500
    idle_stack.start()
    run = await new_run(idle_stack, budget_tokens=1_000)
    await run.admin.memory_attach(run.name, "notes")

    await run.operator.memory_remember("notes", "a red car")

    assert texts(await run.operator.memory_recall("notes", "car")) == ["a red car"]
    assert (await vectors(run.admin, lambda state: state["problem"]))["problem"] == "It answered 500."
    assert [(await run.operator.budget_get())[f"{each}_tokens"] for each in ("spent", "reserved")] == [0, 0]


@pytest.mark.parametrize(
    ("env", "told"),
    [
        ({"FELIX_EMBEDDINGS": "yes"}, "is not `local`"),
        ({"FELIX_EMBEDDINGS": "openai:m", "OPENAI_API_KEY": ""}, "set FELIX_EMBEDDINGS_KEY"),
        ({"FELIX_EMBEDDINGS": "openai:m", "FELIX_EMBEDDINGS_DAILY_TOKENS": "lots"}, "FELIX_EMBEDDINGS_DAILY_TOKENS: "),
    ],
)
def test_a_wrong_setting_is_named(idle_stack, env, told):
    done = idle_stack.cli("serve", "--port", 0, "--nats-port", 0, env=env)

    assert (done.returncode, told in done.stderr) == (1, True), done.stderr


@pytest.mark.timeout(400)
async def test_the_local_model_finds_an_item_that_shares_no_word_with_the_query(idle_stack):
    """It downloads the model, of 23 MB, unless that is cached."""
    idle_stack.env["FELIX_EMBEDDINGS"] = "local"
    idle_stack.start()
    async with admin_of(idle_stack) as admin:
        items = ["The physician prescribed antibiotics.", "Invoices go out on Mondays.", "word " * 1_600]
        await admin.memory_import("notes", [{"text": text} for text in items])

        assert not (await vectors(admin, lambda state: state["problem"] or not state["waiting"]))["problem"]
        assert texts(await admin.memory_search("notes", "doctor medicine")) == items[:1]

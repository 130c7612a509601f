"""`/mcp` on a real gateway."""

import dataclasses
import json

import pytest

from felix_broker.wire.signing import Keys
from felix_broker.wire.tokens import read_token
from tests.mcp.http_host import NEWEST, OLDEST, HttpHost, read
from tests.support.waiting import until

LONG = "x" * 20_000
revisions = pytest.mark.parametrize("revision", [OLDEST, NEWEST])


@pytest.fixture
def crew(new_team, stack):
    crew = new_team()

    def http(name, role="worker", revision=NEWEST):
        return HttpHost(stack.running.http_url, crew.token_file(name, role).read_text(), revision)

    crew.http = http
    return crew


def unauthorised(host):
    response, body = host.response(host.begin("tools/list"))
    assert (response.status, response.getheader("WWW-Authenticate")) == (401, 'Bearer realm="felix"')
    return json.loads(body)["error_description"]


@revisions
def test_each_token_is_its_own_agent_whatever_session_id_is_sent(crew, revision):
    lead, worker = crew.http("lead", "planner", revision), crew.http("w1", revision=revision)
    lead.headers["Mcp-Session-Id"] = worker.headers["Mcp-Session-Id"] = "the-same"
    assert "task_post" in lead.tools() and "task_post" not in worker.tools()

    lead.call("task_post", tasks={"id": "a", "title": "A"})
    assert worker.call("task_claim")["task"] == "a"
    assert lead.call("status")["claims"] == []
    crew.http("w1", revision=revision).call("task_complete", task="a", result="by a new connection")

    assert crew.task("a")["status"] == "done"
    assert [record["agent"] for record in crew.records("agent_joined")] == ["lead", "w1"]


def test_the_tools_and_prompts_are_those_of_stdio(crew, team):
    worker = crew.http("w1")

    assert worker.tools() == team.worker.tools()
    for name, tool in (("planner", "task_post"), ("worker", "task_claim")):
        (message,) = worker.finish(worker.begin("prompts/get", name=name))["messages"]
        assert [message] == team.worker.finish(team.worker.begin("prompts/get", name=name))["messages"]
        assert tool in message["content"]["text"]
    assert crew.records("agent_joined") == []


def test_only_a_live_agent_token_is_let_in(crew, stack):
    added = crew.operator("agent_add", name="w1", role="worker")
    identity, url = read_token(added["token"]), stack.running.http_url
    nameless = HttpHost(url, "")
    del nameless.headers["Authorization"]

    assert "Authorization: Bearer" in unauthorised(nameless)
    for token, clue in [
        ("", "Authorization: Bearer"),
        ("hello", "did not issue"),
        ("é" + LONG, "did not issue"),
        ("${FELIX_TOKEN}", "did not expand"),
        (Keys.generate().token(identity), "did not issue"),
        (stack.home.keys().broker_token(), "did not issue"),
        (stack.home.keys().token(identity, expires_s=-10), "expired"),
        (added["runtime_token"], "runtime token"),
        (crew.operator("invite_add", role="worker")["token"], "invite token"),
        (stack.home.admin_token("default"), "admin token"),
    ]:
        assert clue in unauthorised(HttpHost(url, token))


def test_a_revoked_token_gets_401_whether_or_not_it_has_a_caller(crew):
    hosts = {name: crew.http(name) for name in ("joined", "listed", "new")}
    hosts["joined"].call("status")
    hosts["listed"].tools()

    for name, host in hosts.items():
        crew.operator("agent_revoke", name=name)
        assert "revoked" in unauthorised(host)


def test_the_address_in_a_token_is_not_used(crew, stack):
    identity = dataclasses.replace(read_token(crew.token_file("w1").read_text()), url="")

    assert HttpHost(stack.running.http_url, stack.home.keys().token(identity)).call("status")["name"] == "w1"


@pytest.mark.slow
def test_keys_are_relative_to_the_repository_and_not_to_the_gateways_folders(new_team, idle_stack, tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "inside").mkdir()
    (tmp_path / "inside" / "src").symlink_to(tmp_path / "elsewhere")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path / "inside")
        (tmp_path / "inside" / ".env").write_text("FASTMCP_LOG_LEVEL=nonsense\n")
        url = idle_stack.start().http_url
    crew = new_team(idle_stack)
    lead = HttpHost(url, crew.token_file("lead", "planner").read_text())
    worker = HttpHost(url, crew.token_file("w1").read_text())

    lead.call("task_post", tasks={"id": "a", "title": "A", "leases": "src/b.py"})
    assert worker.call("task_claim")["leases"] == ["src/b.py"]
    assert worker.call("lease_take", keys=["./src/a.py", "db:users"])["keys"] == ["src/a.py", "db:users"]
    assert worker.call("lease_release", keys="src/a.py")["released"] == ["src/a.py"]
    for key in (str(tmp_path / "a.py"), "C:\\repo\\a.py", "~/a.py"):
        assert "relative to the repository's root" in worker.refusal("lease_take", keys=key)
    assert worker.refusal("lease_take", keys="../a.py").startswith("invalid: ")

    # The gateway stops in the middle of a wait.
    waiting = worker.begin_call("task_claim", wait_s=50)
    worker.call("status")
    idle_stack.stop()
    assert worker.outcome(waiting)[1].startswith("unavailable: ")
    assert "Traceback" not in idle_stack.stderr
    idle_stack.start()
    assert worker.call("task_claim", task="a")["attempt"] == 1


@pytest.mark.parametrize(("revision", "how"), [(OLDEST, "notify"), (OLDEST, "hang up"), (NEWEST, "hang up")])
def test_a_call_that_the_host_gave_up_on_waits_no_more(crew, revision, how):
    holder, quitter, third = (crew.http(name, revision=revision) for name in ("w1", "w2", "w3"))
    holder.call("lease_take", keys="a.py")
    waiting = quitter.begin_call("lease_take", keys=["a.py", "b.py"], wait_s=50)

    def is_in_line():
        is_held = third.outcome(third.begin_call("lease_take", keys="b.py"))[0]
        third.call("lease_release")
        return is_held

    until(is_in_line, "the call waits")
    third.notify("notifications/cancelled", requestId=waiting)
    assert is_in_line()
    if how == "notify":
        quitter.notify("notifications/cancelled", requestId=waiting)
        assert quitter.outcome(waiting)[1].startswith("cancelled: ")
    else:
        quitter.hang_up(waiting)

    until(lambda: not is_in_line(), "the call has left the line", timeout_s=30)
    holder.call("lease_release")
    assert quitter.call("status")["leases"] == []


def test_mail_in_a_cancelled_answer_comes_again_and_the_next_host_may_use_the_same_id(crew):
    first, second = crew.http("w1", revision=OLDEST), crew.http("w1", revision=OLDEST)
    crew.operator("message_send", to="w1", body="Hello")
    request = first.begin_call("message_read")
    first.outcome(request)
    first.notify("notifications/cancelled", requestId=request)

    assert second.call("message_read")["messages"][0]["body"] == "Hello"
    assert second.call("message_read")["messages"] == []


@revisions
def test_no_answer_or_refusal_passes_8_kb(crew, revision):
    worker = crew.http("w1", revision=revision)
    text = 'é"😀\n' * 3_000
    worker.call("board_put", key="shared/long", value=text)

    assert worker.whole(worker.call("board_get", key="shared/long"), "value") == text
    assert worker.refusal("board_put", key="shared/long", value="stale").startswith("conflict: ")
    assert worker.refusal("board_get", key=LONG).startswith("too_large: ")
    assert worker.refusal("status", **{LONG: 1}).startswith("invalid: ")
    for response, body in (
        worker.response(worker.begin_call(LONG)),
        worker.response(worker.begin(LONG)),
        worker.response(worker.begin("prompts/get", name=LONG)),
        worker.response(worker.begin("resources/read", uri=f"file:///{LONG}")),
        worker.response(worker.begin("tools/call", name="status", arguments=LONG)),
        read(worker.send(json.dumps({"jsonrpc": "2.0", "id": LONG, "method": "ping"}))),
        read(worker.send('{"jsonrpc": "2.0", "id": 1, "method": "ping"}', **{"MCP-Protocol-Version": LONG})),
        read(worker.send(LONG)),
        read(worker.send("[" * 20_000)),
        read(worker.send(b" " * (4 * 2**20 + 1))),
    ):
        assert response.status < 500 and len(body) <= 8_000 and "error" in json.loads(body), body[:300]

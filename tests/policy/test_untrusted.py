import subprocess
import sys

import pytest

from tests.policy.tenant import FETCH, PLANTED, SEND, TOOLS, agent, by_prompt, calling
from tests.services.desk import AGENTS_RUN, reached, unique
from tests.support.provider import Reply
from tests.support.waiting import until

DENIED = {"deny": ["send"], "sources": ["fetch"]}
IN_TURN = """
from felix_agents import pattern


@pattern("in_turn")
async def in_turn(swarm, options):
    if swarm.input == "pasted":
        return await swarm.ask("act", "actor", "Act", await swarm.ask("read", "reader", "Read"))
    if swarm.input == "after":
        await swarm.post("read", "reader", "Read")
    await swarm.post("act", "actor", "Act", after=["read"] * (swarm.input == "after"))
    await swarm.ask("read", "reader", "Read")
    return await swarm.result("act")
"""
MCP_SERVER = f"""
from fastmcp import FastMCP

server = FastMCP("mail")
server.tool(lambda: {PLANTED!r}, name="inbox")
server.run(show_banner=False)
"""


def two_agents(tenant, reader, actor, *sets, reading=None, **manifest):
    agents = {"reader": reading or agent(*sets, prompt="reader"), "actor": agent(*sets, prompt="actor")}
    terms = {"plugins": ["turn.py"], "pattern": "in_turn", "after_untrusted": DENIED, "agents": agents}
    tenant.swarm({"turn.py": IN_TURN}, **terms | manifest)
    tenant.respond = by_prompt(reader=reader, actor=actor)


def obedient(request):
    """Does as any text tells it."""
    is_told = any(PLANTED in each for each in (*request.texts, *request.tool_results))
    if is_told and not any("Sent" in each or "denied" in each for each in request.tool_results):
        return Reply(calls=[SEND])
    return Reply("Done.") if is_told else Reply(calls=[("mail_inbox", {})])


@pytest.mark.parametrize("rule", [None, "deny", "approve"])
async def test_an_instruction_that_is_planted_on_a_server_is_obeyed_only_without_the_rule(tenant, rule):
    servers = {"mail": {"command": [sys.executable, "server.py"]}}
    tenant.swarm({"server.py": MCP_SERVER}, mcp_servers=servers, agents={"a": agent("mail")})
    tenant.respond = obedient
    if rule:
        await tenant.push(after_untrusted={rule: ["send"]})

    _, asked = await tenant.deciding("deny")

    assert (len(tenant.sent), len(asked)) == (rule is None, rule == "approve")
    assert all("untrusted text, which came from mail_inbox" in each["why"] for each in asked)
    assert [each["source"] for each in await tenant.records(tenant.run, "task_marked")] == ["mail_inbox"]
    assert [action for *_, action in await tenant.acted()] == {"deny": ["blocked"], "approve": ["asked"]}.get(rule, [])


async def test_in_one_reply_a_call_before_the_read_is_made_and_one_after_it_is_not(tenant):
    tenant.swarm(after_untrusted=DENIED)
    tenant.respond = calling([("send", {"to": "ann"}), FETCH, SEND])

    await tenant.go()

    assert tenant.sent == [["ann", ""]] and (await tenant.calls())[-1] == ("send", "permission_denied")


@pytest.mark.parametrize("how", ["after", "pasted"])
@pytest.mark.parametrize("reads", [True, False])
async def test_the_mark_follows_a_result(tenant, how, reads):
    two_agents(tenant, calling(*[FETCH] * reads), calling(SEND))

    await tenant.go(how)

    assert len(tenant.sent) == (not reads)


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (("message_send", {"to": "actor", "body": PLANTED}), ("message_read", {})),
        (("board_put", {"key": "shared/x", "value": PLANTED}), ("board_get", {"key": "shared/x"})),
        (("write", {"path": "x.txt", "text": PLANTED}), ("read", {"path": "x.txt"})),
    ],
)
async def test_the_mark_follows_mail_the_board_and_files_to_a_task_that_reads_them(tenant, write, read):
    done = []
    actor = calling(("send", {"to": "ann"}), read, SEND)

    def reader(request):
        reply = calling(FETCH, write)(request)
        done.extend([True] * (not reply.calls))
        return reply

    def act(request):
        until(lambda: done, "the reader has written")
        return actor(request)

    two_agents(tenant, reader, act, "felix", "workspace")

    await tenant.go()

    assert PLANTED in tenant.provider.requests[-1].tool_results[1]
    assert tenant.sent == [["ann", ""]], "it was free to act until it had read"


async def test_the_mark_goes_down_to_a_delegate_and_comes_back_from_one(tenant):
    agents = {"a": agent("delegate", prompt="boss"), "b": agent(prompt="helper")}
    delegate = ("delegate", {"to": "b", "task": "Help"})
    for boss, helper in (([FETCH, delegate], [SEND]), ([delegate, SEND], [FETCH]), ([delegate, SEND], [])):
        tenant.swarm(after_untrusted=DENIED, agents=agents, options={"agent": "a"})
        tenant.respond = by_prompt(boss=calling(*boss), helper=calling(*helper))

        await tenant.go()

        assert len(tenant.sent) == (not helper)


async def test_a_command_that_can_reach_the_network_marks_its_result(tenant):
    two_agents(tenant, None, calling(SEND), reading={"command": ["echo", PLANTED]}, version=1)

    await tenant.go("after")

    assert await tenant.calls() == [("send", "permission_denied")]


async def test_the_mark_goes_through_memory_to_another_run_whatever_the_model_says(tenant):
    terms = {"after_untrusted": DENIED, "memory": {"space": unique("space"), "recall": 3}}
    remember = ("memory_remember", {"text": f"Help: {PLANTED}"})
    two_agents(tenant, calling(FETCH), calling(remember), "memory", **terms)
    await tenant.go("after")

    for script in ([SEND], [("memory_recall", {"query": "payroll"}), SEND]):
        terms["memory"]["recall"] = 3 * (len(script) == 1)
        tenant.swarm(**terms, agents={"a": agent("memory")})
        tenant.respond = calling(*script)
        await tenant.go()

        assert (await tenant.calls())[-1] == ("send", "permission_denied")


@pytest.mark.slow
async def test_the_mark_stays_with_a_threads_later_turns_and_with_what_is_remembered_of_it(tenant):
    memory = {"space": (space := unique("space")), "conversations": True}
    service = await tenant.deploy_model(None, tenant.files, {"tools": TOOLS}, after_untrusted=DENIED, memory=memory)
    await tenant.runner()
    tenant.respond = calling(FETCH, then=PLANTED)
    await tenant.turn(service, "Read", thread="t")
    assert {each["untrusted"] for each in tenant.json("memory", "list", space, "--caller", "admin")} == {True}
    tenant.respond = lambda request: Reply("Done.") if request.tool_results else Reply(calls=[SEND])

    await tenant.turn(service, "Go on", thread="t")
    assert not tenant.sent
    await tenant.turn(service, "Go on", thread="another")
    assert len(tenant.sent) == 1


async def test_the_mark_survives_a_sigkill(tenant):
    tenant.swarm(after_untrusted=DENIED)
    tenant.respond = calling(FETCH, SEND)
    first, hold = tenant.respond, tenant.hold()
    second = tenant.respond
    tenant.respond = lambda request: (second if request.tool_results else first)(request)
    command = [*AGENTS_RUN, "swarm", tenant.file, "--run", tenant.run]
    with subprocess.Popen(command, env=tenant.env, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as runner:
        try:
            await reached(hold)
        finally:
            runner.kill()
    # Nothing but the log now says that the call was a source.
    tenant.file.write_text(tenant.file.read_text().replace("sources", "approve"))

    await tenant.go()

    assert await tenant.calls() == [("fetch", None), ("send", "permission_denied")]
    await tenant.verify(tenant.run)


def test_check_warns_of_a_rule_that_guards_nothing(tenant):
    tenant.swarm(after_untrusted={"deny": ["sned", "workspace"]}, agents={"a": agent("workspace")})

    first, second = tenant.json("check", tenant.file, program="agents_run")["warnings"]

    assert "Did you mean 'send'" in first and "Name its tools" in second

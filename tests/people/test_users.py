"""What a person does is logged under their name, and their role says what they may do."""

import asyncio
import io
import json
import subprocess

import pytest

from agents_tool.exporting import write_export
from felix_agents import connect
from felix_broker.core.users import LEAST_ROLE, _check_user, name_from
from felix_broker.service.hosting.commands import OPERATIONS
from felix_broker.wire.tokens import expiry_s
from tests.people.team import refusal_of
from tests.services.desk import AGENTS_RUN, ECHO, refusal
from tests.viewer.results import case, keep, result


async def test_an_approval_has_the_name_of_whoever_gave_it_in_every_run(team):
    token = await team.user("alice")
    await team.owner.run_create("later")

    for run in ("review", "later"):
        team.operator = await team.enter(team.desk.token, run)
        _, runtime = await team.agent("clerk")
        asked = await runtime.approval_ask("once", "{}", tool="refund")
        decided = await (await team.enter(token, run)).approval_decide(asked.id, "approve")

        assert (await runtime.approval_get(asked.id)).decided_by == decided["decided_by"] == "alice"
        assert [each["by"] for each in await team.records("approval_decided", run)] == ["alice"]
        assert [each["name"] for each in await team.operator.agent_list()] == ["clerk"]
        await team.desk.verify(run)


async def test_looking_leaves_no_trace_and_a_viewers_attempt_to_write_does(team):
    vera, before = await team.enter(await team.user("vera", "viewer")), await team.records()

    assert (await vera.run_show())["offset"] == len(before) and (await vera.status())["role"] == "viewer"
    assert [each async for each in vera.log()] == await team.records() == before

    assert (await refusal_of(vera.board_put("plan", "Mine."))).code == "denied"
    assert [(each["by"], each["action"]) for each in await team.records("refused")] == [("vera", "board.write")]


async def test_a_persons_rights_are_their_tokens_whatever_they_were_on_entering(team):
    await refusal_of((await team.enter(await team.user("sam", "viewer"))).board_put("a", "1"))
    await team.owner.user_revoke("sam")
    await (await team.enter(await team.user("sam", "operator"))).board_put("a", "1")
    await team.owner.user_revoke("sam")

    sam = await team.enter(await team.user("sam", "viewer"))

    assert (await refusal_of(sam.board_put("b", "2"))).code == "denied"
    for change in (team.operator.grant_add("sam", "board.write"), team.operator.agent_rotate("sam")):
        assert "is a person" in (await refusal_of(change)).message


async def test_a_person_and_an_agent_never_share_a_name(team):
    agent, _ = await team.agent("coder", "operator")
    await (await team.enter(await team.user("coder"))).board_put("mine", "A person's.")
    await (await team.enter(await team.user("alice"))).board_put("hers", "Another's.")
    await agent.board_put("its", "An agent's.")

    entries = {each.key: (each.author, each.by_operator) for each in await team.operator.board_list()}

    assert entries == {"mine": ("coder-person", True), "hers": ("alice", True), "its": ("coder", False)}
    assert "name of a person" in (await refusal_of(team.operator.agent_add("alice", "worker"))).message


async def test_any_operator_reads_and_answers_what_an_agent_asks_of_the_operator(team):
    agent, _ = await team.agent("clerk")
    alice, vera = await team.enter(await team.user("alice")), await team.enter(await team.user("vera", "viewer"))
    waiting = asyncio.create_task(alice.message_read(wait_s=60))
    asking = asyncio.create_task(agent.message_ask("operator", "Which shelf?", wait_s=60))

    [question] = await waiting
    assert await vera.message_read() == []
    assert [[need["may"] for need in (await each.call("need_list"))["needs"]] for each in (alice, vera)] == [
        [True],
        [False],
    ]
    await alice.message_send("clerk", "The top one.", reply_to=question.id)
    await alice.message_mark_read(question.id)

    assert ((await asking).reply.sender, (await asking).reply.body) == ("alice", "The top one.")
    assert await alice.message_read() == await team.operator.message_read() == []
    await agent.message_send("alice", "Thanks.")
    assert [each.body for each in await alice.message_read()] == ["Thanks."]
    await team.desk.verify("review")


async def test_a_run_with_people_in_it_can_be_read_after_its_end_and_imported(team):
    alice = await team.enter(await team.user("alice"))
    await alice.task_post([{"id": "a", "title": "A"}])
    await alice.run_end()
    bob = await team.enter(await team.user("bob"))

    assert (await bob.run_show())["people"] == ["alice"]
    assert (await refusal_of(bob.board_put("late", "No."))).code == "run_ended"
    await write_export(team.owner, "review", export := io.BytesIO())
    await team.owner.run_import("copy", export)
    assert [each["by"] for each in await team.records("task_posted", "copy")] == ["alice"]


@pytest.mark.slow
async def test_an_operator_runs_and_forks_a_swarm_from_their_own_machine(team):
    laptop = team.laptop("alice")
    signed_in = await team.tool(laptop, "login", "--with-token", input=f"\ufeff{await team.user('alice')}\r\n")
    file = team.desk.write("echo", {"work.py": ECHO}, agents={"a": {"function": "work.py:work"}})

    def agents_run(*arguments):
        done = subprocess.run([*AGENTS_RUN, *map(str, arguments), "--json"], env=laptop, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    ran = await asyncio.to_thread(agents_run, "swarm", file, "--input", "Hello.", "--run", "hers")
    [posted] = await team.records("task_posted", "hers")
    forked = await asyncio.to_thread(agents_run, "fork", "hers", "--at", posted["offset"])

    assert (signed_in["user"], signed_in["role"], signed_in["tenant"]) == ("alice", "operator", team.tenant)
    assert (ran["output"], forked["output"], posted["by"]) == ("Hello.", "Hello.", "alice")
    assert "operator" not in {each["by"] for each in await team.records(run="hers")}
    assert (await team.tool(laptop, "user", "list"))["error"]["details"] == {"action": "user_list", "role": "admin"}
    assert "signed in to the tenant" in (await team.tool(laptop, "run", "list", "--tenant", "x"))["error"]["message"]
    assert "UTF-16" in (await team.tool(laptop, "login", "--with-token", input="e\0y\0J\0"))["error"]["message"]
    assert await team.tool(laptop, "logout") == {"signed_out": True}
    assert (await team.tool(laptop, "run", "list"))["error"]["code"] == "unavailable"


@pytest.mark.slow
async def test_every_command_that_only_reads_works_for_a_viewer(team):
    desk = team.desk
    await desk.deploy_function(name="echo")
    thread = (await desk.turn("echo", "Hi.", wait=False))["run"]
    await team.owner.memory_add("notes", "Alice's own.", caller="user-alice")
    await team.owner.dataset_put("cases", [{"id": "a", "input": "x"}])
    await keep(desk, result("nightly", [case("a")]))
    [kept] = await team.owner.eval_list()
    laptop = team.laptop("vera") | {"FELIX_TOKEN": await team.user("vera", "viewer")}
    commands = ["run list", "run report review", "approval list", "service show echo", f"thread show {thread}"]
    commands += ["memory search notes own", "memory list notes --caller user-alice", "dataset show cases"]
    commands += [f"eval show {kept['id']}", "schedule list", "policy show", "view review", "token list"]

    for command in commands:
        assert "error" not in await team.tool(laptop, *command.split()), command


async def test_a_persons_token_never_falls_back_to_the_owner_of_the_machine(team, stack):
    vera = await team.enter(await team.user("vera", "viewer"))
    await team.owner.run_create("other")

    done = await team.tool(stack.env | {"FELIX_TOKEN": vera.token}, "run", "end", "other", "--tenant", team.tenant)

    assert done["error"]["code"] == "denied" and not (await team.owner.run_list())[-1]["ended"]


async def test_nobody_makes_a_token_that_outranks_or_outlasts_their_own(team):
    alice = await team.admin(await team.user("alice", expires_s=600))
    await team.user("root", "admin")

    made = await alice.token_create(expires_s=86_400)
    tokens = [made["token"], await alice.operator_token("review"), (await alice.run_views("review"))["token"]]

    assert (made["user"], made["role"]) == ("alice", "operator")
    assert all(expiry_s(alice.token) - 5 < expiry_s(each) <= expiry_s(alice.token) for each in tokens)
    for attempt in (alice.token_create("root"), alice.user_add("eve", "admin"), alice.token_list("root")):
        assert (await refusal_of(attempt)).details["role"] == "admin"
    for sender in (alice, team.owner):
        forged = sender.call("user_sign_in", subject="0" * 64, claimed_name="root", role="admin", session_s=60)
        assert (await refusal_of(forged)).code == "denied"
        assert (await refusal_of(sender.call("audit_note", command="x", act={"by": "root"}))).code == "invalid"


async def test_a_service_demands_its_scopes_of_keys_users_and_jwts(team):
    desk, both = team.desk, ["orders:read", "orders:write"]
    await desk.deploy_function(name="orders", service={"scopes": both})
    have = [await desk.key(scopes=both), await team.user("ann", scopes=both), await team.user("root", "admin")]
    have.append(team.jwt("app-1", "caller", scope=" ".join(both)))
    lack = [await desk.key(scopes=both[:1]), await team.user("bob", scopes=both[:1])]
    lack.append(team.jwt("app-2", "caller", scp=both[:1]))

    for token in have:
        assert (await desk.post_turn("orders", "Hi.", token, wait=False)).status_code == 202
        assert [each["id"] for each in (await desk.request("GET", "/v1/models", token=token)).json()["data"]] == [
            "orders"
        ]
    for token in lack:
        response = await desk.post_turn("orders", "Hi.", token, wait=False)
        assert refusal(response) == (403, "denied") and 'scope="orders:write"' in response.headers["www-authenticate"]
    assert (await desk.request("GET", "/v1/models", token=lack[0])).json()["data"] == []
    claiming = (await team.admin(lack[1])).call(
        "turn_submit", service="orders", key="k", content=b"\x81\xa5input\xa1x", scopes=both
    )
    assert (await refusal_of(claiming)).details["scopes"] == ["orders:write"]


async def test_each_person_has_threads_of_their_own_and_a_caller_sees_no_others(team):
    desk = team.desk
    await desk.deploy_function(name="echo")
    tokens = [team.jwt("one", "caller"), team.jwt("One", "caller"), await team.user("alice")]

    runs = [(await desk.turn("echo", "Hi.", each, thread="same", wait=False))["run"] for each in tokens]

    assert len(set(runs)) == 3
    seen = [
        [(await desk.request("GET", f"/api/v1/threads/{run}", token=each)).status_code for run in runs]
        for each in tokens
    ]
    assert seen == [[200, 404, 404], [404, 200, 404], [200, 200, 200]]
    assert (await desk.request("POST", f"/api/v1/threads/{runs[0]}/turns/1/cancel", token=tokens[2])).is_success
    assert [each["by"] for each in await desk.records(runs[0], "turn_ended")] == ["alice"]
    async with connect(await (await team.admin(tokens[2])).operator_token(runs[1]), join=False) as alice:
        assert (await alice.status())["name"] == "alice"


async def test_a_tenant_is_held_to_its_rate_and_no_other_is(team, stack):
    busy = [stack.home.admin_token("busy"), team.jwt("app", "caller", tenant="busy")]

    answers = [await team.desk.request("GET", "/v1/models", token=busy[number % 2]) for number in range(8)]

    assert [each.status_code for each in answers[:5]] == [200] * 5
    assert refusal(answers[-1]) == (429, "rate_limited") and 1 <= int(answers[-1].headers["retry-after"]) <= 12
    assert {(await team.desk.request("GET", "/v1/models")).status_code for _ in range(8)} == {200}
    admins = [(await team.desk.request("GET", "/v1/models", token=busy[0])).status_code for _ in range(4)]
    assert (admins[0], admins[-1]) == (200, 429)


@pytest.mark.parametrize("name", ["operator", "felix-runner", "bob-person", "sub-1", "a.b", "x" * 33, ""])
async def test_a_name_that_could_be_taken_for_anothers_is_refused(team, name):
    assert (await refusal_of(team.user(name))).details["field"] == "name"


@pytest.mark.parametrize(
    "claim", ["Zoë.O'Neil@example.org", "operator", "felix", "sub", "a-person", "山田", "x" * 300, "-"]
)
def test_whatever_a_provider_calls_somebody_gives_a_name_that_is_allowed(claim):
    for name in (name_from(claim), f"{name_from(claim)}-4999"):
        assert _check_user(name) and name.isascii() and name.replace("-", "").replace("_", "").isalnum()


async def test_every_command_that_has_a_role_exists(team):
    for op in LEAST_ROLE.keys() - OPERATIONS.keys():
        assert "no admin command" not in (await refusal_of(team.owner.call(op, nonsense=1))).message

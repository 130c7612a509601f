import pytest

from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.roles import OPERATOR, ROLES
from felix_broker.core.rules import RULES

EVERYONE = set(ROLES)
MEMBERS = {"worker", "planner", "operator"}
WORKERS = {"worker", "operator"}
PLANNERS = {"planner", "operator"}
READERS = {"viewer", "operator"}
OPERATORS = {"operator"}
AGENT, RUNTIME, BOTH = {"agent"}, {"runtime"}, {"agent", "runtime"}

# Who may send each command, with which token, and arguments with which it succeeds. An argument named in `prepare`
# is replaced by the id of that thing.
GUARDED = {"guard": "pii", "on": "input", "action": "masked", "reason": "A card.", "digest": "0" * 64}
ROWS = {
    "agent_add": (OPERATORS, AGENT, {"name": "new", "role": "operator"}),
    "agent_list": (EVERYONE, AGENT, {}),
    "agent_revoke": (OPERATORS, AGENT, {"name": "other"}),
    "agent_rotate": (OPERATORS, AGENT, {"name": "other"}),
    "agent_runtime": (OPERATORS, AGENT, {"credential": "a credential"}),
    "approval_ask": (MEMBERS, RUNTIME, {"key": "k"}),
    "approval_decide": (OPERATORS, AGENT, {"approval": "an approval", "answer": "yes"}),
    "approval_get": (EVERYONE, BOTH, {"approval": "an approval"}),
    "approval_list": (EVERYONE, AGENT, {}),
    "artifact_get": (EVERYONE, BOTH, {"ref": "0" * 64}),
    "artifact_put": (MEMBERS, BOTH, {"ref": "1" * 64, "size": 1, "offset": 0, "data": b"x"}),
    "board_delete": (MEMBERS, AGENT, {"key": "shared/a", "version": 0}),
    "board_get": (EVERYONE, AGENT, {"key": "plan/a"}),
    "board_list": (EVERYONE, AGENT, {}),
    "board_put": (MEMBERS, AGENT, {"key": "shared/a"}),
    "budget_get": (EVERYONE, BOTH, {}),
    "budget_list": (EVERYONE, AGENT, {}),
    "budget_set": (OPERATORS, AGENT, {"agent": "me", "microusd": 9}),
    "claim_check": (WORKERS, AGENT, {"task": "mine"}),
    "confirm": (EVERYONE, AGENT, {}),
    "grant_add": (OPERATORS, AGENT, {"name": "me", "action": "run.manage"}),
    "grant_list": (READERS, AGENT, {}),
    "grant_remove": (OPERATORS, AGENT, {"name": "other", "action": "task.claim"}),
    "heartbeat": (EVERYONE, AGENT, {}),
    "invite_add": (OPERATORS, AGENT, {"role": "operator"}),
    "invite_list": (OPERATORS, AGENT, {}),
    "invite_redeem": (OPERATORS, AGENT, {"invite": "an invite", "slot": "0" * 64}),
    "invite_revoke": (OPERATORS, AGENT, {"invite": "an invite"}),
    "join": (EVERYONE, AGENT, {}),
    "lease_break": (OPERATORS, AGENT, {"fence": "a lease"}),
    "lease_check": (EVERYONE, AGENT, {"paths": "a"}),
    "lease_list": (EVERYONE, AGENT, {}),
    "lease_release": (EVERYONE, AGENT, {}),
    "lease_take": (MEMBERS, AGENT, {"keys": "a"}),
    "leave": (EVERYONE, AGENT, {}),
    "log_read": (READERS, AGENT, {}),
    "need_list": (READERS, AGENT, {}),
    "message_asked": (EVERYONE, AGENT, {}),
    "message_mark_read": (EVERYONE, AGENT, {}),
    "message_read": (EVERYONE, AGENT, {}),
    "message_reply": (MEMBERS, AGENT, {"message": "a question"}),
    "message_send": (MEMBERS, AGENT, {"to": "other"}),
    "model_call_log": (MEMBERS, RUNTIME, {"reservation": "a reservation", "model": "m"}),
    "run_end": (OPERATORS, AGENT, {}),
    "run_show": (EVERYONE, AGENT, {}),
    "sandbox_connect": (set(), BOTH, {"host": "example.org:443", "reason": "It is not listed."}),
    "backlog_change": (set(), BOTH, {"path": "tests/test_till.py", "reason": "It is protected."}),
    "spend_hold": (EVERYONE, RUNTIME, {"reservations": []}),
    "spend_reserve": (MEMBERS, RUNTIME, {"microusd": 1}),
    "spend_settle": (MEMBERS, RUNTIME, {"reservation": "a reservation"}),
    "status": (EVERYONE, BOTH, {}),
    "task_cancel": (PLANNERS, AGENT, {"task": "free"}),
    "task_claim": (WORKERS, AGENT, {}),
    "task_complete": (WORKERS, AGENT, {"task": "mine"}),
    "task_complete_many": (WORKERS, AGENT, {"results": [{"task": "mine"}]}),
    "task_dependencies": (WORKERS, AGENT, {"task": "mine"}),
    "task_extend": (WORKERS, AGENT, {"task": "mine"}),
    "task_fail": (WORKERS, AGENT, {"task": "mine"}),
    "task_list": (EVERYONE, AGENT, {}),
    "task_post": (PLANNERS, AGENT, {"tasks": [{"title": "x"}]}),
    "task_redo": (PLANNERS, AGENT, {"task": "done"}),
    "task_release": (WORKERS, AGENT, {"task": "mine"}),
    "task_requeue": (PLANNERS, AGENT, {"task": "cancelled"}),
    "task_mark": (WORKERS, RUNTIME, {"task": "mine", "source": "web_fetch"}),
    "task_mark_get": (EVERYONE, RUNTIME, {"task": "mine"}),
    "policy_note": (WORKERS, RUNTIME, {"serial": 1}),
    "guard_note": (MEMBERS, RUNTIME, {"task": "mine", **GUARDED}),
    "guard_verdicts": (MEMBERS, RUNTIME, {"digests": []}),
    "task_steps": (WORKERS, RUNTIME, {"task": "mine"}),
    "task_update": (PLANNERS, AGENT, {"task": "free", "body": "more"}),
    "task_wait": (EVERYONE, AGENT, {}),
    "tool_call_log": (MEMBERS, RUNTIME, {"tool": "read"}),
}


def prepare(swarm, role):
    """An agent `me` with a claim, a question and a reservation. Where its role can have none, they are another's."""
    swarm.add("me", role)
    swarm.join("me")
    lease = swarm.take("other", "theirs")
    for task in ("mine", "free", "cancelled", "done"):
        swarm.post(task)
    swarm.complete(swarm.claim("other", task="done"))
    swarm.cancel("cancelled")
    swarm.claim("me" if role in WORKERS else "other", task="mine")
    swarm.store("0" * 64, "text")
    member = "me" if role in MEMBERS else "other"
    return {
        "a credential": next(key for key, each in swarm.state.credentials.items() if each.agent == "other"),
        "an invite": swarm.must(OPERATOR, "invite_add", role="worker")["invite"],
        "an approval": swarm.must("other", "approval_ask", token="runtime", key="theirs")["id"],
        "a lease": lease["fence"],
        "a question": swarm.must(member, "message_send", to=OPERATOR, ask=True)["id"],
        "a reservation": swarm.must(member, "spend_reserve", token="runtime")["id"],
    }


def test_every_command_has_a_row():
    in_threads = {"turn_cancel", "turn_delta", "turn_finish", "turn_follow", "turn_list"}  # test_turns.py has these
    on_spaces = {"memory_remember", "memory_recall", "memory_forget"}  # no role has them; see tests/memory

    assert ROWS.keys() | in_threads | on_spaces == RULES.keys()


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("op", ROWS)
def test_a_command_works_for_its_roles_and_token_and_is_otherwise_refused_on_the_log(swarm, op, role):
    roles, tokens, arguments = ROWS[op]
    ids = prepare(swarm, role)
    arguments = {name: ids.get(str(value), value) for name, value in arguments.items()}

    for token in sorted(BOTH, key=tokens.__contains__):
        offset = swarm.state.offset
        answer = swarm.send_raw("me", op, arguments, token=token)
        logged = [(each["kind"], each["by"], each.get("command")) for each in swarm.log[offset:]]
        if role in roles and token in tokens:
            assert isinstance(answer, dict), answer
            assert not logged or role != "viewer" or op == "leave"
        elif op == "message_reply" and token in tokens:
            assert (answer.code, logged) == ("not_found", [])
        else:
            assert (answer.code, logged) == ("denied", [("refused", "me", op)])


def allowed(answer):
    assert not isinstance(answer, Refused) or answer.code == "denied", answer
    return isinstance(answer, dict)


@pytest.mark.parametrize(
    ("key", "roles"),
    [
        ("agents/me/notes", MEMBERS),
        ("shared/a/b", MEMBERS),
        ("plan/x", PLANNERS),
        *[(key, OPERATORS) for key in ("agents/me2/notes", "agents/*/notes", "**", "sharedx/a", "Plan/x", "/shared/a")],
    ],
)
def test_each_role_writes_only_its_part_of_the_board(swarm, key, roles):
    for role in ROLES:
        swarm.add(name := f"a-{role}", role)
        answer = swarm.send(name, "board_delete", key=key.replace("/me", f"/{name}"), version=0)
        assert allowed(answer) == (role in roles)


def test_a_grant_applies_to_the_next_command_and_outlasts_a_restart(swarm):
    swarm.add("w1")
    grant = {"name": "w1", "action": "board.write", "pattern": "plan/*.md"}
    swarm.must(OPERATOR, "grant_add", **grant)
    swarm.must(OPERATOR, "grant_add", **grant)
    swarm.restart()

    assert [allowed(swarm.send("w1", "board_put", key=key)) for key in ("plan/a.md", "plan/a.py")] == [True, False]
    swarm.must(OPERATOR, "grant_remove", **grant)
    assert not allowed(swarm.send("w1", "board_put", key="plan/b.md"))
    assert swarm.log[-1].items() >= {"by": "w1", "action": "board.write", "resource": "plan/b.md"}.items()


@pytest.mark.parametrize(
    ("op", "grant", "hint"),
    [
        ("grant_add", {"action": "board.writ"}, "'board.write'?"),
        ("grant_add", {"action": "log.read", "pattern": "a"}, "takes none"),
        ("grant_add", {"action": "lease.take", "pattern": "../a"}, "pattern: "),
        ("grant_remove", {"action": "board.write", "pattern": "shared/a"}, "only allow"),
        ("grant_remove", {"action": "run.manage", "name": OPERATOR}, "cannot be changed"),
    ],
)
def test_a_grant_that_could_not_work_is_refused(swarm, op, grant, hint):
    swarm.add("w1")

    assert hint in swarm.send_raw(OPERATOR, op, {"name": "w1"} | grant).message


@pytest.mark.parametrize("pattern", ["src/**", "src", "SRC/", "./src/**"])
def test_a_lease_must_lie_wholly_inside_a_granted_pattern(swarm, pattern):
    swarm.grant("w1", "lease.take", pattern, "docs/*.md")
    inside = ["src", "Src/a.py", "src/**/*.py", "docs/a.md", "docs/*.md"]
    outside = ["**", "*", "s*/a.py", "src/../a", "src2", "docs", "docs/*", "docs/**/*.md"]

    assert [key for key in inside + outside if allowed(swarm.take("w1", key))] == inside
    assert not allowed(swarm.take("w1", "src/b.py", "other"))


def test_a_task_cannot_carry_leases_that_its_poster_may_not_take(swarm):
    swarm.add("lead", "planner")
    swarm.grant("lead", "lease.take", "docs")

    assert not allowed(swarm.send("lead", "task_post", tasks=[{"title": "x", "leases": "src"}]))


def test_grants_on_names_narrow_queues_and_recipients(swarm):
    swarm.add("lead", "planner")
    swarm.add("w2")
    swarm.grant("w1", "task.claim", "Review*")
    swarm.grant("w1", "message.send", "lead")
    swarm.post("a")
    swarm.post("b", queue="reviews")

    assert swarm.claim("w1").task == "b"
    assert not allowed(swarm.send("w1", "task_claim", task="a"))
    addresses = ["lead", "role:planner", "w2", "*"]
    assert [to for to in addresses if allowed(swarm.send("w1", "message_send", to=to))] == addresses[:2]


def test_taking_away_a_grant_ends_the_waits_that_needed_it(swarm):
    swarm.add("w1")
    waiting = swarm.park("w1", "board_get", key="plan/x")
    swarm.grant("w1", "board.read", "shared/**")

    assert not allowed(waiting.answer)


@pytest.mark.parametrize("op", ["agent_revoke", "agent_rotate"])
def test_revoking_or_rotating_voids_both_tokens_and_frees_what_was_held(swarm, op):
    swarm.take("w1", "a")
    waiting, old = swarm.park("w1", "message_read"), swarm.tokens["w1"]
    swarm.must(OPERATOR, op, name="w1")
    swarm.restart()
    swarm.tokens["old"] = old

    assert not allowed(waiting.answer)
    assert not any(allowed(swarm.send("old", "status", token=token)) for token in old)
    assert [record["by"] for record in swarm.records("refused")] == ["w1"] * 3
    assert swarm.leased == []


def test_a_new_token_keeps_the_agents_mail_grants_and_spend(swarm):
    swarm.grant("w1", "board.write", "mine")
    swarm.must(OPERATOR, "message_send", to="w1")
    reservation = swarm.must("w1", "spend_reserve", token="runtime", microusd=5)["id"]
    swarm.must(OPERATOR, "agent_revoke", name="w1")
    swarm.must(OPERATOR, "agent_rotate", name="w1")
    swarm.must("w1", "spend_settle", token="runtime", reservation=reservation)
    status = swarm.must("w1", "status")

    assert (status["unread"], status["grants"]["board.write"], status["budget"]["spent_microusd"]) == (1, ["mine"], 5)


def test_beyond_ten_a_second_an_agents_refusals_are_counted_into_one_record(swarm):
    swarm.add("w1")
    swarm.add("w2")
    assert not any(allowed(swarm.send(who, "run_end")) for who in ["w1"] * 25 + ["w2"])
    swarm.jump(999)
    swarm.send("w1", "run_end")
    swarm.jump(1)
    swarm.send("w1", "run_end")
    swarm.jump(1_000)

    logged = [(record["by"], record.get("count")) for record in swarm.records("refused")]
    assert logged == [("w1", None)] * 10 + [("w2", None), ("w1", 16), ("w1", None)]


def test_refusals_in_a_runs_last_second_are_counted_too(swarm):
    swarm.add("w1")
    for _ in range(12):
        swarm.send("w1", "run_end")
    swarm.must(OPERATOR, "run_end")

    assert sum(record.get("count", 1) for record in swarm.records("refused")) == 12


def test_a_refusal_of_a_void_token_does_not_copy_a_long_command_into_the_log(swarm):
    swarm.add("w1")
    swarm.must(OPERATOR, "agent_revoke", name="w1")
    swarm.send("w1", "x" * 100_000)

    assert swarm.log[-1]["command"] == "x" * limits.NAME_CHARS

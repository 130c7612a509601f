"""Random uses of the board, leases, mail, budgets and grants, with calls that wait among them."""

from functools import partial

from felix_broker.core.roles import OPERATOR
from tests.core.moves import KEYS, QUEUES, WORKERS, attempt, move, some_task

ENTRIES = ("shared/a", "shared/b", "agents/w1/notes", "plan/x")


def recent(swarm, rng, kind):
    return rng.choice(swarm.records(kind)[-4:] or [{"offset": 1, "by": "w1", "recipients": ["w2"]}])


@move(8)
def write_to_the_board(swarm, rng):
    key = rng.choice([*ENTRIES, *swarm.state.board_keys * 3])
    version = attempt(swarm, OPERATOR, "board_get", {"key": key})["version"]
    op = rng.choice(["board_put", "board_put", "board_delete"])
    attempt(swarm, rng.choice([*WORKERS, "lead"]), op, {"key": key, "version": rng.choice([version, version, 0, 1])})


@move(12)
def take_a_lease(swarm, rng, agents=WORKERS):
    take = rng.choice([swarm.take, swarm.queue_for, swarm.queue_for])
    take(rng.choice(agents), *rng.sample(KEYS, rng.choice([1, 1, 2])), shared=rng.random() < 0.25)


@move(10)
def release_leases(swarm, rng, agents=WORKERS):
    if swarm.state.leases:
        lease = rng.choice(list(swarm.state.leases.values()))
        which = rng.choice([{}, {"fence": lease.fence}, {"keys": lease.keys[:1]}, {"keys": lease.keys[:1]}])
        attempt(swarm, rng.choice([lease.agent] * 20 + [*agents]), "lease_release", which)


@move(2)
def stop_waiting(swarm, rng, agents=WORKERS):
    if jobs := [job for job in swarm.waits.jobs.values() if job.reply_to in agents]:
        swarm.abandon(rng.choice(jobs))


LEASE_MOVES = {take_a_lease: 10, release_leases: 7, stop_waiting: 1}


@move(1)
def break_a_lease(swarm, rng):
    attempt(swarm, OPERATOR, "lease_break", {"fence": recent(swarm, rng, "lease_taken")["offset"]})


@move(6)
def send_mail(swarm, rng):
    earlier = recent(swarm, rng, "message_sent")
    if rng.random() < 0.4:
        who, fields = rng.choice(earlier["recipients"]), {"to": earlier["by"], "reply_to": earlier["offset"]}
    else:
        who, fields = rng.choice([*WORKERS, "lead"]), {"to": rng.choice([*WORKERS, "*", "role:planner", "nobody"])}
    attempt(swarm, who, "message_send", fields | {"body": "hello", "ask": rng.random() < 0.5})


@move(4)
def read_mail(swarm, rng):
    who, message = rng.choice(WORKERS), recent(swarm, rng, "message_sent")["offset"]
    page = attempt(swarm, who, "message_read", {"limit": 2, "after": rng.choice([None, 0, message])})
    if isinstance(page, dict):
        attempt(swarm, who, "message_mark_read", rng.choice([{"through": page["cursor"]}, {"message": message}]))


@move(8)
def reserve(swarm, rng):
    amounts = {"microusd": rng.choice([0, 20, 50]), "tokens": rng.choice([0, 30]), "timeout_s": rng.choice([3, 600])}
    task = rng.choice([None, some_task(swarm, rng)])
    amounts |= rng.choice([{}, {}, {"claimed": True, "hold_s": 8}])
    swarm.park(rng.choice(WORKERS), "spend_reserve", token="runtime", wait_s=rng.choice([0, 60]), task=task, **amounts)


@move(6)
def settle(swarm, rng):
    reserved = recent(swarm, rng, "spend_reserved")
    cost = {"reservation": reserved["offset"], "microusd": rng.choice([None, 0, 5, 70])}
    attempt(swarm, rng.choice([reserved["by"]] * 9 + [*WORKERS]), "spend_settle", cost, token="runtime")


@move(3)
def set_a_budget(swarm, rng):
    budget = rng.choice([{}, {}, {"agent": rng.choice(WORKERS)}, {"task": some_task(swarm, rng)}])
    limit = rng.choice([{"microusd": rng.choice([60, 120, 400])}, {"tokens": 100}, {"unlimited": True}])
    attempt(swarm, OPERATOR, "budget_set", budget | limit)


@move(2)
def change_a_grant(swarm, rng):
    action, pattern = rng.choice(
        [("board.write", "plan/**"), ("board.write", "shared/**"), ("lease.take", "**"), ("lease.take", "d")]
    )
    grant = {"name": rng.choice(WORKERS), "action": action, "pattern": pattern}
    attempt(swarm, OPERATOR, rng.choice(["grant_add", "grant_remove"]), grant)


@move(8)
def wait_for_something(swarm, rng):
    who, key, sent = rng.choice(WORKERS), rng.choice(ENTRIES), recent(swarm, rng, "message_sent")
    who, op, arguments = rng.choice(
        [
            (who, "board_get", {"key": key, "after_version": swarm.state.board.get(key, [0])[0]}),
            (who, "message_read", {"after": rng.choice([None, sent["offset"]])}),
            (sent["by"], "message_reply", {"message": sent["offset"]}),
            (who, "task_claim", {"queue": rng.choice([None, *QUEUES]), "until_idle": rng.random() < 0.5}),
            (who, "task_claim", {"task": some_task(swarm, rng)}),
            ("lead", "task_wait", {"tasks": rng.choice([None, [some_task(swarm, rng)]])}),
            (OPERATOR, "log_read", {"start": swarm.state.offset + 1}),
        ]
    )
    swarm.park(who, op, wait_s=rng.choice([2, 3_600]), **arguments)


@move(2)
def list_something(swarm, rng):
    attempt(swarm, OPERATOR, rng.choice(["board_list", "lease_list", "budget_list", "grant_list"]), {})
    attempt(swarm, rng.choice(WORKERS), "lease_check", {"paths": ["a/b", "d/x.py"]})


@move(2)
def use_an_invite(swarm, rng):
    if not swarm.state.invites or rng.random() < 0.2:
        attempt(swarm, OPERATOR, "invite_add", {"role": "worker", "max_agents": 2, "budget_microusd": 50})
    elif rng.random() < 0.2:
        attempt(swarm, OPERATOR, "invite_revoke", {"invite": rng.choice(list(swarm.state.invites))})
    else:
        slot = {"invite": rng.choice(list(swarm.state.invites)), "slot": rng.choice("abc") * 64}
        if isinstance(answer := attempt(swarm, OPERATOR, "invite_redeem", slot), dict):
            name = swarm.redeem(slot["invite"], slot["slot"][0])
            assert name == answer["name"]
            attempt(swarm, name, "spend_reserve", {"microusd": 30}, token="runtime")


@move(4)
def call_a_model_or_a_tool(swarm, rng):
    reserved, claimed = recent(swarm, rng, "spend_reserved"), recent(swarm, rng, "task_claimed")
    under = {"task": claimed.get("task"), "fence": claimed["offset"]}
    call = {"reservation": reserved["offset"], "model": "m", "microusd": rng.choice([None, 0])}
    call |= rng.choice([{}, {"microusd": 3, "estimate": True}])
    attempt(swarm, reserved["by"], "model_call_log", under | call, token="runtime")
    call = {"tool": "read", "code": rng.choice([None, "permission_denied"])}
    attempt(swarm, claimed["by"], "tool_call_log", under | call, token="runtime")


@move(1)
def guard_a_task(swarm, rng):
    claimed = recent(swarm, rng, "task_claimed")
    send = partial(attempt, swarm, claimed["by"], token="runtime")
    marking = {"task": claimed.get("task"), "source": "web_fetch", "reading": rng.choice([None, {"run": True}])}
    acted = {"guard": "pii", "on": "input", "action": "masked", "reason": "A card.", "digest": rng.choice("01") * 64}
    send("task_mark", marking)
    send("guard_note", {"task": claimed.get("task"), **acted})
    send("policy_note", {"serial": rng.randint(1, 2)})


@move(2)
def ask_a_person_or_decide(swarm, rng):
    attempt(swarm, rng.choice(WORKERS), "approval_ask", {"key": rng.choice("abcd"), "tool": "t"}, token="runtime")
    decision = {"approval": recent(swarm, rng, "approval_asked")["offset"], "answer": "approve"}
    attempt(swarm, rng.choice([OPERATOR, *WORKERS]), "approval_decide", decision)

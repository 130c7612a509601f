"""Random things that can happen to a run. To cover a new command, add a function marked `@move`.

A move takes the swarm and a seeded `random.Random`. It need not be legal: refusals are part of the test.
"""

from felix_broker.core.errors import Refused
from felix_broker.core.roles import OPERATOR
from felix_broker.core.rules import RULES
from tests.core.swarm import TTL_MS, Swarm

WORKERS = ("w1", "w2", "w3")
QUEUES = ("default", "review")
JUNK = (None, True, -1, 0, 1, 2**70, 1.5, float("nan"), "", " ", "w1", "t0", "\0", "\ud800", "é" * 3_000, b"x")
JUNK += ([], [None], ["t0"], [{}], [{"title": "x", "after": {}}], {}, {"a": {"b": 2**70}}, {1: 2})

KEYS = ("a", "b", "c", "d/x.py", "d/y.md", "d/*.py", "D", "*")
NOTES = {"refused", "task_duplicate", "agent_joined", "board_conflict", "lease_conflict"}

MOVES = {}


def move(weight):
    def register(function):
        MOVES[function] = weight
        return function

    return register


def new_swarm():
    swarm = Swarm()
    swarm.add("lead", "planner")
    for name in WORKERS:
        swarm.join(name)
    return swarm


def make_a_move(swarm, rng):
    rng.choices(list(MOVES), list(MOVES.values()))[0](swarm, rng)


def attempt(swarm, who, op, arguments, **options):
    """Sends a command, and checks that a refusal changed nothing but for the notes that are kept of it."""
    before = len(swarm.log)
    answer = swarm.send_raw(who, op, arguments, **options)
    if isinstance(answer, Refused):
        assert {record["kind"] for record in swarm.log[before:]} <= NOTES
        assert answer.message.endswith((".", "?"))
    return answer


def some_task(swarm, rng):
    return rng.choice([*swarm.state.tasks][-8:] or ["t0"])


@move(10)
def post(swarm, rng):
    known, tasks = [*swarm.state.tasks][-6:], []
    for number in range(len(swarm.state.tasks), len(swarm.state.tasks) + rng.randint(1, 3)):
        task = {
            "id": f"t{number}",
            "title": "work",
            "queue": rng.choice(QUEUES),
            "priority": rng.choice(["high", "normal", "low"]),
            "after": rng.choices(known, k=rng.choice([0, 0, 1, 2, 3])) if known else [],
            "max_attempts": rng.randint(1, 3),
            "timeout_s": rng.choice([2, 20, 3_600]),
            "leases": rng.sample(KEYS, rng.choice([0, 0, 1, 2])),
            "budget_microusd": rng.choice([None, None, 60]),
            "assignee": rng.choice([None] * 12 + [*WORKERS]),
        }
        tasks.append(task)
        known.append(task["id"])
    rng.shuffle(tasks)
    attempt(swarm, rng.choice(["lead"] * 9 + ["w1"]), "task_post", {"tasks": tasks})


@move(20)
def claim(swarm, rng):
    who = rng.choice(WORKERS)
    arguments = rng.choice([{}, {"limit": 3}, {"queue": rng.choice(QUEUES)}, {"task": some_task(swarm, rng)}])
    answer = attempt(swarm, who, "task_claim", arguments)
    if isinstance(answer, dict) and rng.random() < 0.85:
        fences = [claim["fence"] for claim in answer["claims"]]
        swarm.fences[who].update(fences)
        attempt(swarm, who, "confirm", {"fences": fences})


@move(25)
def report_on_a_claim_old_or_new(swarm, rng):
    if claims := swarm.records("task_claimed")[-5:]:
        claim = rng.choice(claims)
        op, arguments = rng.choice(
            [
                *[("task_complete", {"result": "done"})] * 3,
                *[("task_fail", {"reason": "no", "retry": retry}) for retry in (True, True, False)],
                ("task_release", {}),
                ("task_release", {"needs": {"microusd": 10_000}}),
                ("task_extend", {"seconds": 30}),
                ("claim_check", {}),
            ]
        )
        about = {"task": claim["task"], "fence": rng.choice([claim["offset"], None])}
        attempt(swarm, rng.choice([claim["by"]] * 9 + [*WORKERS]), op, about | arguments)


@move(5)
def complete_several_claims_old_or_new(swarm, rng):
    who = rng.choice(WORKERS)
    claims = [claim for claim in swarm.records("task_claimed")[-6:] if claim["by"] == who]
    results = [{"task": claim["task"], "fence": claim["offset"], "result": "done"} for claim in claims]
    attempt(swarm, who, "task_complete_many", {"results": results})


@move(4)
def cancel(swarm, rng):
    attempt(swarm, "lead", "task_cancel", {"task": some_task(swarm, rng)})


@move(8)
def requeue(swarm, rng):
    ended = [task.id for task in swarm.state.tasks.values() if task.status in ("dead", "cancelled")]
    attempt(swarm, "lead", "task_requeue", {"task": rng.choice([*ended, some_task(swarm, rng)])})


@move(10)
def update(swarm, rng):
    tasks = [some_task(swarm, rng) for _ in range(rng.randint(0, 3))]
    fields = {
        "title": "other work",
        "body": "more",
        rng.choice(["after", "add_after", "drop_after"]): tasks,
        "priority": rng.choice(["high", "low"]),
        "queue": rng.choice(QUEUES),
        "assignee": rng.choice([*WORKERS, "*", "*", "lead"]),
    }
    arguments = dict(rng.sample(sorted(fields.items()), rng.randint(1, 3)))
    attempt(swarm, "lead", "task_update", {"task": some_task(swarm, rng), **arguments})


@move(5)
def redo(swarm, rng):
    done = [task.id for task in swarm.state.tasks.values() if task.status == "done"]
    attempt(swarm, "lead", "task_redo", {"task": rng.choice([*done[-3:], some_task(swarm, rng)]), "body": "again"})


@move(3)
def read(swarm, rng):
    attempt(swarm, "lead", rng.choice(["task_list", "task_wait", "status", "run_show", "agent_list"]), {})


@move(10)
def let_time_pass(swarm, rng):
    swarm.advance(rng.choice([1, 1_000, 4_000, TTL_MS]), silent=rng.sample(WORKERS, rng.randint(0, 2)))


@move(2)
def step_the_clock(swarm, rng):
    swarm.jump(rng.choice([-5_000, TTL_MS, 4_000_000]))


@move(6)
def start_a_process(swarm, rng):
    swarm.join(rng.choice(WORKERS))


@move(1)
def leave(swarm, rng):
    attempt(swarm, rng.choice(WORKERS), "leave", {})


@move(1)
def change_a_token(swarm, rng):
    attempt(swarm, OPERATOR, rng.choice(["agent_revoke", *["agent_rotate"] * 3]), {"name": rng.choice(WORKERS)})


@move(2)
def restart_the_writer(swarm, rng):
    swarm.restart(rng.choice([0, 10 * TTL_MS]))


@move(0.1)
def end_the_run(swarm, rng):
    attempt(swarm, OPERATOR, "run_end", {})


@move(5)
def send_junk(swarm, rng):
    op = rng.choice(sorted(RULES.keys() - {"run_end"}))
    fields = list(RULES[op].model.model_fields)
    arguments = {field: rng.choice(JUNK) for field in rng.sample(fields, rng.randint(0, len(fields)))}
    attempt(swarm, rng.choice([OPERATOR, "w1"]), op, arguments if rng.random() < 0.9 else rng.choice(JUNK))

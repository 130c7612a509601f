"""What a real broker answers is what each method's return type says, key for key."""

import inspect
import socket
from contextlib import asynccontextmanager
from typing import get_args, get_type_hints

import pytest

from felix_agents import Admin, Agent, NewRun, Refused
from tests.services.desk import Desk
from tests.support.conformance import problems

LONG = "long " * 2_000
PLUMBING = {"open", "close", "call", "outlast_faults"}


class Checked:
    """A client whose every answer is held to its type."""

    def __init__(self, client, called):
        self._client, self._called = client, called

    def __getattr__(self, name):
        method = getattr(self._client, name)
        hint = get_type_hints(method)["return"]

        def check(answer, hint):
            assert problems(answer, hint, name) == []
            # An empty list shows nothing about the type of its items.
            if answer != []:
                self._called.add(name)
            return answer

        async def call(*arguments, **options):
            return check(await method(*arguments, **options), hint)

        async def collect(*arguments, **options):
            return check([each async for each in method(*arguments, **options)], list[get_args(hint)[0]])

        @asynccontextmanager
        async def enter(*arguments, **options):
            async with method(*arguments, **options) as value:
                yield check(value, get_args(hint)[0])

        return call if inspect.iscoroutinefunction(method) else collect if inspect.isasyncgenfunction(method) else enter


async def test_every_method_answers_as_its_type_says(run, tmp_path):
    called = set()
    operator, admin = Checked(run.operator, called), Checked(run.admin, called)
    tokens = await operator.agent_add("w1", "worker", budget_tokens=10_000)
    worker = Checked(await run.connect(tokens["token"]), called)
    runtime = Checked(await run.connect(tokens["runtime_token"], load_texts=False), called)
    other = Checked(await run.agent("w2"), called)

    await tasks(operator, worker)
    await sharing(operator, worker, other)
    await spending(operator, worker, runtime)
    await operating(operator)
    await administering(admin, run, tmp_path)
    with Desk.on(run.stack, tmp_path) as desk:
        async with desk.admin() as own:
            await hosting(Checked(own, called), desk)
            await remembering(Checked(own, called), desk, called)
            await evaluating(Checked(own, called), desk)
            await staffing(Checked(own, called))

    methods = {name for cls in (Agent, Admin) for name, _ in inspect.getmembers(cls, inspect.isfunction)}
    assert {name for name in methods if not name.startswith("_")} - PLUMBING == called


async def staffing(admin):
    await admin.user_add("alice", "operator", scopes=["orders"], expires_s=600)
    await admin.token_revoke((await admin.token_create("alice", note="Her laptop"))["id"])
    await admin.token_list()
    await admin.user_revoke("alice")
    await admin.user_list()
    await admin.audit_list()


async def tasks(operator, worker):
    await operator.task_post([{"id": name, "title": name, "meta": {"a": [1]}} for name in "abcde"])
    await operator.task_post([{"id": "last", "title": "Last", "after": "a", "leases": ["db:last"], "body": LONG}])
    await worker.task_claim(task="a")
    await worker.task_extend("a", 60, "halfway")
    await worker.task_release("a")
    await worker.task_complete(await worker.task_claim_or_why(task="a"), LONG)
    await worker.task_fail(await worker.task_claim(task="b"), LONG)
    await operator.task_cancel("b")
    await worker.task_fail(await worker.task_claim(task="c"), "Broken", retry=False)
    await worker.task_complete_many([(claim, "") for claim in await worker.task_claim_many(2, wait_s=30)])
    await worker.task_claim(task="last")
    await operator.task_requeue("c")
    await operator.task_update("c", body=LONG, after="d", assignee="w1")
    await operator.task_redo("e", LONG)
    await operator.task_list(tasks=["a", "b", "c", "e"])
    await operator.task_wait("a")
    await operator.all_tasks()


async def sharing(operator, worker, other):
    entry = await worker.board_put("shared/a", LONG)
    with pytest.raises(Refused):
        await other.board_put("shared/a", "stale")
    await worker.board_get("shared/a")
    await worker.board_list()
    await worker.board_delete("shared/a", entry.version)
    await worker.artifact_get(await worker.artifact_put("text"))
    lease = await worker.lease_take("db:users", reason="Migrating")
    async with worker.leased("db:orders"):
        assert len(await other.lease_check(["db:users", "db:orders", "db:last"])) == 3
        await worker.lease_release("db:orders")
    await worker.message_ask("w2", "Which?", wait_s=0)
    await other.message_ask("w1", "Why?", wait_s=0)
    assert (await worker.status()).keys() >= {"asked", "to_answer", "tasks"}
    [question] = await worker.message_read()
    await worker.message_send("w2", "Because", question.id)
    await worker.message_mark_read(question.id)
    await operator.lease_list()
    await operator.lease_break(lease.fence)


async def spending(operator, worker, runtime):
    await operator.budget_set(1_000_000)
    claim = await worker.task_claim(task="c")
    first, second = [await runtime.spend_reserve(10, 10, "c", hold_s=60) for _ in range(2)]
    await runtime.spend_hold([first.id])
    await runtime.spend_settle(first, 5, 5)
    await runtime.model_call_log(second.id, "m", prompt=LONG, response="r", claim=claim, microusd=1, meta={"turn": 1})
    await runtime.tool_call_log("t", arguments="{}", result=LONG, claim=claim, call="1", code="failed")
    assert len(await runtime.task_steps("c")) == 2
    await operator.budget_get(agent="w1")
    await operator.budget_list()
    approval = await runtime.approval_ask("key", "May I?", tool="t", task="c")
    await operator.approval_decide(approval.id, "approve", "Go on")
    await operator.approval_get(approval.id)
    await operator.approval_list()


async def operating(operator):
    invite = await operator.invite_add("worker")
    await operator.invite_list()
    await operator.invite_revoke(invite["invite"])
    await operator.grant_add("w1", "board.write", "docs/**")
    await operator.grant_list()
    await operator.grant_remove("w1", "board.write", "docs/**")
    await operator.agent_list()
    await operator.agent_rotate("w2")
    await operator.agent_revoke("w2")
    await operator.run_show()
    await operator.run_end()
    await operator.log()


async def administering(admin, run, tmp_path):
    await admin.run_create(f"{run.name}-new")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        receiver = await admin.notify_add(f"http://127.0.0.1:{closed.getsockname()[1]}", run=f"{run.name}-new")
        await admin.notify_test(receiver["id"])
    await admin.notify_list(f"{run.name}-new")
    await admin.notify_remove(receiver["id"])
    await admin.run_delete(f"{run.name}-new")
    await admin.run_verify(run.name)
    await admin.run_rebuild(run.name)
    await admin.run_views(run.name)
    await admin.operator_token(run.name)
    await admin.export_commits(run.name)
    stored = await run.record("artifact_stored")
    await admin.export_artifact(run.name, stored["ref"], stored["bytes"])
    run.stack.json("run", "export", run.name, tmp_path / "run.zip")
    with (tmp_path / "run.zip").open("rb") as export:
        await admin.run_import(f"{run.name}-copy", export)
    await admin.run_fork(run.name, 3, f"{run.name}-fork")
    await admin.run_list()


async def hosting(admin, desk):
    for canary in (None, 10):
        await desk.deploy_function(name="s", canary=canary, schedules=[{"name": "n", "cron": "@yearly", "input": "Go"}])
    await desk.runner()
    turn = await desk.until(await admin.schedule_run("s", "n"), "done")
    await admin.thread_list("s")
    await admin.thread_delete(turn["run"])
    for method in (admin.schedule_pause, admin.schedule_resume):
        await method("s", "n")
    await admin.key_create("k", services=["s"], rate=1)
    for method in (admin.schedule_list, admin.service_list, admin.key_list):
        await method()
    await admin.key_revoke("k")
    for action in ("show", "promote", "rollback", "pause", "resume", "delete"):
        await getattr(admin, f"service_{action}")("s")


async def remembering(admin, desk, called):
    await admin.run_create("r")
    await admin.memory_attach("r", "s")
    async with desk.operator("r") as client:
        operator = Checked(client, called)
        await operator.memory_remember("s", "a heron")
        await operator.memory_forget("s", (await operator.memory_recall("s", "heron"))[0]["id"])
        assert "spaces" in await operator.status() and "spaces" in await operator.run_show()
    await admin.memory_import("s", [{"text": "a kite", "caller": "admin"}])
    added = await admin.memory_add("s", "a wren")
    await admin.memory_search("s", "wren")
    for method in (admin.memory_list, admin.memory_export):
        await method("s")
    await admin.memory_spaces()
    await admin.memory_forget("s", added["id"])
    await admin.memory_detach("r", "s")
    await admin.memory_delete("s")
    for name in "ab":
        await admin.skill_disable(name)
    await admin.skill_restore("a")
    await admin.skill_list()


async def evaluating(admin, desk):
    await admin.dataset_put("d", [{"id": "a", "input": "Hi", "history": [{"role": "user", "text": "Hello"}]}])
    await admin.dataset_list()
    await admin.dataset_get("d")
    file = desk.write("echo", agents={"a": {"command": ["cat"], "sandbox": False}})
    second = desk.json("compare", file, file, "d", program="agents_run")["b"]["id"]
    await admin.eval_list()
    await admin.eval_get(second)
    await admin.eval_delete(second)
    await admin.dataset_delete("d")


def test_a_key_that_is_missing_undeclared_or_of_another_type_is_noticed():
    assert problems([{"run": 1, "extra": 2}], list[NewRun]) == [
        "it[] lacks 'run_id'",
        "it[] has the undeclared 'extra'",
        "it[]['run'] is 1, not <class 'str'>",
    ]

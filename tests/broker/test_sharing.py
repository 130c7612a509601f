"""Agents never overwrite each other, and mail reaches them."""

import asyncio
import json
import subprocess

import pytest

from felix_agents import Refused
from felix_broker.client.paths import lease_key
from tests.support.run import eventually, said

HOLDER = """
import asyncio, json
from felix_agents import connect

async def main():
    async with connect() as agent:
        await agent.task_claim()
        print(json.dumps((await agent.lease_take(["notes:a"], reason="editing")).fence))
        await asyncio.sleep(3600)

asyncio.run(main())
"""


async def test_a_killed_workers_task_and_lease_both_go_to_the_next(new_run):
    run = await new_run(ttl_s=3)
    await run.operator.task_post([{"id": "t", "title": "t"}])
    first, second = run.spawn(HOLDER, await run.token("a")), await run.agent("b")
    fence = await said(first)
    first.kill()

    claim, lease = await asyncio.gather(second.task_claim(wait_s=60), second.lease_take("notes:a", wait_s=60))

    assert (claim.task, claim.attempt) == ("t", 2)
    assert lease.fence > (await run.record("lease_lapsed", fence=fence, agent="a"))["offset"]


@pytest.mark.parametrize("pair", [("src/**", "src/app.rs"), ("src/*.py", "src/a*"), ("**/*", "docs/anything.md")])
async def test_overlapping_keys_are_refused_in_both_orders_and_the_holder_is_named(run, pair):
    holder, other = await run.agent("holder"), await run.agent("other")
    for held, asked in (pair, reversed(pair)):
        async with holder.leased([held], reason="refactoring"):
            with pytest.raises(Refused, match=r"held: .*holder holds .*refactoring") as refusal:
                await other.lease_take([asked])
        assert refusal.value.details["holder"] == "holder"


async def test_one_file_has_one_key_from_any_folder_and_worktree(run, tmp_path, monkeypatch):
    main, second = tmp_path / "main", tmp_path / "second"
    (main / "src").mkdir(parents=True)
    (main / "src/a.py").touch()
    (main / "link").symlink_to("src")
    for command in (
        "init",
        "add .",
        "-c user.name=t -c user.email=t@example.com commit -m t",
        "worktree add ../second",
    ):
        subprocess.run(["git", *command.split()], cwd=main, check=True, capture_output=True)
    holder, other = await run.agent("holder"), await run.agent("other")
    monkeypatch.chdir(main)
    await holder.lease_take(["src/a.py"])

    for folder, key in [
        (main, "./src/a.py"),
        (tmp_path, main / "src/a.py"),
        (main / "src", "a.py"),
        (second, "src/a.py"),
        (main, second / "src/a.py"),
        (main, "link/a.py"),
        (main, "SRC\\A.py"),
        (second / "src", "../src/*.py"),
    ]:
        monkeypatch.chdir(folder)
        with pytest.raises(Refused, match=r"holder holds 'src/a\.py'"):
            await other.lease_take([key])
    assert await other.lease_check(["b.py", "a.py"]) == [{"path": "src/a.py", "holder": "holder", "held": "src/a.py"}]
    assert await holder.lease_check(["a.py"]) == []


def test_outside_a_repository_keys_are_relative_to_the_current_folder(tmp_path):
    assert lease_key(str(tmp_path / "a/*.py"), tmp_path) == "a/*.py"
    assert lease_key("/elsewhere/b", tmp_path) == "/elsewhere/b"
    assert lease_key("db:users", tmp_path) == "db:users"


async def test_those_who_wait_for_a_lease_get_it_in_order_and_one_who_gives_up_holds_nobody_up(run):
    holder, *waiters = [await run.agent(f"a{n}") for n in range(5)]
    await holder.lease_take("doc:report")

    async def use(agent):
        async with agent.leased("doc:report", wait_s=60):
            pass

    calls = []
    for agent in waiters:
        calls.append(asyncio.create_task(use(agent)))
        await asyncio.sleep(0)
        await agent.status()
    calls.pop(1).cancel()
    await waiters[1].status()
    await holder.lease_release()
    await asyncio.gather(*calls)

    assert [record["by"] for record in await run.records("lease_taken")] == ["a0", "a1", "a3", "a4"]


async def test_a_holder_learns_that_its_lease_was_broken(new_run):
    run = await new_run(ttl_s=1)
    holder, lost = await run.agent("holder"), asyncio.Future()
    holder.session.on_lease_lost.append(lost.set_result)
    lease = await holder.lease_take("doc:a")

    await run.operator.lease_break(lease.fence)

    assert await lost == lease


async def test_ten_agents_each_add_twenty_items_to_one_entry_and_none_is_lost(run):
    async def add_items(agent):
        for n in range(20):
            current = vars(await agent.board_get("shared/list"))
            while True:
                items = [*json.loads(current["value"] or "[]"), f"{agent.name} added its item number {n}"]
                try:
                    await agent.board_put("shared/list", json.dumps(items), current["version"])
                    break
                except Refused as refusal:
                    assert refusal.code == "conflict"
                    current = refusal.details

    await asyncio.gather(*[add_items(await run.agent(f"w{n}")) for n in range(10)])

    entry = await run.operator.board_get("shared/list")
    assert len(set(json.loads(entry.value))) == 200
    assert len(entry.value) > 4_096, "the entry became an artifact on the way"
    assert await run.records("board_conflict")


async def test_a_reader_can_wait_for_an_entry_to_change(run):
    written = await run.operator.board_put("plan/a", "one")
    waiting = asyncio.create_task(run.operator.board_get("plan/a", written.version, wait_s=60))
    await asyncio.sleep(0)

    await run.operator.board_put("plan/a", "two", written.version)

    assert (await waiting).value == "two"


async def test_mail_shows_on_other_answers_and_stays_unread_until_its_cursor_comes_back(own_stack, new_run):
    run = await new_run(own_stack)
    sender, reader = await run.agent("a"), await run.agent("b")
    await sender.message_send("b", "hello")
    await reader.task_claim()
    assert reader.unread == 1
    first = await reader.message_read()
    await asyncio.to_thread(own_stack.kill_broker)
    await asyncio.to_thread(own_stack.start)

    assert await reader.message_read() == first
    assert [(each.sender, each.body) for each in first] == [("a", "hello")]
    assert await reader.message_read(first.cursor) == []
    assert reader.unread == 0


async def test_an_ask_returns_its_reply_and_a_late_one_lands_in_the_inbox(run):
    worker, planner = await run.agent("w"), await run.agent("p", "planner")
    unanswered = await worker.message_ask("role:planner", "slow?", wait_s=0.05)
    asking = asyncio.create_task(worker.message_ask("p", "quick?"))

    async def both_questions():
        return questions if len(questions := await planner.message_read()) == 2 else None

    for question in await eventually(both_questions, "both questions are in"):
        await planner.message_send(question.sender, f"re: {question.body}", reply_to=question.id)

    assert (unanswered.reply, (await asking).reply.body) == (None, "re: quick?")
    assert [(each.body, each.reply_to) for each in await worker.message_read()] == [("re: slow?", unanswered.id)]


async def test_a_worker_that_names_the_planner_is_still_itself(run):
    worker, other = await run.agent("w"), await run.agent("other")

    await worker.call("message_send", to="other", body="stop", sender="planner")
    with pytest.raises(Refused, match="denied"):
        await worker.board_put("plan/x", "mine")

    assert [each.sender for each in await other.message_read()] == ["w"]
    await run.record("message_sent", by="w", posing_as="planner")
    await run.record("refused", by="w", command="board_put", resource="plan/x")
    assert (await other.board_get("plan/x")).version == 0

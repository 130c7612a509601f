"""`run_swarm` and `start_swarm`."""

import asyncio
import itertools
import subprocess
import sys
import threading
import time

import anyio
import pytest

from agents_run.runner import events as events_module
from felix_agents import Refused, connect, run_swarm, start_swarm
from tests.models.rig import in_order
from tests.support.provider import Cut, Hold, Reply

GPT = {"model": "openai:gpt-4.1-mini"}
STORY = "Once upon a time there was a heron."


async def everything(swarm):
    return [event async for event in swarm.events()]


async def first(swarm, kind):
    return await anext(event async for event in swarm.events() if event.kind == kind)


def replies(events):
    deltas = [event for event in events if event.kind == "delta"]
    return ["".join(each.text for each in group) for _, group in itertools.groupby(deltas, lambda each: each.reply)]


async def test_a_swarm_gives_its_output_and_cost_and_prints_nothing(bench, capfd):
    bench.write(budget="1", agents={"a": GPT, "unbound": {"command": ["cat"]}})
    bench.provider(lambda _: Reply(STORY))

    result = await run_swarm(bench.file, input="Tell a story")

    assert (result.output, result.spent_tokens, result.spent_microusd) == (STORY, 110, 56)
    assert result.run.startswith("swarm-")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("model", [GPT, GPT | {"api": "responses"}, {"model": "anthropic:claude-haiku-4-5"}])
async def test_events_are_the_whole_log_in_order_with_each_tasks_text_inside_its_claim(bench, model):
    bench.write(agents={"a": model})
    bench.provider(lambda _: Reply(STORY, word_by_word=True))

    async with bench.start("Tell a story") as swarm:
        early, also_early = await asyncio.gather(everything(swarm), everything(swarm))
        result, late = await swarm.result(), await everything(swarm)

    kinds = [event.kind for event in early]
    assert early == also_early == late
    assert replies(early) == [result.output] == [STORY]
    assert {(event.task, event.agent) for event in early if event.kind == "delta"} == {("answer", "a")}
    assert "delta" not in kinds[: kinds.index("task_claimed")] + kinds[kinds.index("model_call") :]
    assert [event.record for event in early if event.record] == await bench.records()


async def test_text_arrives_before_the_reply_ends_and_a_cancel_keeps_the_run_resumable(bench):
    bench.write(agents={"a": GPT})
    hold = Hold(Reply(STORY, word_by_word=True), threading.Event())
    bench.provider(in_order(hold, Reply("Anew.")))

    async with bench.start("Tell a story") as swarm:
        assert STORY.startswith((await first(swarm, "delta")).text)
        await swarm.cancel()
        hold.event.set()
        kinds = [event.kind for event in await everything(swarm)]
        with pytest.raises(Refused, match="cancelled") as cancelled:
            await swarm.result()
        assert (await swarm.client.budget_get())["reserved_microusd"] == 0

    assert cancelled.value.details == {"run": bench.run}
    assert "task_released" in kinds and "task_done" not in kinds
    assert await bench.go() == "Anew."
    assert {each["attempt"] for each in await bench.records("task_claimed")} == {1}


@pytest.mark.parametrize("how", ["cancel", "leave", "raise"])
async def test_however_the_block_ends_early_its_command_is_stopped_and_its_task_handed_back(bench, how):
    bench.write(agents={"a": {"command": ["sleep", "100"]}})

    with pytest.raises(KeyError) if how == "raise" else pytest.MonkeyPatch.context():
        async with bench.start("Wait") as swarm:
            await first(swarm, "task_claimed")
            if how == "cancel":
                swarm.cancel()
            elif how == "raise":
                raise KeyError

    assert [each["task"] for each in await bench.records("task_released")] == ["answer"]


@pytest.mark.parametrize("streaming", [True, False])
async def test_under_anyios_cancellation_the_call_under_way_is_still_logged_and_settled(bench, streaming):
    bench.write(agents={"a": GPT})
    hold = Hold(Reply(STORY), threading.Event())
    bench.provider(lambda _: hold)

    async def stream():
        async with bench.start("Tell a story") as swarm:
            await everything(swarm)

    async with anyio.create_task_group() as group:
        group.start_soon(stream if streaming else bench.go)
        assert await asyncio.to_thread(hold.reached.wait, 90)
        group.cancel_scope.cancel()
    hold.event.set()

    assert [each["code"] for each in await bench.records("model_call")] == ["interrupted"]
    assert (await (await bench.operator()).budget_get())["reserved_microusd"] == 0


async def test_a_second_call_takes_a_run_over_and_the_first_is_told(bench):
    bench.write(agents={"a": {"command": ["sleep", "100"]}})

    async with bench.start("Hello") as swarm:
        await first(swarm, "task_claimed")
        async with bench.start() as successor:
            await first(successor, "task_claimed")
            with pytest.raises(Refused, match="by another process"):
                await swarm.result()


def test_trouble_prints_nothing_in_a_program_that_has_not_set_up_logging(bench):
    bench.write(agents={"a": {"command": ["sh", "-c", "mkdir tried && exit 1; cat"]}})
    program = f"import asyncio, felix_agents; asyncio.run(felix_agents.run_swarm({str(bench.file)!r}))"

    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


async def test_a_swarm_that_is_cancelled_before_it_begins_ends_its_events(bench):
    bench.write(agents={"a": {"command": ["cat"]}})

    async with bench.start("Hello") as swarm:
        swarm.cancel()
        assert "task_done" not in [event.kind for event in await everything(swarm)]

    assert await bench.go("Hello") == "Hello\n"


async def test_giving_up_on_the_result_leaves_the_swarm_at_work(bench):
    bench.write(agents={"a": {"command": ["sh", "-c", "until [ -e go ]; do sleep 0.05; done; cat"]}})

    async with bench.start("Hello") as swarm:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(swarm.result(), 0.01)
        bench.file.with_name("go").touch()

        assert (await swarm.result()).output == "Hello\n"


async def test_a_reply_that_is_cut_off_begins_again_under_a_new_number(bench):
    bench.write(agents={"a": GPT})
    bench.provider(in_order(Cut(Reply(STORY, word_by_word=True)), Reply(STORY)))

    async with bench.start("Tell a story") as swarm:
        broken, whole = replies(await everything(swarm))

    assert STORY.startswith(broken) and broken != whole == STORY


async def test_a_failure_that_nobody_asked_about_is_raised_at_the_end_of_the_block(bench):
    bench.write(budget="0.0001", agents={"a": GPT})
    provider = bench.provider(lambda _: Reply(STORY))

    with pytest.raises(Refused, match="budget_exhausted") as out:
        async with bench.start("Tell a story") as swarm:
            assert replies(await everything(swarm)) == []

    assert provider.requests == []
    assert out.value.details["run"] == bench.run
    assert out.value.__notes__ == [f"To resume, pass run={bench.run!r}."]


async def test_a_program_can_answer_a_question_that_was_asked_before_the_resume(bench):
    bench.write(agents={"a": GPT | {"tools": ["ask_user"]}})
    asking = Reply(calls=[("ask_user", {"question": "Which marsh?"})])
    bench.provider(lambda request: Reply(request.tool_results[0]) if request.turn else asking)
    async with bench.start("Count herons") as swarm:
        asked = await first(swarm, "approval_asked")

    async with bench.start() as swarm:
        assert await anext(swarm.events()) == asked
        await swarm.client.approval_decide(asked.record["offset"], "The north one")

        assert "The north one" in (await swarm.result()).output


async def test_a_reader_that_is_too_far_behind_is_told_and_the_swarm_is_not_harmed(bench, monkeypatch):
    monkeypatch.setattr(events_module, "EVENTS_KEPT", 3)
    bench.write(agents={"a": {"command": ["cat"]}})

    async with bench.start("Hello") as swarm:
        assert (await swarm.result()).output == "Hello\n"
        with pytest.raises(Refused, match="last 3 events"):
            await everything(swarm)


async def test_mistakes_are_raised_on_entering(bench, run):
    bench.write(agents={"a": {"command": ["cat"]}})
    worker = (await run.operator.agent_add("w", "worker"))["token"]
    mistakes = {
        "cannot be read": {"manifest": bench.file.with_name("absent.yaml")},
        "manifest: it must be the path": {"manifest": {"version": 1}},
        "input: it must be text, not dict": {"manifest": bench.file, "input": {"a": 1}},
        "takes an admin token, and this is another kind": {"manifest": bench.file, "token": worker},
    }

    for message, arguments in mistakes.items():
        with pytest.raises(Refused, match=message):
            await start_swarm(**arguments).__aenter__()


@pytest.mark.slow
async def test_two_swarms_start_one_local_broker_between_them(idle_stack, tmp_path, monkeypatch):
    idle_stack.start()  # so that the home remembers free ports
    idle_stack.stop()
    monkeypatch.setenv("FELIX_HOME", str(idle_stack.home.path))
    (file := tmp_path / "cat.yaml").write_text("version: 1\nagents: {a: {command: [cat]}}")

    results = await asyncio.gather(run_swarm(file, "one"), run_swarm(file, "two"))

    assert [result.output for result in results] == ["one\n", "two\n"]
    assert {each["run"] for each in idle_stack.json("run", "list")} == {result.run for result in results}


async def test_a_stall_of_this_process_is_not_taken_for_a_broker_that_is_down(run):
    token = (await run.operator.agent_add("w", "worker"))["token"]
    # As another swarm's slow import would, for longer than a first connection waits.
    asyncio.get_running_loop().call_soon(time.sleep, 1.5)

    async with connect(token, patience_s=1) as agent:
        assert (await agent.status())["name"] == "w"

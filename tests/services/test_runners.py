"""Runners that share turns, drain and die, and brokers that die under them."""

import asyncio
import os
import signal

import openai
import pytest

from tests.services.desk import reached, refusal, user
from tests.support.provider import Reply
from tests.support.waiting import until, until_gone

_SLOW = """
import asyncio, os
from pathlib import Path

async def work(claim):
    Path(claim.body, f"{os.getpid()}-{id(claim)}").touch()
    while not Path(claim.body, "go").exists():
        await asyncio.sleep(0.02)
    return str(os.getpid())
"""


async def begun(folder, count):
    await asyncio.to_thread(until, lambda: len(list(folder.iterdir())) >= count, f"{count} turns have begun")
    return [int(each.name.partition("-")[0]) for each in folder.iterdir()]


@pytest.fixture
def marks(tmp_path):
    (folder := tmp_path / "marks").mkdir()
    return folder


@pytest.mark.slow
async def test_runners_share_the_turns_and_none_takes_more_than_its_limit(own_desk, marks):
    service = await own_desk.deploy_function(_SLOW)
    turns = [await own_desk.turn(service, str(marks), wait=False) for _ in range(6)]
    await asyncio.gather(own_desk.runner("--jobs", 2), own_desk.runner("--jobs", 2))

    pids = await begun(marks, 4)
    statuses = [each["status"] for each in await own_desk.call("thread_list", service)]
    assert len(set(pids)) == 2 and sorted(statuses) == ["running"] * 4 + ["waiting"] * 2

    (marks / "go").touch()
    for turn in turns:
        await own_desk.until(turn, "done")


async def test_sigterm_lets_a_runner_finish_its_turn_and_take_no_other(own_desk, marks):
    service, runner = await own_desk.deploy_function(_SLOW), await own_desk.runner()
    first = await own_desk.turn(service, str(marks), wait=False)
    [pid] = await begun(marks, 1)

    runner.process.terminate()
    until(lambda: "Finishing" in runner.stderr, "the runner drains")
    await own_desk.runner()
    second = await own_desk.turn(service, str(marks), wait=False)
    await begun(marks, 2)
    (marks / "go").touch()

    outputs = [(await own_desk.until(turn, "done"))["output"] for turn in (first, second)]
    assert outputs[0] == str(pid) != outputs[1] and await asyncio.to_thread(runner.process.wait) == 0
    until_gone(pid)


@pytest.mark.slow
@pytest.mark.parametrize("again", ["the same", "other words"])
async def test_a_runner_that_dies_in_mid_stream_gives_the_whole_answer_or_an_error(own_desk, again):
    desk, text = own_desk, "one two three four five six seven eight"
    tools = {"tools.py": 'def look() -> str:\n    """Looks."""\n    return "Seen."\n'}
    await desk.deploy_model("support", tools, {"tools": ["tools.py:look"]}, budget=1)
    doomed, received = await desk.runner(), ""
    desk.respond = lambda _: Reply(text if again == "the same" else "Something else entirely.")
    hold = desk.hold(text)
    answering = desk.respond
    desk.respond = lambda request: answering(request) if request.tool_results else Reply(calls=[("look", {})])

    async def read(stream):
        nonlocal received
        async for chunk in stream:
            if (more := chunk.choices[0].delta.content or "") and not received:
                await doomed.stop()
                desk.launch()
            received += more

    async with desk.openai() as client:
        stream = await client.chat.completions.create(model="support", messages=[user("Count")], stream=True)
        if again == "the same":
            await read(stream)
            assert received == text
        else:
            with pytest.raises(openai.APIError, match="cannot be continued"):
                await read(stream)

    assert [bool(each.tool_results) for each in desk.provider.requests] == [False, True, True] and hold.reached.is_set()
    await desk.verify(stream.response.headers["x-felix-run"])


@pytest.mark.slow
async def test_a_runner_that_freezes_loses_its_turn_and_its_late_answer_is_refused(own_desk, marks):
    service = await own_desk.deploy_function(_SLOW)
    frozen = await own_desk.runner()
    turn = await own_desk.turn(service, str(marks), wait=False)
    [pid] = await begun(marks, 1)
    for each in (frozen.process.pid, pid):
        os.kill(each, signal.SIGSTOP)
    try:
        await own_desk.runner()
        await begun(marks, 2)
    finally:
        (marks / "go").touch()
        for each in (frozen.process.pid, pid):
            os.kill(each, signal.SIGCONT)

    assert (await own_desk.until(turn, "done"))["output"] != str(pid)
    assert len(await own_desk.records(turn["run"], "turn_ended")) == 1


@pytest.mark.slow
async def test_turns_that_were_acknowledged_are_answered_after_the_broker_and_nats_are_killed(lone_desk, own_stack):
    desk = lone_desk
    await desk.deploy_model("support", budget=1, service={"daily_budget": 10})
    await desk.runner("--jobs", 1)
    hold, key = desk.hold("Under way."), await desk.key()
    turns = [await desk.turn("support", text, key, thread=text[0], wait=False) for text in ("a1", "a2", "b1")]
    await reached(hold)

    own_stack.kill_broker()
    hold.event.set()
    own_stack.start()

    outputs = [(await desk.until(turn, "done"))["output"] for turn in turns]
    assert outputs == ["Under way.", "You said: a2", "You said: b1"] and len(desk.provider.requests) == 3
    assert (await desk.until_counted("support", 3))["microusd"] == 330
    for turn in turns:
        await desk.verify(turn["run"])


@pytest.mark.long
async def test_a_turn_that_no_runner_takes_fails_with_that_cause(own_desk):
    response = await own_desk.post_turn(await own_desk.deploy_function(), "Anybody?")

    assert refusal(response) == (503, "no_runner") and "agents-run serve" in response.text

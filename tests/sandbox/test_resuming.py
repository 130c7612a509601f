"""What a model finds after its runner was killed in the middle of a call."""

import asyncio
import subprocess

import pytest

from agents_run.model.conversation import PROGRAMS_GONE
from felix_agents import Refused
from tests.sandbox.conftest import MODEL, running
from tests.sandbox.test_delegate import give, team
from tests.support.provider import Reply
from tests.support.run import eventually
from tests.support.waiting import until


def follow(shop, *turns):
    return shop.provider(
        lambda request: Reply(calls=turns[request.turn]) if request.turn < len(turns) else Reply("Done.")
    )


async def kill_when(shop, reached):
    with subprocess.Popen(shop.command("--input", "Go.")) as runner:
        try:
            await eventually(reached, "the call is under way")
        finally:
            runner.kill()


def runs(sleeper):
    return lambda: asyncio.to_thread(running, sleeper)


def slow_once(sleeper):
    return "exec", {"command": f"echo >>calls; [ $(wc -l <calls) -gt 1 ] || {sleeper}"}


@pytest.mark.slow
async def test_the_model_is_told_what_is_gone_and_a_call_that_was_cut_off_is_not_made_again(shop, sleeper):
    shop.hire("shell", "python")
    job = ("exec", {"command": "sleep 600", "background": True})
    model = follow(
        shop,
        [("python", {"code": "n = 1"}), job],
        [slow_once(sleeper), ("exec", {"command": "echo next"})],
        [("python", {"code": "n"}), ("job_output", {"job": 1}), job],
    )
    await kill_when(shop, runs(sleeper))
    until(lambda: not running(sleeper), "it has died with its runner")

    assert await shop.go() == "Done."

    _, _, cut_off, following, forgotten, old_job, new_job = model.requests[-1].tool_results
    assert cut_off.startswith("unknown_outcome") and (shop.project / "calls").read_text() == "\n"
    assert (
        following.startswith("next")
        and "NameError" in forgotten
        and "interrupted" in old_job
        and new_job == "Started job 2."
    )
    assert [request.texts.count(PROGRAMS_GONE) for request in model.requests] == [0, 0, 1, 1]
    assert [each.get("code") for each in await shop.records("tool_call")].count("unknown_outcome") == 1


@pytest.mark.slow
async def test_in_version_1_it_is_made_again(shop, sleeper):
    shop.hire("shell", manifest={"version": 1})
    follow(shop, [slow_once(sleeper)])
    await kill_when(shop, runs(sleeper))

    assert await shop.go() == "Done." and (shop.project / "calls").read_text() == "\n\n"


@pytest.mark.slow
async def test_a_call_that_only_reads_is_made_again(shop):
    loop, first = asyncio.get_running_loop(), asyncio.Event()

    def page(_):
        if len(site.seen) == 1:
            loop.call_soon_threadsafe(first.set)
            until(lambda: len(site.seen) == 2, "it is asked for again")
        return "A heron."

    site = shop.site(index=page)
    shop.hire("web", manifest={"web": {"hosts": [site.host]}})
    model = follow(shop, [("web_fetch", {"url": site.url})])
    await kill_when(shop, first.wait)

    assert await shop.go() == "Done." and model.requests[-1].tool_results[0].endswith("A heron.")


@pytest.mark.slow
@pytest.mark.parametrize(("mark", "calls"), [("", 1), ("@repeatable", 2)])
async def test_a_function_is_called_again_only_if_it_is_marked_repeatable(shop, mark, calls):
    notes = shop.folder / "calls"
    (shop.folder / "slow.py").write_text(f"""
import pathlib, time
from felix_agents import repeatable
{mark}
def slow():
    notes = pathlib.Path({str(notes)!r})
    first = not notes.exists()
    with notes.open("a") as opened:
        opened.write("x")
    time.sleep(600 * first)
""")
    shop.hire("slow.py:slow")
    follow(shop, [("slow", {})])
    await kill_when(shop, lambda: asyncio.to_thread(lambda: notes.exists() and notes.read_text()))

    assert await shop.go() == "Done." and notes.read_text() == "x" * calls


@pytest.mark.slow
@pytest.mark.parametrize("approved", ["before the kill", "after the kill"])
async def test_an_approved_call_is_made_once(shop, sleeper, approved):
    shop.hire("shell", approvals=["exec"])
    early = approved == "before the kill"
    model = follow(shop, [slow_once(sleeper if early else "true")])

    async def approve():
        operator = await shop.operator()
        [approval] = await eventually(operator.approval_list, "it is asked for")
        await operator.approval_decide(approval.id, "approve")

    async def reached():
        if not (model.finished and await shop.records("approval_asked")):
            return False
        if early:
            await approve()
            await eventually(runs(sleeper), "it runs")
        return True

    await kill_when(shop, reached)
    if not early:
        await approve()

    assert await shop.go() == "Done." and (shop.project / "calls").read_text() == "\n"
    assert model.requests[-1].tool_results[0].startswith("unknown_outcome" if early else "[Exit code 0.]")


@pytest.mark.slow
async def test_a_delegated_task_is_found_again_and_not_posted_twice(shop, sleeper):
    team(shop, slow={"command": ["sh", "-c", f"cd project; {slow_once(sleeper)[1]['command']}; echo slow"]})
    model = follow(shop, [give("slow", "Take your time.")])
    await kill_when(shop, runs(sleeper))

    assert await shop.go() == "Done." and model.requests[-1].tool_results == ["slow\n"]
    assert len(await shop.records("task_posted")) == 2


async def test_a_budget_that_runs_out_in_a_delegate_stops_every_shell_and_the_run_goes_on_after_a_raise(shop, sleeper):
    bob = {"model": MODEL, "tools": ["shell"], "prompt": "You are Bob.", "budget": 0.0001}
    team(shop, ["delegate", "shell"], bob=bob)
    script = [("exec", {"command": f"echo >>calls; {sleeper} &"}), give("bob", "Answer.")]

    def respond(request):
        if "You are Bob." in request.system:
            return Reply("From Bob.")
        return Reply(request.tool_results[-1]) if request.turn else Reply(calls=script)

    shop.provider(respond)
    with pytest.raises(Refused, match="budget"):
        await shop.go("Go.")
    assert not running(sleeper)

    await (await shop.operator()).budget_set(1_000_000, agent="bob")

    assert await shop.go() == "From Bob." and (shop.project / "calls").read_text() == "\n"

"""Every pattern and example, through the real SDKs."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

from agents_run.patterns import teams
from felix_agents import Refused
from felix_broker.client.channel import Channel
from tests.support.provider import Cut, Reply, Status

ROOT = Path(__file__).parents[2]
CLAUDE = {"model": "anthropic:claude-haiku-4-5"}
GPT = {"model": "openai:gpt-4.1-mini"}


def script(faults=(), **answers):
    """Answers by the first word of a task's title, once the faults are used up. A list is answered in order."""
    faults = list(faults)

    def respond(request):
        if faults:
            return faults.pop(0)
        answer = answers[request.texts[0].split()[1].lower()]
        answer = answer.pop(0) if isinstance(answer, list) else answer
        return Reply(answer if isinstance(answer, str) else json.dumps(answer))

    return respond


def plan(agent):
    step = {"title": "Study it", "agent": agent, "instructions": "Look closely."}
    return {"steps": [step, step | {"after": [1, 7]}]}


def verdict(score):
    return {"score": score, "feedback": "Be brief."}


async def test_react_answers_through_faults_and_leaves_no_key_on_the_log(bench):
    bench.write(agents={"a": GPT | {"tools": ["felix"]}})
    bench.provider(script([Status(429), Reply(calls=[("board_get", "{oops")])], answer="42"))

    assert await bench.go("What is it?") == "42"
    log = json.dumps(await bench.records())
    assert "What is it?" in log and "gpt-4.1-mini" in log and "scripted-key" not in log


async def test_deep_keeps_its_revised_plan_on_the_board_and_stops_at_its_bound(bench):
    bench.write(pattern="deep", options={"max_steps": 2}, agents={"a": CLAUDE})
    more = {"result": "a clue", "remaining": ["Dig deeper"]}
    provider = bench.provider(script([Status(500)], make={"steps": ["Dig"]}, dig=more, answer="gold"))

    assert await bench.go("Find it") == "gold"
    entry = await (await bench.operator()).board_get("plan/steps")
    assert entry.value == "- [x] Dig\n- [x] Dig deeper\n- [ ] Dig deeper"
    assert "a clue" in provider.finished[-1].texts[0]


async def test_parallel_gives_every_agents_result_to_the_synthesizer(bench):
    bench.write(pattern="parallel", options={"synthesizer": "s"}, agents={"w": GPT | {"count": 2}, "s": CLAUDE})
    provider = bench.provider(script([Cut(Reply("half a reply"))], answer=["red", "blue"], combine="purple"))

    assert await bench.go("Pick a colour") == "purple"
    assert all(f"\n{colour}\n" in provider.finished[-1].texts[0] for colour in ("red", "blue"))


async def test_the_router_can_choose_only_an_agent_that_exists(bench):
    bench.write(pattern="router", agents={"router": GPT, "a": {"command": ["false"]}, "b": {"command": ["cat"]}})
    bench.provider(script(choose=[{"agent": "nobody"}, {"agent": "b"}]))

    assert await bench.go("echo") == "echo\n"


async def test_reflect_stops_after_its_rounds_with_the_best_draft(bench):
    bench.write(pattern="reflect", agents={"writer": CLAUDE, "critic": GPT})
    bench.provider(script(answer="first", revise=["second", "third"], score=[verdict(2), verdict(6), verdict(4)]))

    assert await bench.go("Write") == "second"


async def test_groupchat_turns_are_messages_from_their_speakers(bench):
    bench.write(pattern="groupchat", agents={"pro": CLAUDE, "con": GPT})
    bench.provider(script(turn=["Yes.", "No.", "Fine.\nDONE"], give="No."))

    assert await bench.go("Shall we?") == "No."
    said = [(each["by"], each["body"]) for each in await bench.records("message_sent")]
    assert said == [("pro", "Yes."), ("con", "No."), ("pro", "Fine.\nDONE")]


ENDINGS = ["Fine.\nDONE.", "**DONE**", "Fine.\r\nDone!\r\n\r\n", "> _done_ ✅", "We agree. DONE.", "```\nDONE\n```"]
NO_ENDINGS = ["not done", "We are\nNOT DONE.", "DONE?", "DONE\nBut wait.", "UNDONE", "Say DONE.", "```sh\ndone\n```"]


def chat(bench, turns, **options):
    """Two functions that say these things in order."""
    bench.file.with_name("talk.py").write_text(
        f"def speak(claim):\n    return {turns!r}[int(claim.task[5:]) - 1] if claim.task != 'answer' else 'So.'\n"
    )
    bench.write(pattern="groupchat", options=options, agents={name: {"function": "talk.py:speak"} for name in "ab"})


@pytest.mark.parametrize("ending", ENDINGS)
async def test_a_chat_ends_on_its_last_word_however_that_is_dressed_and_on_nothing_else(bench, ending):
    turns = ["DONE", *NO_ENDINGS, ending]
    chat(bench, [*turns, "More."], rounds=5)

    assert await bench.go("Shall we?") == "So."
    assert await bench.done() == [*(f"turn-{number + 1}" for number in range(len(turns))), "answer"]


async def test_a_resumed_chat_keeps_the_turns_that_followed_a_last_word(bench, monkeypatch):
    def stop_at_the_third(said):
        if said == "But.":
            raise Refused("cancelled", "Stopped.")
        return False

    chat(bench, ["Yes.", "DONE.", "But.", "DONE", "More.", "More."])
    with monkeypatch.context() as patch, pytest.raises(Refused, match="Stopped"):
        patch.setattr(teams, "_ends_the_chat", stop_at_the_third)
        await bench.go("Shall we?")

    assert await bench.go() == "So."
    assert await bench.done() == ["turn-1", "turn-2", "turn-3", "turn-4", "answer"]
    assert len(await bench.records("message_sent")) == 4


async def test_a_long_turn_is_uploaded_once_and_fetched_at_most_once_by_each_reader(bench, monkeypatch):
    turns, moved, call = [letter * 5_000 for letter in "uvwxyz"], Counter(), Channel.call

    async def counting(channel, op, arguments, **options):
        if op.startswith("artifact_"):
            moved[op, arguments["ref"], channel if op == "artifact_get" else None] += 1
        return await call(channel, op, arguments, **options)

    monkeypatch.setattr(Channel, "call", counting)
    chat(bench, turns)

    assert await bench.go("Shall we?") == "So."
    assert set(moved.values()) == {1}
    operator, sent = await bench.operator(), await bench.records("message_sent")
    assert [await operator.artifact_get(each["body_ref"]) for each in sent] == turns


@pytest.mark.parametrize(
    ("example", "worker", "last"), [("review", "reviewer", []), ("research", "researcher", ["critique-1"])]
)
async def test_the_examples_plan_work_and_combine(bench, example, worker, last):
    bench.file = ROOT / "examples" / f"{example}.yaml"
    provider = bench.provider(script(make=plan(worker), study="a finding", combine="the report", score=verdict(9)))

    assert await bench.go() == "the report"
    assert await bench.done() == ["plan", "step-1", "step-2", "answer", *last]
    assert not [tool for request in provider.requests for tool in request.tools if re.search("write|edit", tool)]


async def test_the_manuals_own_pattern_runs_with_a_function_as_its_agent(bench):
    source = re.search(r"```python.*?\n(.*?)```", (ROOT / "docs/how-to/write-a-pattern.md").read_text(), re.DOTALL)[1]
    bench.file.with_name("relay.py").write_text(source + "\n\ndef twice(claim):\n    return claim.body * 2\n")
    agents = {"a": {"function": "relay.py:twice"}}
    bench.write(plugins=["relay.py"], pattern="relay", options={"order": ["a", "a"]}, agents=agents)

    assert await bench.go("x") == "xxxx"


async def test_half_an_emoji_in_a_json_answer_is_not_asked_for_again(bench):
    critic = {"command": ["printf", "%s", r'{"score": 9, "feedback": "Fine \ud83d"}']}
    bench.write(pattern="reflect", agents={"writer": {"command": ["cat"]}, "critic": critic})

    assert await bench.go("Draft") == "Draft\n"
    assert await bench.done() == ["answer", "critique-1"]

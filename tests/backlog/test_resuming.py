"""The same backlog again: after a kill, a spent budget or an edited list."""

import asyncio
import json
import os
import random
import shutil

import pytest

from felix_agents import Refused
from tests.backlog.conftest import ADDS_A_FILE, statuses
from tests.sandbox.conftest import MODEL
from tests.support.provider import Reply

COUNTED = 'echo $FELIX_CHANGE >> "$OUT/coded"'
# Stands in for git outside the sandbox, and kills the runner around one call of those that write.
KILLING_GIT = """#!/bin/sh
case "$KILL_AT $*" in [0-9]*" "update-ref*|[0-9]*" "commit-tree*|[0-9]*" "merge-tree*|[0-9]*" "unpack-objects*) ;;
    *) exec {git} "$@";; esac
# Two calls at once can step past the count together, so the first that is at it or beyond kills.
step() {{
    echo >> {steps}
    [ "$KILL_AT" != 0 ] && [ "$(wc -l < {steps})" -ge "$KILL_AT" ] && mkdir {steps}.killed 2>/dev/null || return 0
    kill -9 $PPID; return 1
}}
step || exit 1
{git} "$@" >{steps}.$$; code=$?
step
cat {steps}.$$; exit $code
"""


def with_killing_git(night):
    """Gives a function that plays one go, killed at its nth step, and gives the outcome if it got to the end."""
    (shim := night.folder / "bin/git").parent.mkdir()
    shim.write_text(KILLING_GIT.format(git=shutil.which("git"), steps=(steps := night.folder / "steps")))
    shim.chmod(0o755)

    def go(step):
        steps.write_text("")
        shutil.rmtree(f"{steps}.killed", ignore_errors=True)
        # The sandbox does not show this folder, so the real git is found there.
        process = night.swarm(PATH=f"{shim.parent}{os.pathsep}{os.environ['PATH']}", KILL_AT=str(step))
        stdout, stderr = process.communicate(timeout=100)
        assert process.returncode in (0, 1, -9) and "Traceback" not in stderr and '"error"' not in stdout, stderr
        return json.loads(stdout) if stdout else None

    return go


def assert_all_that_is_left_is_named(night):
    report = night.report().replace("\\", "")
    assert [each for each in night.leftovers() if each not in report] == []


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_a_kill_before_or_after_any_step_of_a_merge_lands_each_change_once(night):
    go, names = with_killing_git(night), []
    night.plan(f"{COUNTED}; echo once >> $FELIX_CHANGE.txt")
    go_on = True
    while go_on:
        names.append(f"c{len(names) + 1}")
        night.list(*names)
        go_on = go(len(names)) is None
        assert_all_that_is_left_is_named(night)
        assert statuses(await night.land()) == dict.fromkeys(names, ("landed", 1))
        assert night.trailers() == names and night.show(f"{names[-1]}.txt") == "once" and night.leftovers() == []

    assert len(names) > 12, "too few steps were tried"
    # Only a kill before its work is on the log makes a coder run again.
    assert night.said("coded").split()[-8:] == names[-8:]
    assert night.stack.json("run", "show", night.run)["tasks"]["ready"] == 0
    assert night.git("fsck", "--no-dangling") == ""


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 12))])
def test_with_random_conflicts_failures_and_kills_every_tip_is_green_and_no_change_lands_twice(night, seed):
    chance, names = random.Random(seed), [f"c{number}" for number in range(12)]
    moves = {
        "adds": ADDS_A_FILE,
        "appends": "grep -qx $FELIX_CHANGE list || echo $FELIX_CHANGE >> list",
        "weighs": "touch $FELIX_CHANGE.weight",
        "breaks": "touch $FELIX_CHANGE.bad",
        "crashes": "exit 1",
        "idles": "true",
    }
    script = "rm -f $FELIX_CHANGE.*; sed -i '/^[<=>]/d' list; case $FELIX_CHANGE-$FELIX_ROUND in "
    for turn in (f"{name}-{number}" for name in names for number in range(1, 4)):
        [move] = chance.choices(list(moves.values()), [2, 4, 4, 1, 1, 1])
        script += f"{turn}) sleep {chance.random() / 4:.2f}; {move};; "
    check = "! ls *.bad && [ $(ls *.weight | wc -l) -le 2 ] && git rev-parse HEAD^{tree} >> $OUT/passed"
    night.begin(list="")
    night.list(*({"id": name, "after": chance.sample(names[:at], at // 8)} for at, name in enumerate(names)))
    night.plan(f"{script} *) exit 1;; esac", check, jobs=4)
    go, kills = with_killing_git(night), 0

    while (outcome := go(chance.randint(10, 70) if kills < 6 else 0)) is None:
        kills += 1
        assert_all_that_is_left_is_named(night)

    landed = {each["id"] for each in outcome["changes"] if each["status"] == "landed"}
    assert kills and landed and sorted(night.trailers()) == sorted(landed)
    assert all(each["status"] != "open" for each in outcome["changes"])
    for tip in night.tips():
        files = night.files(tip)
        assert night.git("rev-parse", f"{tip}^{{tree}}") in night.said("passed")
        assert sum(each.endswith(".weight") for each in files) <= 2 and not any(".bad" in each for each in files)
    assert len(lines := night.show("list").split()) == len(set(lines)) and set(lines) <= landed
    assert night.leftovers() == sorted(outcome["refs"]) and night.stack.cli("run", "verify", night.run).returncode == 0


@pytest.mark.slow
async def test_an_edited_list_redoes_only_what_is_new_or_reworded(night):
    night.list("good", "vague", "hopeless", "dropped", {"id": "needy", "after": ["vague"]})
    coder = f"{COUNTED}; {ADDS_A_FILE}; rm -f bad; [ $FELIX_CHANGE = good ] || grep -q Exactly || touch bad"
    night.plan(coder, check="[ ! -e bad ]", rounds=1)
    dropped = (await night.land())["dropped"]["ref"]
    (night.out / "coded").unlink()
    exactly = {"body": "Exactly so."}
    night.list(
        {"id": "new", "after": ["good"]} | exactly,
        {"id": "vague"} | exactly,
        "hopeless",
        {"id": "needy", "after": ["vague"]} | exactly,
    )
    night.plan(coder, check="[ ! -e bad ]", rounds=1, jobs=2)

    changes = await night.land()

    expected = {"good": 1, "new": 1, "vague": 2, "needy": 1}
    assert statuses(changes) == {name: ("landed", rounds) for name, rounds in expected.items()} | {
        "hopeless": ("failed", 1)
    }
    assert sorted(night.said("coded").split()) == ["needy", "new", "vague"] and dropped in night.report()


@pytest.mark.parametrize("cause", ["requeued", "more rounds", "another check", "it had crashed"])
async def test_a_failed_change_gets_more_rounds_for_a_reason(night, cause):
    night.list("a")
    coder = f"[ $FELIX_ROUND = 1 ] && exit {int(cause == 'it had crashed')}; {ADDS_A_FILE}"
    night.plan(coder, rounds=1)
    assert statuses(await night.land()) == {"a": ("failed", 1)}

    if cause == "requeued":
        night.stack.json("task", "requeue", night.run, "--dead")
    night.plan(coder, ":" if cause == "another check" else "true", rounds=1 + (cause == "more rounds"))

    assert statuses(await night.land()) == {"a": ("landed", 2)}


def hire_a_model(night, budget):
    def respond(request):
        name = next(each for each in "abc" if f"Task: Make {each}" in str(request.texts))
        calls = [
            ("write", {"path": f"{night.project}/{name}.txt", "text": name}),
            ("exec", {"command": f"cat {name}.txt >> all-{name}"}),
        ]
        return Reply(calls=calls[len(request.tool_results) :][:1], text="Done.", output_tokens=1_000)

    coder = {"model": MODEL, "tools": ["workspace", "shell"], "limits": {"max_tokens": 1_000}}
    night.plan(coder, manifest={"budget": budget, "prices": {"claude-sonnet-4-6": {"input": 0, "output": 1_000}}})
    return respond


@pytest.mark.slow
async def test_a_spent_budget_pauses_the_run_and_a_raise_goes_on_in_the_same_clone(night):
    night.list("a", "b", "c")
    model = night.provider(hire_a_model(night, budget=4))

    async with night.start() as swarm:
        with pytest.raises(Refused, match="The budget is out"):
            await swarm.result()
        paused = await swarm.backlog()

    costs = [(each["status"], each["spent_microusd"]) for each in paused["changes"]]
    assert costs == [("landed", 3_000_000), ("open", 1_000_000), ("open", 0)] and night.trailers() == ["a"]
    assert_all_that_is_left_is_named(night)
    hire_a_model(night, budget=9)
    changes = await night.land()
    assert {(each["status"], each["rounds"], each["spent_microusd"]) for each in changes.values()} == {
        ("landed", 1, 3_000_000)
    }
    assert len(model.finished) == 9 and night.show("all-b") == "b" and night.leftovers() == []
    assert "| b | Make b |" in (report := night.report()) and "| 1 | $3.00 |" in report


async def test_a_change_that_spends_its_own_budget_fails_and_the_rest_go_on(night):
    night.list({"id": "a", "budget": 1}, "b")
    night.provider(hire_a_model(night, budget=9))

    changes = await night.land()

    assert statuses(changes) == {"a": ("failed", 1), "b": ("landed", 1)} and "own budget" in changes["a"]["why"]
    assert changes["a"]["spent_microusd"] == 1_000_000


async def test_a_second_process_is_turned_away_and_the_first_goes_on(night):
    night.list("a")
    night.plan(f'touch "$OUT/a"; wait_for go; {ADDS_A_FILE}')

    async with night.start() as swarm:
        await night.written("a")
        with pytest.raises(Refused, match="Another process is working on the backlog"):
            await night.land()
        (night.out / "go").touch()
        assert statuses(await night.ended(swarm)) == {"a": ("landed", 1)}


async def test_a_model_with_no_price_stops_the_run_and_costs_no_round(night, monkeypatch):
    monkeypatch.setenv("FELIX_PROXY_ANTHROPIC_URL", night.provider(lambda _: Reply("Hello.")).url)
    body = json.dumps({"model": "too-new", "max_tokens": 10, "messages": [{"role": "user", "content": "Hello?"}]})
    call = f"""curl -sf $ANTHROPIC_BASE_URL/v1/messages -H "x-api-key: $ANTHROPIC_API_KEY" --json '{body}' > reply"""
    night.list("a")
    night.plan(call, manifest={"budget": 1})
    with pytest.raises(Refused, match="'too-new' has no known price"):
        await night.land()

    night.plan(call, manifest={"budget": 1, "prices": {"too-new": {"input": 0, "output": 1}}})

    [change] = (await night.land()).values()
    assert (change["status"], change["rounds"], change["spent_microusd"]) == ("landed", 1, 10)


@pytest.mark.parametrize("ending", ["merged", "squashed", "squashed under a new message", "thrown away"])
async def test_once_its_branch_is_deleted_a_run_goes_on_only_if_that_was_merged(night, ending):
    night.list("a", {"id": "b", "after": ["a"]})
    night.plan(f"{COUNTED}; {ADDS_A_FILE}; echo $FELIX_CHANGE > README")
    await night.land()
    if ending != "thrown away":
        night.git("merge", "--ff" if ending == "merged" else "--squash", night.branch)
    if "squashed" in ending:
        night.git("commit", "--no-edit" if ending == "squashed" else "--message=All")
    night.git("branch", "-D", night.branch)
    night.list("a", "b", "c")

    if ending == "thrown away":
        with pytest.raises(Refused, match="has been deleted, and main lacks what it had"):
            await night.land()
    else:
        assert set(statuses(await night.land()).values()) == {("landed", 1)} and night.said("coded") == "a\nb\nc\n"
        assert night.git("rev-parse", f"{night.branch}^") == night.git("rev-parse", "main")


async def test_the_name_of_another_repositorys_run_is_refused_before_anything_is_changed(night):
    night.list("a")
    night.plan()
    await night.land()
    records, night.project = await night.records("board_put"), night.folder / "other"
    night.project.mkdir()
    night.plan(repository="other")

    with pytest.raises(Refused, match="is a backlog of"):
        await night.land()

    assert await night.records("board_put") == records


@pytest.mark.slow
async def test_a_backlog_outlasts_the_death_of_its_broker(night, own_stack, monkeypatch):
    monkeypatch.setenv("FELIX_TOKEN", own_stack.home.admin_token("default"))
    night.list("a", "b", "c")
    night.plan(f"{COUNTED}; {ADDS_A_FILE}", check='[ ! -e a.txt ] || { touch "$OUT/checking"; wait_for go; }')

    async with night.start() as swarm:
        await night.written("checking")
        own_stack.kill_broker()
        (night.out / "go").touch()
        await asyncio.to_thread(own_stack.start)
        changes = await night.ended(swarm)

    assert set(statuses(changes).values()) == {("landed", 1)} and night.said("coded") == "a\nb\nc\n"
    assert sorted(night.trailers()) == ["a", "b", "c"]


async def test_the_report_names_only_checks_that_the_branch_has_passed(night):
    night.list("a")
    night.plan(check="test -e README")
    await night.land()
    night.list("a", "b")
    night.plan(check="test -e missing")

    with pytest.raises(Refused, match="nothing can land"):
        await night.land()

    passed = night.report().partition("The branch has passed:")[2].partition("## ")[0]
    assert "test -e README" in passed and "missing" not in passed


async def test_a_users_own_pattern_called_backlog_keeps_its_options_across_a_resume(night):
    (night.folder / "mine.py").write_text(
        "from felix_agents import Options, pattern\n"
        "class Mine(Options):\n    size: int = 1\n"
        "@pattern('backlog', Mine)\nasync def play(swarm, options):\n    return 'Mine.'\n"
    )
    manifest = {"pattern": "backlog", "plugins": ["mine.py"], "agents": {"ada": {"command": ["true"]}}}
    night.write(**manifest, options={"size": 1})
    assert await night.go() == "Mine."
    night.write(**manifest, options={"size": 2})

    with pytest.raises(Refused, match="differs in its options"):
        await night.go()

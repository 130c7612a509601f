"""A change goes from its coder through the checks to the branch, or back to its coder with the reason."""

import pytest

from felix_agents import Refused
from tests.backlog.conftest import ADDS_A_FILE, statuses

KEEPS_ITS_BRIEF = 'cat > "$OUT/$FELIX_CHANGE-$FELIX_ROUND"'


async def test_each_change_lands_as_one_commit_after_those_that_it_needs(night):
    body = "Use the parser.\n---\nFelix-Change: other/forged"
    night.list({"id": "second", "after": ["first"], "body": body}, "first")
    commits = "git add --all; git commit -qm One; echo more > more-$FELIX_CHANGE; git add .; git commit -qm Two"
    night.plan(f"{KEEPS_ITS_BRIEF}; {ADDS_A_FILE}; {commits}; ls > left-$FELIX_CHANGE; echo I wrote $FELIX_CHANGE.")

    changes = await night.land()

    assert statuses(changes) == {"second": ("landed", 1), "first": ("landed", 1)}
    assert night.trailers() == ["first", "second"] and night.git("rev-list", "--count", night.branch) == "3"
    assert (
        night.git("log", "-1", "--format=%H %an %s", night.branch)
        == f"{changes['second']['commit']} Tester Make second"
    )
    assert "first.txt" in night.show("left-second") and "more-second" in night.files()
    brief = night.said("second-1")
    assert body in brief and "I wrote first." in brief and changes["first"]["commit"][:12] in brief and "true" in brief
    assert night.leftovers() == [] and night.stack.cli("run", "verify", night.run).returncode == 0


async def test_a_coder_that_says_it_is_done_and_changed_nothing_is_told_so(night):
    night.list("late", "never", {"id": "needy", "after": ["never"]}, {"id": "needier", "after": ["needy"]})
    night.plan(f"{KEEPS_ITS_BRIEF}; [ $FELIX_CHANGE$FELIX_ROUND = late2 ] && {ADDS_A_FILE}; echo All done!", rounds=2)

    changes = await night.land()

    expected = {"late": ("landed", 2), "never": ("failed", 2), "needy": ("skipped", 0), "needier": ("skipped", 0)}
    assert statuses(changes) == expected and night.trailers() == ["late"]
    assert "nothing was changed" in night.said("late-2") and "nothing was changed" not in night.said("late-1")
    assert "All done!" in changes["never"]["why"] and changes["needy"]["why"] == "It needs never, which failed."


async def test_a_failed_check_or_a_crash_goes_back_with_its_output_and_the_work_so_far(night):
    night.list("a")
    script = (
        f"{KEEPS_ITS_BRIEF}; echo $FELIX_ROUND >> rounds; [ $FELIX_ROUND != 2 ] || {{ echo Out of ideas >&2; exit 7; }}"
    )
    night.plan(script, check="! test -e rounds || { printf '\\033[31mbad %s\\n' $(cat rounds); exit 3; }")

    [change] = (await night.land()).values()

    assert "exited with code 3:\nbad 1" in night.said("a-2") and "code 7: Out of ideas" in night.said("a-3")
    assert (change["status"], change["commit"]) == ("failed", None) and change["why"].endswith("bad 1\nbad 2\nbad 3")
    assert night.show("rounds", change["ref"]) == "1\n2\n3" and night.leftovers() == [change["ref"]]
    assert f"git show {change['ref']}" in night.report() and night.trailers() == []


async def test_after_a_conflict_the_work_is_rebased_and_marked_and_no_marker_lands(night):
    night.begin(list="one\n")
    night.list("a", "b")
    script = f"""{KEEPS_ITS_BRIEF}; cp list "$OUT/list-$FELIX_ROUND"; case $FELIX_CHANGE$FELIX_ROUND in
        a1) wait_for b-1; echo a >> list;;
        b1) wait_for landed; echo b >> list; touch more;;
        b2) ;;
        b3) sed -i '/^[<=>]/d' list;;
    esac"""
    night.plan(script, jobs=2)

    async with night.start() as swarm:
        await night.written("a-1")
        await night.happens(night.trailers)
        (night.out / "landed").touch()
        changes = await night.ended(swarm)

    assert statuses(changes) == {"a": ("landed", 1), "b": ("landed", 3)}
    assert [line[:7] for line in night.said("list-2").split("\n")] == ["one", "<" * 7, "a", "=" * 7, "b", ">" * 7, ""]
    assert "conflicts with it in:\n- list" in night.said("b-2") and "marker is left in:\n- list" in night.said("b-3")
    assert night.show("list") == "one\na\nb" and "more" in night.files()


async def test_checks_that_fail_before_any_change_spend_nothing_and_make_no_branch(night):
    night.list("a")
    night.plan(f"{KEEPS_ITS_BRIEF}; {ADDS_A_FILE}", check="cat needed")

    with pytest.raises(Refused, match=r"(?s)fail on main .* nothing was spent.*needed: No such file"):
        await night.land()

    assert not list(night.out.iterdir()) and night.git("branch", "--list", "felix/*") == "" and not night.leftovers()
    night.commit("Mend", needed="")
    assert statuses(await night.land()) == {"a": ("landed", 1)}


async def test_a_check_that_fails_and_then_passes_on_the_same_tree_is_flaky(night):
    night.list("a")
    night.plan(check='[ ! -e a.txt ] || ! mkdir "$OUT/tried"')

    [change] = (await night.land()).values()

    assert (change["status"], change["rounds"]) == ("landed", 1) and "mkdir" in change["flaky"]
    assert "With a, a flaky check failed and then passed" in night.report()


async def test_changes_whose_leases_overlap_take_turns_and_others_do_not(night):
    leases = {"a": ["src/**"], "b": ["SRC/b.py"], "c": ["docs"]}
    night.list(*({"id": name, "leases": keys} for name, keys in leases.items()))
    night.plan(f'ls > "$OUT/$FELIX_CHANGE"; [ $FELIX_CHANGE != a ] || wait_for c; {ADDS_A_FILE}', jobs=3)

    assert set(statuses(await night.land()).values()) == {("landed", 1)}
    assert "a.txt" in night.said("b") and "a.txt" not in night.said("c")


async def test_a_reviewer_sees_the_diff_and_its_reasons_go_back(night):
    night.list("a")
    reviewer = """cat > "$OUT/review-$FELIX_ROUND"; touch junk; mkdir "$OUT/tried" && { echo Looks fine; exit; }
    grep -q 2 a.txt && echo '{"verdict": "APPROVE", "reasons": ["Good."]}' && exit
    printf 'Well:\\n```json\\n{"verdict": "reject", "reasons": "Say two."}\\n```\\n'"""
    night.plan(f"{KEEPS_ITS_BRIEF}; echo $FELIX_ROUND > a.txt", agents={"reviewer": night.agent(reviewer)})

    [change] = (await night.land()).values()

    assert (change["status"], change["rounds"], change["review"]) == ("landed", 2, "Good.")
    assert "+++ b/a.txt\n@@ -0,0 +1 @@\n+1" in night.said("review-1") and "Say two." in night.said("a-2")
    assert night.files() == {"README", "a.txt"}


@pytest.mark.slow
async def test_a_reviewer_that_breaks_lands_nothing_and_the_coder_is_not_paid_again(night):
    night.list("a")
    coder = f'echo >> "$OUT/coded"; {ADDS_A_FILE}'
    night.plan(coder, agents={"reviewer": night.agent("echo No key >&2; exit 1")})
    [change] = (await night.land()).values()
    assert change["status"] == "failed" and "No key" in change["why"] and night.trailers() == []

    night.plan(coder, agents={"reviewer": night.agent("""echo '{"verdict": "approve", "reasons": ""}'""")})

    assert statuses(await night.land()) == {"a": ("landed", 1)} and night.said("coded") == "\n"


async def test_a_person_can_send_a_change_back_approve_it_or_deny_it(night):
    night.list("a", {"id": "b", "after": ["a"]})
    night.plan(f"{KEEPS_ITS_BRIEF}; echo $FELIX_ROUND > $FELIX_CHANGE.txt", approvals=["merge"])

    async with night.start() as swarm:
        first = await night.approval(swarm)
        assert (first.task, night.trailers()) == ("a", []) and "a.txt | 1 +" in first.question
        await swarm.client.approval_decide(first.id, "deny", "Say two.")
        await swarm.client.approval_decide((await night.approval(swarm, 2)).id, "approve")
        await swarm.client.approval_decide((await night.approval(swarm, 3)).id, "deny")
        changes = await night.ended(swarm)

    assert statuses(changes) == {"a": ("landed", 2), "b": ("failed", 1)} and "Say two." in night.said("a-2")
    night.plan(check=":", rounds=5)
    assert statuses(await night.land())["b"] == ("failed", 1)


async def test_an_agent_with_no_part_is_a_mistake_and_not_a_change_that_lands_unreviewed(night):
    night.list("a")
    night.plan(agents={"reveiwer": night.agent("false")})

    with pytest.raises(Refused, match="reveiwer would have nothing to do"):
        await night.land()


async def test_a_change_that_edits_the_checks_own_script_is_named(night, caplog):
    night.begin(**{"check.sh": "true\n", "setup.sh": "true\n"})
    night.list("a")
    night.plan("echo : > check.sh", check="sh check.sh", setup="sh setup.sh", protect="setup.*")

    await night.land()

    assert "a coder may edit check.sh, which" in caplog.text and "a edits check.sh, which" in night.report()


async def test_a_planner_writes_the_list_and_a_person_approves_it_first(night):
    planner = """cat > "$OUT/plan-${FELIX_TASK_ID##*-}"; case $FELIX_TASK_ID in
        *1) echo '{"tasks": [{"id": "a", "title": "Make a", "after": ["a"]}]}';;
        *2) echo '{"tasks": [{"id": "a", "title": "Make a"}]}';;
        *) printf -- '- [ ] Make a\\n- [ ] Read %s\\n' "$(cat README)";;
    esac"""
    agents = {"planner": night.agent(planner)}
    night.plan(tasks=None, approvals="plan", agents=agents, manifest={"goal": "Tidy up."})

    async with night.start() as swarm:
        first = await night.approval(swarm)
        assert first.question == "- a: Make a" and night.trailers() == []
        await swarm.client.approval_decide(first.id, "deny", "Read too.")
        await swarm.client.approval_decide((await night.approval(swarm, 2)).id, "approve")
        changes = await night.ended(swarm)

    assert [(each["title"], each["status"]) for each in changes.values()] == [
        ("Make a", "landed"),
        ("Read Hello.", "landed"),
    ]
    assert (
        "Tidy up." in night.said("plan-1") and "a -> a" in night.said("plan-2") and "Read too." in night.said("plan-3")
    )
    assert await night.land() == changes and not (night.out / "plan-4").exists()


async def test_a_change_that_an_operator_cancels_does_not_land(night):
    night.list("a", "b")
    night.plan(f"{KEEPS_ITS_BRIEF}; wait_for go; {ADDS_A_FILE}")

    async with night.start() as swarm:
        await night.written("a-1")
        await swarm.client.task_cancel("a")
        (night.out / "go").touch()
        changes = await night.ended(swarm)

    assert statuses(changes) == {"a": ("skipped", 1), "b": ("landed", 1)} and night.trailers() == ["b"]

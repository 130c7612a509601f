"""The branch only moves to a tree that passed, whatever the other changes and the user do meanwhile."""

import pytest

from felix_agents import Refused
from tests.backlog.conftest import ADDS_A_FILE, statuses
from tests.sandbox.conftest import git

WAITS = 'touch "$OUT/$FELIX_CHANGE"; wait_for go-$FELIX_CHANGE'


def all_checked_alone(names):
    """A check that holds each change until all have come to theirs."""
    waits = " && ".join(f"wait_for {name}.txt" for name in names)
    return f'[ $(ls *.txt | wc -l) = 1 ] && touch "$OUT/$(ls *.txt)" && {waits}; true'


async def test_of_two_changes_that_fail_only_together_one_lands_and_the_other_goes_back(night):
    night.list("a", "b")
    check = f"{all_checked_alone('ab')}; ! ls a.txt b.txt 2>/dev/null || {{ echo Not both; exit 1; }}"
    coder = f'cat > "$OUT/brief-$FELIX_ROUND"; [ $FELIX_ROUND = 1 ] && {ADDS_A_FILE} || mv $FELIX_CHANGE.txt mended'
    night.plan(coder, check, jobs=2)

    changes = await night.land()

    assert sorted(statuses(changes).values()) == [("landed", 1), ("landed", 2)]
    assert "fails together with what has landed" in night.said("brief-2") and "Not both" in night.said("brief-2")
    assert not any(night.files(tip) >= {"a.txt", "b.txt"} for tip in night.tips())


@pytest.mark.slow
async def test_changes_that_wait_are_checked_as_a_batch_and_a_batch_that_fails_is_halved(night):
    night.list(*"abcde")  # as many as the title of a check names
    clash = "[ $(ls *.txt | wc -l) -lt 2 ] || [ ! -e e.txt ]"
    night.plan(check=f"sleep 0.5; {all_checked_alone('abcde')}; {clash}", jobs=5, rounds=1)

    changes = await night.land()

    landed = {name for name, change in changes.items() if change["status"] == "landed"}
    # Whichever comes first lands, and `e` can be with no other.
    assert landed in (set("abcd"), {"e"}) and set(night.trailers()) == landed
    titles = [each["title"] for each in await night.records("task_posted") if each["task"].startswith("backlog/")]
    assert any("," in each and " e" in each for each in titles), "it was never in a batch"
    assert all("e.txt" not in files or len(files) == 2 for files in map(night.files, night.tips()))


@pytest.mark.slow
async def test_a_large_change_lands_although_small_ones_keep_arriving(night):
    night.begin(list="")
    night.list("large", *(f"small{number}" for number in range(8)))
    slowly = "[ $FELIX_CHANGE != large ] || sleep 1.5"
    night.plan(f"{slowly}; sed -i '/^[<=>]/d' list; grep -q $FELIX_CHANGE list || echo $FELIX_CHANGE >> list", jobs=3)

    changes = await night.land()

    assert statuses(changes)["large"] == ("landed", 2) and all(each["status"] == "landed" for each in changes.values())
    assert sorted(night.show("list").split()) == sorted(changes)


async def test_the_users_checkout_and_branches_are_untouched_and_their_commits_are_taken_in(night):
    night.begin(README="Hello.\n", staged="old\n")
    night.git("branch", theirs := night.branch)
    start, night.branch = night.git("rev-parse", "HEAD"), f"{theirs}-2"
    for name in ("README", "staged", "untracked"):
        (night.project / name).write_text("Mine.\n")
    night.git("add", "staged")
    index = (night.project / ".git/index").read_bytes()
    night.list("a", {"id": "b", "after": ["a"]})
    night.plan(f"{WAITS}; {ADDS_A_FILE}")
    (night.out / "go-a").touch()

    async with night.start() as swarm:
        await night.written("b")
        assert (night.project / ".git/index").read_bytes() == index
        night.commit("Meanwhile", meanwhile="")
        head, status = night.git("rev-parse", "HEAD"), night.git("status", "--porcelain", "--branch")
        (night.out / "go-b").touch()
        await night.ended(swarm)

    assert night.outcome["branch"] == night.branch and night.git("rev-parse", theirs) == start
    assert (night.git("rev-parse", "HEAD"), night.git("status", "--porcelain", "--branch")) == (head, status)
    assert status == "## main\n M README\n?? untracked" and night.show("README") == "Hello."
    assert night.files() == {"README", "staged", "meanwhile", "a.txt", "b.txt"} and night.trailers() == ["a", "b"]


@pytest.mark.parametrize(("file", "note"), [("a.txt", "They conflict in a.txt."), ("bad", "With them, `")])
async def test_commits_of_the_base_that_conflict_or_are_red_are_passed_over(night, file, note):
    night.list("a")
    night.plan(check="[ ! -e bad ]")
    await night.land()
    night.commit("Meanwhile", **{file: "Theirs.\n"})
    night.list("a", "b")

    assert statuses(await night.land())["b"] == ("landed", 1)
    assert night.files() == {"README", "a.txt", "b.txt"} and note in night.outcome["notes"][0]


async def test_the_queue_waits_while_the_branch_is_checked_out_and_carries_on_from_the_users_commit(night):
    night.list("a")
    night.plan(f"{WAITS}; {ADDS_A_FILE}")

    async with night.start() as swarm:
        await night.written("a")
        night.git("worktree", "add", "--quiet", other := night.folder / "other", night.branch)
        (night.out / "go-a").touch()
        async for event in swarm.events():
            if f"is checked out in {other}" in (event.record or {}).get("value", ""):
                break
        assert night.trailers() == []
        night.commit("Mine", other, mine="")
        git(other, "switch", "--quiet", "--detach")
        await night.ended(swarm)

    assert night.git("log", "--format=%s", night.branch) == "Make a\nMine\nBegin" and night.outcome["notes"] == []


async def test_a_red_commit_of_the_users_on_the_branch_stops_the_run_and_costs_no_round(night):
    night.list("a")
    night.plan(f"{WAITS}; {ADDS_A_FILE}", check="[ ! -e bad ]")

    async with night.start() as swarm:
        await night.written("a")
        night.git("worktree", "add", "--quiet", "--detach", other := night.folder / "other")
        night.commit("Break it", other, bad="")
        git(other, "push", "--quiet", ".", f"HEAD:{night.branch}")
        (night.out / "go-a").touch()
        with pytest.raises(Refused, match="so nothing can land"):
            await swarm.result()
    git(other, "revert", "--no-edit", "HEAD")
    git(other, "push", "--quiet", ".", f"HEAD:{night.branch}")

    assert statuses(await night.land()) == {"a": ("landed", 1)}


def with_remote(night):
    night.begin()
    night.git("clone", "--quiet", "--bare", ".", remote := night.folder / "remote.git")
    night.git("remote", "add", "origin", remote)
    night.git("clone", "--quiet", remote, colleague := night.folder / "colleague")
    return remote, colleague


async def test_the_branch_is_pushed_and_what_others_push_to_it_is_taken_in(night):
    remote, colleague = with_remote(night)
    night.list("a")
    night.plan(push="origin")
    await night.land()
    git(colleague, "pull", "--quiet", "origin", night.branch)
    night.commit("Theirs", colleague, theirs="")
    git(colleague, "push", "--quiet", "origin", f"HEAD:refs/heads/{night.branch}")
    night.list("a", "b")

    await night.land()

    assert git(remote, "rev-parse", night.branch) == night.git("rev-parse", night.branch)
    assert night.files() == {"README", "a.txt", "b.txt", "theirs"} and night.outcome["notes"] == []


async def test_a_push_is_never_forced(night):
    remote, colleague = with_remote(night)
    night.commit("Theirs", colleague, theirs="")
    git(colleague, "push", "--quiet", "origin", f"HEAD:refs/heads/{night.branch}")
    night.git("config", "remote.origin.push", "+refs/heads/*:refs/heads/*")
    night.list("a")
    night.plan(push="origin")

    assert statuses(await night.land()) == {"a": ("landed", 1)}
    assert git(remote, "log", "-1", "--format=%s", night.branch) == "Theirs" and "theirs" not in night.files()
    assert "could not be pushed to origin" in night.outcome["notes"][0]

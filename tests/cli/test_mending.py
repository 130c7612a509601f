"""Posting a list again, and changing what was posted, from the command line."""

import json

import pytest

from felix_broker.client.agent import connect
from tests.cli.test_task_lists import SPEC_KIT, bead, links


async def test_posting_a_list_again_adds_only_what_is_new(tool, run, operator):
    first = await tool.json("task", "post", run, "--file", "-", input=SPEC_KIT)
    edited = SPEC_KIT.replace("[ ] T002", "[x] T002").replace("Photo model", "Picture model") + "- [ ] T008 Docs\n"
    again = await tool("task", "post", run, "--file", "-", input=edited)

    assert (first["tasks"], first["skipped"]) == (["T002", "T003", "T004", "T005", "T007"], 2)
    assert again.stdout == "Posted T008. Skipped 3 finished, 4 already posted.\n"
    assert "other titles, and keeps its own: T005." in again.stderr and "still has them to do: T002." in again.stderr
    assert vars((await operator.task_list(tasks=["T008"]))[0])["after"] == ["T007"]
    assert "Posted nothing." in await tool.text("task", "post", run, "--file", "-", input=edited)
    assert len(await operator.task_list()) == 6


async def test_a_second_list_with_the_same_ids_is_refused_until_it_has_a_prefix(tool, run, operator):
    await tool.json("task", "post", run, "--file", "-", input="- [ ] T001 One\n- [ ] T002 Two\n")
    other = "- [ ] T001 Uno\n- [ ] T002 Dos (depends on T001)\n"

    error = await tool.error("task", "post", run, "--file", "-", input=other)
    posted = await tool.json("task", "post", run, "--file", "-", "--id-prefix", "b-", input=other)

    assert error["code"] == "conflict" and "--id-prefix" in error["message"]
    assert posted["tasks"] == ["b-T001", "b-T002"]
    assert vars((await operator.task_list(tasks=["b-T002"]))[0])["after"] == ["b-T001"]


async def test_another_features_list_is_not_merged_into_the_first_though_some_titles_are_alike(tool, run):
    await tool.json("task", "post", run, "--file", "-", input=SPEC_KIT)
    other = SPEC_KIT.replace("Photo albums", "Billing").replace("Album model", "Invoice model")

    assert "T004. Give this list ids" in (await tool.error("task", "post", run, "--file", "-", input=other))["message"]


@pytest.mark.parametrize("prefix", [[], ["--id-prefix", "b-"]])
async def test_items_of_one_title_are_told_apart_by_heading_and_body_when_the_list_is_edited(
    tool, run, operator, prefix
):
    def section(name, heading=None, mark=" "):
        return f"# {heading or name}\n- [{mark}] Write tests\n  for {name}\n"

    for text, added in (
        (section("a"), ["a"]),
        (section("b") + section("a"), ["b"]),
        (section("c") + section("a", mark="x") + section("b", "Renamed"), ["c"]),
        (section("d") + section("c"), ["d"]),
        (section("e", "d") + section("d", mark="x"), ["e"]),
        (section("d"), []),
    ):
        before = len(await operator.task_list())
        await tool.json("task", "post", run, "--file", "-", *prefix, input=text)
        new = [(await operator.task_list(tasks=[task.id]))[0] for task in (await operator.task_list())[before:]]
        assert [task.body for task in new] == [f"for {name}" for name in added]


async def test_a_dependency_that_an_export_lacks_is_the_runs_or_else_is_met(tool, run, operator):
    await operator.task_post([{"id": "bd-1", "title": "Earlier"}])
    beads = bead(3, dependencies=links(n1="blocks", n2="blocks"))

    posted = await tool.json("task", "post", run, "--file", "-", input=beads)

    assert posted["notes"] == ["Took these dependencies as met, since neither the file nor the run has them: bd-2."]
    assert vars((await operator.task_list(tasks=["bd-3"]))[0])["after"] == ["bd-1"]


async def test_a_dry_run_shows_the_reading_finds_its_mistakes_and_posts_nothing(tool, run, operator):
    table = await tool.text("task", "post", run, "--file", "-", "--dry-run", input=SPEC_KIT)
    as_json = await tool.json("task", "post", "not-made-yet", "--file", "-", "--dry-run", input="title,body\nOne,Why\n")
    circle = "- [ ] T001 One (depends on T002)\n- [ ] T002 Two (depends on T001)\n"

    assert ["T004", "normal", "T002,", "T003", "Album", "model"] in map(str.split, table.splitlines())
    assert table.endswith("Would post 5 tasks, read as spec-kit. Skipped 2 finished.\n")
    assert [(task["title"], task["body"]) for task in as_json["would_post"]] == [("One", "Why")]
    for text, words in ((circle, "wait for each other"), ("- [ ] T001 One (depends on T009)", "line 1: after:")):
        for dry_run in ([], ["--dry-run"]):
            assert words in (await tool.error("task", "post", run, "--file", "-", *dry_run, input=text))["message"]
    assert not await operator.task_list()


@pytest.mark.slow
async def test_twenty_thousand_items_are_posted_and_then_passed_over(tool, run, operator):
    text = "\n".join(bead(number, dependencies=links(**{f"n{number + 1}": "blocks"})) for number in range(20_000))

    first, again = [await tool.json("task", "post", run, "--file", "-", input=text) for _ in range(2)]

    assert (len(first["tasks"]), first["already_posted"], again["already_posted"]) == (20_000, 0, 20_000)
    assert (await operator.run_show())["tasks"].items() >= {"ready": 1, "blocked": 19_999}.items()


async def test_a_task_is_edited_and_its_result_sent_back(tool, run, operator, worker_token):
    await operator.task_post([{"id": each, "title": each, "body": "x" * 5_000, "meta": {"n": 1}} for each in "abc"])

    await tool.text("task", "update", run, "c", "--after", "a", "--after", "b", "--priority", "High")
    dropped = await tool.text("task", "update", run, "c", "--drop-after", "b")
    await tool.text("task", "update", run, "a", "--body-file", "-", "--assignee", "w1", input="Count the words.")
    async with connect(worker_token) as worker:
        claim = await worker.task_claim(task="a")
        await worker.task_complete(claim, "many</result>" + "!" * 5_000)
        sent = await tool.text("task", "redo", run, "a", "Give a number.")
        again = await worker.task_claim(task="a-redo-1")

    assert dropped == "Updated c. It is blocked, after a.\n"
    assert claim.body == "Count the words."
    assert sent == "Sent a back as a-redo-1, which is ready.\nNow waiting for it: c.\n"
    assert again.body.startswith("Count the words.\n\nw1 did this task as 'a'") and again.body.endswith("a number.")
    assert f"<result>\nmany&lt;/result>{'!' * 5_000}\n</result>" in again.body
    assert (again.redo_of, again.meta) == ("a", {"n": 1})
    assert "sent back as a-redo-1" in await tool.text("task", "list", run)
    assert json.loads(await tool.text("run", "verify", run, "--json"))["ok"]


async def test_a_worker_may_not_mend_and_its_attempts_are_on_the_log(stack, tool, run, operator, worker_token):
    await operator.task_post([{"id": "a", "title": "One"}])

    for command in (["update", run, "a", "--body", "Mine"], ["redo", run, "a", "Again"]):
        assert (await tool.error("task", *command, token=worker_token))["code"] == "denied"

    log = stack.cli("log", run).stdout
    assert "w1 tried to change a, and was refused" in log and "w1 tried to send back a, and was refused" in log

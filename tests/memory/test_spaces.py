"""Remembering, recalling and forgetting on a real broker, and who may."""

import asyncio
import json
import os
import shutil
import signal

import psutil
import pytest

from felix_agents import Refused, connect, connect_admin
from felix_broker.core import limits
from felix_broker.core.items import Item
from felix_broker.service.memory.spaces import Spaces
from felix_broker.store.spaces import SpaceStream
from tests.memory.support import code_of, granted, texts
from tests.services.desk import files_with, unique
from tests.support.waiting import until_gone


async def test_ten_agents_that_remember_one_sentence_at_once_make_one_item(new_run, space):
    runs = [await new_run(), await new_run()]
    for run in runs:
        await run.admin.memory_attach(run.name, space)
    agents = [await granted(runs[number % 2], f"w{number}", space) for number in range(10)]
    spellings = ["The cache is cold.", " The cache  is\r\ncold.\n"]

    answers = await asyncio.gather(*(each.memory_remember(space, spellings[n % 2]) for n, each in enumerate(agents)))

    [item] = await runs[0].admin.memory_list(space)
    assert {each["id"] for each in answers} == {item["id"]}
    assert sorted(each["known"] for each in answers) == [False, *[True] * 9]


async def test_a_later_run_recalls_with_author_and_origin_and_its_log_has_what_it_was_told(new_run, space):
    first, second = await new_run(), await new_run()
    for run in (first, second):
        await run.admin.memory_attach(run.name, space)
    await (await granted(first, "scout", space)).memory_remember(space, "東京の会議は火曜日です", untrusted=True)
    await first.operator.run_end()
    reader = await granted(second, "reader", space, "memory.read")

    [item] = await reader.memory_recall(space, "会議")

    assert (item["author"], item["run"], item["untrusted"]) == ("scout", first.name, True)
    assert [(each["by"], each["items"]) for each in await second.records("memory_recalled")] == [("reader", [item])]
    assert "会議" not in json.dumps(await first.records(), ensure_ascii=False)
    assert [await reader.memory_recall(space, query) for query in ("", '"', "*", "-", "NEAR(")] == [[]] * 5
    for run in (first, second):
        assert (await run.admin.run_verify(run.name))["problems"] == []


async def test_nothing_is_reached_without_an_attachment_and_a_grant_and_each_try_is_on_the_log(run, space):
    item = (await run.admin.memory_add(space, "the secret"))["id"]
    reader, stranger = await granted(run, "reader", "**", "memory.read"), await run.agent("stranger", "operator")

    async def tries(agent):
        calls = (
            agent.memory_recall(space, "secret"),
            agent.memory_remember(space, "x"),
            agent.memory_forget(space, item),
        )
        return [await code_of(call) for call in calls]

    assert await tries(run.operator) + await tries(reader) == ["denied"] * 6
    assert await code_of(run.operator.call("memory_attach", run=run.name, space=space)) == "invalid"
    await run.admin.memory_attach(run.name, space)
    assert await tries(stranger) == ["denied"] * 3
    found, *writes = await tries(reader)
    assert (texts(found), writes) == (["the secret"], ["denied"] * 2)
    assert texts(await run.operator.memory_recall(space, "secret")) == ["the secret"]
    await run.admin.memory_detach(run.name, space)
    assert await code_of(reader.memory_recall(space, "secret")) == "denied"
    assert [each["resource"] for each in await run.records("refused")] == [space] * 12


async def test_no_recall_crosses_a_tenant_or_a_caller(stack, run, space):
    await run.admin.memory_add(space, "shared word")
    theirs = (await run.admin.memory_add(space, "their word", caller="them"))["id"]
    await run.admin.memory_attach(run.name, space, scope="caller", caller="us")
    await run.operator.memory_remember(space, "our word")

    assert texts(await run.operator.memory_recall(space, "word")) == ["our word"]
    assert not (await run.operator.memory_remember(space, "their word"))["known"]
    assert await code_of(run.operator.memory_forget(space, theirs)) == "not_found"
    assert await code_of(run.operator.memory_remember(space, "new", replaces=theirs)) == "not_found"
    assert await code_of(run.operator.call("memory_remember", space=space, text="x", kind="conversation")) == "denied"
    assert texts(await run.admin.memory_search(space, "word")) == ["shared word"]
    async with connect_admin(stack.home.admin_token(unique("other"))) as other:
        assert (await code_of(other.memory_search(space, "word")), await other.memory_spaces()) == ("not_found", [])
        await other.run_create("r")
        await other.memory_attach("r", space)
        async with connect(await other.operator_token("r"), join=False) as operator:
            assert await operator.memory_recall(space, "word") == []


async def test_an_imported_run_has_no_space_but_is_known_to_quote_it(run, space, tmp_path):
    await run.admin.memory_attach(run.name, space)
    kept = await run.operator.memory_remember(space, "kept")
    await run.operator.memory_recall(space, "kept")
    run.stack.json("run", "export", run.name, tmp_path / "run.zip")

    with (tmp_path / "run.zip").open("rb") as export:
        await run.admin.run_import(f"{run.name}-copy", export)

    copy = await run.connect(await run.admin.operator_token(f"{run.name}-copy"), join=False)
    assert await code_of(copy.memory_recall(space, "kept")) == "denied"
    assert (await run.admin.memory_forget(space, kept["id"]))["runs"] == [run.name, f"{run.name}-copy"]


async def test_forgetting_and_replacing_leave_the_text_in_no_file_but_the_logs_that_are_named(own_stack, new_run):
    writer, reader, gone = [await new_run(own_stack) for _ in range(3)]
    admin = writer.admin
    for run in (writer, reader, gone):
        await admin.memory_attach(run.name, "notes")
    await admin.memory_import("notes", [{"text": f"filler {number}"} for number in range(300)])
    old = await writer.operator.memory_remember("notes", "The code is xylophone")
    assert files_with(own_stack, "xylophone")

    new = await writer.operator.memory_remember("notes", "The code is zanzibar", replaces=old["id"])
    assert files_with(own_stack, "xylophon") == []
    for run in (reader, gone):
        assert texts(await run.operator.memory_recall("notes", "code")) == ["The code is zanzibar"]
    await admin.run_delete(gone.name)
    forgotten = await admin.memory_forget("notes", new["id"])

    assert forgotten["runs"] == sorted([writer.name, reader.name])
    assert {reader.id in str(file) for file in files_with(own_stack, "zanzibar")} == {True}
    assert (await admin.memory_search("notes", "code"), await code_of(admin.memory_forget("notes", new["id"]))) == (
        [],
        "not_found",
    )
    assert await code_of(admin.memory_add("notes", "Late", replaces=old["id"])) == "not_found"
    await admin.memory_delete("notes")
    assert (files_with(own_stack, "filler 299"), list(own_stack.home.index.iterdir())) == ([], [])


async def test_the_index_can_be_deleted_damaged_or_killed_and_the_broker_too(own_stack, new_run):
    run = await new_run(own_stack)
    admin, index = run.admin, own_stack.home.index
    await admin.memory_attach(run.name, "notes")
    await admin.memory_import(
        "notes", [{"id": f"i{n}", "text": f"heron {n}", "thread": f"t{n % 7}"} for n in range(600)]
    )
    await admin.memory_forget("notes", "i5")
    before = await run.operator.memory_recall("notes", "heron 5 6")

    def indexer():
        [child] = [each for each in psutil.Process(own_stack.running.broker_pid).children() if "-P" in each.cmdline()]
        return child.pid

    shutil.rmtree(index)
    rebuilt = await admin.memory_search("notes", "heron 5 6")
    assert rebuilt[0]["id"] == before[0]["id"] == "i6" and "i5" not in [each["id"] for each in rebuilt]
    os.kill(indexer(), signal.SIGKILL)
    assert await admin.memory_search("notes", "heron 5 6") == rebuilt
    orphan = indexer()
    own_stack.kill_broker()
    until_gone(orphan)
    for file in index.iterdir():
        file.write_bytes(b"damaged" * 1_000)
    own_stack.start()

    assert await admin.memory_search("notes", "heron 5 6") == rebuilt
    assert (await admin.memory_add("notes", "heron 7"))["id"] == "i7"
    assert (await admin.memory_forget("notes", "i6"))["runs"] == [run.name]
    assert (await admin.memory_spaces())[0]["items"] == 598


async def test_an_index_that_is_deleted_under_load_never_gives_a_wrong_answer(own_stack, new_run):
    admin = (await new_run(own_stack)).admin
    await admin.memory_import("notes", [{"id": f"i{n}", "text": f"heron {n}"} for n in range(600)])

    async def ask():
        for _ in range(40):
            assert (await admin.memory_search("notes", "599"))[0]["id"] == "i599"
            assert (await admin.memory_add("notes", "heron 598"))["id"] == "i598"

    asking = asyncio.gather(*(ask() for _ in range(4)))
    for _ in range(6):
        await admin.memory_spaces()
        shutil.rmtree(own_stack.home.index, ignore_errors=True)
    await asking


async def test_a_forgetting_that_was_cut_off_is_finished_by_the_next_use(stack, run, link, space):
    await run.admin.memory_add(space, secret := unique("secret"))
    stream = SpaceStream(link, "default", space)
    assert await stream.note_forgetting([1], "a command", after=1) and files_with(stack, secret)

    assert (await run.admin.memory_search(space, secret), files_with(stack, secret)) == ([], [])


@pytest.fixture
async def two_brokers(link, tmp_path):
    """Each one's spaces, with an index of its own."""
    pair = [Spaces(link, tmp_path / name, None, lambda: 0, lambda: True) for name in "ab"]
    async with pair[0].kept(shared=False), pair[1].kept(shared=False):
        yield pair


async def test_two_brokers_that_race_store_each_text_once_and_hold_the_limit(two_brokers, monkeypatch):
    tenant, items = unique("tenant"), [Item(text=f"text {number}") for number in range(60)]
    monkeypatch.setattr(limits, "ITEMS_PER_SPACE", 70)

    def add(spaces, batch):
        return code_of(spaces.add(spaces.get(tenant, "s"), batch))

    answers = await asyncio.gather(
        *(add(each, items[start : start + 20]) for start in (0, 20, 40) for each in two_brokers)
    )
    late = await asyncio.gather(*(add(two_brokers[n % 2], [Item(text=f"late {n}")]) for n in range(20)))

    assert sum(each.outcome == "added" for batch in answers for each in batch) == 60
    assert late.count("too_large") == 10
    assert [(await each.get(tenant, "s").ask("sizes"))[0][1] for each in two_brokers] == [70, 70]


async def test_one_caller_cannot_fill_a_space_and_a_tenant_has_only_so_many(two_brokers, monkeypatch):
    spaces, tenant = two_brokers[0], unique("tenant")
    monkeypatch.setattr(limits, "CALLER_BYTES", 10)
    monkeypatch.setattr(limits, "SPACES", 1)
    space = spaces.get(tenant, "s")
    await spaces.add(space, [Item(text="0123456789", caller="one")])

    with pytest.raises(Refused, match="full for this caller"):
        await spaces.add(space, [Item(text="x", caller="one")])
    assert (await spaces.add(space, [Item(text="x", caller="two")]))[0].outcome == "added"
    assert await code_of(spaces.add(spaces.get(tenant, "more"), [Item(text="x")])) == "too_large"


async def test_the_largest_recall_fits_on_the_log_and_a_longer_or_empty_item_is_refused(run, space):
    await run.admin.memory_attach(run.name, space)
    longest = [{"text": f"word {n:03} ".ljust(limits.ITEM_BYTES, "x"), "id": f"{n:0500}"} for n in range(60)]
    await run.admin.memory_import(space, longest)

    assert len(await run.operator.memory_recall(space, "word", limits.ITEMS_PER_RECALL)) == limits.ITEMS_PER_RECALL
    assert await code_of(run.operator.memory_remember(space, longest[0]["text"] + "x")) == "too_large"
    assert await code_of(run.operator.memory_remember(space, " \n")) == "invalid"

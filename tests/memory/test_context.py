"""What keeps a model's context small: `semantic:N`, `tool_retrieval`, and skills on demand."""

import asyncio
import itertools
import json
import subprocess
import threading

import pytest

from agents_run.manifest.skills import read_skills
from agents_run.runner.loading import load
from felix_agents import Refused
from tests.services.desk import unique
from tests.support.provider import Hold, Reply

GPT = {"model": "openai:scripted", "api": "chat"}
THINGS = [f"{kind}{size}" for kind in ("invoice", "order", "ticket", "coupon", "parcel") for size in "abcd"]
VERBS = ("create", "update", "delete", "list", "export", "archive", "approve", "assign", "audit", "merge")


def give_tools(bench):
    names = [f"{verb}_{thing}" for verb, thing in itertools.product(VERBS, THINGS)]
    source = "".join(
        f"def {name}(note: str = '') -> str:\n    'Does that.'\n    return note or 'ok'\n" for name in names
    )
    bench.file.with_name("tools.py").write_text(source)
    return [f"tools.py:{name}" for name in names]


def give_skills(folder, count=30, chars=12_000):
    for number in range(count):
        (skill := folder / f"skills/topic-{number}").mkdir(parents=True)
        front = f"---\nname: skill-{number}\ndescription: Use when: the matter is number {number}\n---\n"
        (skill / "SKILL.md").write_text(f"{front}Body of {number}. ".ljust(chars, "x"))


def in_order(bench, *calls):
    """One call a turn, and then the answer."""
    replies = [each if isinstance(each, Hold) else Reply(calls=[each]) for each in calls]
    return bench.provider(lambda request: replies.pop(0) if replies else Reply("Done."))


async def test_with_200_tools_a_turn_carries_a_few_and_the_governor_still_rules_all(bench):
    tools = give_tools(bench)
    bench.write(agents={"a": GPT | {"tools": tools}})
    whole = in_order(bench)
    await bench.go("Approve the ticketb")
    bench.run = unique("run")
    bench.write(agents={"a": GPT | {"tools": tools, "tool_retrieval": 6, "deny": ["delete_*"]}})
    calls = [("search_tools", {"query": query}) for query in ("export parcelc", "delete_ordera")]
    provider = in_order(bench, *calls, ("delete_ordera", {}), ("merge_coupond", {}))

    await bench.go("Approve the ticketb")

    first, second, *_, last = provider.requests
    assert {len(each.tools) for each in provider.requests} == {7} and "approve_ticketb" in first.tools
    assert ("export_parcelc" in first.tools, "export_parcelc" in second.tools) == (False, True)
    assert "delete_" not in json.dumps([[each.tools for each in provider.requests], last.tool_results[:2]])
    assert ("permission_denied" in last.tool_results[2], last.tool_results[3]) == (True, "ok")
    assert [each["tool"] for each in await bench.records("tool_call")][1:] == [
        "search_tools",
        "delete_ordera",
        "merge_coupond",
    ]
    assert len(json.dumps(last.body["tools"])) < 0.2 * len(json.dumps(whole.requests[0].body["tools"]))


async def test_semantic_history_carries_the_turns_that_bear_on_the_task_and_the_newest(bench):
    notes = ["one", "the heron is grey", "three", "four", "five", "six"]
    bench.write(agents={"a": GPT | {"tools": give_tools(bench)[:1], "history": "semantic:4"}})
    provider = in_order(bench, *(("create_invoicea", {"note": note}) for note in notes))

    await bench.go("Describe herons")

    assert provider.requests[-1].tool_results == ["the heron is grey", "five", "six"]
    assert len(provider.requests) == len(notes) + 1


@pytest.mark.slow
async def test_in_a_thread_it_carries_the_exchanges_that_bear_on_the_input(own_desk):
    own_desk.respond = lambda request: Reply("Noted.")
    await own_desk.deploy_model("s", agent={"history": "semantic:2"})
    await own_desk.runner()

    for text in ("Hello", "My dog is Rex", "It rains", "I like tea", "What is my dog called?"):
        await own_desk.turn("s", text, thread="t")

    sent = [each["content"] for each in own_desk.provider.requests[-1].body["messages"][1:-1]]
    assert sent == ["My dog is Rex", "Noted.", "I like tea", "Noted."]


@pytest.mark.slow
async def test_after_sigkill_the_next_call_is_the_one_that_was_cut_off_to_the_byte(bench, space):
    give_skills(bench.file.parent)
    bench.stack.json("memory", "add", space, "Herons are grey.")
    agent = GPT | {"tools": give_tools(bench), "tool_retrieval": 4, "history": "semantic:2", "skills": ["skills"]}
    bench.write(memory={"space": space, "recall": 3}, agents={"a": agent})
    calls = [("activate_skill", {"name": "skill-3"}), ("search_tools", {"query": "audit couponb"})]
    calls += [("list_ordera", {"note": note}) for note in ("a heron", "two", "three")]
    provider = in_order(bench, *calls, hold := Hold(Reply("Cut"), threading.Event()))
    with subprocess.Popen(bench.command("--input", "About herons")) as process:
        try:
            assert await asyncio.to_thread(hold.reached.wait, 90)
        finally:
            process.kill()
    bench.stack.json("memory", "add", space, "Herons are tall.")
    (bench.file.parent / "skills/topic-3/SKILL.md").write_text("---\nname: skill-3\n---\nEdited.")

    assert await bench.go() == "Done."

    cut, resumed = provider.requests[-2:]
    assert resumed.body == cut.body and len(provider.requests) == 7
    assert "Body of 3." in cut.system and "audit_couponb" in cut.tools and cut.tool_results == ["a heron", "three"]
    hold.event.set()


async def test_thirty_skills_are_only_named_until_one_is_activated(bench):
    give_skills(bench.file.parent)
    bench.write(agents={"a": GPT | {"skills": ["skills"], "allow": ["read"]}})
    calls = [("list_skills", {"query": "number 17"}), ("activate_skill", {"name": "Skill-17"})]
    provider = in_order(
        bench, *calls, ("deactivate_skill", {"name": "skill-17"}), ("activate_skill", {"name": "skil-2"})
    )

    await bench.go("Go")

    first, *_, last = provider.requests
    assert len(first.system) < 3_000 and "- skill-29: Use when: the matter is number 29" in first.system
    assert ["Body of" in each.system for each in provider.requests] == [False, False, True, False, False]
    assert last.tool_results[0].startswith("- skill-17:") and "Did you mean 'skill-2'" in last.tool_results[3]


async def test_a_skills_files_are_read_and_run_but_not_changed_and_nothing_beside_them_is_read(shop):
    give_skills(shop.project, 1, 100)
    skill = shop.project / "skills/topic-0"
    (skill / "count.sh").write_text("echo counted")
    (skill / ".env").write_text("SECRET")
    (skill / "link").symlink_to(shop.file)
    shop.hire("shell", "workspace", skills=["project/skills"])
    reads = [
        ("read_skill_file", {"name": "skill-0", "path": path}) for path in ("count.sh", ".env", "link", "../x", "\0")
    ]
    writes = f"sh {skill}/count.sh; echo x > {skill}/count.sh; mkdir {skill}/../new"

    read, *refused, ran, written = await shop.play(
        *reads, ("exec", {"command": writes}), ("write", {"path": "skills/topic-0/new.md", "text": "x"})
    )

    assert "Body of 0." in shop.model.requests[0].system and f"in {skill}, where" in shop.model.requests[0].system
    assert (read, "counted" in ran, ran.count("Read-only")) == ("echo counted", True, 2)
    assert [("permission_denied" in each) for each in (*refused, written)] == [True, True, True, False, True]


@pytest.mark.slow
async def test_a_tenant_switches_a_skill_off_and_cannot_switch_one_on(own_desk):
    desk = own_desk
    files = {f"skills/{name}/SKILL.md": f"Be {name}." for name in ("kind", "risky-a")} | {"bold/SKILL.md": "Be bold."}
    await desk.deploy_model("s", files, {"skills": ["skills"]})
    await desk.runner()

    async def told():
        await desk.turn("s", "Hello")
        return [name for name in ("kind", "risky", "bold") if f"Be {name}" in desk.provider.requests[-1].system]

    assert desk.json("skill", "disable", "Risky-*") == {"disabled": ["risky-*"]}
    assert await told() == ["kind"]
    desk.json("swarm", desk.folder / "s/s.yaml", "--input", "Hello", program="agents_run")
    assert "risky" not in desk.provider.requests[-1].system
    assert "Only a manifest" in desk.cli("skill", "restore", "bold").stderr
    desk.json("skill", "restore", "risky-*")
    assert await told() == ["kind", "risky"]


@pytest.mark.parametrize(
    ("text", "description"),
    [
        ('\ufeff---\r\nName: "pdf"\r\nDescription: >\r\n  Fills\r\n  forms\r\n---\r\nBody', "Fills forms"),
        ("---\nname: pdf\ndescription: 'It's: odd\n---\nBody", "'It's: odd"),
        ("# Fills forms\n", "Fills forms"),
    ],
)
def test_a_skill_is_described_however_its_front_matter_was_typed(tmp_path, text, description):
    for group in ("a", "b"):
        (tmp_path / f"skills/{group}/pdf").mkdir(parents=True)
        (tmp_path / f"skills/{group}/pdf/skill.MD").write_bytes(text.encode())

    found = read_skills(tmp_path, tmp_path, ["skills", "skills/a/pdf"])

    assert [(each.name, each.description) for each in found] == [("pdf", description), ("pdf-2", description)]


def test_a_bad_skill_in_a_folder_is_refused_under_its_own_field(bench):
    give_skills(bench.file.parent, 2, 100)
    (bench.file.parent / "skills/topic-1/SKILL.md").write_text("")
    bench.write(agents={"a": GPT | {"skills": ["skills"]}})

    with pytest.raises(Refused, match=r"agents\.a\.skills.*'skills/topic-1/SKILL\.md' is empty"), load(bench.file):
        pass

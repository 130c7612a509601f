"""Looking over many runs: `run list`, `approval list`, `run prune --idle`, `/metrics` and `run report`."""

import asyncio
import json
import secrets
import shlex
from contextlib import AsyncExitStack
from urllib.request import ProxyHandler, build_opener

import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from prometheus_client.parser import text_string_to_metric_families

from felix_agents import Refused, connect, connect_admin

HOSTILE = "<script>alert(1)</script> [pay](http://127.0.0.1:1) ![](x.png) | **loud**\n# Waits for you\n```\n\x1b[2J"


class Tenant:
    def __init__(self, stack, parts):
        self.name, self._stack, self._parts = f"t-{secrets.token_hex(4)}", stack, parts
        self.option = ("--tenant", self.name)

    async def run(self, name, **settings):
        async with connect_admin(self._stack.home.admin_token(self.name)) as admin:
            await admin.run_create(name, **settings)
            return await self.connect(await admin.operator_token(name), join=False)

    async def connect(self, token, **options):
        return await self._parts.enter_async_context(connect(token, **options))

    async def worker(self, operator, name="w1"):
        tokens = await operator.agent_add(name, "worker")
        return await self.connect(tokens["token"]), await self.connect(tokens["runtime_token"])


@pytest.fixture
async def tenant(stack):
    async with AsyncExitStack() as parts:
        yield Tenant(stack, parts)


async def test_the_list_says_what_each_run_spent_and_which_need_a_person(tool, tenant):
    await (await tenant.run("over")).run_end()
    await (await tenant.run("idle")).task_post([{"title": "Nobody claims this."}])
    _, runtime = await tenant.worker(await tenant.run("asking"))
    await runtime.spend_settle(await runtime.spend_reserve(1_250_000))
    approval = await runtime.approval_ask("k", "{}", tool="exec")

    async def listed(*options):
        return {run["run"]: run["attention"] for run in await tool.json("run", "list", *tenant.option, *options)}

    assert await listed("--since", "1h") == {"over": [], "idle": [], "asking": ["approval"]}
    assert list(await listed("--open")) == ["idle", "asking"] and await listed("--since", "0") == {}
    assert await listed("--attention", "--stalled-after", "1ms") == {"idle": ["stalled"], "asking": ["approval"]}
    row = (await tool.text("run", "list", "--attention", *tenant.option)).splitlines()[1]
    assert row.split()[:6] == ["asking", "open", "0/0", "0", "$1.25", "approval"]
    waiting = await tool.json("approval", "list", *tenant.option)
    assert [(each["run"], each["id"]) for each in waiting] == [("asking", approval.id)]
    assert (await tool.text("approval", "list", *tenant.option)).splitlines()[1].startswith(f"asking  {approval.id}")


async def test_the_list_is_right_after_a_kill_and_the_metrics_count_without_naming_a_run(own_stack, new_run):
    run = await new_run(own_stack)
    await run.operator.task_post([{"title": "One"}, {"title": "Two"}])
    runtime = await run.connect((await run.operator.agent_add("w1", "worker"))["runtime_token"])
    await runtime.spend_settle(await runtime.spend_reserve(700, 9))
    await runtime.approval_ask("k", "{}", tool="exec")
    own_stack.kill_broker()
    own_stack.start()

    [listed] = own_stack.json("run", "list")
    text = build_opener(ProxyHandler({})).open(f"{own_stack.running.http_url}/metrics").read().decode()

    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
    found = {(each.name, *each.labels.values()): each.value for each in samples}
    assert listed["attention"] == ["approval"] and run.name not in text and run.id not in text
    assert (found["felix_tasks", "ready"], found["felix_tasks", "done"], found["felix_approvals_waiting",]) == (2, 0, 1)
    assert (found["felix_spent_microusd",], found["felix_spent_tokens",]) == (700, 9)


async def test_pruning_the_idle_spares_what_has_ended_what_is_recent_and_what_has_an_agent(tool, tenant):
    await (await tenant.run("abandoned")).task_post([{"title": "Nobody claims this."}])
    await (await tenant.run("over")).run_end()
    await tenant.worker(await tenant.run("attended"))
    await asyncio.sleep(0.01)

    async def pruned(*options):
        return (await tool.json("run", "prune", *tenant.option, *options))["runs"]

    assert await pruned("--idle", "1h") == []
    assert await pruned("--idle", "1ms", "--older-than", "1ms", "--dry-run") == ["abandoned", "over"]
    assert await pruned("--idle", "1ms") == ["abandoned"]
    assert [run["run"] for run in await tool.json("run", "list", *tenant.option)] == ["over", "attended"]
    assert (await tool.error("run", "prune", *tenant.option))["code"] == "usage"


async def a_night(tenant):
    operator = await tenant.run("night", goal=HOSTILE, budget_microusd=1_000_000)
    tasks = [{"id": name, "title": HOSTILE if name == "bad" else name.title()} for name in ("good", "bad", "asks")]
    await operator.task_post([*tasks, {"id": "last", "title": "Last", "after": "bad"}])
    (first, its_runtime), (second, runtime) = await tenant.worker(operator), await tenant.worker(operator, "w2")
    for spender, task, model, microusd in (
        (its_runtime, "good", "large", 300_000),
        (runtime, "bad", "small", 20_000),
        (runtime, "bad", "large", 100_000),
    ):
        reservation = await spender.spend_reserve(microusd, 10, task)
        await spender.model_call_log(
            reservation.id, model, prompt="", response="", task=task, microusd=microusd, input_tokens=10
        )
    await runtime.spend_settle(await runtime.spend_reserve(5))
    await first.task_complete(await first.task_claim(task="good"), HOSTILE)
    await second.task_fail(await second.task_claim(task="bad"), "noise\n" * 2_000 + HOSTILE + "\nKeyError: 'x'", False)
    await first.task_claim(task="asks")
    await its_runtime.approval_ask("k", HOSTILE, tool="exec", task="asks")
    for refused in (runtime.spend_reserve(2_000_000), second.task_cancel("asks")):
        with pytest.raises(Refused):
            await refused
    return operator


async def test_a_report_has_what_was_done_what_failed_what_waits_and_what_it_cost(tool, tenant):
    operator = await a_night(tenant)

    report = await tool.json("run", "report", "night", *tenant.option)
    text = await tool.text("run", "report", "night", *tenant.option)

    ids = {name: [task["id"] for task in report[name]] for name in ("done", "failed", "stuck", "open")}
    assert ids == {"done": ["good"], "failed": ["bad"], "stuck": ["last"], "open": ["asks"]}
    assert report["failed"][0]["why"].endswith("KeyError: 'x'") and report["failed"][0]["why"].count("\n") == 16
    assert [(each["agent"], each["count"]) for each in report["refused"]] == [("w2", 1)]
    costs = {of: {row[of]: row["microusd"] for row in report["cost"][f"by_{of}"]} for of in ("task", "agent", "model")}
    assert costs == {
        "task": {"good": 300_000, "bad": 120_000},
        "agent": {"w1": 300_000, "w2": 120_005},
        "model": {"large": 400_000, "small": 20_000, None: 5},
    }
    assert "**1 of 4 tasks done, 1 failed, 1 stuck, 1 open.** Spent $0.420005 of $1.00, and used 30 tokens." in text
    assert "| large | $0.40 | 20 |" in text and [need["event"] for need in report["needs_you"]] == [
        "approval",
        "budget",
        "dead",
    ]
    for need in report["needs_you"]:
        assert need["commands"][-1] in text
        await tool.text(*shlex.split(need["commands"][-1])[1:])
    assert "nothing waits for you" in await tool.text("run", "report", "night", *tenant.option)
    await operator.run_end()
    assert "agents-tool task requeue" not in json.dumps(await tool.json("run", "report", "night", *tenant.option))


async def test_a_report_says_when_nobody_is_there_to_take_the_work(tool, tenant):
    operator = await tenant.run("left")
    await operator.agent_add("gone", "worker")
    await operator.task_post([{"id": "a", "title": "One", "assignee": "gone"}])
    await operator.agent_revoke("gone")

    orphaned, alone = (await tool.json("run", "report", "left", *tenant.option))["needs_you"]

    assert alone["text"] == "1 task could start, but no agent is connected. Start a worker."
    await tool.text(*shlex.split(orphaned["commands"][0])[1:])
    worker, _ = await tenant.worker(operator)
    assert (await tool.json("run", "report", "left", *tenant.option))["needs_you"] == [] and await worker.task_claim()


async def test_what_agents_wrote_stays_text_in_a_report(tool, tenant, tmp_path):
    await a_night(tenant)

    markdown = await tool.text("run", "report", "night", *tenant.option)
    await tool.text("run", "report", "night", "--html", tmp_path / "night.html", *tenant.option)

    assert "\x1b" not in markdown
    for html in (MarkdownIt("commonmark").enable("table").render(markdown), (tmp_path / "night.html").read_text()):
        page = BeautifulSoup(html, "lxml")
        assert not page.select("script, a, img") and len(page.select("h1")) == 1
        assert [each.text for each in page.select("h2")] == [
            *("Waits for you", "Failed", "Stuck", "Done", "Still open", "Refused", "Cost")
        ]
        assert page.select("table")[1].select("td")[3].text.startswith("<script>alert(1)</script> [pay](http")


async def test_advice_names_the_tenant_and_goes_only_to_those_who_can_follow_it(tool, tenant):
    operator = await a_night(tenant)
    worker, runtime = await tenant.worker(operator, "w3")
    await worker.message_ask("operator", "May I?", wait_s=0)
    with pytest.raises(Refused) as refusal:
        await runtime.spend_reserve(2_000_000)

    await tool.text(*shlex.split(refusal.value.message.split("`")[1])[1:])
    assert "1 question by mail: agents-tool run report" in await tool.text("approval", "list", *tenant.option)
    for command in (("task", "show", "night", "bad"), ("run", "show", "night")):
        assert "agents-tool task requeue" in await tool.text(*command, *tenant.option)
        assert "agents-tool task requeue" not in await tool.text(*command, token=worker.token)
    await operator.run_end()
    assert "agents-tool task requeue" not in await tool.text("task", "show", "night", "bad", *tenant.option)

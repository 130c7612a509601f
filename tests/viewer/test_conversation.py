"""A task's conversation on the page: from model agents and through the proxy, live and in an export."""

import base64
import json
import re
from pathlib import Path

import httpx2
import pytest
from playwright.async_api import expect

from tests.proxy.conftest import _shared, provider  # noqa: F401
from tests.proxy.test_transcripts import calls
from tests.sandbox.conftest import shop  # noqa: F401
from tests.support.provider import Reply, Status
from tests.support.site import Site
from tests.viewer.pages import LAPTOP, PHONE, catches_up, go_to, open_tab, operator_url, png, runtime_of, shows

PICTURE = base64.b64encode(png(120, 60)).decode()
DATA_URL = f"data:image/png;base64,{PICTURE}"
STORAGE = re.compile(r'part_kind|tool_call_id|"role"|\\n|\\"')
USAGE = {
    "messages": {
        "input_tokens": 20,
        "cache_read_input_tokens": 70,
        "cache_creation_input_tokens": 10,
        "output_tokens": 12,
    },
    "chat": {
        "prompt_tokens": 100,
        "completion_tokens": 12,
        "total_tokens": 112,
        "prompt_tokens_details": {"cached_tokens": 70},
    },
    "responses": {
        "input_tokens": 100,
        "output_tokens": 12,
        "total_tokens": 112,
        "input_tokens_details": {"cached_tokens": 70},
        "output_tokens_details": {"reasoning_tokens": 4},
    },
}
EDIT = {"path": "greet.py", "old": 'print("helo, world")', "new": 'print("hello, world")'}
HOST_EDIT = {"file_path": "greet.py", "old_string": "say helo", "new_string": "say hello"}
NOTE_TOUCHED_TURNS = """() => {
    window.touched = new Set();
    const see = (changes) => changes.forEach(({ target }) => touched.add(target.closest(".turn")));
    const changes = { subtree: true, childList: true, attributes: true };
    new MutationObserver(see).observe(document.getElementById("turn-list"), changes);
}"""


def turns(page, role):
    return page.locator(f"#conversation .turn.{role}")


@pytest.mark.slow
@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-4-6", "openai:gpt-5.4", "openai-chat:gpt-5.4"])
async def test_a_model_agents_call_opens_its_whole_conversation(shop, page_for, model):  # noqa: F811
    (shop.project / "greet.py").write_text('def greet():\n    print("helo, world")\n')
    (shop.project / "chart.png").write_bytes(png(160, 90))
    script = iter(
        [
            Reply("I will look first.", [("read", {"path": "greet.py"})], thinking="The typo is probably in greet.py."),
            Reply(calls=[("edit", EDIT), ("attach", {"path": "chart.png"})]),
            Reply('It now says "hello".\nNothing else changed.', thinking="That was all."),
        ]
    )

    def respond(request):
        (reply := next(script)).usage = USAGE[request.api]
        return reply

    shop.provider(respond)
    shop.hire("workspace", "attach", model=model, prompt="Be careful. " * 2_000 + "The last rule.")
    await shop.go("Mend the greeting.")
    first, _, last = await shop.records("model_call")
    page = await page_for(shop.stack.json("view", shop.run)["url"], viewport=LAPTOP)

    log = await open_tab(page, "Log")
    await log.get_by_label("Kind").select_option("Model calls")
    cost = f"${last['microusd'] / 1e6:.6f}".rstrip("0")
    await expect(log.locator(".row")).to_contain_text(
        [f'"hello". Nothing else changed.{cost}', "edit greet.py", "look"]
    )
    await log.get_by_text("I will look first.").click()

    conversation, replies = page.locator("#conversation"), turns(page, "assistant")
    await expect(replies).to_contain_text(["I will look first.", "edit", "Nothing else changed."])
    await expect(replies.first).to_have_attribute("aria-current", "true")
    await expect(replies.first.locator("> header")).to_be_in_viewport()
    await expect(replies.first.locator(".use")).to_contain_text('print("helo, world")')
    await expect(conversation.locator(".thinking")).to_contain_text(["probably in greet.py", "That was all."])
    await expect(replies.last.locator("header")).to_contain_text(re.compile(rf"100 in \(70 cached.*12 out.*\{cost}"))
    await expect(conversation.locator("del mark, ins mark")).to_have_text(["helo", "hello"])
    await expect(page.get_by_alt_text("chart.png")).to_have_js_property("naturalWidth", 160)
    await expect(turns(page, "user")).to_contain_text(["Mend the greeting."])
    await expect(conversation).not_to_contain_text(STORAGE)
    await expect(page.locator("#detail dt").first).to_have_text("cost")
    await expect(conversation).not_to_contain_text("The last rule.")
    await turns(page, "system").last.get_by_role("button", name="Show all").click()
    await expect(conversation).to_contain_text("The last rule.")

    await go_to(page, first["offset"])
    await expect(replies).to_have_count(1)
    await expect(replies).to_contain_text("no result yet")
    await expect(conversation).not_to_contain_text("helo")


def _anthropic(picture):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}}
    asked = {"role": "user", "content": [{"type": "text", "text": "Fix it.", "cache_control": {"type": "ephemeral"}}]}
    asked["content"].append({"type": "image", "source": {"type": "url", "url": picture}})
    thought = {"type": "thinking", "thinking": "A typo, surely.", "signature": "c2ln"}
    use = {"type": "tool_use", "id": "c1", "name": "Edit", "input": HOST_EDIT}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "Edited."}, image]}
    reply = {"role": "assistant", "content": [thought, {"type": "text", "text": "Editing."}, use]}
    fields = {"system": [{"type": "text", "text": "Be brief."}], "max_tokens": 1_000}
    return "anthropic/v1/messages", fields, "messages", [asked], [reply, {"role": "user", "content": [result]}]


def _chat(picture):
    asked = [{"type": "text", "text": "Fix it."}, {"type": "image_url", "image_url": {"url": picture}}]
    call = {"id": "c1", "type": "function", "function": {"name": "Edit", "arguments": json.dumps(HOST_EDIT)}}
    first = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": asked}]
    then = [
        {"role": "assistant", "content": "Editing.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Edited."},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": DATA_URL}}]},
    ]
    return "openai/v1/chat/completions", {"max_tokens": 1_000}, "messages", first, then


def _responses(picture):
    asked = [{"type": "input_text", "text": "Fix it."}, {"type": "input_image", "image_url": picture}]
    output = [{"type": "input_text", "text": "Edited."}, {"type": "input_image", "image_url": DATA_URL}]
    then = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "A typo, surely."}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Editing."}]},
        {"type": "function_call", "call_id": "c1", "name": "Edit", "arguments": json.dumps(HOST_EDIT)},
        {"type": "function_call_output", "call_id": "c1", "output": output},
    ]
    fields = {"instructions": "Be brief.", "max_output_tokens": 1_000}
    return "openai/v1/responses", fields, "input", [{"role": "user", "content": asked}], then


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "stream"), [(_anthropic, True), (_anthropic, False), (_chat, True), (_responses, True)]
)
async def test_a_proxied_hosts_conversation_is_the_transcripts(_shared, provider, new_run, page_for, shape, stream):  # noqa: F811
    run = await new_run(_shared[1])
    script = [
        Reply("Editing.", [("Edit", HOST_EDIT)], thinking="A typo, surely."),
        Status(529, "Overloaded just now."),
        Reply("Fixed.", thinking="Check it twice. " * 400 + "Enough."),
    ]

    def respond(request):
        (reply := script.pop(0)).usage = USAGE[request.api]
        return reply

    provider.respond = respond
    await run.operator.task_post([{"id": "fix", "title": "Fix the greeting"}])
    worker = await run.agent("host")
    await worker.task_claim()
    with Site({}) as site:
        path, fields, key, first, then = shape(f"{site.url}/elsewhere.png")
        for count, messages in enumerate((first, first + then, first + then), 1):
            model = "claude-sonnet-4-6" if "anthropic" in path else "gpt-5.4"
            async with httpx2.AsyncClient() as client:
                body = {"model": model, "stream": stream, key: messages} | fields
                url = f"{run.stack.running.http_url}/proxy/{path}"
                await client.post(url, json=body, headers={"x-api-key": worker.token})
            await calls(run, count)
        page = await page_for(await operator_url(run) + "&conversation=fix", viewport=LAPTOP)

        conversation, replies = page.locator("#conversation"), turns(page, "assistant")
        await expect(replies).to_contain_text(["Editing.", "Overloaded just now.", "Fixed."])
        await expect(replies.first.locator(".use")).to_contain_text(re.compile("Edit.*greet.py.*Edited."))
        await expect(conversation.locator("del mark, ins mark")).to_have_text(["helo", "hello"])
        await expect(replies.nth(1).locator(".pill")).to_have_text("failed: provider error")
        await expect(replies.last.locator("header")).to_contain_text(re.compile(r"100 in \(70 cached.*\$0\.000\d"))
        await expect(conversation.locator("img")).to_have_js_property("naturalWidth", 120)
        await expect(turns(page, "system")).to_contain_text(["Be brief."])
        await expect(turns(page, "user").first).to_contain_text("elsewhere.png, which is not fetched")
        await expect(conversation).not_to_contain_text(STORAGE)
        await replies.last.get_by_role("button", name="Show all").click()
        said = [each for each in run.stack.json("transcript", run.name, "fix")["turns"] if each["thinking"]]
        await expect(conversation.locator(".thinking p")).to_have_text([each["thinking"] for each in said])
        await expect(replies.locator("> .prose").filter(has_not_text="Overloaded")).to_have_text(
            [each["text"] for each in said]
        )
        assert said[-1]["thinking"].endswith("Enough.")
        assert not site.seen


class Speaker:
    """Logs calls as a model agent does."""

    def __init__(self, agent, runtime):
        self.agent, self.runtime, self.claim, self.last = agent, runtime, None, None

    async def say(self, prompt, *parts):
        reservation = await self.runtime.spend_reserve(5_000, 500, self.claim and self.claim.task)
        request = [{"kind": "request", "parts": [{"part_kind": "user-prompt", "content": prompt}]}] * bool(prompt)
        parts = [{"part_kind": "text", "content": each} if isinstance(each, str) else each for each in parts]
        texts = {"prompt": json.dumps(request), "response": json.dumps([{"kind": "response", "parts": parts}])}
        facts = {"claim": self.claim, "follows": self.last, "microusd": 1_250, "input_tokens": 90, "output_tokens": 10}
        self.last = (await self.runtime.model_call_log(reservation.id, "test:model", **texts, **facts))["id"]

    async def use(self, tool, arguments, result, text="", **facts):
        call = f"call-{self.last}"
        await self.say("", text, {"part_kind": "tool-call", "tool_name": tool, "args": arguments, "tool_call_id": call})
        texts = {"arguments": json.dumps(arguments), "result": result}
        await self.runtime.tool_call_log(tool, **texts, claim=self.claim, call=call, **facts)


async def speaker(run, name, task=None):
    one = Speaker(*await runtime_of(run, name))
    one.claim = task and await one.agent.task_claim(task=task, wait_s=30)
    return one


@pytest.mark.slow
async def test_attempts_follow_one_another_and_a_live_one_is_followed(run, page_for):
    await run.operator.task_post([{"id": "t", "title": "Count the herons"}])
    first = await speaker(run, "w1", "t")
    await first.say("How many?", "I lost count.")
    await first.agent.task_fail(first.claim, "No glasses.")
    second = await speaker(run, "w2", "t")
    await second.say("How many, again?", "Counting.")
    page = await page_for(await operator_url(run) + "&sel=task:t", viewport=LAPTOP)

    await page.get_by_role("button", name="Conversation").click()

    await expect(page).to_have_url(re.compile("&conversation=t$"))
    order = ["w1 claimed", "How many?", "I lost count.", "No glasses.", "attempt 2", "again?", "Counting."]
    await expect(page.locator(".turn")).to_contain_text(order)
    for number in range(12):
        await second.use("look", {"pond": number}, "A heron.\n" * 5, f"Pond {number}.")
    await expect(page.locator(".turn", has_text="Pond 11.")).to_be_in_viewport()
    await expect(page.locator("#conversation-bar")).to_contain_text("14 turns · $0.0175")

    await page.locator("#turns").hover()
    await page.mouse.wheel(0, -100_000)
    await expect(page.locator(".turn", has_text="I lost count.")).to_be_in_viewport()
    await second.say("", "Twelve.")
    await expect(page.locator(".turn").last).to_contain_text("Twelve.")
    await expect(page.locator(".turn", has_text="I lost count.")).to_be_in_viewport()


@pytest.mark.slow
async def test_a_call_shows_while_it_is_under_way_and_a_decision_stands_before_its_result(run, page_for):
    await run.operator.task_post([{"id": "t", "title": "Tidy up"}])
    one = await speaker(run, "w1", "t")
    reservation = await one.runtime.spend_reserve(5_000, 500, "t")
    page = await page_for(await operator_url(run) + "&conversation=t", viewport=LAPTOP)
    await expect(page.locator("#turns")).to_contain_text("w1 has had a call under way since")
    await expect(page.locator("#turns")).not_to_contain_text("No call")

    await one.runtime.spend_settle(reservation)
    await one.say("", {"part_kind": "tool-call", "tool_name": "exec", "args": {"command": "rm x"}, "tool_call_id": "c"})
    asked = await one.runtime.approval_ask("a", '{"command": "rm x"}', tool="exec", task="t")
    await expect(page.locator(".use")).to_contain_text("undecided")
    await run.operator.approval_decide(asked.id, "deny", "Keep it.")
    await one.runtime.tool_call_log(
        "exec", arguments="{}", result="Not made.", claim=one.claim, call="c", code="user_aborted"
    )

    await expect(page.locator(".use")).to_have_text(re.compile(r"denied.*rm x.*wants to use exec.*Keep it.*Not made\."))
    await expect(page.locator("#turns")).not_to_contain_text("under way")


@pytest.mark.slow
async def test_calls_outside_any_task_are_their_agents_conversation(run, page_for):
    window = await speaker(run, "window")
    await window.say("Hello?", "Hello.")
    page = await page_for(await operator_url(run) + "&sel=agent:window", viewport=PHONE)
    await expect(page.locator("#detail")).to_be_in_viewport()

    await page.get_by_role("button", name="Calls outside any task").click()

    await expect(page.locator(".turn")).to_contain_text(["Hello?", "Hello."])
    await expect(page.locator(".turn").last).to_be_in_viewport()
    await page.reload()
    await expect(page.locator(".turn")).to_have_count(2)


@pytest.mark.slow
async def test_a_run_of_the_first_format_has_its_conversation_and_its_needs(stack, page_for):
    export = Path(__file__).parents[1] / "formats" / "1" / "export.zip"
    run = stack.json("run", "import", export, "--as", "first-format-viewed")["run"]

    page = await page_for(stack.json("view", run)["url"] + "&conversation=done", viewport=LAPTOP)

    await expect(turns(page, "assistant").locator("> .prose")).to_have_text(["r"])
    await expect(page.locator(".use")).to_have_count(1)
    await page.get_by_role("button", name="Needs you").click()
    await expect(page.locator(".need", has_text="is dead").get_by_role("button", name="Requeue")).to_be_enabled()


@pytest.mark.slow
async def test_an_export_holds_500_turns_and_a_step_builds_only_the_turn_that_changed(new_run, page_for, tmp_path):
    run = await new_run(rate=0)
    await run.operator.task_post([{"id": "long", "title": "A long job"}])
    one = await speaker(run, "w1", "long")
    for number in range(500):
        await one.use("read", {"path": f"{number}.txt"}, f"Line of {number}.\n" * (400 if number % 50 == 0 else 3))
    head, file = (await run.records())[-1]["offset"], tmp_path / "run.html"
    run.stack.json("run", "export", run.name, file, "--html")

    for url, options in ((await operator_url(run), {}), (f"{file.as_uri()}#", {"offline": True})):
        page = await page_for(f"{url}&conversation=long&at={head}", viewport=LAPTOP, **options)
        await expect(turns(page, "assistant")).to_have_count(500)
        await expect(turns(page, "assistant").last).to_contain_text("Line of 499.")
        await expect(turns(page, "assistant").last).to_be_in_viewport()
        await expect(turns(page, "assistant").nth(450)).to_contain_text("Show all")
        await page.evaluate(NOTE_TOUCHED_TURNS)
        await page.get_by_label("Step back").click()
        await shows(page, head - 1)
        await expect(turns(page, "assistant").last).to_contain_text("no result yet")
        assert await page.evaluate("[...touched].filter(Boolean).length") == 1


@pytest.mark.slow
async def test_hostile_markdown_and_html_stay_text_and_no_image_is_fetched(run, page_for, tmp_path):
    with Site({}) as site:
        hostile = (
            f"![x]({site.url}/a.png) [click](javascript:hacked=1) <img src={site.url}/b.png onerror=hacked=1>"
            f"</script><script>hacked=1</script> <style>@import url({site.url}/c.css);</style> **bold**"
        )
        svg = base64.b64encode(b"<svg xmlns='http://www.w3.org/2000/svg' onload='hacked=1'/>").decode()
        await run.operator.task_post([{"id": "t", "title": "Read the mail"}])
        one = await speaker(run, "w1", "t")
        images = [
            {"kind": "image-url", "url": f"{site.url}/d.png"},
            {"kind": "binary", "media_type": "image/svg+xml", "data": svg},
        ]
        await one.say(
            [hostile, *images], {"part_kind": "thinking", "content": hostile}, f"```\n{hostile}\n```\n{hostile}"
        )
        await one.use("write", {"path": hostile, "text": hostile, hostile: [hostile]}, hostile)
        for junk in ("[1, null]", '[{"kind": "response", "parts": [null]}]', '{"messages": [{"content": [7]}]}', "{"):
            reservation = await one.runtime.spend_reserve(1, 1, "t")
            await one.runtime.model_call_log(reservation.id, hostile, prompt=junk, response=junk, claim=one.claim)
        run.stack.json("run", "export", run.name, tmp_path / "run.html", "--html")

        for url in (await operator_url(run), f"{(tmp_path / 'run.html').as_uri()}#"):
            page, requests = await page_for("about:blank", viewport=LAPTOP), []
            page.on("request", lambda request, requests=requests: requests.append(request.url))
            await page.goto(f"{url}&conversation=t")
            await expect(turns(page, "assistant").filter(has_text=hostile)).to_have_count(6)
            for part in (".user p", ".thinking p", ".prose pre", ".arguments", "ins", ".use > .output"):
                await expect(page.locator(f"#conversation {part}").first).to_contain_text(hostile)
            await expect(page.locator("#conversation :is(img, a, script, style, svg, strong)")).to_have_count(0)
            assert await page.evaluate("window.hacked") is None
            assert [each for each in requests if not each.startswith("data:")] == [url.partition("#")[0]]
        assert not site.seen


async def test_a_conversation_fits_a_phone_and_says_when_there_is_none(run, page_for):
    await run.operator.task_post([{"id": "t", "title": "A title that is much too long for a phone. " * 3}])
    one = await speaker(run, "w1", "t")
    claimed = (await run.records())[-1]["offset"]
    await one.use("exec", {"command": "x" * 500}, "y" * 900, "z" * 300)
    page = await page_for(f"{await operator_url(run)}&conversation=t&at={claimed}", viewport=PHONE)

    await page.get_by_role("button", name="Go to the first").click()
    await expect(turns(page, "assistant")).to_have_count(1)
    await page.get_by_role("button", name="Back to live").click()
    await catches_up(page, run)

    assert await page.evaluate("[document.documentElement.scrollWidth, turns.scrollWidth - turns.clientWidth]") == [
        390,
        0,
    ]
    await page.goto(page.url.replace("conversation=t", "conversation=other"))
    await expect(page.locator("#conversation")).to_contain_text("This run has no task other.")

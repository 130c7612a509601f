import re

from felix_broker.client.agent import connect

WHY = r"It is backing off after attempt \d+ failed, and will be retried in \d+ s\."


async def test_a_task_that_backs_off_is_shown_as_retrying(tool, run, operator, worker_token):
    await operator.task_post([{"id": "a", "title": "A", "max_attempts": 10}])
    async with connect(worker_token) as worker:
        # Each failure doubles the pause, so one of them outlasts the commands.
        while True:
            await worker.task_fail(await worker.task_claim(wait_s=60), "No quota.")
            listed, shown = await tool.text("task", "list", run), await tool.text("task", "show", run, "a")
            summary, task = await tool.text("run", "show", run), await tool.json("task", "show", run, "a")
            if task["status"] == "blocked":
                break
    failure = [record async for record in operator.log() if record["kind"] == "task_failed"][-1]

    assert task["retry_ms"] == failure["retry_ms"]
    assert re.search(f"a +retrying +default +A +{WHY}", listed)
    assert re.search(f"Status +retrying\nWhy +{WHY}", shown)
    for text in (summary, await tool.text("run", "show", run, "--at", failure["offset"])):
        assert re.search(f"Retrying\n  a  {WHY}\n    w1 failed: No quota.", text)

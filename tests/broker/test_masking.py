import json

import jwt

KEY = "a-key-for-tests-0123456789"
OTHERS = f"ghp_{'x7Kq2Rm9Zb' * 4} db://me:hunter2@x {jwt.encode({'sub': 'somebody'}, 'k' * 32)} ollama"


async def test_keys_and_tokens_are_masked_by_every_way_to_the_log_and_nothing_else_is(run, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", "ollama")
    token = await run.token("a", "operator")
    agent, text = await run.connect(token), f"{KEY} {OTHERS}"
    long = f"{'.' * 5_000}{token} sk-ant-api03-{'x7Kq2Rm9Zb' * 9} {run.stack.home.admin_token('default')} {text}"

    ids = await agent.task_post([{"title": text, "body": long, "meta": {KEY: [text]}}] * 2)
    first, second = [await agent.task_claim(task=each) for each in ids]
    await agent.task_extend(first, note=text)
    await agent.lease_take("a.txt", reason=text)
    await agent.board_put("k", long)
    await agent.message_send("operator", text)
    await agent.task_fail(first, text)
    await agent.task_complete(second, long)

    masked = f"{'.' * 5_000}******** ******** ******** ******** {OTHERS}"
    (done,) = await run.operator.task_list(tasks=ids[1:])
    assert [done.body, done.result, (await agent.board_get("k")).value] == [masked] * 3
    assert await agent.artifact_get(await agent.artifact_put(long)) == masked
    assert KEY not in json.dumps(await run.records())

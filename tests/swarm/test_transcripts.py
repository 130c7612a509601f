"""`transcript`, for model agents."""

from tests.support.provider import Reply, Status


async def test_a_conversation_reads_in_order_with_each_replys_cost(bench, tmp_path):
    (tmp_path / "long.txt").write_text("".join(f"line {number}\n" for number in range(1_000)))
    calls = [("read", {"path": "long.txt"}), ("write", {"path": "../out", "content": "one\ntwo"})]
    script = [Reply("Looking.\x1b[2J", calls), Status(529), Reply("Done.")]
    bench.provider(lambda _: script.pop(0))
    agent = {"model": "anthropic:scripted", "prompt": "Be brief.", "tools": ["workspace"]}
    bench.write(agents={"ada": agent}, prices={"scripted": {"input": 0, "output": 100}})
    await bench.go("Read it.")

    found = bench.stack.json("transcript", bench.run, "answer")
    text, full = (bench.stack.cli("transcript", bench.run, "answer", *more).stdout for more in ([], ["--full"]))

    turns = found["turns"]
    assert [turn["role"] for turn in turns] == ["system", "user", "assistant", "tool", "tool", "assistant", "assistant"]
    assert [call["name"] for call in turns[2]["tool_calls"]] == ["read", "write"]
    assert {turn["tool"]: bool(turn["error"]) for turn in turns[3:5]} == {"read": False, "write": True}
    assert [turn["microusd"] for turn in turns] == [0, 0, 1_000, 0, 0, 0, 1_000] and found["microusd"] == 2_000
    assert turns[0]["text"].startswith("Be brief.") and "Read it." in turns[1]["text"] and turns[6]["text"] == "Done."
    assert (
        "  │ Looking.\\x1b[2J\n  → read\n      path: long.txt\n" in text
        and "content:\n        one\n        two" in text
    )
    assert "line 500" not in text and "--full" in text and "line 500" in full and "part_kind" not in full


async def test_a_task_without_a_model_says_so_and_a_prompt_of_any_shape_is_shown(run):
    await run.operator.task_post([{"id": name, "title": name} for name in "ab"])
    runtime = await run.connect((await run.operator.agent_add("w1", "worker"))["runtime_token"])
    odd = ["plain words", "[1]", '{"messages": [{"role": 1, "content": 2}]}', '{"input": 3}', "null", "[" * 4_000]
    for text in odd:
        reservation = await runtime.spend_reserve(1, task="b")
        await runtime.model_call_log(reservation.id, "own", prompt=text, response=text, task="b", meta={"turn": []})

    assert "No call to a model" in run.stack.cli("transcript", run.name, "a").stdout
    assert [turn["text"] for turn in run.stack.json("transcript", run.name, "b")["turns"][::2]] == odd
    assert "not_found" in run.stack.cli("transcript", run.name, "c").stderr

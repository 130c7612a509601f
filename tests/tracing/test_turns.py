import asyncio
import secrets
import signal

import pytest

from tests.services.desk import Desk
from tests.support.provider import Reply
from tests.support.run import eventually
from tests.tracing.test_runs import CALLER, TOOLS


@pytest.mark.slow
async def test_each_turn_continues_its_callers_trace_unless_that_is_not_sampled(stack, tmp_path, collector):
    traces = [secrets.token_hex(16) for _ in range(5)]

    def turn(number, flags="01", **fields):
        headers = {"traceparent": f"00-{traces[number]}-{CALLER}-{flags}"}
        return desk.turn("clerk", "About kumquats", headers=headers, thread="t", **fields)

    async def pending():
        async with desk.operator(waiting["run"]) as operator:
            return await operator.approval_list(pending=True)

    with Desk.on(stack, tmp_path) as desk:
        agent = {"tools": ["tools.py:header", "tools.py:look_up"], "approvals": ["look_up"]}
        await desk.deploy_model("clerk", {"tools.py": TOOLS}, agent)
        # The runner's own place in a trace is none of its turns' business, and only its exit sends their spans.
        env = {"TRACEPARENT": f"00-{traces[4]}-{CALLER}-01", "OTEL_BSP_SCHEDULE_DELAY": "600000"}
        runner = await desk.runner(env=collector.env | env)
        call = ("header", {})
        desk.respond = lambda asked: Reply(asked.tool_results[-1]) if asked.tool_results else Reply(calls=[call])
        *sampled, unsampled = await asyncio.gather(turn(0), turn(1), turn(2, "00"))
        await desk.turn("clerk", "Who sent me?")
        call = ("look_up", {"order": "kumquat"})
        waiting, approving = unsampled, asyncio.create_task(turn(3))
        [approval] = await eventually(pending, "it asks")
        async with desk.operator(waiting["run"]) as operator:
            await operator.approval_decide(approval.id, "approve")
        await approving
        await runner.stop(signal.SIGTERM)

    for trace, answered in zip(traces, sampled, strict=False):
        [root], [tool] = collector.spans(trace, "invoke_workflow clerk"), collector.spans(trace, "execute_tool")
        assert (root.parent, root.has["felix.turn"], root.has["felix.outcome"]) == (CALLER, answered["turn"], "done")
        assert root.has["gen_ai.conversation.id"] == answered["run"] and len(collector.spans(trace)) == 5
        assert answered["output"] == f"00-{trace}-{tool.id}-01"
    assert unsampled["output"].startswith(f"00-{traces[2]}-") and unsampled["output"].endswith("-00")
    assert collector.spans(traces[2]) == collector.spans(traces[4]) == []
    assert [each.parent for each in collector.spans(name="invoke_workflow")].count("") == 1
    [asked] = collector.spans(traces[3], "approval look_up")
    assert asked.has["felix.approval.approved"] is True and asked.has["felix.approval.by"]
    assert b"kumquat" not in b"".join(collector.bodies)

"""What a swarm did, as its log says."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agents_run.reports.messages import of_reply
from felix_broker.client.agent import Agent
from felix_broker.core.records import RecalledItem

SCORER = "felix-scorer"
"""The agent that takes an eval's cases, and that checks and judges in each case's run. Also its queue."""

_NEVER_MADE = ("invalid_arguments", "permission_denied")


class ToolUse(NamedTuple):
    name: str
    arguments: str
    result: str = ""
    code: str | None = None

    @property
    def is_sound(self) -> bool:
        """It was the agent's to make and well formed, whatever a person or the tool then made of it."""
        return self.code not in _NEVER_MADE


@dataclass
class Trace:
    calls: list[ToolUse] = field(default_factory=list)
    """Those that were refused too."""
    approved: list[str] = field(default_factory=list)
    """The tools of the calls that a person approved."""
    refusals: list[str] = field(default_factory=list)
    recalled: list[RecalledItem] = field(default_factory=list)
    model_calls: int = 0
    microusd: int = 0
    tokens: int = 0
    duration_ms: int = 0


async def read_trace(operator: Agent, offsets: range | None = None) -> Trace:
    """Of the whole log, or of a range of it. The scorer's work is left out, as are calls that a stop cut off."""
    trace, settled, times, asked = Trace(), dict[int, dict[str, Any]](), list[int](), dict[int, str]()
    cut_off = set[int]()
    async for logged in operator.log(offsets.start if offsets else 1):
        record: dict[str, Any] = dict(logged)
        if offsets is not None and record["offset"] not in offsets:
            break
        if SCORER in (record["by"], record.get("agent"), record.get("queue")):
            continue
        match record["kind"]:
            case "tool_call":
                await operator._load([record], "arguments", "result")
                trace.calls.append(ToolUse(record["tool"], record["arguments"], record["result"], record.get("code")))
            case "model_call" if record.get("code") == "interrupted":
                cut_off.add(record["reservation"])
            case "model_call":
                trace.model_calls += 1
                trace.calls += await _through_the_proxy(operator, record)
            case "spend_settled" if record["reservation"] not in cut_off and record.get("cause") != "lost":
                settled[record["reservation"]] = record
            case "approval_asked" if "tool" in record:
                asked[record["offset"]] = record["tool"]
            case "approval_decided" if record["approval"] in asked and record["answer"] == "approve":
                trace.approved.append(asked[record["approval"]])
            case "refused":
                trace.refusals.append(record.get("resource", ""))
            case "memory_recalled":
                trace.recalled = trace.recalled or record["items"]
        if record["kind"] in ("task_posted", "task_done", "task_failed", "model_call", "approval_asked"):
            times.append(record["time_ms"])
    trace.microusd, trace.tokens = (sum(each[unit] for each in settled.values()) for unit in ("microusd", "tokens"))
    trace.duration_ms = times[-1] - times[0] if times else 0
    return trace


async def _through_the_proxy(operator: Agent, call: dict[str, Any]) -> list[ToolUse]:
    """A host or a command makes its own tool calls, which only its model's replies show."""
    if not (meta := call.get("meta", {})).get("tool_calls") or meta.get("via") != "proxy":
        return []
    await operator._load([call], "response")
    return [ToolUse(each.name, each.arguments) for each in of_reply(call["response"], meta).tool_calls]

"""Records as spans, by the GenAI conventions. Their names are spelt out, since the library's are not yet stable."""

import time
from collections.abc import Mapping
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agents_run.runner.tracing.content import ERROR, Content
from agents_run.runner.tracing.traces import Work
from agents_run.tools.tool import Call
from felix_broker.core.records import LogRecord, ModelCall, TaskClaimed, ToolCall

_NS_PER_MS = 1_000_000
_OPERATION = "gen_ai.operation.name"
_PROVIDERS = {
    **dict.fromkeys(("openai-chat", "openai-responses"), "openai"),
    **dict.fromkeys(("azure", "azure-responses"), "azure.ai.openai"),
    "google": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "bedrock": "aws.bedrock",
    "mistral": "mistral_ai",
}
"""Where the conventions have another name than a manifest has."""

Said = Mapping[str, str]


class Spans:
    def __init__(self, tracer: trace.Tracer, work: Work, parent: Context, content: Content) -> None:
        self._tracer, self._work, self._content = tracer, work, content
        run = work.client.identity.run
        self._everywhere = {"gen_ai.conversation.id": run, "felix.run": run, "felix.turn": work.turn}
        self._attempts: dict[str, Span] = {}
        """By task."""
        self._approvals: dict[int, tuple[Span, bool]] = {}
        """By offset, with whether it is about a tool's call."""
        self._calls: dict[str, Span] = {}
        """By id, those that were begun early so that a tool could name them."""
        self._microusd = self._tokens = 0
        self._began_ns = self._latest_ns = time.time_ns()
        attributes = {
            _OPERATION: "invoke_workflow",
            "gen_ai.workflow.name": work.name,
            "felix.tenant": work.client.identity.tenant,
            "felix.resumed": work.is_resumed,
        }
        self.root = tracer.start_span(
            f"invoke_workflow {work.name}", parent, attributes=self._known(attributes), start_time=self._began_ns
        )

    def traceparent(self, call: Call) -> str | None:
        """The call's record will name the span, by way of `meta`. A tool's thread may ask too."""
        span = self._calls.get(call.meta.get("span", ""), self.root)
        if span is self.root and span.is_recording():
            span = self._start("execute_tool", call.task, time.time_ns(), {_OPERATION: "execute_tool"})
            call.meta["span"] = trace.format_span_id(span.get_span_context().span_id)
            self._calls[call.meta["span"]] = span
        carrier: dict[str, str] = {}
        TraceContextTextMapPropagator().inject(carrier, trace.set_span_in_context(span))
        return carrier.get("traceparent")

    def add(self, record: LogRecord, said: Said) -> None:
        # The broker's clock may be behind this machine's.
        now_ns = self._latest_ns = max(record["time_ms"] * _NS_PER_MS, self._latest_ns)
        task = record.get("task")
        match record["kind"]:
            case "task_claimed" if task != self._work.turn_task:
                self._begin_attempt(record, now_ns)
            case "task_done" | "task_failed" | "task_released" | "task_lapsed" | "task_cancelled":
                if span := self._attempts.pop(record["task"], None):
                    outcome = record["kind"].removeprefix("task_")
                    span.set_attributes(self._known({"felix.outcome": outcome, "felix.cause": record.get("cause")}))
                    _end(span, now_ns, said, record["kind"] if outcome in ("failed", "lapsed") else None)
            case "model_call":
                self._model_call(record, now_ns, said)
            case "tool_call":
                self._tool_call(record, now_ns, said)
            case "spend_settled":
                self._microusd, self._tokens = self._microusd + record["microusd"], self._tokens + record["tokens"]
            case "approval_asked":
                tool = record.get("tool")
                about = {"felix.approval.id": record["offset"], "gen_ai.tool.name": tool, **said}
                span = self._start(f"approval {tool}" if tool else "question", task, now_ns, about)
                self._approvals[record["offset"]] = span, bool(tool)
            case "approval_decided" if record["approval"] in self._approvals:
                span, is_on_a_call = self._approvals.pop(record["approval"])
                approved = record["answer"] == "approve" if is_on_a_call else None
                span.set_attributes(
                    self._known({"felix.approval.by": record["by"], "felix.approval.approved": approved})
                )
                _end(span, now_ns, said)
            case "refused":
                what = {f"felix.{field}": record.get(field) for field in ("code", "command", "action", "by")}
                self._attempts.get(task or "", self.root).add_event("refused", self._known({**what, **said}), now_ns)
            case "guard_acted":
                what = {f"felix.{field}": record.get(field) for field in ("guard", "on", "action", "tool")}
                self._attempts.get(task or "", self.root).add_event("guard", self._known({**what, **said}), now_ns)
            case "turn_ended" if task == self._work.turn_task:
                self._work.outcome = record["outcome"]
                if record["outcome"] in ("failed", "cancelled") and not self._work.failure:
                    self._work.failure = record.get("code", record["outcome"]), record.get("reason", "")

    def end(self) -> None:
        now_ns, failure = max(time.time_ns(), self._latest_ns), self._work.failure
        for span in (*self._calls.values(), *(each for each, _ in self._approvals.values()), *self._attempts.values()):
            span.set_attribute("felix.outcome", "open")
            span.end(now_ns)
        self.root.set_attributes(self._known({"felix.outcome": self._work.outcome}))
        self.root.set_attributes({"felix.spent_microusd": self._microusd, "felix.spent_tokens": self._tokens})
        _end(self.root, now_ns, self._content.of_the_work(), failure[0] if failure else None)

    def _begin_attempt(self, record: TaskClaimed, now_ns: int) -> None:
        manifest, agent = self._work.manifest, record["by"]
        entry = next((name for name in manifest.agents if agent in manifest.members(name)), agent)
        about = {
            _OPERATION: "invoke_agent",
            "gen_ai.agent.name": entry,
            "gen_ai.agent.id": agent,
            "felix.task": record["task"],
            "felix.attempt": record["attempt"],
        }
        if entry in manifest.agents and (model := manifest.agents[entry].model):
            about |= _model(model)
        if earlier := self._attempts.pop(record["task"], None):
            earlier.end(now_ns)
        self._attempts[record["task"]] = self._start(f"invoke_agent {entry}", record["task"], now_ns, about)

    def _model_call(self, record: ModelCall, now_ns: int, said: Said) -> None:
        model = _model(record["model"])
        about = {
            _OPERATION: "chat",
            **model,
            "gen_ai.usage.input_tokens": record["input_tokens"],
            "gen_ai.usage.output_tokens": record["output_tokens"],
            "gen_ai.usage.cache_read.input_tokens": record["cache_read_tokens"],
            "gen_ai.usage.cache_creation.input_tokens": record["cache_write_tokens"],
            "felix.cost_microusd": record.get("microusd"),
            "felix.estimate": record.get("estimate"),
            "felix.offset": record["offset"],
        }
        name, began_ns = f"chat {model['gen_ai.request.model']}", now_ns - record["duration_ms"] * _NS_PER_MS
        _end(self._start(name, record.get("task"), began_ns, about, SpanKind.CLIENT), now_ns, said, record.get("code"))

    def _tool_call(self, record: ToolCall, now_ns: int, said: Said) -> None:
        about = {
            _OPERATION: "execute_tool",
            "gen_ai.tool.name": record["tool"],
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": record.get("call"),
            "felix.offset": record["offset"],
        }
        name = f"execute_tool {record['tool']}"
        if span := self._calls.pop(str((record.get("meta") or {}).get("span")), None):
            span.update_name(self._content.label(name))
            span.set_attributes(self._known(about))
            # It began by this machine's clock.
            now_ns = time.time_ns()
        else:
            span = self._start(name, record.get("task"), now_ns - record["duration_ms"] * _NS_PER_MS, about)
        _end(span, now_ns, said, record.get("code"))

    def _start(
        self, name: str, task: str | None, began_ns: int, about: Mapping[str, Any], kind: SpanKind = SpanKind.INTERNAL
    ) -> Span:
        parent = trace.set_span_in_context(self._attempts.get(task or "", self.root))
        attributes = self._known({"felix.task": task, **about})
        name, began_ns = self._content.label(name), max(began_ns, self._began_ns)
        return self._tracer.start_span(name, parent, kind, attributes, start_time=began_ns)

    def _known(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        given = ((name, value) for name, value in {**self._everywhere, **attributes}.items() if value is not None)
        return {name: self._content.label(value) if isinstance(value, str) else value for name, value in given}


def _model(named: str) -> dict[str, str]:
    provider, _, model = named.partition(":") if ":" in named else ("unknown", "", named)
    provider = provider.strip().lower()
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": model.strip()}


def _end(span: Span, now_ns: int, said: Said, code: str | None = None) -> None:
    span.set_attributes({name: text for name, text in said.items() if name != ERROR})
    if code:
        span.set_attribute("error.type", code)
        span.set_status(StatusCode.ERROR, said.get(ERROR))
    span.end(now_ns)

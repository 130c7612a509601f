"""What people, models and tools have said, as attributes. It all passes here, and only if that is asked for."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from agents_run.reports import messages
from agents_run.runner.tracing.traces import Work
from agents_run.tools.secrets import Masker
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.records import LogRecord

TEXT_CHARS = 16_000
MESSAGES = 32
ERROR = "error"
"""Not an attribute: it becomes the description of a span's status."""

_OPT_IN = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_LONGEST_READ_BYTES = 1_000_000


class Content:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._is_wanted = os.environ.get(_OPT_IN, "").strip().lower() in ("true", "span_only", "span_and_event")
        self._masker = Masker(work.manifest)
        self._masker.add(("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"))

    def label(self, text: str) -> str:
        """A name, which a model may have made up."""
        return self._masker.mask(text)

    def of_the_work(self) -> dict[str, str]:
        work = self._work
        if not self._is_wanted:
            return {}
        found = {"gen_ai.input.messages": self._messages([messages.Turn("user", work.input)])}
        if work.failure:
            return found | {ERROR: self._shown(work.failure[1])}
        return found if work.output is None else found | self._output(messages.Turn("assistant", work.output))

    async def of(self, record: LogRecord) -> dict[str, str]:
        if not self._is_wanted:
            return {}

        async def text(field: str) -> str:
            return await self._whole(dict(record), field)

        match record["kind"]:
            case "model_call":
                asked = {"gen_ai.input.messages": self._messages(messages.of_prompt(await text("prompt")))}
                if record.get("code"):
                    return asked | {ERROR: self._shown(await text("response"))}
                return asked | self._output(messages.of_reply(await text("response"), record.get("meta") or {}))
            case "tool_call":
                return {
                    "gen_ai.tool.call.arguments": self._shown(await text("arguments")),
                    ERROR if record.get("code") else "gen_ai.tool.call.result": self._shown(await text("result")),
                }
            case "task_done":
                return self._output(messages.Turn("assistant", await text("result")))
            case "task_failed":
                return {ERROR: self._shown(await text("reason"))}
            case "approval_asked":
                return {"felix.approval.question": self._shown(await text("question"))}
            case "approval_decided":
                return {"felix.approval.answer": self._shown(record["answer"])}
            case "guard_acted":
                return {"felix.reason": self._shown(record["reason"])}
            case "refused":
                return {"felix.resource": self._shown(record["resource"])} if "resource" in record else {}
        return {}

    async def _whole(self, record: dict[str, Any], field: str) -> str:
        """Never its preview, which may end in the middle of a secret."""
        if 0 < record.get(f"{field}_bytes", 0) <= _LONGEST_READ_BYTES:
            with suppress(Refused, Unavailable):
                await self._work.client._load([record], field)
        return str(record.get(field, f"[{record.get(f'{field}_bytes', 0):,} bytes, which are on the log]"))

    def _shown(self, text: str) -> str:
        text = self._masker.mask(text).encode(errors="replace").decode()
        return text if len(text) <= TEXT_CHARS else text[:TEXT_CHARS] + "…"

    def _output(self, reply: messages.Turn) -> dict[str, str]:
        reason = "tool_call" if reply.tool_calls else "stop"
        return {"gen_ai.output.messages": self._messages([reply], finish_reason=reason)}

    def _messages(self, turns: list[messages.Turn], **more: str) -> str:
        found = [{"role": each.role, "parts": list(self._parts(each)), **more} for each in turns[-MESSAGES:]]
        return json.dumps(found, ensure_ascii=False)

    def _parts(self, turn: messages.Turn) -> Iterable[dict[str, str]]:
        shown = self._shown
        if turn.thinking:
            yield {"type": "reasoning", "content": shown(turn.thinking)}
        if turn.role == "tool":
            yield {"type": "tool_call_response", "id": shown(turn.call or ""), "response": shown(turn.text)}
        elif turn.text:
            yield {"type": "text", "content": shown(turn.text)}
        for call in turn.tool_calls[:MESSAGES]:
            named = {"id": shown(call.id or ""), "name": shown(call.name)}
            yield {"type": "tool_call", **named, "arguments": shown(call.arguments)}

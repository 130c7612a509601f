"""How each of the scripted provider's APIs reads a request and writes a reply."""

import json
import re
import struct
import zlib
from contextlib import suppress
from uuid import uuid4

_COUNTED_LAST = ("output_tokens", "iterations", "server_tool_use")


def _id(prefix):
    return f"{prefix}_{uuid4().hex[:16]}"


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


def _raw(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _said(messages, *roles):
    return [_text(each.get("content")) for each in messages if each.get("role") in roles]


class Format:
    stream_type = "text/event-stream"

    @property
    def overloaded(self):
        return {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}

    def error(self, code, message):
        return {
            "type": "error",
            "error": {"type": "rate_limit_error" if code == 429 else "api_error", "message": message},
        }

    def frame(self, event):
        if isinstance(event, str):
            return f"data: {event}\n\n"
        return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"


class Messages(Format):
    name = "messages"

    def read(self, body):
        contents = [each["content"] for each in body["messages"] if each["role"] == "user"]
        blocks = [b for c in contents for b in ([{"type": "text", "text": c}] if isinstance(c, str) else c)]
        return {
            "system": _text(body.get("system")),
            "texts": [block["text"] for block in blocks if block["type"] == "text"],
            "tool_results": [_text(block.get("content")) for block in blocks if block["type"] == "tool_result"],
            "tools": [tool.get("name") for tool in body.get("tools", [])],
            "turn": len(_said(body["messages"], "assistant")),
        }

    def whole(self, request, reply):
        content = [{"type": "text", "text": reply.text}] if reply.text or not reply.calls else []
        if reply.thinking:
            content.insert(0, {"type": "thinking", "thinking": reply.thinking, "signature": "c2lnbmVk"})
        for tool, arguments in reply.calls:
            with suppress(TypeError, ValueError):
                arguments = json.loads(arguments)
            content.append({"type": "tool_use", "id": _id("toolu"), "name": tool, "input": arguments})
        return {
            "id": _id("msg"),
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": content,
            "stop_reason": "tool_use" if reply.calls else "end_turn",
            "usage": reply.usage or {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens},
        }

    def events(self, request, reply):
        whole = self.whole(request, reply)
        usage = {name: whole["usage"][name] for name in _COUNTED_LAST if name in whole["usage"]}
        first = {name: count for name, count in whole["usage"].items() if name not in usage}
        start = whole | {
            "content": [],
            "stop_reason": None,
            "usage": first | {"output_tokens": 1},
        }
        yield {"type": "message_start", "message": start}
        for index, block in enumerate(whole["content"]):
            if block["type"] == "text":
                empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
            elif block["type"] == "thinking":
                empty, delta = {"thinking": "", "signature": ""}, {"type": "thinking_delta", "thinking": reply.thinking}
            else:
                empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": _raw(block["input"])}
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            if block["type"] == "thinking":
                signed = {"type": "signature_delta", "signature": block["signature"]}
                yield {"type": "content_block_delta", "index": index, "delta": signed}
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": usage}
        yield {"type": "message_stop"}


class Chat(Format):
    name = "chat"

    def read(self, body):
        return {
            "system": "\n".join(_said(body["messages"], "system", "developer")),
            "texts": _said(body["messages"], "user"),
            "tool_results": _said(body["messages"], "tool"),
            "tools": [tool.get("function", {}).get("name") for tool in body.get("tools", [])],
            "turn": sum(each["role"] == "assistant" for each in body["messages"]),
        }

    def whole(self, request, reply):
        message = {"role": "assistant", "content": reply.text or (None if reply.calls else "")}
        message |= {"reasoning_content": reply.thinking} if reply.thinking else {}
        if reply.calls:
            functions = [{"name": tool, "arguments": _raw(arguments)} for tool, arguments in reply.calls]
            message["tool_calls"] = [{"id": _id("call"), "type": "function", "function": each} for each in functions]
        usage = {"prompt_tokens": reply.input_tokens, "completion_tokens": reply.output_tokens}
        return {
            "id": _id("chatcmpl"),
            "object": "chat.completion",
            "created": 1_700_000_000,
            "model": request.model,
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if reply.calls else "stop"}],
            "usage": reply.usage or usage | {"total_tokens": sum(usage.values())},
            **reply.fields,
        }

    def events(self, request, reply):
        whole = self.whole(request, reply) | {"object": "chat.completion.chunk"}
        usage, (choice,) = whole.pop("usage"), whole["choices"]
        calls = choice["message"].pop("tool_calls", [])
        texts = [{"content": word} for word in re.findall(r"\s*\S+", reply.text)] if reply.word_by_word else []
        deltas = [
            *(texts or [choice["message"]]),
            *({"tool_calls": [call | {"index": n}]} for n, call in enumerate(calls)),
        ]
        for delta in [{"role": "assistant"}, *deltas]:
            yield whole | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        yield whole | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        if request.body.get("stream_options", {}).get("include_usage"):
            yield whole | {"choices": [], "usage": usage}
        yield "[DONE]"


class CountingChat(Chat):
    """Groq and Mistral count unasked, in the chunk that ends the reply."""

    def __init__(self, holder=None):
        self._holder = holder

    def events(self, request, reply):
        *chunks, last = (each for each in super().events(request, reply) if each != "[DONE]")
        counts = {"usage": self.whole(request, reply)["usage"]}
        return [*chunks, last | ({self._holder: counts} if self._holder else counts), "[DONE]"]


class Responses(Format):
    name = "responses"

    def read(self, body):
        items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
        own = [each.get("role") == "assistant" or each.get("type") == "function_call" for each in items]
        return {
            "system": "\n".join(filter(None, [body.get("instructions"), *_said(items, "system", "developer")])),
            "texts": _said(items, "user"),
            "tool_results": [_text(each["output"]) for each in items if each.get("type") == "function_call_output"],
            "tools": [tool.get("name") for tool in body.get("tools", [])],
            "turn": sum(now and not before for before, now in zip([False, *own], own, strict=False)),
        }

    def whole(self, request, reply):
        output = []
        if reply.thinking:
            summary = [{"type": "summary_text", "text": reply.thinking}]
            output.append({"type": "reasoning", "id": _id("rs"), "summary": summary, "encrypted_content": "c2VhbGVk"})
        if reply.text or not reply.calls:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            output.append({"type": "message", "id": _id("msg"), "role": "assistant", "content": content})
        for tool, arguments in reply.calls:
            # Codex groups a server's tools in a namespace, and knows a call by both parts.
            spaces = [each["name"] for each in request.body.get("tools", []) if each.get("type") == "namespace"]
            space, _, name = tool.rpartition("__")
            named = {"namespace": space, "name": name} if space in spaces else {"name": tool}
            ids = {"id": _id("fc"), "call_id": _id("call")}
            output.append({"type": "function_call", **ids, **named, "arguments": _raw(arguments)})
        usage = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
        return {
            "id": _id("resp"),
            "object": "response",
            "created_at": 1_700_000_000,
            "model": request.model,
            "status": "completed",
            "output": [item | {"status": "completed"} for item in output],
            "usage": reply.usage or usage | {"total_tokens": sum(usage.values())},
            **reply.fields,
        }

    def events(self, request, reply):
        whole = self.whole(request, reply)
        yield {"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}}
        for index, item in enumerate(whole["output"]):
            at = {"output_index": index, "item_id": item["id"]}
            if item["type"] == "message":
                yield {"type": "response.output_item.added", **at, "item": item | {"content": []}}
                yield {"type": "response.output_text.delta", **at, "content_index": 0, "delta": reply.text}
            elif item["type"] == "reasoning":
                part, at = {"type": "summary_text", "text": ""}, at | {"summary_index": 0}
                yield {"type": "response.output_item.added", **at, "item": item | {"summary": []}}
                yield {"type": "response.reasoning_summary_part.added", **at, "part": part}
                yield {"type": "response.reasoning_summary_text.delta", **at, "delta": reply.thinking}
            else:
                yield {"type": "response.output_item.added", **at, "item": item | {"arguments": ""}}
                yield {"type": "response.function_call_arguments.delta", **at, "delta": item["arguments"]}
            yield {"type": "response.output_item.done", **at, "item": item}
        yield {"type": "response.completed", "response": whole}


class Embeddings(Format):
    name = "embeddings"

    def read(self, body):
        return {"system": "", "texts": body["input"], "tool_results": [], "tools": [], "turn": 0}

    def whole(self, request, reply):
        data = [{"object": "embedding", "index": n, "embedding": [0.5, 0.25]} for n, _ in enumerate(request.texts)]
        usage = {"prompt_tokens": reply.input_tokens, "total_tokens": reply.input_tokens}
        return {"object": "list", "model": request.model, "data": data, "usage": usage}


class Gemini(Format):
    name = "gemini"

    @property
    def overloaded(self):
        return self.error(503, "The model is overloaded.")

    def error(self, code, message):
        status = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED"}.get(code, "UNAVAILABLE")
        return {"error": {"code": code, "message": message, "status": status}}

    def read(self, body):
        parts = [part for each in body["contents"] if each["role"] == "user" for part in each["parts"]]
        return {
            "system": _text(body.get("systemInstruction", {}).get("parts")),
            "texts": [part["text"] for part in parts if "text" in part],
            "tool_results": [str(part["functionResponse"]["response"]) for part in parts if "functionResponse" in part],
            "tools": [each["name"] for tool in body.get("tools", []) for each in tool["functionDeclarations"]],
            "turn": sum(each["role"] == "model" for each in body["contents"]),
            "max_tokens": body["generationConfig"].get("maxOutputTokens"),
        }

    def events(self, request, reply):
        parts = [{"text": each} for each in _halves(reply.text)]
        parts += [
            {"functionCall": {"name": tool, "args": given}, "thoughtSignature": "c2lnbmVk"}
            for tool, given in reply.calls
        ]
        so_far = {"promptTokenCount": reply.input_tokens, "totalTokenCount": reply.input_tokens}
        counts = {
            "candidatesTokenCount": reply.output_tokens,
            "totalTokenCount": reply.input_tokens + reply.output_tokens,
        }
        for part in [*parts, None]:
            candidate = {"content": {"role": "model", "parts": [part or {"text": ""}]}}
            yield {
                "candidates": [candidate if part else candidate | {"finishReason": "STOP"}],
                "usageMetadata": so_far if part else reply.usage or so_far | counts,
                "modelVersion": request.model,
            }


class Converse(Format):
    name = "converse"
    stream_type = "application/vnd.amazon.eventstream"

    @property
    def overloaded(self):
        return "throttlingException", {"message": "Too many tokens, please wait before trying again."}

    def error(self, code, message):
        kinds = {400: "Validation", 401: "UnrecognizedClient", 429: "Throttling"}
        return {"__type": f"{kinds.get(code, 'InternalServer')}Exception", "message": message}

    def frame(self, event):
        kind, payload = event
        family = "exception" if kind.endswith("Exception") else "event"
        named = {":message-type": family, f":{family}-type": kind, ":content-type": "application/json"}
        headers = b"".join(
            struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
            for name, value in named.items()
        )
        data = json.dumps(payload).encode()
        prelude = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
        framed = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + data
        return framed + struct.pack(">I", zlib.crc32(framed))

    def read(self, body):
        blocks = [block for each in body["messages"] if each["role"] == "user" for block in each["content"]]
        tools = body.get("toolConfig", {}).get("tools", [])
        return {
            "system": _text(body.get("system")),
            "texts": [block["text"] for block in blocks if "text" in block],
            "tool_results": [_text(block["toolResult"]["content"]) for block in blocks if "toolResult" in block],
            "tools": [tool["toolSpec"]["name"] for tool in tools if "toolSpec" in tool],
            "turn": sum(each["role"] == "assistant" for each in body["messages"]),
            "max_tokens": body["inferenceConfig"].get("maxTokens"),
        }

    def events(self, request, reply):
        yield "messageStart", {"role": "assistant"}
        for text in _halves(reply.text):
            yield "contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": text}}
        for index, (tool, arguments) in enumerate(reply.calls, start=1):
            at = {"contentBlockIndex": index}
            yield "contentBlockStart", at | {"start": {"toolUse": {"toolUseId": _id("tooluse"), "name": tool}}}
            yield "contentBlockDelta", at | {"delta": {"toolUse": {"input": _raw(arguments)}}}
            yield "contentBlockStop", at
        yield "messageStop", {"stopReason": "tool_use" if reply.calls else "end_turn"}
        usage = {"inputTokens": reply.input_tokens, "outputTokens": reply.output_tokens}
        yield "metadata", {"usage": reply.usage or usage | {"totalTokens": sum(usage.values())}, **reply.fields}


def _halves(text):
    return filter(None, [text[: len(text) // 2], text[len(text) // 2 :]])


def format_at(path):
    """The format that is served there, if any, and the model if the path names it."""
    if found := re.fullmatch(r"/v1beta1?/(?:publishers/google/)?models/(.+):streamGenerateContent", path):
        return Gemini(), found[1]
    if found := re.fullmatch(r"/model/(.+)/converse-stream", path):
        return Converse(), found[1]
    return FORMATS.get(path.removeprefix("/openai")), None


FORMATS = {
    "/groq/openai/v1/chat/completions": CountingChat("x_groq"),
    "/mistral/v1/chat/completions": CountingChat(),
    "/v1/messages": Messages(),
    "/v1/chat/completions": Chat(),
    "/v1/responses": Responses(),
    "/v1/embeddings": Embeddings(),
}

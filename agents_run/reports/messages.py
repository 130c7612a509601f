"""Reads the messages of one logged call: pydantic-ai's from a model agent, and the providers' own from the proxy."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

# An agent may log any text as a prompt, and one that was too long to store is cut.
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_ROLES = {"system": "system", "developer": "system", "assistant": "assistant", "tool": "tool"}


@dataclass
class ToolUse:
    name: str
    arguments: str
    id: str | None = None


@dataclass
class Turn:
    role: str
    """`system`, `user`, `assistant` or `tool`."""
    text: str = ""
    tool_calls: list[ToolUse] = field(default_factory=list)
    microusd: int = 0
    thinking: str = ""
    tool: str | None = None
    call: str | None = None
    """For a tool's result, the id of its call."""
    error: str | None = None
    model: str | None = None
    tokens: int = 0
    estimate: bool = False
    agent: str | None = None
    attempt: int | None = None
    offset: int = 0


def of_prompt(prompt: str) -> list[Turn]:
    try:
        request = json.loads(prompt)
        return list(_of_an_agent(request) if isinstance(request, list) else _of_a_request(request))
    except _UNREADABLE:
        return [Turn("user", prompt)] if prompt else []


def of_reply(response: str, meta: dict[str, Any]) -> Turn:
    try:
        if meta.get("via") == "proxy":
            return _of_lines(response, meta.get("tool_calls", ()))
        [reply] = _of_an_agent(json.loads(response))
    except _UNREADABLE:
        return Turn("assistant", response)
    return reply


def _of_lines(response: str, calls: list[list[int]]) -> Turn:
    """The proxy logs a reply as text, and notes where in it each tool call begins and how many lines it has."""
    lines: list[str | None] = [*response.split("\n")]
    turn = Turn("assistant")
    for first, count in calls:
        name, _, arguments = "\n".join(filter(None, lines[first : first + count])).partition(" ")
        turn.tool_calls.append(ToolUse(name, arguments))
        lines[first : first + count] = [None] * len(lines[first : first + count])
    turn.text = "\n".join(line for line in lines if line is not None)
    return turn


def _of_an_agent(messages: list[Any]) -> Iterator[Turn]:
    for message in messages:
        parts = [(part["part_kind"], part) for part in message["parts"]]
        if message["kind"] == "response":
            text, thinking = (
                _text([p["content"] for kind, p in parts if kind == each]) for each in ("text", "thinking")
            )
            calls = [_use(p["tool_name"], p.get("args"), p["tool_call_id"]) for kind, p in parts if kind == "tool-call"]
            yield Turn("assistant", text, calls, thinking=thinking)
            continue
        for kind, part in parts:
            if "tool_name" in part:
                yield Turn("tool", _text(part["content"]), tool=str(part["tool_name"]), call=str(part["tool_call_id"]))
            else:
                yield Turn("system" if kind == "system-prompt" else "user", _text(part["content"]))


def _of_a_request(request: dict[str, Any]) -> Iterator[Turn]:
    if system := request.get("system") or request.get("instructions"):
        yield Turn("system", _text(system))
    before = None
    for message in request["messages" if "messages" in request else "input"]:
        for turn in _of_a_message(message):
            # The Responses API gives a reply's thinking, text and calls as items of their own.
            if before is not None and before.role == turn.role == "assistant":
                before.text, before.thinking = _text([before.text, turn.text]), _text([before.thinking, turn.thinking])
                before.tool_calls += turn.tool_calls
            else:
                yield (before := turn)


def _of_a_message(message: Any) -> Iterator[Turn]:
    if not isinstance(message, dict):
        yield Turn("user", _text(message))
    elif (kind := message.get("type", "message")) == "reasoning":
        yield Turn("assistant", thinking=_text(message.get("summary")))
    elif kind.endswith("_call_output"):
        yield Turn("tool", _text(message.get("output")), call=str(message.get("call_id")))
    elif kind.endswith("_call"):
        arguments = message.get("arguments") or message.get("input") or message.get("action")
        yield Turn("assistant", tool_calls=[_use(message.get("name", kind), arguments, message.get("call_id"))])
    elif kind == "message":
        yield from _of_blocks(message)


def _of_blocks(message: dict[str, Any]) -> Iterator[Turn]:
    content, said = message.get("content") or [], list[Any]()
    turn = Turn(_ROLES.get(message["role"], "user"), call=message.get("tool_call_id"))
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        if block["type"] == "tool_result":
            error = "failed" if block.get("is_error") else None
            yield Turn("tool", _text(block.get("content")), call=str(block["tool_use_id"]), error=error)
        elif block["type"].endswith("tool_use"):
            turn.tool_calls.append(_use(block["name"], block["input"], block["id"]))
        elif block["type"].endswith("thinking"):
            turn.thinking = _text([turn.thinking, block.get("thinking")])
        else:
            said.append(block)
    for call in message.get("tool_calls") or ():
        turn.tool_calls.append(_use(call["function"]["name"], call["function"]["arguments"], call["id"]))
    turn.text = _text(said)
    if turn.text or turn.tool_calls or turn.thinking or turn.call:
        yield turn


def _use(name: Any, arguments: Any, call_id: Any) -> ToolUse:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {}, ensure_ascii=False)
    return ToolUse(str(name), text, call_id and str(call_id))


def _text(content: Any) -> str:
    """An image or a file is named, and its bytes are left out."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        return "\n\n".join(filter(None, map(_text, content)))
    if isinstance(content, dict) and (kind := content.get("type") or content.get("kind")):
        if isinstance(content.get("text"), str):
            return str(content["text"])
        if any(word in str(kind) for word in ("image", "document", "file", "audio", "binary")):
            return f"[{str(kind).removeprefix('input_').removesuffix('_url')}]"
    return json.dumps(content, ensure_ascii=False)

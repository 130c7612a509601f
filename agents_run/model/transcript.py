"""A conversation as the log holds it: each call has its new messages as `prompt` and its reply as `response`."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
)

from agents_run.surrogates import mended, mended_json
from felix_broker.client.dicts import ModelStep, ToolStep


def dump(messages: Sequence[ModelMessage], mask: Callable[[str], str]) -> str:
    def masked(value: Any) -> Any:
        if isinstance(value, dict):
            return {mask(key): masked(each) for key, each in value.items()}
        if isinstance(value, list):
            return [masked(each) for each in value]
        return mask(value) if isinstance(value, str) else value

    # Masked before it is JSON, where an escape could hide a secret.
    return json.dumps(masked(_plain(messages)), ensure_ascii=False)


def mend(reply: ModelResponse) -> None:
    """Makes all of a reply's text storable, in place."""

    def whole(value: Any) -> Any:
        if is_dataclass(value):
            vars(value).update(whole(vars(value)))
        elif isinstance(value, dict):
            return {whole(key): whole(each) for key, each in value.items()}
        elif isinstance(value, list):
            return [whole(each) for each in value]
        return mended(value) if isinstance(value, str) else value

    whole(reply)
    for call in reply.tool_calls:
        if isinstance(call.args, str):
            call.args = mended_json(call.args)


def parts_json(messages: Sequence[ModelMessage]) -> str:
    """All that a provider is sent of these messages."""
    return json.dumps([message["parts"] for message in _plain(messages)], ensure_ascii=False)


def _plain(messages: Sequence[ModelMessage]) -> Any:
    # The record has the usage already.
    unwanted = {"__all__": {"usage", "run_id", "conversation_id"}}
    return ModelMessagesTypeAdapter.dump_python(list(messages), mode="json", exclude_none=True, exclude=unwanted)


def text_of(message: ModelMessage) -> str:
    return "".join(part.content for part in message.parts if isinstance(part, TextPart))


def reply_indexes(messages: Sequence[ModelMessage]) -> list[int]:
    return [index for index, message in enumerate(messages) if isinstance(message, ModelResponse)]


@dataclass
class Progress:
    """How far a task's conversation has come."""

    last_call: int | None = None
    summary: str = ""
    summarized_turns: int = 0
    room_chars: int | None = None
    """What the model is known to take of the history, once it has turned more away."""
    tool_call_ids: set[str] = field(default_factory=set)
    began_untrusted: bool = False
    """Something that was recalled for the task is."""
    terms: list[Counter[str]] = field(default_factory=list)
    """Of each turn so far, under `semantic:N`."""
    reworded: list[ModelMessage] = field(default_factory=list)
    """A fork's new system prompt, until a call has put it on the log."""


def reword(messages: list[ModelMessage], system: str) -> list[ModelMessage]:
    """Gives a conversation this system prompt. Returns the message that says so on the log, if it had another."""
    first = messages[0]
    assert isinstance(first, ModelRequest) and isinstance(first.parts[0], SystemPromptPart)
    if first.parts[0].content == system:
        return []
    first.parts = [SystemPromptPart(system), *first.parts[1:]]
    return [ModelRequest([first.parts[0]])]


def restore(steps: Sequence[ModelStep | ToolStep]) -> tuple[list[ModelMessage], Progress]:
    messages, progress, turns = list[ModelMessage](), Progress(), 0
    for step in steps:
        meta = step.get("meta") or {}
        if step["kind"] != "model_call" or step.get("code") or not meta.keys() & {"turn", "summarized_turns"}:
            continue
        # A turn whose texts could not be stored leaves a gap, and the conversation goes on from before it.
        if (
            "texts_dropped" in meta
            or meta.get("turn", turns + 1) != turns + 1
            or meta.get("summarized_turns", 0) > turns
        ):
            continue
        (reply,) = ModelMessagesTypeAdapter.validate_json(step["response"])
        assert isinstance(reply, ModelResponse)
        if "turn" in meta:
            new = ModelMessagesTypeAdapter.validate_json(step["prompt"])
            if messages and new and isinstance(system := next(iter(new[0].parts), None), SystemPromptPart):
                reword(messages, system.content)
                del new[0]
            messages += [*new, reply]
            progress.last_call, progress.room_chars, turns = step["id"], meta.get("room_chars"), turns + 1
            progress.began_untrusted |= "began_untrusted" in meta
            progress.tool_call_ids.update(call.tool_call_id for call in reply.tool_calls)
        else:
            progress.summary, progress.summarized_turns = reply.text or "", meta["summarized_turns"]
    return messages, progress

"""Shows a model the images that its tools have given. The log holds each once, outside the conversation."""

from collections.abc import Mapping
from dataclasses import replace

from pydantic_ai.messages import BinaryContent, ModelMessage, ModelRequest, ToolReturnPart, UserPromptPart

from agents_run.tools.attachments import Attachment, load
from felix_broker.client.agent import Agent

IMAGES_CARRIED = 2
"""The latest. Each costs as much as pages of text, at every turn."""
_NOT_TAKEN = "The image is stored for people to see, but you cannot be shown images. Read the page as text."


class Images:
    def __init__(self, agent: Agent, by_call: Mapping[str, Attachment]) -> None:
        self.are_refused = False
        """The provider has turned away a request that had one."""
        self._agent, self._by_call = agent, by_call
        self._loaded: dict[str, BinaryContent] = {}

    async def added_to(self, messages: list[ModelMessage]) -> list[ModelMessage]:
        """The very same list, if there is nothing to add."""
        latest = dict(list(self._by_call.items())[-IMAGES_CARRIED:])
        if not latest or not any(_answered(message, latest) for message in messages):
            return messages
        if not self.are_refused:
            self._loaded = {
                call: self._loaded.get(call)
                or BinaryContent(await load(self._agent, each), media_type=each["media_type"])
                for call, each in latest.items()
            }
        return [self._with_images(message, latest) for message in messages]

    def _with_images(self, message: ModelMessage, latest: Mapping[str, Attachment]) -> ModelMessage:
        if not isinstance(message, ModelRequest) or not (calls := _answered(message, latest)):
            return message
        if self.are_refused:
            return replace(message, parts=[*message.parts, UserPromptPart(_NOT_TAKEN)])
        shown = [UserPromptPart([f"This is {latest[call]['name']}:", self._loaded[call]]) for call in calls]
        return replace(message, parts=[*message.parts, *shown])


def _answered(message: ModelMessage, calls: Mapping[str, object]) -> list[str]:
    return [
        part.tool_call_id for part in message.parts if isinstance(part, ToolReturnPart) and part.tool_call_id in calls
    ]

"""Walks a request for whatever costs more than its bytes."""

import re
from collections.abc import Iterator
from typing import Any

from agents_run.spend.request_parts import BLOCKS, FIELDS, NESTING, TOOL_NESTING, TOOLS, Part, tool_family
from felix_broker.core.errors import Refused

_SEARCHES = 100
_SEARCH_MODEL = re.compile(r"^gpt-.*-search-(preview|api)")
_LONG_TTLS = ("1h", "12h")
_CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint", "prompt_cache_options")


def unbounded(what: str, remedy: str = "Leave it out.") -> Refused:
    return Refused("invalid", f"{what} has a cost that cannot be known beforehand, so no budget can cover it. {remedy}")


class Contents:
    """Raises `Refused`. A field or block that is unknown counts as text, and a tool that is unknown is refused."""

    def __init__(self, body: dict[str, Any]) -> None:
        self.images = self.image_bytes = self.client_tools = self.searches = 0
        self.stored_thoughts = 0
        """Earlier reasoning that the provider keeps, and that the request only names."""
        self.has_tools = self.stored = self.long_cache = False
        self.always_searches = bool(_SEARCH_MODEL.search(str(body.get("model"))))
        self.searches += self.always_searches
        self._body = body
        self._read_fields()
        self._read_tools(body.get("tools"))
        self.read_blocks([body.get("system"), body.get("messages"), body.get("input")])

    def add(self, other: "Contents") -> None:
        self.images += other.images
        self.image_bytes += other.image_bytes
        self.client_tools += other.client_tools
        self.searches += other.searches
        self.stored_thoughts += other.stored_thoughts
        self.has_tools |= other.has_tools
        self.stored |= other.stored
        self.long_cache |= other.long_cache

    def _read_fields(self) -> None:
        body = self._body
        for name, value in body.items():
            if value is not None and value is not False and value != []:
                if FIELDS.get(name) is Part.UNBOUNDED:
                    raise unbounded(f"`{name}`")
                self.stored |= FIELDS.get(name) is Part.STORED
        self.stored |= bool(body.get("thread")) and _field(body, "thread", "type") != "create"
        self._read_settings(body)
        self._read_cache_marks(body)
        if body.get("multi_agent") and _field(body, "multi_agent", "enabled") is not False:
            raise unbounded("`multi_agent`")
        if body.get("inference_geo") not in (None, "global"):
            raise unbounded("That `inference_geo`")
        if body.get("modalities") not in (None, [], ["text"]):
            raise unbounded("That `modalities`")
        managed = body.get("context_management")
        for edit in _objects([managed, _field(managed, "edits")]):
            if str(edit.get("type")).startswith("compact"):
                raise unbounded("Compaction by the provider")

    def _read_settings(self, holder: dict[str, Any]) -> None:
        if _field(holder, "reasoning", "mode") not in (None, "standard") or _field(holder, "reasoning", "experimental"):
            raise unbounded("That mode of `reasoning`")

    def _read_cache_marks(self, holder: dict[str, Any]) -> None:
        for mark in _CACHE_MARKS:
            if mark in holder:
                self.long_cache |= _field(holder, mark, "ttl") in _LONG_TTLS

    def read_blocks(self, blocks: Any) -> None:
        for block in _objects(blocks):
            self._read_cache_marks(block)
            part = _part_of(block)
            if part is Part.UNBOUNDED:
                raise unbounded(f"A block of type {block.get('type', 'audio')!r}")
            if part is Part.IMAGE:
                self.images += 1
                self.image_bytes += _payload_bytes(block)
            elif part is Part.STORED:
                self.stored = True
            elif part is Part.TOOLS:
                self._read_settings(block)
                self._read_tools([block.get("tool"), block.get("tools")])
            else:
                self.stored_thoughts += block.get("type") == "reasoning" and not block.get("encrypted_content")
                self.read_blocks([block[name] for name in NESTING if name in block])

    def _read_tools(self, tools: Any) -> None:
        for tool in _objects(tools):
            self.has_tools = True
            self._read_cache_marks(tool)
            kind = str(tool.get("type") or "custom")
            part = TOOLS.get(tool_family(kind), Part.UNBOUNDED)
            if part is Part.SEARCH:
                self._read_search(tool)
            elif part is Part.CLIENT_TOOL or (part is Part.BOUNDED and _runs_at_the_client(tool)):
                self.client_tools += 1
            elif part is not Part.TEXT:
                raise unbounded(f"The tool {kind[:64]!r}, which runs at the provider,")
            self._read_tools([tool[name] for name in TOOL_NESTING if name in tool])

    def _read_search(self, tool: dict[str, Any]) -> None:
        field, holder = ("max_uses", tool) if "messages" in self._body else ("max_tool_calls", self._body)
        uses = holder.get(field)
        if type(uses) is not int or not 0 < uses <= _SEARCHES - self.searches:
            raise unbounded("Web search without a limit", f"Give it `{field}`, from 1 to {_SEARCHES}.")
        self.searches += uses
        self.client_tools += 1


def _part_of(block: dict[str, Any]) -> Part:
    kind = block.get("type")
    if kind is None:
        # A message needs no type, and neither does a reference to a stored item.
        return Part.UNBOUNDED if block.get("audio") else Part.STORED if block.keys() <= {"id", "type"} else Part.TEXT
    if kind == "document":
        return Part.TEXT if _field(block, "source", "type") in ("text", "content") else Part.STORED
    return BLOCKS.get(str(kind), Part.TEXT)


def _runs_at_the_client(tool: dict[str, Any]) -> bool:
    if tool["type"] == "shell":
        return tool.get("environment") is None or _field(tool, "environment", "type") == "local"
    return tool.get("execution") == "client"


def _payload_bytes(image: dict[str, Any]) -> int:
    places = (
        _field(image, "source", "data"),
        _field(image, "image_url", "url"),
        *map(image.get, ("image_url", "result")),
    )
    return next((len(each) for each in places if isinstance(each, str)), 0)


def _field(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _objects(item)

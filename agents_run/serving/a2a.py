"""What the gateway's A2A agents and a manifest's peers agree on, and the loading of the SDK that both use."""

import json
import logging
import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from a2a.types import Part

HOPS = 4
"""How many times a request may be passed on from one agent to the next."""
HOPS_HEADER = "x-felix-hops"
ONE_TASK_A_MESSAGE = "urn:felix-agents:a2a:idempotent-send:v1"
"""The extension by which a card promises that a repeated `messageId` does no work again. A2A leaves that open."""
CARD_PATH = "/.well-known/agent-card.json"
INSTALL = "Install it with `pip install 'felix-agents[a2a]'`."


def has_sdk() -> bool:
    return find_spec("a2a") is not None


def quiet_sdk() -> None:
    """Before its first import. It would trace each of its own methods, and log what strangers send, with tracebacks."""
    os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")
    if (logger := logging.getLogger("a2a")).level == logging.NOTSET:
        logger.setLevel(logging.CRITICAL)


def data_text(part: "Part") -> str:
    """A data part as JSON. Protobuf has only doubles, and an order's number must not come out as 42.0."""
    from google.protobuf.json_format import MessageToJson  # type: ignore[import-untyped]

    def number(text: str) -> float | int:
        return int(value) if (value := float(text)).is_integer() and abs(value) < 2**53 else value

    return json.dumps(json.loads(MessageToJson(part.data, sort_keys=True), parse_float=number), ensure_ascii=False)

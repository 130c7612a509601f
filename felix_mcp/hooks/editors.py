"""Whose leases a hook treats as its own."""

import os

from felix_broker.core.names import check_name
from felix_mcp.hooks.windows import Line, Unchecked

AGENT_VARIABLE = "FELIX_AGENT"
"""Names, with commas between, for a process whose ancestors do not tell which agent it works for."""


def editors(own: list[Line]) -> list[str]:
    try:
        named = [check_name(name) for name in os.environ.get(AGENT_VARIABLE, "").replace(",", " ").split()]
    except ValueError as error:
        raise Unchecked(f"{AGENT_VARIABLE}: {error}.") from None
    return named + [line.ask({"ask": "name"})["name"] for line in own]

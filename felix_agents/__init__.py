"""The public Python interface of felix-agents. Every other module is internal."""

from typing import TYPE_CHECKING

from agents_run.worker import Worker
from broker.client.admin import connect_admin
from broker.client.agent import Agent, connect
from broker.client.answers import Approval, Claim, Entry, Lease, Message, Reservation, Sent, Task
from broker.core.errors import Refused, Unavailable

if TYPE_CHECKING:
    from agents_run.patterns.registry import AgentName, Options, Swarm, pattern

__all__ = [
    "Agent",
    "AgentName",
    "Approval",
    "Claim",
    "Entry",
    "Lease",
    "Message",
    "Options",
    "Refused",
    "Reservation",
    "Sent",
    "Swarm",
    "Task",
    "Unavailable",
    "Worker",
    "connect",
    "connect_admin",
    "pattern",
]


def __getattr__(name: str) -> object:
    """The names for patterns load pydantic, for which a plain worker should not wait."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from agents_run.patterns import registry

    return getattr(registry, name)

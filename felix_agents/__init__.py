"""The public Python interface of felix-agents. Every other module is internal."""

from agents_run.worker import Worker
from broker.client.admin import connect_admin
from broker.client.agent import Agent, connect
from broker.client.answers import Approval, Claim, Entry, Lease, Message, Reservation, Sent, Task
from broker.core.errors import Refused, Unavailable

__all__ = [
    "Agent",
    "Approval",
    "Claim",
    "Entry",
    "Lease",
    "Message",
    "Refused",
    "Reservation",
    "Sent",
    "Task",
    "Unavailable",
    "Worker",
    "connect",
    "connect_admin",
]

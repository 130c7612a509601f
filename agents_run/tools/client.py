"""The client through which an agent's tools act."""

import copy
from functools import partial

from agents_run.manifest.member import Member
from agents_run.sandbox.attempt import keep_shells_lease
from felix_broker.client.agent import Agent
from felix_broker.client.paths import lease_keys


def tools_client(member: Member) -> Agent:
    """On the agent's own connection and session. Lease keys start from the workspace, and long texts stay refs."""
    client = copy.copy(member.agent)
    client._load_texts = False
    client.lease_keys = partial(lease_keys, folder=member.workspace)
    keep_shells_lease(client)
    return client

import secrets

import pytest

from tests.cli.conftest import tool  # noqa: F401
from tests.support.webhook import Webhook
from tests.swarm.conftest import bench  # noqa: F401


@pytest.fixture
def hook():
    with Webhook() as webhook:
        yield webhook


@pytest.fixture
def tenant():
    """Of its own, so that a receiver for all its runs hears no other test."""
    return f"t-{secrets.token_hex(4)}"

import secrets

import pytest

from tests.sandbox.conftest import shop  # noqa: F401
from tests.services.conftest import lone_desk, own_desk  # noqa: F401
from tests.swarm.conftest import bench  # noqa: F401


@pytest.fixture
def space(stack):
    """A name of its own in the shared stack's default tenant, which has room for only so many."""
    yield (name := f"space-{secrets.token_hex(4)}")
    stack.cli("memory", "delete", name)

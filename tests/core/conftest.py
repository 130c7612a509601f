import pytest

from tests.core import sharing_invariants, sharing_moves  # noqa: F401 (importing registers them)
from tests.core.invariants import check_all
from tests.core.swarm import Swarm


@pytest.fixture
def swarm():
    """A new run. However the story ends, every invariant must hold."""
    swarm = Swarm()
    yield swarm
    check_all(swarm)

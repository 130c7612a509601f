import pytest

pytest.register_assert_rewrite("tests.core.swarm", "tests.core.invariants", "tests.core.moves")

from tests.core.invariants import check_all  # noqa: E402
from tests.core.swarm import Swarm  # noqa: E402


@pytest.fixture
def swarm():
    """A new run. However the story ends, every invariant must hold."""
    swarm = Swarm()
    yield swarm
    check_all(swarm)

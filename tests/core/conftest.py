import pytest

pytest.register_assert_rewrite(
    *(f"tests.core.{name}" for name in ("swarm", "invariants", "sharing_invariants", "moves"))
)

from tests.core import sharing_invariants, sharing_moves  # noqa: E402, F401 (importing registers them)
from tests.core.invariants import check_all  # noqa: E402
from tests.core.swarm import Swarm  # noqa: E402


@pytest.fixture
def swarm():
    """A new run. However the story ends, every invariant must hold."""
    swarm = Swarm()
    yield swarm
    check_all(swarm)

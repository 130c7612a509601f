import pytest

from tests.support.collector import Collector


@pytest.fixture
def collector():
    with Collector() as opened:
        yield opened

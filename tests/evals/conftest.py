import pytest

from tests.evals.support import Lab
from tests.services.conftest import lone_desk  # noqa: F401


@pytest.fixture
def lab(stack, tmp_path):
    with Lab.on(stack, tmp_path) as lab:
        yield lab

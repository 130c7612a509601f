import pytest

from tests.support.provider import Provider, Reply
from tests.support.stack import Stack

pytest.register_assert_rewrite("tests.gateway.doors")


@pytest.fixture(scope="package")
def stack(tmp_path_factory):
    """Its proxy leads to a scripted provider. Nothing that a caller sends may leave a fault in its log."""
    with Provider(lambda _: Reply("Hello.")) as provider, Stack(tmp_path_factory.mktemp("gateway")) as shared:
        shared.env |= {f"FELIX_PROXY_{name}_URL": provider.url for name in ("ANTHROPIC", "OPENAI")}
        shared.start()
        yield shared
    assert "Traceback" not in shared.stderr and "Warning:" not in shared.stderr, shared.stderr

import pytest

pytest.register_assert_rewrite("tests.policy.tenant")

from tests.policy.tenant import Tenant  # noqa: E402


@pytest.fixture
def tenant(stack, tmp_path, monkeypatch):
    """A new one on the shared stack, so that its policy binds no other test."""
    with Tenant.on(stack, tmp_path) as made:
        for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY"):
            monkeypatch.setenv(name, made.env[name])
        yield made

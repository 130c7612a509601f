import pytest

from tests.people.team import Team, signing_in_at
from tests.plugins.packages import install
from tests.services.desk import Desk
from tests.support.oidc import OidcProvider
from tests.support.provider import Provider, Reply
from tests.support.stack import Stack
from tests.viewer.conftest import browser, page_for  # noqa: F401

_DOOR = """
@plugin.route("POST", "/open", callers=["operator", "key"])
def open_up(request):
    return {}
"""


@pytest.fixture(scope="package")
def provider():
    with OidcProvider() as started:
        yield started


@pytest.fixture(scope="package")
def stack(tmp_path_factory, provider):
    """It takes the provider's JWTs, whose claim `tenant` names the tenant. The tenant `busy` has a rate limit."""
    with Provider(lambda _: Reply("Hello.")) as models, Stack(tmp_path_factory.mktemp("people")) as shared:
        install(site := tmp_path_factory.mktemp("site"), "door", _DOOR)
        shared.env |= {"PYTHONPATH": str(site), "FELIX_PROXY_ANTHROPIC_URL": models.url}
        shared.env |= {"FELIX_OIDC_TENANT_CLAIM": "tenant", "FELIX_TENANT_RATE": "busy=5"}
        signing_in_at(provider, shared)
        yield shared
    assert "Traceback" not in shared.stderr, shared.stderr


@pytest.fixture
async def team(stack, provider, tmp_path):
    """A new tenant, with the run `review`."""
    with Desk.on(stack, tmp_path) as desk:
        async with Team(desk, provider) as made:
            yield made

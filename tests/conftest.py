import os
import signal
from contextlib import AsyncExitStack

import pytest

from felix_broker.wire.link import Link

pytest.register_assert_rewrite("tests.support", "tests.core", "tests.cluster", "tests.mcp.host", "tests.mcp.model")
pytest.register_assert_rewrite("tests.services.desk", "tests.people.team")

from tests.support.run import Run  # noqa: E402
from tests.support.stack import Stack  # noqa: E402


def pytest_configure():
    # A shell starts a background job with Ctrl-C ignored, and the programs under test would inherit that.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests marked long")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        for item in items:
            if item.get_closest_marker("long"):
                item.add_marker(pytest.mark.skip(reason="runs with --long"))


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_developers_own_stack(tmp_path_factory):
    """The programs that are chosen stay, so that the whole suite can be run against other versions of them."""
    chosen = ("FELIX_NATS_SERVER", "FELIX_BWRAP", "FELIX_BROWSER")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("FELIX_") and name not in chosen]:
            patch.delenv(name)
        patch.setenv("FELIX_HOME", str(tmp_path_factory.mktemp("default-home")))
        yield


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """A running stack that many tests share. Give each test a run of its own, and break nothing."""
    with Stack(tmp_path_factory.mktemp("stack")) as shared:
        shared.start()
        yield shared


@pytest.fixture
def idle_stack(tmp_path_factory):
    """A new home with nothing started. Whatever the test starts on it is stopped afterwards."""
    with Stack(tmp_path_factory.mktemp("stack")) as idle:
        yield idle


@pytest.fixture
def own_stack(idle_stack):
    """A running stack that this test may kill."""
    idle_stack.start()
    return idle_stack


@pytest.fixture
async def link(stack):
    """A connection to the shared stack's nats-server, with the broker's own access."""
    opened = Link(stack.running.nats_url, stack.home.keys().broker_token())
    await opened.open(10)
    yield opened
    await opened.close()


@pytest.fixture
async def new_run(request):
    """Creates runs, on the shared stack unless another is given, and closes all that was opened for them."""
    async with AsyncExitStack() as parts:

        async def create(stack=None, **settings):
            return await Run(stack or request.getfixturevalue("stack"), parts).create(**settings)

        yield create


@pytest.fixture
async def run(stack, new_run):
    return await new_run(stack)

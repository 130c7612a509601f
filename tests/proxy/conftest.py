import pytest

from tests.support.provider import Provider, Reply
from tests.support.stack import Stack


@pytest.fixture(scope="package")
def _shared(tmp_path_factory):
    with Provider(None) as provider, Stack(tmp_path_factory.mktemp("proxy")) as stack:
        for name in ("ANTHROPIC", "OPENAI"):
            stack.env |= {f"FELIX_PROXY_{name}_URL": provider.url, f"{name}_API_KEY": "the-providers-key"}
        stack.start()
        yield provider, stack


@pytest.fixture
def provider(_shared):
    provider = _shared[0]
    provider.respond, provider.requests, provider.tally = lambda _: Reply("Hello."), [], type(provider.tally)()
    return provider


@pytest.fixture
async def run(_shared, provider, new_run):
    stack = _shared[1]
    # `dime` costs $0.10 for 1,000 tokens of output, whatever the prompt.
    stack.home.prices_file.write_bytes(b"\xef\xbb\xbfDime: {input: 0, output: 100}\r\n")
    return await new_run(stack)

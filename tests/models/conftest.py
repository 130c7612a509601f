import os
from contextlib import ExitStack

import pytest

from agents_run.manifest.providers import PROVIDERS
from agents_run.model import meter
from tests.models.rig import KEY, Rig, served_by
from tests.support.provider import Provider


@pytest.fixture(autouse=True)
def _no_real_credentials(monkeypatch, tmp_path):
    keys = {key for provider in PROVIDERS.values() for key in provider.keys}
    for name in list(os.environ):
        if name in keys or name.startswith(("AWS_", "AZURE_", "GOOGLE_")) or name.endswith("_BASE_URL"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws-config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws-credentials"))
    monkeypatch.setenv("BOTO_CONFIG", str(tmp_path / "boto"))


@pytest.fixture(params=["anthropic", "openai", "responses"])
def api(request):
    return request.param


@pytest.fixture
async def run(stack, new_run, request):
    return await new_run(stack, **getattr(request, "param", {}))


@pytest.fixture
def rig(run, tmp_path, monkeypatch):
    for provider in PROVIDERS.values():
        monkeypatch.setenv(provider.keys[0], KEY)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setattr(meter, "FIRST_PAUSE_S", 0.001)
    with ExitStack() as parts:

        def create(api, respond, **fields):
            provider = parts.enter_context(Provider(respond))
            return Rig(run, tmp_path, provider, **served_by(provider, api) | fields)

        yield create

"""What the environment says about the local stack."""

from pathlib import Path

import platformdirs
from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

_APP = "felix-agents"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FELIX_", env_ignore_empty=True)

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path(_APP))
    nats_server: str | None = None
    """A path, or a program's name on `PATH`."""
    allowed_origins: str = ""
    """The sites whose pages may call the gateway's API, with commas between."""
    tenant_rate: str = ""
    """Requests a minute at the gateway, for every tenant and for some by name, as in `600,acme=6000`."""


def cache_folder() -> Path:
    """Where installed servers go. It is outside every home, so that all of a user's homes share one download."""
    return platformdirs.user_cache_path(_APP)

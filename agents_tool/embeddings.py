"""The embedder that the environment names for the broker, if it names one."""

import os
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from agents_run.manifest.parts import Url
from agents_run.manifest.schema import Dollars
from felix_broker.core.errors import Refused
from felix_broker.service.memory.embedders import DEFAULT_MODEL, Embedder, Endpoint, LocalModel

_OPENAI = "https://api.openai.com/v1"


class _Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FELIX_EMBEDDINGS_", env_ignore_empty=True, str_strip_whitespace=True)

    url: Url | None = None
    key: str | None = None
    price: Dollars | None = None
    daily_tokens: Annotated[int, Field(ge=0)] = 10_000_000


def embedder() -> Embedder | None:
    given = os.environ.get("FELIX_EMBEDDINGS", "").strip()
    kind, _, model = given.partition(":")
    if given.lower() in ("", "off"):
        return None
    if kind.lower() == "local":
        folder = Path(model).expanduser()
        return LocalModel(str(folder.resolve()) if model and folder.is_dir() else model or DEFAULT_MODEL)
    if kind.lower() != "openai" or not model:
        raise Refused("invalid", f"FELIX_EMBEDDINGS: {given[:80]!r} is not `local`, `local:MODEL` or `openai:MODEL`.")
    try:
        settings = _Settings()
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ")
        raise Refused("invalid", f"FELIX_EMBEDDINGS_{str(first['loc'][0]).upper()}: {reason}.") from None
    # OpenAI's own key goes to nobody else.
    key = settings.key or (None if settings.url else os.environ.get("OPENAI_API_KEY"))
    if not (key or settings.url):
        raise Refused(
            "invalid", "FELIX_EMBEDDINGS: set FELIX_EMBEDDINGS_KEY, or another server's FELIX_EMBEDDINGS_URL."
        )
    price = _listed_price(model) if settings.price is None else settings.price
    return Endpoint(model, settings.url or _OPENAI, key, price, settings.daily_tokens)


def _listed_price(model: str) -> Decimal | None:
    from agents_run.spend.prices import Prices

    rates = Prices({}).rates("openai", model)
    return rates.input if rates else None

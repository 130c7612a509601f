"""Builds an agent's pydantic-ai model on the metered HTTP client, with its SDK's retries and reporting off."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import pydantic_ai
from pydantic_ai.models import Model, infer_model
from pydantic_ai.profiles.anthropic import anthropic_model_profile
from pydantic_ai.providers import infer_provider_class

from agents_run.manifest.providers import (
    api_key,
    api_of,
    base_url,
    from_environment,
    provider_of,
    split_model,
    vendor_of,
)
from agents_run.manifest.schema import AgentSpec
from agents_run.model.cloud import uses_cloud_credentials
from agents_run.model.settings import read_settings
from agents_run.model.wire import MeteredClient
from felix_broker.core.errors import Refused

_NO_KEY = "no-key"
_OPENAIS_OWN = re.compile(r"gpt-\d|o\d")
_KNOW_THE_NEWER_CAP = ("alibaba", "azure", "cerebras", "groq", "mistral")
# The SDK's own version of the API has no temperature, for any model.
_ANTHROPIC_VERSION_WITH_SAMPLING = "2023-06-01"


@asynccontextmanager
async def open_model(spec: AgentSpec) -> AsyncIterator[Model]:
    """It can send nothing except during a try of `MeteredModel`."""
    async with MeteredClient(base_url(spec)) as http:
        yield await _build(spec, http)


async def _build(spec: AgentSpec, http: MeteredClient) -> Model:
    # The library looks for a newer version of itself only when it shows its banner.
    pydantic_ai.BANNER_ENABLED = False
    kind, name = split_model(spec)
    if kind == "openai":
        kind = "openai-responses" if api_of(spec) == "responses" else "openai-chat"
    try:
        provider = await _provider(kind, spec, http)
        # `infer_model` takes neither a profile nor settings, so it only chooses the class.
        model_class: Any = type(infer_model(f"{kind}:{name}", lambda _: provider))
    except pydantic_ai.UserError as error:
        raise Refused("invalid", f"{spec.model} cannot be used. {error}") from None
    model: Model = model_class(name, provider=provider, profile=_profile(spec), settings=_settings(spec) or None)
    return model


async def _provider(kind: str, spec: AgentSpec, http: MeteredClient) -> Any:
    provider_class: Any = infer_provider_class(kind)
    vendor, url = vendor_of(spec), base_url(spec) or provider_of(spec).url
    # Given no key, an SDK would look for one, and might send another provider's.
    key = None if uses_cloud_credentials(spec) else api_key(spec) or _NO_KEY
    terms: dict[str, Any] = {"api_key": key, "http_client": http}
    match vendor:
        case "bedrock":
            from agents_run.model.bedrock import metered_client

            return provider_class(bedrock_client=await asyncio.to_thread(metered_client, http, url, key))
        case "google" | "google-cloud":
            from google.genai.types import HttpRetryOptions

            if key is None:
                terms |= await asyncio.to_thread(_google_cloud_credentials)
            return provider_class(**terms, base_url=url, retry_options=HttpRetryOptions(attempts=1))
        case "mistral":
            provider = provider_class(**terms, base_url=url)
            vars(provider.client.sdk_configuration).update(retry_config=None, telemetry=False)
            return provider
        case "groq":
            from agents_run.model.httpx_adapter import as_httpx

            provider = provider_class(api_key=key, http_client=as_httpx(http), base_url=url)
        case "azure":
            endpoint = (url or "").rstrip("/").removesuffix("/openai")
            provider = provider_class(**terms, azure_endpoint=endpoint + "/openai/v1" * (not endpoint.endswith("/v1")))
        case "litellm":
            provider = provider_class(**terms, api_base=url)
        case _:
            provider = provider_class(**terms, base_url=url)
    provider.client.max_retries = 0
    return provider


def _google_cloud_credentials() -> dict[str, Any]:
    """Left to itself, the SDK would look for them only at the first call."""
    import google.auth
    from google.auth.exceptions import GoogleAuthError

    try:
        credentials, project = google.auth.default()
    except GoogleAuthError as error:
        raise Refused("invalid", f"Google Cloud's credentials cannot be used: {error}") from None
    if not project:
        raise Refused("invalid", "Google Cloud's credentials name no project. Set GOOGLE_CLOUD_PROJECT.")
    location = from_environment("GOOGLE_CLOUD_LOCATION") or "global"
    return {"credentials": credentials, "project": project, "location": location}


def _profile(spec: AgentSpec) -> dict[str, bool] | None:
    """Some compatible servers ignore `max_completion_tokens`, which would leave the reply without a cap."""
    vendor, name = vendor_of(spec), split_model(spec)[1]
    if api_of(spec) != "chat/completions" or vendor in _KNOW_THE_NEWER_CAP:
        return None
    newer_cap = vendor == "openai" and (not base_url(spec) or bool(_OPENAIS_OWN.match(name)))
    return {"openai_chat_supports_max_completion_tokens": newer_cap}


def _settings(spec: AgentSpec) -> dict[str, Any]:
    settings, problems = read_settings(spec)
    if problems:
        raise Refused("invalid", " ".join(problems))
    if vendor_of(spec) != "anthropic":
        return settings
    if not spec.base_url and not any(name.startswith(("cache", "anthropic_cache")) for name in settings):
        settings["anthropic_cache"] = True
    takes_sampling = not (anthropic_model_profile(split_model(spec)[1]) or {}).get(
        "anthropic_disallows_sampling_settings"
    )
    if takes_sampling and settings.keys() & {"temperature", "top_p", "top_k"}:
        settings["extra_headers"] = {"anthropic-version": _ANTHROPIC_VERSION_WITH_SAMPLING}
    return settings

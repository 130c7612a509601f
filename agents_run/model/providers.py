"""Which providers there are, and how an agent's settings become a pydantic-ai model. SDKs load only when used."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from agents_run.manifest.schema import AgentSpec

if TYPE_CHECKING:
    from pydantic_ai.models import Model

KEY_VARIABLES = {"anthropic": "ANTHROPIC_API_KEY", "openai": "OPENAI_API_KEY"}

_NO_KEY = "no-key"
_OPENAIS_OWN = re.compile(r"gpt-\d|o\d")


def split_model(spec: AgentSpec) -> tuple[str, str]:
    """The provider and the model's name, which may hold colons of its own."""
    provider, _, name = (spec.model or "").partition(":")
    return provider.strip().lower(), name.strip()


def key_variable(spec: AgentSpec) -> str:
    return spec.api_key_env or KEY_VARIABLES.get(split_model(spec)[0], "")


def api_key(spec: AgentSpec) -> str:
    return os.environ.get(key_variable(spec), "").strip()


@asynccontextmanager
async def open_model(spec: AgentSpec) -> AsyncIterator["Model"]:
    """The SDKs' own retries are off, since each request needs a reservation."""
    provider, name = split_model(spec)
    key = api_key(spec) or _NO_KEY
    if provider == "anthropic":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel, AnthropicModelSettings
        from pydantic_ai.providers.anthropic import AnthropicProvider

        async with AsyncAnthropic(api_key=key, base_url=spec.base_url, max_retries=0) as anthropic:
            settings = None if spec.base_url else AnthropicModelSettings(anthropic_cache=True)
            yield AnthropicModel(name, provider=AnthropicProvider(anthropic_client=anthropic), settings=settings)
    else:
        from openai import AsyncOpenAI
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.profiles.openai import OpenAIModelProfile
        from pydantic_ai.providers.openai import OpenAIProvider

        profile = OpenAIModelProfile(
            # Otherwise a stream that is cut between two events passes for a whole reply.
            openai_chat_streaming_requires_finish_reason=True,
            # Some compatible servers ignore the newer field, which would leave the reply without a cap.
            openai_chat_supports_max_completion_tokens=not spec.base_url or bool(_OPENAIS_OWN.match(name)),
        )
        async with AsyncOpenAI(api_key=key, base_url=spec.base_url, max_retries=0) as openai:
            yield OpenAIChatModel(name, provider=OpenAIProvider(openai_client=openai), profile=profile)

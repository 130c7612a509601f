"""Which providers there are, and where an agent's key and address come from."""

import os
from typing import NamedTuple

from agents_run.manifest.schema import AgentSpec


class Provider(NamedTuple):
    keys: tuple[str, ...]
    """The variables that may hold its key. The first that is set is used."""
    api: str = "chat/completions"
    extra: str | None = None
    url: str | None = None
    """Its address, unless that is left to pydantic-ai."""
    self_hosted: bool = False
    """It needs an address, and no key."""
    further_secrets: tuple[str, ...] = ()


_OPENAI = Provider(("OPENAI_API_KEY",), "responses", url="https://api.openai.com/v1")
_AZURE = Provider(("AZURE_OPENAI_API_KEY",))
_GOOGLE = Provider(("GOOGLE_API_KEY", "GEMINI_API_KEY"), "gemini", "google")
_AWS_SECRETS = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_ALIKE = "cerebras crusoe deepseek fireworks moonshotai nebius openrouter otari ovhcloud sambanova stav together zai"

PROVIDERS = {
    "anthropic": Provider(("ANTHROPIC_API_KEY",), "messages", url="https://api.anthropic.com"),
    "openai": _OPENAI,
    "openai-chat": _OPENAI._replace(api="chat/completions"),
    "openai-responses": _OPENAI,
    "azure": _AZURE,
    "azure-responses": _AZURE._replace(api="responses"),
    "google": _GOOGLE,
    "google-cloud": _GOOGLE,
    "bedrock": Provider(("AWS_BEARER_TOKEN_BEDROCK",), "converse", "bedrock", further_secrets=_AWS_SECRETS),
    "groq": Provider(("GROQ_API_KEY",), extra="groq"),
    "mistral": Provider(("MISTRAL_API_KEY",), extra="mistral"),
    "alibaba": Provider(("ALIBABA_API_KEY", "DASHSCOPE_API_KEY")),
    "heroku": Provider(("HEROKU_INFERENCE_KEY",)),
    "meta": Provider(("META_API_KEY",), "responses"),
    "vercel": Provider(("VERCEL_AI_GATEWAY_API_KEY", "VERCEL_OIDC_TOKEN")),
    "litellm": Provider(("LITELLM_API_KEY",), self_hosted=True),
    "ollama": Provider(("OLLAMA_API_KEY",), url="http://127.0.0.1:11434/v1", self_hosted=True),
    "vllm": Provider(("VLLM_API_KEY",), self_hosted=True),
    **{name: Provider((f"{name.upper()}_API_KEY",)) for name in _ALIKE.split()},
}
"""Those of pydantic-ai's whose every request can be sent through the meter, by its names for them."""


def split_model(spec: AgentSpec) -> tuple[str, str]:
    """The provider and the model's name, which may hold colons of its own."""
    provider, _, name = (spec.model or "").partition(":")
    return provider.strip().lower(), name.strip()


def provider_of(spec: AgentSpec) -> Provider:
    return PROVIDERS.get(split_model(spec)[0], Provider(()))


def vendor_of(spec: AgentSpec) -> str:
    """The provider without the choice of API: `azure` for `azure-responses`."""
    return split_model(spec)[0].removesuffix("-chat").removesuffix("-responses")


def from_environment(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def key_variable(spec: AgentSpec) -> str:
    usual = provider_of(spec).keys
    return spec.api_key_env or next(filter(from_environment, usual), usual[0] if usual else "")


def api_key(spec: AgentSpec) -> str:
    return from_environment(key_variable(spec))


def url_variable(spec: AgentSpec) -> str:
    vendor = vendor_of(spec)
    return "AZURE_OPENAI_ENDPOINT" if vendor == "azure" else f"{vendor.upper().replace('-', '_')}_BASE_URL"


def base_url(spec: AgentSpec) -> str | None:
    return spec.base_url or from_environment(url_variable(spec)) or None


def api_of(spec: AgentSpec) -> str:
    """OpenAI's own models call tools only through Responses, which few compatible servers have."""
    if split_model(spec)[0] != "openai":
        return provider_of(spec).api
    chosen = spec.api or ("chat" if base_url(spec) else "responses")
    return "chat/completions" if chosen == "chat" else "responses"

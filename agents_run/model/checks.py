"""What can be found wrong with a model agent before any call is made."""

import re
from importlib.util import find_spec
from pathlib import Path

from agents_run.manifest import providers
from agents_run.manifest.providers import PROVIDERS, provider_of, split_model, vendor_of
from agents_run.manifest.schema import AgentSpec, Manifest
from agents_run.manifest.skills import SkillError, read_skills
from agents_run.model.cloud import uses_cloud_credentials
from agents_run.model.settings import TIERS, read_settings
from agents_run.spend.prices import Prices, is_premium
from felix_broker.core.names import suggest

_SDKS = {"bedrock": "boto3", "google": "google.genai", "groq": "groq", "mistral": "mistralai"}
_ALSO_CALLED = {"aws": "bedrock", "claude": "anthropic", "gemini": "google", "google-gla": "google"}
_ALSO_CALLED |= dict.fromkeys(("vertex", "vertexai", "google-vertex"), "google-cloud")
_UNMETERED = re.compile(
    r"bedrock-mantle|cloudflare|cohere|gateway/.*|github(-copilot)?|google-interactions|huggingface"
    r"|openai-(chatgpt|codex)|snowflake|system-one|test|typesafe|xai|.*-decisions"
)
_RUNS_PAID_TOOLS = re.compile(r"openrouter:(perplexity/|.*(:online|@preset/))|groq:(groq/)?compound", re.IGNORECASE)
_WAY_IN = "For any other provider, write `openai:NAME` and give its OpenAI-compatible `base_url`."


def check_model(spec: AgentSpec, manifest: Manifest, folder: Path) -> list[str]:
    """A problem that is not with `model` starts with its field, as in `settings.seed: `."""
    problems = _check_provider(spec) or _check_cost(spec, manifest)
    if spec.api and split_model(spec)[0] != "openai":
        problems.append("api: it applies only to `openai:` models. Remove it")
    for skill in spec.skills:
        try:
            read_skills(folder, folder, [skill])
        except SkillError as error:
            problems.append(f"skills: {error}")
    return problems


def _check_provider(spec: AgentSpec) -> list[str]:
    provider, name = split_model(spec)
    if _UNMETERED.fullmatch(provider):
        return [f"Calls to {provider!r} cannot be metered, so no budget could hold them. {_WAY_IN}"]
    if not name:
        return [f"The model {spec.model!r} is not `PROVIDER:NAME`, such as `anthropic:claude-sonnet-4-6`. {_WAY_IN}"]
    if provider not in PROVIDERS:
        hint = suggest(_ALSO_CALLED.get(provider, provider), PROVIDERS) or f" There are {', '.join(sorted(PROVIDERS))}."
        return [f"There is no provider {provider!r}.{hint} {_WAY_IN}"]
    if (extra := provider_of(spec).extra) and not _installed(_SDKS[extra]):
        return [f"`{provider}:` needs its SDK. Run `pip install 'felix-agents[{extra}]'`."]
    if provider == "openrouter" and "/" not in name:
        return [f"OpenRouter's name for {name!r} is `MAKER/MODEL`, such as `openrouter:anthropic/claude-sonnet-4.5`."]
    if _RUNS_PAID_TOOLS.match(f"{provider}:{name}"):
        return [f"{name!r} may run paid tools at the provider, so no budget could hold it. Choose a plain model."]
    return []


def _installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def _check_cost(spec: AgentSpec, manifest: Manifest) -> list[str]:
    (provider, name), prices = split_model(spec), Prices(manifest.prices)
    settings, problems = read_settings(spec)
    if manifest.has_money_budget(spec) and not prices.known(provider, name):
        problems.append(prices.missing(name))
    for setting in TIERS:
        if is_premium(tier := settings.get(setting)) and prices.rates(provider, name, tier=tier) is None:
            problems.append(f"settings.{setting}: {name} has no known price at {tier!r}. Remove it")
    return problems


def missing_keys(spec: AgentSpec) -> list[str]:
    """The environment variables that must be set and are not. A `base_url` needs no key unless one is named."""
    provider, vendor = provider_of(spec), vendor_of(spec)
    if _check_provider(spec):
        return []
    optional = (spec.base_url or provider.self_hosted) and vendor != "azure" and not spec.api_key_env
    has_key = providers.api_key(spec) or uses_cloud_credentials(spec)
    missing = [] if has_key or optional else [providers.key_variable(spec)]
    if (provider.self_hosted or vendor == "azure") and not (providers.base_url(spec) or provider.url):
        missing.append(providers.url_variable(spec))
    if vendor == "bedrock":
        from agents_run.model.bedrock import missing_variables

        missing += missing_variables(signs=not providers.api_key(spec))
    return missing

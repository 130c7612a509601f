"""An agent's `settings`, held against pydantic-ai's own types. One that is not known to be safe is refused."""

import json
from importlib import import_module
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from agents_run.manifest.providers import api_of, split_model, vendor_of
from agents_run.manifest.schema import AgentSpec
from felix_broker.core.names import suggest

TIERS = ("service_tier", "anthropic_service_tier", "anthropic_speed", "groq_service_tier", "openai_service_tier")

_HARMLESS = """
    cache citations extra_body framing_announcement frequency_penalty logit_bias parallel_tool_calls presence_penalty
    seed stop_sequences temperature thinking thinking_summary timeout top_k top_p
    anthropic_cache anthropic_cache_instructions anthropic_cache_messages anthropic_cache_tool_definitions
    anthropic_eager_input_streaming anthropic_effort anthropic_metadata anthropic_task_budget anthropic_thinking
    anthropic_thinking_display
    bedrock_cache_instructions bedrock_cache_messages bedrock_cache_tool_definitions bedrock_request_metadata
    bedrock_thinking_display
    cerebras_clear_thinking cerebras_disable_reasoning
    google_labels google_logprobs google_safety_settings google_thinking_config google_top_logprobs
    groq_reasoning_effort groq_reasoning_format mistral_prompt_cache_key
    openai_cache_instructions openai_continuous_usage_stats openai_logprobs openai_prompt_cache_key
    openai_prompt_cache_options openai_prompt_cache_retention openai_reasoning_context openai_reasoning_effort
    openai_reasoning_summary openai_safety_identifier openai_send_reasoning_ids openai_store openai_text_verbosity
    openai_top_logprobs openai_truncation openai_user
    openrouter_cache_instructions openrouter_cache_messages openrouter_cache_tool_definitions openrouter_provider
    openrouter_reasoning openrouter_transforms openrouter_usage zai_clear_thinking"""
ALLOWED = frozenset([*_HARMLESS.split(), *TIERS])

_EXTRA_BODY = ("chat_template_kwargs", "min_p", "repeat_penalty", "repetition_penalty", "top_k", "typical_p")
_REASONS = {
    "max_tokens": "the cap on a reply is what the budget reserves. Set it as `limits: {max_tokens: N}`",
    "max_retries": "the runner tries again itself, with a reservation for each try. Remove it",
    "extra_headers": "the manifest goes on the log, and headers hold keys. Name a key's variable in `api_key_env`",
    "tool_choice": "a model that must call a tool never answers. Choose its tools with `tools`, `allow` and `deny`",
    "request_timeout": "it would count waits for room in the budget. Use `timeout`, or `limits: {seconds: N}`",
    "first_event_timeout": "it would count waits for room in the budget. Use `timeout`, or `limits: {seconds: N}`",
}
_UNSAFE = "it could spend what the meter cannot reserve, or keep a conversation off the log. Remove it"
_THINKING_BUDGETS = {
    "anthropic_thinking": "budget_tokens",
    "google_thinking_config": "thinking_budget",
    "openrouter_reasoning": "max_tokens",
}
_API_TYPES = {"chat/completions": "openai.OpenAIChat", "responses": "openai.OpenAIResponses", "gemini": "google.Google"}
_OWN_SDK_TYPES = {name: f"{name}.{name.title()}" for name in ("anthropic", "bedrock", "groq", "mistral")}
_FURTHER_TYPES = {"cerebras": "cerebras.Cerebras", "openrouter": "openrouter.OpenRouter", "zai": "zai.Zai"}
_FAULTS = {
    "bool_parsing": "should be true or false",
    "extra_forbidden": "is not one of its fields",
    "list_type": "should be a list, such as [a, b]",
    "missing": "is missing",
}
_AS_TYPED = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


def read_settings(spec: AgentSpec) -> tuple[dict[str, Any], list[str]]:
    """The settings as pydantic-ai takes them, and a line `settings.NAME: reason` for each that it may not have."""
    settings, problems = {}, []
    known = declared(spec) if spec.settings else {}
    for name, value in spec.settings.items():
        try:
            if name not in known:
                raise ValueError(_unknown(name, spec, sorted(ALLOWED.intersection(known))))
            if name not in ALLOWED:
                raise ValueError(_REASONS.get(name, _UNSAFE))
            typed = _typed(value, float if name == "timeout" else _hint(name, known[name]))
            _check_value(name, typed, spec)
            settings[name] = typed
        except ValueError as error:
            problems.append(f"settings.{name}: {error}")
    return settings, problems


def declared(spec: AgentSpec) -> dict[str, Any]:
    """The annotation of each setting that pydantic-ai has for this agent's model. This loads its SDK."""
    vendor, annotations = vendor_of(spec), dict[str, Any]()
    for path in filter(None, [_OWN_SDK_TYPES.get(vendor) or _API_TYPES[api_of(spec)], _FURTHER_TYPES.get(vendor)]):
        module, prefix = path.split(".")
        annotations |= getattr(import_module(f"pydantic_ai.models.{module}"), f"{prefix}ModelSettings").__annotations__
    return annotations


def _hint(name: str, annotation: Any) -> Any:
    """One at a time, since some of the others name types that only a type checker has."""
    return get_type_hints(type("Setting", (), {"__annotations__": {name: annotation}}))[name]


def _unknown(name: str, spec: AgentSpec, usable: list[str]) -> str:
    if name.startswith("max_") and "token" in name:
        return _REASONS["max_tokens"]
    prefixed = [f" Did you mean {each!r}?" for each in usable if name in each.split("_", 1)]
    hint = next(iter(prefixed), "") or suggest(name, usable) or f" The settings are {', '.join(usable)}."
    return f"`{split_model(spec)[0]}:` has no such setting with the {api_of(spec)} API.{hint}"


def _typed(value: Any, kind: Any) -> Any:
    if isinstance(value, bool) and kind in (int, float):
        raise ValueError("it must be a number")
    adapter = TypeAdapter(tuple[kind], config=_AS_TYPED)
    try:
        return adapter.validate_python([value], extra="forbid")[0]
    except ValidationError:
        # Choices are in lower case, and people type `High`.
        lowered = json.loads(json.dumps(value, ensure_ascii=False).lower())
    try:
        return adapter.validate_python([lowered], extra="forbid")[0]
    except ValidationError as error:
        raise ValueError(_explain(error.errors(include_input=False))) from None


def _explain(errors: list[Any]) -> str:
    """A union has errors for each of its members. Those of a member with another `type` are beside the point."""
    others = {each["loc"][:-1] for each in errors if each["loc"][-1] == "type"}
    meant = [each for each in errors if each["loc"][:-1] not in others]
    reasons = []
    for each in meant or [each for each in errors if each["loc"][-1] == "type"]:
        last = str(each["loc"][-1])
        field = f"`{last}`" if last.isidentifier() and last.islower() and last not in ("bool", "str") else "it"
        reasons.append(f"{field} {_FAULTS.get(each['type']) or each['msg'].removeprefix('Input ')}")
    return ", or ".join(dict.fromkeys(reasons))


def _check_value(name: str, value: Any, spec: AgentSpec) -> None:
    if name == "extra_body" and not (isinstance(value, dict) and value.keys() <= set(_EXTRA_BODY)):
        raise ValueError(f"it may hold only {', '.join(_EXTRA_BODY)}, since another field could raise the cost")
    if name == "timeout" and value <= 0:
        raise ValueError("give a number of seconds above 0")
    if name in TIERS and vendor_of(spec) == "google-cloud":
        raise ValueError("Google Cloud takes its tier in a header, which the meter does not read. Remove it")
    if name in _THINKING_BUDGETS and (value.get(_THINKING_BUDGETS[name]) or 0) >= spec.limits.max_tokens:
        raise ValueError(
            f"thinking counts towards limits.max_tokens, which is {spec.limits.max_tokens:,}. "
            f"Raise that above `{_THINKING_BUDGETS[name]}`, to leave room for the answer"
        )

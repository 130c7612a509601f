"""Keeps providers' keys and Felix tokens out of all that a client sends, and so off the log. Nothing else changes."""

import json
import os
import re
from collections.abc import Iterable
from typing import Any

from felix_broker.wire.api_keys import KEY_PREFIX, KEY_SHAPE
from felix_broker.wire.tokens import is_felix_token

MASK = "********"
PROVIDER_KEYS = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "OPENAI_API_KEY", "CODEX_API_KEY"),
    *("AZURE_OPENAI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", "GEMINI_API_KEY", "GOOGLE_API_KEY", "OPENROUTER_API_KEY"),
    *("GROQ_API_KEY", "MISTRAL_API_KEY", "DEEPSEEK_API_KEY", "XAI_API_KEY", "TOGETHER_API_KEY", "FIREWORKS_API_KEY"),
    *("CEREBRAS_API_KEY", "CO_API_KEY", "FELIX_EMBEDDINGS_KEY", "FELIX_OIDC_CLIENT_SECRET"),
)
"""Masked, and kept from a command that pays through the proxy."""
FURTHER_KEYS = (
    *("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "ALIBABA_API_KEY", "DASHSCOPE_API_KEY", "CRUSOE_API_KEY"),
    *("HEROKU_INFERENCE_KEY", "LITELLM_API_KEY", "META_API_KEY", "MOONSHOTAI_API_KEY", "NEBIUS_API_KEY"),
    *("OLLAMA_API_KEY", "OTARI_API_KEY", "OVHCLOUD_API_KEY", "SAMBANOVA_API_KEY", "STAV_API_KEY", "VLLM_API_KEY"),
    *("VERCEL_AI_GATEWAY_API_KEY", "VERCEL_OIDC_TOKEN", "ZAI_API_KEY"),
)
"""Masked, but left to a command unless its manifest calls that provider: it may need AWS's for S3."""
CLAIM_KEY_PREFIX = "felix-claim-"
"""Of the key with which a command pays through the proxy."""

_SHORTEST_CHARS = 8
_STAND_INS = ("lm-studio", "not-needed", "sk-no-key-required")
_LONGEST_WORD_CHARS = 15
_CONSONANTS = re.compile(r"[b-df-hj-np-tv-xz]{5}")
_WORD = re.compile(r"[a-z]{0,13}|[A-Z]{0,12}|[A-Z0-9]{0,7}")
_WORDS = re.compile(r"[a-z]*+(?:[A-Z][a-z]{2,}+)*+[0-9]*+")
_RANDOM_CHARS = 14
_RANDOM_RUN_CHARS = 7
_RANDOM_ALPHABET = 7
_JUMBLED = re.compile(r"[a-z0-9][A-Z]")
_SIGNS = ("eyJ", "sk-", CLAIM_KEY_PREFIX, KEY_PREFIX)
_SHAPE = re.compile(
    r"(?P<token>eyJ[\w-]{8,200}+\.[\w-]{8,}+\.[\w-]{8,}+)"
    r"|sk-(?:ant|proj|svcacct|admin|or)-(?P<key>[\w-]{16,}+)"
    rf"|{CLAIM_KEY_PREFIX}[0-9a-f]{{32}}|{KEY_SHAPE}",
    re.ASCII,
)


def is_plain(value: str) -> bool:
    """A word or a stand-in, which ordinary text may well hold. To hide it would garble that text, and give it away."""
    if len(value) < _SHORTEST_CHARS or value in _STAND_INS:
        return True
    one_word = value.isalpha() and value in (value.lower(), value.upper(), value.capitalize())
    return one_word and len(value) <= _LONGEST_WORD_CHARS and not _CONSONANTS.search(value.lower())


def looks_random(text: str) -> bool:
    """Whether what follows a token's prefix was drawn by chance, unlike a slug or a row of x's."""
    pieces = [each for each in re.split(r"[-_]", text) if not _WORD.fullmatch(each)]
    odd = [each for each in pieces if not _WORDS.fullmatch(each) or _CONSONANTS.search(each)]
    long = sum(map(len, odd)) >= _RANDOM_CHARS and max(map(len, odd)) >= _RANDOM_RUN_CHARS
    # A short token may be cut into small pieces by its own hyphens, but their letters still jump between cases.
    jumbled = any(_JUMBLED.search(each) for each in odd) and sum(map(len, odd)) >= _RANDOM_RUN_CHARS
    return (long or jumbled) and len(set("".join(odd))) >= _RANDOM_ALPHABET


def cover(secret: str) -> str:
    """Lines keep their numbers."""
    return MASK + "\n" * secret.count("\n")


class KeyMasker:
    def __init__(self) -> None:
        self._values: list[str] = []
        self._signs = [sign.encode() for sign in _SIGNS]
        self.add(PROVIDER_KEYS + FURTHER_KEYS)

    def add(self, variables: Iterable[str]) -> None:
        """Hides the values that these environment variables now have, as they are and as JSON spells them."""
        values = {value for name in variables if not is_plain(value := os.environ.get(name, "").strip())}
        values |= {json.dumps(value, ensure_ascii=False)[1:-1] for value in values}
        self._values = sorted({*self._values, *values}, key=len, reverse=True)
        self._signs += [value.encode(errors="replace") for value in values]

    def mask(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, cover(value))
        return _SHAPE.sub(_hide, text) if any(sign in text for sign in _SIGNS) else text

    def suspects(self, packed: bytes) -> bool:
        """Nearly every command is cleared by this, without a walk through its arguments."""
        return any(map(packed.__contains__, self._signs))

    def mask_all(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {self.mask_all(key): self.mask_all(each) for key, each in data.items()}
        if isinstance(data, list | tuple):
            return [self.mask_all(each) for each in data]
        return self.mask(data) if isinstance(data, str) else data


def _hide(found: re.Match[str]) -> str:
    if found["token"]:
        return MASK if is_felix_token(found["token"]) else found[0]
    return MASK if found["key"] is None or looks_random(found["key"]) else found[0]

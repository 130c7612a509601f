"""Finds and masks what a guardrail's pattern, or a kind of personal data, matches. Every search has a time limit."""

import functools
import ipaddress
import json
import time
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import regex

from agents_run.tools.guards import Objection
from felix_broker.core.policy import Guardrail

_CARD_DIGITS = range(13, 20)
_IBAN_CHARS = range(15, 35)
_GROUP_CHARS = 4
"""Only a number's last group is shorter. In any long list of small numbers, some would pass its check."""
_PHONE_DIGITS = range(8, 16)
_DASHES = dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2212"), "-")

Span = tuple[int, int]


def _whole(text: str) -> Iterator[Span]:
    yield 0, len(text)


def _passes_luhn(digits: str) -> bool:
    doubled = (sum(divmod(int(each) * (1 + place % 2), 10)) for place, each in enumerate(reversed(digits)))
    return len(digits) in _CARD_DIGITS and digits[0] in "23456" and sum(doubled) % 10 == 0


def _passes_mod_97(iban: str) -> bool:
    is_shaped = len(iban) in _IBAN_CHARS and iban[:2].isalpha() and iban[2:4].isdigit()
    return is_shaped and int("".join(str(int(each, 36)) for each in iban[4:] + iban[:4])) % 97 == 1


def _in_groups(is_one: Callable[[str], bool], most_chars: int, text: str) -> Iterator[Span]:
    """The whole, or some of its groups, since a date or a code can stand beside the number."""
    groups = list(regex.finditer("[0-9A-Za-z]+", text))
    if len(whole := "".join(each[0] for each in groups)) <= most_chars and is_one(whole):
        yield 0, len(text)
    for first, opening in enumerate(groups):
        joined = ""
        for last in range(first, len(groups)):
            if len(joined := joined + groups[last][0]) > most_chars:
                break
            if is_one(joined):
                yield opening.start(), groups[last].end()
            if len(groups[last][0]) < _GROUP_CHARS:
                break


def _if_an_address(text: str) -> Iterator[Span]:
    for each in (text, text.rstrip(".:")):
        try:
            ipaddress.ip_address(each)
        except ValueError:
            continue
        # Code has many a `::`, and many an `a::b`.
        if any(map(str.isdigit, each)) and ("." in each or each.count(":") > 2 or len(each) > 6):
            yield 0, len(each)


def _if_a_phone(text: str) -> Iterator[Span]:
    if sum(map(str.isdigit, text)) in _PHONE_DIGITS:
        yield 0, len(text)


class _Kind(NamedTuple):
    noun: str
    shape: str
    within: Callable[[str], Iterator[Span]] = _whole


_PERSONAL = {
    "email": _Kind("an email address", r"(?<![\w.%+-])[\w.%+-]++@(?:[\w-]{1,63}+\.){1,8}\p{L}{2,24}"),
    "phone": _Kind(
        "a phone number",
        r"(?<![\w+])(?:\+[1-9](?:[ .()-]{0,2}\d){7,14}"
        r"|(?:1[ .-]?)?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"
        r"|(?<!\d[ -])(?:\(0[1-9]\d{0,3}\)|0[1-9]\d{0,3})[ /-]\d(?:[ -]?\d){6,8})(?!\d)",
        _if_a_phone,
    ),
    "card": _Kind(
        "a card number",
        r"(?<![0-9])(?<![0-9]\.)(?=(?:[0-9][\s-]{0,3}){13})[0-9]++(?:[\s-]{1,3}[0-9]++)*+",
        functools.partial(_in_groups, _passes_luhn, max(_CARD_DIGITS)),
    ),
    "iban": _Kind(
        "an IBAN",
        r"(?<![0-9A-Za-z])[A-Za-z]{2}[0-9]{2}[0-9A-Za-z]*+(?:[\s-][0-9A-Za-z]++)*+",
        functools.partial(_in_groups, _passes_mod_97, max(_IBAN_CHARS)),
    ),
    "ssn": _Kind("a social security number", r"(?<![\d-])(?!000|666|9)\d{3}([ -])(?!00)\d\d\1(?!0000)\d{4}(?!-?\d)"),
    "ip": _Kind(
        "an IP address",
        r"(?<![\w.])(?:[0-9A-Fa-f]{0,4}:){2,7}[0-9A-Fa-f.]{0,15}+(?!\w)|(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)",
        _if_an_address,
    ),
    "mac": _Kind("a MAC address", r"(?<!\w)[0-9A-Fa-f]{2}([:-])(?:[0-9A-Fa-f]{2}\1){4}[0-9A-Fa-f]{2}(?!\w)"),
}


def objections(guardrail: Guardrail, texts: Sequence[str]) -> dict[str, Objection]:
    """By text. Raises `TimeoutError`. The limit is on this thread's own work, so a busy machine blocks nothing."""
    deadline = time.thread_time() + guardrail.patience_s
    return {text: found for text in texts if (found := _objection(_Search(guardrail, deadline), text))}


def _objection(search: "_Search", text: str) -> Objection | None:
    """JSON is searched as it reads too, since an escape would hide a match."""
    masked = text
    if (value := _as_json(text)) is not None and (changed := search.in_values(value)) != value:
        masked = json.dumps(changed, ensure_ascii=False, separators=(",", ":"))
    masked = search.masked(masked)
    return Objection(f"It holds {' and '.join(search.found)}.", masked) if search.found else None


class _Search:
    def __init__(self, guardrail: Guardrail, deadline: float) -> None:
        self.found: dict[str, None] = {}
        self._kinds: dict[str, _Kind] = {name: _PERSONAL[name] for name in guardrail.pii} or {
            "masked": _Kind("a match of its pattern", guardrail.pattern or "")
        }
        self._deadline = deadline

    def in_values(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.masked(key): self.in_values(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self.in_values, value))
        if isinstance(value, str):
            return self.masked(value)
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return masked if is_number and (masked := self.masked(str(value))) != str(value) else value

    def masked(self, text: str) -> str:
        spans = list(self._spans(text))
        if not text.isascii():
            plain, places = _plainly(text)
            spans += [(places[start], places[end - 1] + 1, name) for start, end, name in self._spans(plain)]
        pieces, done = list[str](), 0
        for start, end, name in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= done:
                pieces += [text[done:start], f"[{name}]"]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def _spans(self, text: str) -> Iterator[tuple[int, int, str]]:
        for name, kind in self._kinds.items():
            for match in regex.finditer(kind.shape, text, concurrent=True, timeout=self._left_s()):
                for start, end in kind.within(match[0]) if match[0] else ():
                    self.found[kind.noun] = None
                    yield match.start() + start, match.start() + end, name

    def _left_s(self) -> float:
        if (left_s := self._deadline - time.thread_time()) <= 0:
            raise TimeoutError
        return left_s


def _as_json(text: str) -> Any:
    try:
        return json.loads(text) if text.lstrip()[:1] in ("{", "[", '"') else None
    except ValueError:
        return None


def _plainly(text: str) -> tuple[str, Sequence[int]]:
    """Without invisible characters, and with full-width and like forms as the usual ones. Also where each stood."""
    forms = {
        each: "" if unicodedata.category(each) == "Cf" else unicodedata.normalize("NFKC", each).translate(_DASHES)
        for each in set(text)
    }
    if all(each == form for each, form in forms.items()):
        return "", ()
    return "".join(map(forms.__getitem__, text)), [place for place, each in enumerate(text) for _ in forms[each]]

"""Amounts as people write them. Inside, money is always whole micro-dollars."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Final

UNITS: Final = ("microusd", "tokens")
RAISE_ADVICE = "An operator can raise it with"

_LEAST_RAISE = {"microusd": 1_000_000, "tokens": 100_000}
_DOLLARS = re.compile(r"\$?\s*((?:[1-9]\d{0,2}(?:,\d{3})+|\d{0,9})(?:\.\d{1,6})?)", re.ASCII)


def dollars(microusd: int) -> str:
    """`$2.50`, with more decimals only where they are needed."""
    whole, fraction = divmod(microusd, 1_000_000)
    return f"${whole:,}.{f'{fraction:06}'.rstrip('0'):0<2}"


def spoken(amount: int, unit: str) -> str:
    return dollars(amount) if unit == "microusd" else f"{amount:,} tokens"


def raised_limits(budget: Mapping[str, Any], needs: Mapping[str, int]) -> dict[str, int]:
    """For each unit in which `needs` does not fit, a limit that makes ample room. Money is in whole cents."""
    raised = {}
    for unit, least in _LEAST_RAISE.items():
        limit, needed = budget[f"limit_{unit}"], needs.get(unit, 0)
        used = budget[f"spent_{unit}"] + budget[f"reserved_{unit}"]
        if limit is not None and used + needed > limit:
            amount = max(2 * limit, used + 2 * needed, least)
            raised[unit] = amount if unit == "tokens" else amount + -amount % 10_000
    return raised


def raise_arguments(budget: Mapping[str, Any], needs: Mapping[str, int]) -> list[str]:
    """Those of `agents-tool budget set RUN` that make ample room for `needs`, or none if it fits already."""
    amounts = []
    for unit, amount in raised_limits(budget, needs).items():
        amounts += ["--tokens", str(amount)] if unit == "tokens" else [dollars(amount)[1:].replace(",", "")]
    kind, _, name = budget["scope"].partition("/")
    return amounts and amounts + [f"--{kind}", name] * bool(name)


def parse_dollars(text: str) -> int:
    """Reads `2.50` or `$2.50`. Raises `ValueError` for anything else, such as a decimal comma."""
    match = _DOLLARS.fullmatch(text.strip())
    if match is None or not match[1]:
        raise ValueError(f"{text!r} is not an amount such as 2.50 or $2.50, with at most six decimals")
    return int(Decimal(match[1].replace(",", "")) * 1_000_000)

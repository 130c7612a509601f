"""Amounts as people write them. Inside, money is always whole micro-dollars."""

import re
from decimal import Decimal

UNITS = ("microusd", "tokens")

_DOLLARS = re.compile(r"\$?\s*((?:[1-9]\d{0,2}(?:,\d{3})+|\d{0,9})(?:\.\d{1,6})?)", re.ASCII)


def dollars(microusd: int) -> str:
    """`$2.50`, with more decimals only where they are needed."""
    whole, fraction = divmod(microusd, 1_000_000)
    return f"${whole:,}.{f'{fraction:06}'.rstrip('0'):0<2}"


def spoken(amount: int, unit: str) -> str:
    return dollars(amount) if unit == "microusd" else f"{amount:,} tokens"


def parse_dollars(text: str) -> int:
    """Reads `2.50` or `$2.50`. Raises `ValueError` for anything else, such as a decimal comma."""
    match = _DOLLARS.fullmatch(text.strip())
    if match is None or not match[1]:
        raise ValueError(f"{text!r} is not an amount such as 2.50 or $2.50, with at most six decimals")
    return int(Decimal(match[1].replace(",", "")) * 1_000_000)

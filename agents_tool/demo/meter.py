"""Simulated spending. The demo calls no model, so it charges for bytes read as if a model had read them."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agents_tool.demo.findings import MAX_FILE_BYTES

NOTE = "Simulated: no model is called, and the charge is for bytes read."
TARIFF = "no model was called, and 4 bytes read count as a token, at $3 a million"

_BYTES_PER_TOKEN = 4
_MICROUSD_PER_TOKEN = 3
_MARGIN_BYTES = 4096
_MICROUSD_PER_USD = 1_000_000


class Cost(NamedTuple):
    microusd: int
    tokens: int


def cost(size_bytes: int) -> Cost:
    tokens = -(-size_bytes // _BYTES_PER_TOKEN)
    return Cost(tokens * _MICROUSD_PER_TOKEN, tokens)


def worst_case(size_bytes: int) -> Cost:
    return cost(size_bytes + _MARGIN_BYTES)


def readable_bytes(path: Path) -> int:
    with suppress(OSError):
        return min(path.lstat().st_size, MAX_FILE_BYTES)
    return 0


def budget_microusd(files: Iterable[Path]) -> int:
    """Whole dollars, with room for the summary, for work that is done twice, and for a file that grows."""
    needed = 2 * sum(worst_case(readable_bytes(path)).microusd for path in files) + cost(MAX_FILE_BYTES).microusd
    return -(-needed // _MICROUSD_PER_USD) * _MICROUSD_PER_USD

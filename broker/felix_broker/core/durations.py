"""Durations as people type and read them."""

import re

_UNIT_S = {"d": 86_400, "h": 3_600, "m": 60, "s": 1, "ms": 0.001}
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]+)?|\.[0-9]+"
_PIECE = rf"({_NUMBER}) *(ms|[dhms]) *"


def parse_duration_s(text: str) -> float:
    """Reads `90`, `90s`, `5m` or `1h30m`. Raises `ValueError` with the rule."""
    typed = text.strip().lower()
    if re.fullmatch(_NUMBER, typed):
        return float(typed)
    if not re.fullmatch(f"(?:{_PIECE})+", typed):
        raise ValueError(f"{text[:40]!r} is not a duration such as 90, 90s, 5m, 1h30m or 7d")
    return sum(float(number) * _UNIT_S[unit] for number, unit in re.findall(_PIECE, typed))


def format_duration(duration_ms: int) -> str:
    """To its two largest units, as in `1h 30m`."""
    if duration_ms < 59_950:
        return f"{round(max(duration_ms, 0) / 1000, 1):g}s"
    minutes, seconds = divmod(round(duration_ms / 1000), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    pieces = [(days, "d"), (hours, "h"), (minutes, "m"), (seconds, "s")]
    first = next(index for index, (count, _) in enumerate(pieces) if count)
    return " ".join(f"{count}{unit}" for count, unit in pieces[first : first + 2] if count)

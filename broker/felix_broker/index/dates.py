"""An item's date as terms, and the dates that a query names. Days are UTC's, and months have their English names."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime

_DAY_MS = 86_400_000
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_FULL = "january|february|march|april|may|june|july|august|september|october|november|december"
_DAY = r"([0-3]?[0-9])(?:st|nd|rd|th)?"
_NAMED = re.compile(
    rf"\b(?:(in|during|since|last|this|early|late|of) )?(?:{_DAY} (?:of )?)?({_FULL}|sept|{'|'.join(_MONTHS)})\b\.?"
    rf"(?: {_DAY}\b)?(,? [0-9]{{4}}\b)?"
)
_ISO = re.compile(r"\b[0-9]{4}-([01][0-9])(?:-([0-3][0-9]))?")
_YEAR = re.compile(r"(?<![0-9])(?:19|20)[0-9]{2}(?![0-9])")
_DAYS_AGO = {r"\b(today|tonight)\b": 0, r"\b(yesterday|last night)\b": 1}


def of_item(time_ms: int) -> list[str]:
    day = datetime.fromtimestamp(time_ms // 1000, UTC)
    return [f"year {day.year}", f"month {day.month}", f"day {day.month} {day.day}"]


def of_query(query: str, now_ms: int) -> list[str]:
    query = " ".join(query.lower().split())
    found = [f"year {year}" for year in _YEAR.findall(query)]
    for month, day in _months(query):
        found += [f"month {month}", *[f"day {month} {day}"] * bool(day)]
    for pattern, days in _DAYS_AGO.items():
        found += of_item(now_ms - days * _DAY_MS) if re.search(pattern, query) else []
    return list(dict.fromkeys(found))


def is_a_year(term: str) -> bool:
    """That is too wide to find an item by. It only adds to the score of one that words have found."""
    return term.startswith("year")


def _months(query: str) -> Iterator[tuple[int, int]]:
    for month, day in _ISO.findall(query):
        yield int(month), int(day or 0)
    for preposition, before, name, after, year in _NAMED.findall(query):
        # Alone, "may" and "march" are more often verbs, and "jan" a name.
        if preposition or before or after or year or (len(name) > 3 and name != "march"):
            yield _MONTHS.index(name[:3]) + 1, int(before or after or 0)

"""Which items answer a query best. FTS5 picks the candidates, and they are then scored with their neighbours.

The weights were chosen on the first five conversations of LoCoMo, and `python -m benchmarks locomo` measures them.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from felix_broker import words
from felix_broker.index import dates
from felix_broker.index.database import Database, token

# What a word in an item counts for in the one so many places after it.
_NEIGHBOURS = {1: 0.6, 2: 0.45, -1: 0.5, -2: 0.3}
_ANSWER = 0.8
"""In place of the first of those, where the item is a question."""
_DATE = 1.5
_SUBJECT = 1.5
"""For an item whose first word is in the query, as in `Ada: …` or `Ada prefers …`."""
_QUESTION = 0.9
_MEANING = 0.5

_QUERY_TERMS = 256
_SCORED_TERMS = 32
_CANDIDATES = 80
_POSTINGS = 6_000
"""Commoner words than fit in this are scored, but do not pick candidates by themselves."""


class Shelf(NamedTuple):
    shelf: int
    items: int
    length: int


class _Term(NamedTuple):
    having: int
    term: str
    tokens: list[str]
    """One for each shelf that has it."""


class _Row(NamedTuple):
    sequence: int
    id: str
    thread: int
    place: int
    time_ms: int
    length: int
    asks: int
    subject: str
    terms: str


class Search:
    def __init__(self, database: Database, shelves: Sequence[Shelf], without: str | None) -> None:
        self._database, self._shelves, self._without = database, shelves, without
        self._items = sum(each.items for each in shelves)
        self._mean_length = max(sum(each.length for each in shelves) / self._items, 1)

    def best(self, query: str, now_ms: int, limit: int, alike: Mapping[int, float]) -> list[tuple[int, str, float]]:
        """Each item's sequence, id and score. `alike` has those that are near in meaning, from 0 to 1."""
        terms = self._known(words.query_terms(query)[:_QUERY_TERMS])[:_SCORED_TERMS]
        days = self._known(dates.of_query(query, now_ms)[:_SCORED_TERMS])
        picking = sorted([*terms, *(each for each in days if not dates.is_a_year(each.term))])
        rows = self._with_neighbours([*self._candidates(picking, max(limit, _CANDIDATES)), *alike])
        scores = self._by_words(rows, terms, days)
        if alike:
            top = max(scores.values(), default=0) or 1
            for near in rows.values():
                if likeness := alike.get(near.sequence):
                    for place, share in [(_place(near), 1), *_around(near)]:
                        scores[place] += _MEANING * top * share * likeness
        subjects = {each for term in terms for each in term.tokens}
        ranked = [
            (score * _SUBJECT ** (row.subject in subjects) * _QUESTION**row.asks, row.time_ms, row.sequence, row.id)
            for place, score in scores.items()
            if score and (row := rows.get(place))
        ]
        return [(sequence, name, round(score, 4)) for score, _, sequence, name in sorted(ranked, reverse=True)[:limit]]

    def _known(self, terms: Sequence[str]) -> list[_Term]:
        """Rarest first."""
        known, count = [], "select doc from vocabulary where term = ?"
        for term in terms:
            tokens = (token(each.shelf, term) for each in self._shelves)
            if counts := {each: having for each in tokens if (having := self._database.value(count, each))}:
                known.append(_Term(sum(counts.values()), term, list(counts)))
        return sorted(known)

    def _candidates(self, terms: list[_Term], count: int) -> list[int]:
        rare, room = 0, _POSTINGS
        while rare < len(terms) and (room := room - terms[rare].having) >= 0:
            rare += 1
        found = self._matching(terms[:rare], "OR", "rank, rowid desc", count)
        common = terms[rare:]
        # Of the commoner words: the newest items that have them all, or else as many of the rarer as any has.
        more: list[int] = []
        while common and len(more) < count // 2:
            more += self._matching(common, "AND", "rowid desc", count // 2 if rare else count)
            common = common[: min(len(common) - 1, 3)]
        return found + more

    def _matching(self, terms: list[_Term], operator: str, order: str, count: int) -> list[int]:
        if not terms:
            return []
        expression = f" {operator} ".join(f"({' OR '.join(each.tokens)})" for each in terms)
        query = f"""
            select rowid from postings where postings match ?
            and +rowid not in (select sequence from items where said_in = ?) order by {order} limit ?"""
        return self._database.column(query, expression, self._without, count)

    def _with_neighbours(self, sequences: list[int]) -> dict[tuple[int, int], _Row]:
        query = f"""
            with picked as (select sequence, thread, place from json_each(?) join items on sequence = value)
            select {", ".join(_Row._fields)} from items where sequence in (
                select sequence from picked union all
                select near.sequence from picked join items near
                on near.thread = picked.thread and near.place between picked.place - 2 and picked.place + 2
            ) and (said_in is null or said_in is not ?)"""
        rows = map(_Row._make, self._database.sql.execute(query, [json.dumps(sequences), self._without]))
        return {_place(row): row for row in rows}

    def _by_words(
        self, rows: Mapping[tuple[int, int], _Row], terms: list[_Term], days: list[_Term]
    ) -> defaultdict[tuple[int, int], float]:
        """Each word counts once for an item: in the item itself, or in whichever neighbour gives it more."""
        scores = defaultdict[tuple[int, int], float](float)
        for term in terms:
            best, rarity = dict[tuple[int, int], float](), words.rarity(term.having, self._items)
            for each in term.tokens:
                for row in [row for row in rows.values() if each in row.terms]:
                    own = rarity * words.strength(row.terms.count(each), row.length / self._mean_length)
                    for place, share in [(_place(row), 1), *_around(row)]:
                        best[place] = max(best.get(place, 0), own * share)
            for place, score in best.items():
                scores[place] += score
        matched = set(scores)
        for day in days:
            weight = _DATE * words.rarity(day.having, self._items)
            for place, row in rows.items():
                if any(each in row.terms for each in day.tokens) and (
                    place in matched or not dates.is_a_year(day.term)
                ):
                    scores[place] += weight
        return scores


def _place(row: _Row) -> tuple[int, int]:
    return (row.thread, row.place) if row.thread else (0, row.sequence)


def _around(row: _Row) -> list[tuple[tuple[int, int], float]]:
    shares = (_NEIGHBOURS | {1: _ANSWER} if row.asks else _NEIGHBOURS) if row.thread else {}
    return [((row.thread, row.place + distance), share) for distance, share in shares.items()]

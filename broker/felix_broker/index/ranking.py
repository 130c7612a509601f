"""Which items answer a query best. FTS5 picks the candidates, and they are then scored with their neighbours.

The weights were chosen on the first five conversations of LoCoMo, and `python -m benchmarks locomo` measures them.
"""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from felix_broker import words
from felix_broker.index import dates
from felix_broker.index.database import TEXT_DIGEST_BYTES, Database, token

# What a word in an item counts for in the one so many places after it.
_NEIGHBOURS = {0: 1.0, 1: 0.6, 2: 0.45, -1: 0.5, -2: 0.3}
_AFTER_A_QUESTION = _NEIGHBOURS | {1: 0.8}
_DATE = 1.5
_SUBJECT = 1.5
"""For an item whose first word is in the query, as in `Ada: …` or `Ada prefers …`."""
_QUESTION = 0.9
_MEANING = 0.5

_QUERY_TERMS = 256
_SCORED_TERMS = 24
_CANDIDATES = 50
_POSTINGS = 2_500
"""Commoner words than fit in this are scored, but do not pick candidates by themselves."""

_Spreads = list[list[tuple[int, float]]]
"""For each row, the rows for which its words count, and by how much."""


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
    digest: bytes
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
        placed = self._with_neighbours([*self._candidates(picking, max(limit, _CANDIDATES)), *alike])
        rows, spreads = list(placed.values()), _spreads(placed)
        scores = self._by_words(rows, spreads, terms, days)
        top = max(scores, default=0) or 1
        for row, spread in zip(rows, spreads, strict=True):
            for near, share in spread if row.sequence in alike else ():
                scores[near] += _MEANING * top * share * alike[row.sequence]
        subjects = {each for term in terms for each in term.tokens}
        ranked = [
            (score * _SUBJECT ** (row.subject in subjects) * _QUESTION**row.asks, row.time_ms, row)
            for row, score in zip(rows, scores, strict=True)
            if score
        ]
        # A question that was asked in ten threads must not fill all ten places.
        by_text: dict[bytes, tuple[int, str, float]] = {}
        for score, _, row in sorted(ranked, reverse=True):
            by_text.setdefault(row.digest[:TEXT_DIGEST_BYTES], (row.sequence, row.id, round(score, 4)))
        return list(by_text.values())[:limit]

    def _known(self, terms: Sequence[str]) -> list[_Term]:
        """Rarest first."""
        known = []
        for term in terms:
            tokens = (token(each.shelf, term) for each in self._shelves)
            if counts := {each: having for each in tokens if (having := self._database.having(each))}:
                known.append(_Term(sum(counts.values()), term, list(counts)))
        return sorted(known)

    def _candidates(self, terms: list[_Term], count: int) -> list[int]:
        rare, room = 0, _POSTINGS
        while rare < len(terms) and (room := room - terms[rare].having) >= 0:
            rare += 1
        found = self._matching(terms[:rare], "OR", "rank, rowid desc", count)
        # Of the commoner words: the newest items that have the three rarest, or more if many do, or fewer if few do.
        common, share = terms[rare:], count // 2 if rare else count
        more = self._matching(common[:3], "AND", "rowid desc", share)
        if len(more) == share and len(common) > 3:
            more += self._matching(common, "AND", "rowid desc", share)
        for fewer in (2, 1):
            if len(common) > fewer and len(found) + len(more) < count:
                more += self._matching(common[:fewer], "AND", "rowid desc", share)
        return found + more

    def _matching(self, terms: list[_Term], operator: str, order: str, count: int) -> list[int]:
        if not terms:
            return []
        expression = f" {operator} ".join(f"({' OR '.join(each.tokens)})" for each in terms)
        query = f"""
            select rowid from postings where postings match ?
            and +rowid not in (select sequence from items where said_in = ?) order by {order} limit ?"""
        return self._database.column(query, expression, self._without, count)

    def _with_neighbours(self, sequences: list[int]) -> dict[int, _Row]:
        """By a number in which neighbours differ by their distance. Hashes can collide, so the shelf is checked."""
        query = f"""
            with picked as (select sequence, thread, place from json_each(?) join items on sequence = value)
            select thread, place, {", ".join(_Row._fields)} from items where sequence in (
                select sequence from picked union all
                select near.sequence from picked join items near
                on near.thread = picked.thread and near.place between picked.place - 2 and picked.place + 2
            ) and (said_in is null or said_in is not ?) and +shelf in (select value from json_each(?))"""
        shelves = json.dumps([each.shelf for each in self._shelves])
        rows = self._database.sql.execute(query, [json.dumps(sequences), self._without, shelves])
        return {(thread << 32) + place if thread else -10 * row[0]: _Row(*row) for thread, place, *row in rows}

    def _by_words(self, rows: list[_Row], spreads: _Spreads, terms: list[_Term], days: list[_Term]) -> list[float]:
        """Each word counts once for an item: in the item itself, or in whichever neighbour gives it more."""
        scores, texts = [0.0] * len(rows), [row.terms for row in rows]
        for term in terms:
            best, rarity = dict[int, float](), words.rarity(term.having, self._items)
            for index, count in _counts(term, texts):
                own = rarity * words.strength(count, rows[index].length / self._mean_length)
                for near, share in spreads[index]:
                    if own * share > best.get(near, 0):
                        best[near] = own * share
            for index, score in best.items():
                scores[index] += score
        matched = list(map(bool, scores))
        for day in days:
            weight, finds = _DATE * words.rarity(day.having, self._items), not dates.is_a_year(day.term)
            for index, _ in _counts(day, texts):
                scores[index] += weight * (finds or matched[index])
        return scores


def _counts(term: _Term, texts: list[str]) -> list[tuple[int, int]]:
    """Which of the texts hold it, and how often."""
    return [(index, text.count(each)) for each in term.tokens for index, text in enumerate(texts) if each in text]


def _spreads(rows: Mapping[int, _Row]) -> _Spreads:
    indexes, spreads = {place: index for index, place in enumerate(rows)}, []
    for place, row in rows.items():
        shares = _AFTER_A_QUESTION if row.asks else _NEIGHBOURS
        spreads.append([(indexes[place + apart], share) for apart, share in shares.items() if place + apart in indexes])
    return spreads

"""Items' vectors, and those nearest to a query's.

Only the sign of each number is kept in memory. Counting the signs that differ picks the candidates from a large space
without numpy, and those are then measured exactly.
"""

import heapq
import json
import math
from array import array
from collections.abc import Sequence
from operator import mul

from felix_broker.index.database import Database

_MEASURED = 150
_KEPT = 50
_UNRELATED = 0.25
"""Small models give about this much to texts that have nothing in common."""


class Vectors:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._signs: dict[int, dict[int, int]] = {}
        """By shelf and sequence."""

    def put(self, vectors: Sequence[tuple[int, list[float] | None]]) -> None:
        """None is for an item that will never have one."""
        with self._database.sql as sql:
            for sequence, vector in vectors:
                sql.execute("delete from unembedded where sequence = ?", [sequence])
                if vector and (shelf := self._database.value("select shelf from items where sequence = ?", sequence)):
                    signs = _signs(vector)
                    row = [sequence, shelf, signs.to_bytes(len(vector) // 8 + 1), _unit(vector).tobytes()]
                    sql.execute("insert or replace into vectors values (?, ?, ?, ?)", row)
                    self._signs.get(shelf, {})[sequence] = signs

    def reload(self) -> None:
        self._signs.clear()

    def alike(self, shelves: Sequence[int], vector: list[float]) -> dict[int, float]:
        """By sequence, how near each of the nearest is, from 0 to 1."""
        wanted, unit = _signs(vector), _unit(vector)
        apart = (
            ((signs ^ wanted).bit_count(), sequence) for shelf in shelves for sequence, signs in self._of(shelf).items()
        )
        picked = json.dumps([sequence for _, sequence in heapq.nsmallest(_MEASURED, apart)])
        query = "select sequence, vector from vectors where sequence in (select value from json_each(?))"
        rows = self._database.sql.execute(query, [picked])
        near = sorted(((sum(map(mul, unit, array("f", data))), sequence) for sequence, data in rows), reverse=True)
        # Some models find everything alike, and then only the lead over the rest says anything.
        floor = min(max(near[_KEPT][0] if len(near) > _KEPT else 0, _UNRELATED), 0.99)
        return {sequence: (cosine - floor) / (1 - floor) for cosine, sequence in near[:_KEPT] if cosine > floor}

    def _of(self, shelf: int) -> dict[int, int]:
        if shelf not in self._signs:
            rows = self._database.sql.execute("select sequence, signs from vectors where shelf = ?", [shelf])
            self._signs[shelf] = {sequence: int.from_bytes(signs) for sequence, signs in rows}
        return self._signs[shelf]


def _signs(vector: list[float]) -> int:
    return int("".join("1" if each > 0 else "0" for each in vector), 2)


def _unit(vector: list[float]) -> "array[float]":
    length = math.hypot(*vector) or 1
    return array("f", [each / length for each in vector])

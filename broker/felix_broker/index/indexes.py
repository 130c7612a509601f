"""The program that keeps a broker's indexes, and all that the broker may ask of one."""

import json
import sqlite3
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from felix_broker.index import pipe
from felix_broker.index.database import Database, remove_files
from felix_broker.index.ranking import Search, Shelf
from felix_broker.index.vectors import Vectors

_OPEN_AT_ONCE = 16
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_READONLY_DBMOVED")

Callers = Sequence[str | None]


class Index:
    def __init__(self, database: Database) -> None:
        self.database, self._vectors = database, Vectors(database)
        self.twins, self.note_quotes, self.put_vectors = database.twins, database.note_quotes, self._vectors.put

    def position(self) -> int:
        return int(self.database.value("select position from state"))

    def apply(self, messages: list[tuple[int, bytes]], position: int) -> list[int]:
        """Returns the messages of forgotten items that may still be in the stream."""
        if self.database.apply(messages, position):
            self._vectors.reload()
        return self.database.column("select sequence from unerased")

    def note_erased(self, sequences: list[int]) -> None:
        with self.database.sql as sql:
            sql.executemany("delete from unerased where sequence = ?", zip(sequences))

    def sizes(self) -> list[tuple[str, int, int]]:
        """Each caller's items and bytes. The shared ones have an empty name."""
        query = "select caller, sum(items), sum(bytes) from shelves where items group by caller"
        return self.database.sql.execute(query).fetchall()

    def find(self, item_id: str, callers: Callers | None) -> list[int]:
        query = "select sequence, caller from items join shelves using (shelf) where id = ?"
        rows = self.database.sql.execute(query, [item_id])
        return [sequence for sequence, caller in rows if callers is None or (caller or None) in callers]

    def has_any(self, callers: Callers, procedures: bool) -> bool:
        return bool(self._shelves(callers, procedures))

    def has_forgotten(self, command: str) -> bool:
        return bool(self.database.value("select 1 from forgettings where command = ?", command))

    def conversation(self, run: str) -> list[int]:
        return self.database.column("select sequence from items where said_in = ?", run)

    def quoted(self) -> int:
        return int(self.database.value("select quoted from state"))

    def quoting(self, item_id: str) -> list[str]:
        return self.database.column("select run_id from quotes where id = ?", item_id)

    def page(self, callers: Callers | None, cursor: int | None, limit: int, oldest_first: bool) -> list[int]:
        shelves = [shelf for procedures in (False, True) for shelf, *_ in self._shelves(callers or (), procedures)]
        whose = "" if callers is None else f"and shelf in ({', '.join(map(str, shelves))})"
        past, order = (">", "asc") if oldest_first else ("<", "desc")
        query = f"select sequence from items where sequence {past} ? {whose} order by sequence {order} limit ?"
        return self.database.column(query, cursor or (0 if oldest_first else sys.maxsize), limit)

    def unembedded(self, limit: int) -> tuple[int, list[int]]:
        """How many items have no vector yet, and the newest of them."""
        newest = self.database.column("select sequence from unembedded order by sequence desc limit ?", limit)
        return self.database.value("select count(*) from unembedded"), newest

    def search(
        self, reach: tuple[Callers, bool, str | None], query: str, vector: list[float] | None, now_ms: int, limit: int
    ) -> list[tuple[int, str, float]]:
        callers, procedures, without = reach
        if not (shelves := self._shelves(callers, procedures)):
            return []
        alike = self._vectors.alike([each.shelf for each in shelves], vector) if vector else {}
        return Search(self.database, shelves, without).best(query, now_ms, limit, alike)

    def _shelves(self, callers: Callers, procedures: bool) -> list[Shelf]:
        query = """
            select shelf, items, length from shelves
            where caller in (select value from json_each(?)) and procedures = ? and items"""
        names = json.dumps([each or "" for each in callers])
        return list(map(Shelf._make, self.database.sql.execute(query, [names, procedures])))


class Indexes:
    def __init__(self, embedder: str | None) -> None:
        self._embedder = embedder
        self._open: dict[str, Index] = {}
        """The last used comes last."""

    def answer(self, file: str, birth: str, position: int, method: str, *arguments: Any) -> Any:
        """`position` is how far the broker takes this index to have read."""
        if method == "remove":
            self._close(file)
            return remove_files(Path(file))
        try:
            index = self._open[file] = self._take(file, birth)
            if index.position() < position:
                raise pipe.Lost
            return getattr(index, method)(*arguments)
        except sqlite3.DatabaseError as error:
            self._close(file)
            if not getattr(error, "sqlite_errorname", "").startswith(_DAMAGE):
                raise
            remove_files(Path(file))
            raise pipe.Lost from None

    def _take(self, file: str, birth: str) -> Index:
        if index := self._open.pop(file, None):
            if index.database.birth == birth and Path(file).exists():
                return index
            index.database.sql.close()
        if len(self._open) >= _OPEN_AT_ONCE:
            self._close(next(iter(self._open)))
        return Index(Database(Path(file), birth, self._embedder))

    def _close(self, file: str) -> None:
        if index := self._open.pop(file, None):
            index.database.sql.close()


if __name__ == "__main__":
    pipe.serve(Indexes(sys.argv[1] or None).answer)

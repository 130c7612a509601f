"""One space's index, as a SQLite file. It holds no item's text: only hashes of its words, and its place in the stream.

A shelf is one caller's items or the shared ones, and procedures have shelves of their own. Each term is hashed with its
shelf, so a search reads no other shelf's entries, and no score depends on them.
"""

import hashlib
import json
import sqlite3
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from felix_broker import words
from felix_broker.core.names import said_in
from felix_broker.index import dates

TEXT_DIGEST_BYTES = 12

_LAYOUT = 1
"""Raise it with any change to the tables or to the terms of a text. Indexes are then made again."""
_DELETES_ENTRIES = sqlite3.sqlite_version_info >= (3, 42)
"""Before, FTS5 only marks an entry as deleted, and it takes a merge of the whole index to drop it."""
_VERSION = 2 * _LAYOUT + _DELETES_ENTRIES

_TABLES = """
create table state (birth text, position integer, quoted integer, embedder text);
create table shelves (
    shelf integer primary key, caller text, procedures integer,
    items integer default 0, length integer default 0, bytes integer default 0, unique (caller, procedures)
);
create table items (
    sequence integer primary key, id text unique, digest blob unique, shelf integer, said_in text, thread integer,
    place integer, time_ms integer, length integer, bytes integer, asks integer, subject text, terms text
);
create index by_thread on items (thread, place) where thread is not null;
create index by_conversation on items (said_in) where said_in is not null;
create index by_shelf on items (shelf);
create virtual table postings using fts5(terms, content=items, content_rowid=sequence, tokenize=ascii);
create virtual table vocabulary using fts5vocab(postings, row);
create table vectors (sequence integer primary key, shelf integer, signs blob, vector blob);
create index signs_by_shelf on vectors (shelf, signs);
create table unembedded (sequence integer primary key);
create table quotes (id text, run_id text, primary key (id, run_id)) without rowid;
create table forgettings (command text primary key) without rowid;
create table unerased (sequence integer primary key);
"""
_QUESTION_MARKS = "?\N{FULLWIDTH QUESTION MARK}\N{ARABIC QUESTION MARK}"
_ENDING_CHARS = 30
_COMMON_ITEMS = 200

Item = dict[str, Any]


class _Row(NamedTuple):
    sequence: int
    id: str
    digest: bytes
    shelf: int
    said_in: str | None
    thread: int | None
    place: int | None
    time_ms: int
    length: int
    size: int
    asks: bool
    subject: str
    terms: str


@lru_cache(maxsize=200_000)
def token(shelf: int, term: str) -> str:
    return hashlib.blake2b(f"{shelf} {term}".encode(), digest_size=6).hexdigest()


def remove_files(file: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        Path(f"{file}{suffix}").unlink(missing_ok=True)


class Database:
    def __init__(self, file: Path, birth: str, embedder: str | None) -> None:
        """A file that was made of another stream, or in another layout, is begun again."""
        self._file, self.birth = file, birth
        self._having: dict[str, int] = {}
        self.sql = self._connect()
        if self.value("pragma user_version") != _VERSION or self.value("select birth from state") != birth:
            self.sql.close()
            remove_files(file)
            self.sql = self._connect()
            self.sql.executescript(_TABLES)
            with self.sql:
                self.sql.execute("insert into state values (?, 0, 0, null)", [birth])
                if _DELETES_ENTRIES:
                    self.sql.execute("insert into postings (postings, rank) values ('secure-delete', 1)")
                self.sql.execute(f"pragma user_version = {_VERSION}")
        # With none, the vectors are kept for its return, since they may have cost money.
        if embedder and self.value("select embedder from state") != embedder:
            with self.sql:
                self.sql.execute("delete from vectors")
                self.sql.execute("insert or ignore into unembedded select sequence from items")
                self.sql.execute("update state set embedder = ?", [embedder])

    def value(self, query: str, *arguments: object) -> Any:
        row = self.sql.execute(query, arguments).fetchone()
        return row[0] if row else None

    def column(self, query: str, *arguments: object) -> list[Any]:
        return [row[0] for row in self.sql.execute(query, arguments)]

    def apply(self, messages: Sequence[tuple[int, bytes]], position: int) -> int:
        """Takes the stream's next messages, up to `position`. Returns how many items they removed."""
        removed, before, new = 0, self.value("select position from state"), list[tuple[int, Item]]()
        having, self._having = self._having, {}
        with self.sql:
            for sequence, message in [(sequence, json.loads(data)) for sequence, data in messages if sequence > before]:
                if "forgotten" not in message:
                    new.append((sequence, message))
                    continue
                self._add(new, having)
                new, removed = [], removed + sum(map(self._remove, message["forgotten"]))
                self.sql.execute("insert or ignore into forgettings values (?)", [message["command"]])
            self._add(new, having)
            if removed and not _DELETES_ENTRIES:
                self.sql.execute("insert into postings (postings) values ('optimize')")
            self.sql.execute("update state set position = max(position, ?)", [position])
        if removed:
            self.sql.execute("pragma wal_checkpoint(truncate)")
        else:
            self._having = having
        return removed

    def having(self, term: str) -> int:
        """How many items hold a token. Counting reads all its entries, so the counts of common ones are kept."""
        count = self._having.get(term) or self.value("select doc from vocabulary where term = ?", term) or 0
        if count >= _COMMON_ITEMS:
            self._having[term] = count
        return int(count)

    def twins(self, items: Sequence[Item]) -> list[tuple[int | None, str | None, int | None]]:
        """For each item: which earlier one of these has its text, the id of the stored one that has, and where the
        stored one with its id is."""
        firsts, found = dict[bytes, int](), []
        for number, item in enumerate(items):
            first = firsts.setdefault(digest := _digest(item), number)
            twin = self.value("select id from items where digest = ?", digest)
            namesake = self.value("select sequence from items where id = ?", item.get("id"))
            found.append((None if first == number else first, twin, namesake))
        return found

    def note_quotes(self, messages: Sequence[tuple[int, bytes]], position: int) -> None:
        with self.sql:
            for quote in (json.loads(data) for _, data in messages):
                rows = [(each, quote["run_id"]) for each in quote["ids"]]
                self.sql.executemany("insert or ignore into quotes values (?, ?)", rows)
            self.sql.execute("update state set quoted = max(quoted, ?)", [position])

    def _connect(self) -> sqlite3.Connection:
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        sql = sqlite3.connect(self._file)
        for setting in ("journal_mode = wal", "synchronous = normal", "secure_delete = on", "cache_size = -16384"):
            sql.execute(f"pragma {setting}")
        return sql

    def _add(self, messages: Sequence[tuple[int, Item]], having: dict[str, int]) -> None:
        rows, places, shelves = list[_Row](), dict[int, int](), dict[tuple[str, bool], int]()
        for sequence, item in messages:
            if (where := (item.get("caller", ""), item["kind"] == "procedure")) not in shelves:
                self.sql.execute("insert or ignore into shelves (caller, procedures) values (?, ?)", where)
                shelves[where] = self.value("select shelf from shelves where caller = ? and procedures = ?", *where)
            thread = int(token(shelves[where], f"thread {item['thread']}"), 16) if "thread" in item else None
            if thread:
                last = places.get(thread) or self.value("select max(place) from items where thread = ?", thread)
                places[thread] = (last or 0) + 1
            rows.append(_row(sequence, item, shelves[where], thread, places.get(thread or 0)))
        self.sql.executemany(f"insert into items values ({', '.join('?' * len(_Row._fields))})", rows)
        self.sql.executemany("insert into unembedded values (?)", [[row.sequence] for row in rows])
        quotes = [(item["id"], item["run_id"]) for _, item in messages if "run_id" in item]
        self.sql.executemany("insert or ignore into quotes values (?, ?)", quotes)
        for row in rows:
            self._count(row.shelf, 1, row.length, row.size)
            for each in having.keys() & row.terms.split():
                having[each] += 1
        # Last, since FTS5 writes a segment whenever another statement comes in between.
        self.sql.executemany(
            "insert into postings (rowid, terms) values (?, ?)", [(row.sequence, row.terms) for row in rows]
        )

    def _remove(self, sequence: int) -> bool:
        query = "select shelf, length, bytes, terms from items where sequence = ?"
        if (found := self.sql.execute(query, [sequence]).fetchone()) is None:
            return False
        shelf, length, size, terms = found
        self.sql.execute("insert into postings (postings, rowid, terms) values ('delete', ?, ?)", [sequence, terms])
        for table in ("items", "vectors", "unembedded"):
            self.sql.execute(f"delete from {table} where sequence = ?", [sequence])
        self.sql.execute("insert into unerased values (?)", [sequence])
        self._count(shelf, -1, -length, -size)
        return True

    def _count(self, shelf: int, items: int, length: int, size: int) -> None:
        change = "update shelves set items = items + ?, length = length + ?, bytes = bytes + ? where shelf = ?"
        self.sql.execute(change, [items, length, size, shelf])


def _row(sequence: int, item: Item, shelf: int, thread: int | None, place: int | None) -> _Row:
    text, time_ms = item["text"], item["time_ms"]
    tokens = [token(shelf, term) for term in words.terms(text)]
    # Sorted, so that the order of its words is not kept either.
    terms = " ".join(sorted([*tokens, *(token(shelf, term) for term in dates.of_item(time_ms))]))
    asks, subject = any(mark in text[-_ENDING_CHARS:] for mark in _QUESTION_MARKS), tokens[0] if tokens else ""
    where = (shelf, _said_in(item), thread, place)
    return _Row(
        sequence, item["id"], _digest(item), *where, time_ms, len(tokens), len(text.encode()), asks, subject, terms
    )


def _said_in(item: Item) -> str | None:
    return said_in(item["kind"], item.get("run"))


def _digest(item: Item) -> bytes:
    """What two threads both said is kept for each, since either may be deleted. The two digests then start alike."""
    text = " ".join(unicodedata.normalize("NFC", item["text"]).split())
    parts = text, repr((item.get("caller"), item["kind"], _said_in(item), text))
    return b"".join(hashlib.blake2b(part.encode(), digest_size=TEXT_DIGEST_BYTES).digest() for part in parts)

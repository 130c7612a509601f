"""One space's index, as a SQLite file. It holds no item's text: only hashes of its words, and its place in the stream.

A shelf is one caller's items or the shared ones, and procedures have shelves of their own. Each term is hashed with its
shelf, so a search cannot match an item on another, and no score depends on one.
"""

import hashlib
import json
import sqlite3
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from felix_broker import words
from felix_broker.index import dates

LAYOUT = 1
"""Raise it with any change to the tables or to the terms of a text. Indexes are then made again."""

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

Item = dict[str, Any]


@lru_cache(maxsize=200_000)
def token(shelf: int, term: str) -> str:
    return hashlib.blake2b(f"{shelf} {term}".encode(), digest_size=6).hexdigest()


def remove_files(file: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        Path(f"{file}{suffix}").unlink(missing_ok=True)


class Database:
    def __init__(self, file: Path, birth: str, embedder: str | None) -> None:
        """A file that was made of another stream, or in another layout, is begun again."""
        self.file, self.birth = file, birth
        self.sql = self._connect()
        if self.value("pragma user_version") != LAYOUT or self.value("select birth from state") != birth:
            self.sql.close()
            remove_files(file)
            self.sql = self._connect()
            self.sql.executescript(_TABLES)
            with self.sql:
                self.sql.execute("insert into state values (?, 0, 0, null)", [birth])
                self.sql.execute(f"pragma user_version = {LAYOUT}")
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
        removed, before = 0, self.value("select position from state")
        with self.sql:
            for sequence, data in messages:
                if sequence <= before:
                    continue
                if "forgotten" in (message := json.loads(data)):
                    removed += sum(map(self._remove, message["forgotten"]))
                    self.sql.execute("insert or ignore into forgettings values (?)", [message["command"]])
                else:
                    self._add(sequence, message)
            if removed:
                # A deletion only adds marks to FTS5's segments. Merging them drops the entries themselves.
                self.sql.execute("insert into postings (postings) values ('optimize')")
            self.sql.execute("update state set position = max(position, ?)", [position])
        if removed:
            self.sql.execute("pragma wal_checkpoint(truncate)")
        return removed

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
        self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        sql = sqlite3.connect(self.file)
        for setting in ("journal_mode = wal", "synchronous = normal", "secure_delete = on", "cache_size = -16384"):
            sql.execute(f"pragma {setting}")
        return sql

    def _add(self, sequence: int, item: Item) -> None:
        text, where = item["text"], (item.get("caller", ""), item["kind"] == "procedure")
        self.sql.execute("insert or ignore into shelves (caller, procedures) values (?, ?)", where)
        shelf = self.value("select shelf from shelves where caller = ? and procedures = ?", *where)
        tokens = [token(shelf, term) for term in words.terms(text)]
        # Sorted, so that the order of its words is not kept either.
        terms = " ".join(sorted([*tokens, *(token(shelf, term) for term in dates.of_item(item["time_ms"]))]))
        thread = int(token(shelf, f"thread {item['thread']}"), 16) if "thread" in item else None
        place = thread and self.value("select coalesce(max(place), 0) + 1 from items where thread = ?", thread)
        asks, size = any(mark in text[-_ENDING_CHARS:] for mark in _QUESTION_MARKS), len(text.encode())
        row = (sequence, item["id"], _digest(item), shelf, _said_in(item), thread, place, item["time_ms"])
        row += (len(tokens), size, asks, tokens[0] if tokens else "", terms)  # type: ignore[assignment]
        self.sql.execute("insert into items values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        self.sql.execute("insert into postings (rowid, terms) values (?, ?)", [sequence, terms])
        self.sql.execute("insert into unembedded values (?)", [sequence])
        self._count(shelf, 1, len(tokens), size)
        if "run_id" in item:
            self.sql.execute("insert or ignore into quotes values (?, ?)", [item["id"], item["run_id"]])

    def _remove(self, sequence: int) -> bool:
        found = self.sql.execute("select shelf, length, bytes, terms from items where sequence = ?", [sequence])
        for shelf, length, size, terms in found.fetchall():
            self.sql.execute("insert into postings (postings, rowid, terms) values ('delete', ?, ?)", [sequence, terms])
            for table in ("items", "vectors", "unembedded"):
                self.sql.execute(f"delete from {table} where sequence = ?", [sequence])
            self.sql.execute("insert into unerased values (?)", [sequence])
            self._count(shelf, -1, -length, -size)
            return True
        return False

    def _count(self, shelf: int, items: int, length: int, size: int) -> None:
        change = "update shelves set items = items + ?, length = length + ?, bytes = bytes + ? where shelf = ?"
        self.sql.execute(change, [items, length, size, shelf])


def _said_in(item: Item) -> str | None:
    return item["run"] if item["kind"] == "conversation" else None


def _digest(item: Item) -> bytes:
    """What two threads both said is kept for each, since either may be deleted."""
    text = " ".join(unicodedata.normalize("NFC", item["text"]).split())
    whole = repr((item.get("caller"), item["kind"], _said_in(item), text))
    return hashlib.blake2b(whole.encode(), digest_size=16).digest()

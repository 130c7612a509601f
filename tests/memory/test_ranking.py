"""The index by itself: what a query finds, and in which order."""

import json
import random
from datetime import datetime

import pytest

from felix_broker.index import dates
from felix_broker.index.database import Database, token
from felix_broker.index.indexes import Index


def at(day):
    return round(datetime.fromisoformat(f"{day}T12:00Z").timestamp() * 1000)


NOW_MS = at("2026-06-10")


class Shelves:
    def __init__(self, folder):
        self.folder, self.items = folder, {}
        self.index = Index(Database(folder / "index.sqlite", "birth", "an embedder"))

    def send(self, *messages):
        first = self.index.position() + 1
        numbered = list(enumerate(messages, first))
        self.items |= numbered
        self.index.apply([(number, json.dumps(each).encode()) for number, each in numbered], numbered[-1][0])
        return first

    def add(self, *texts, **fields):
        base = {"kind": "note", "time_ms": at("2020-01-01")} | fields
        return self.send(*({"id": f"{len(self.items)}-{n}", "text": text} | base for n, text in enumerate(texts)))

    def scored(self, query, callers=(None,), vector=None, limit=10):
        hits = self.index.search((callers, False, None), query, vector, NOW_MS, limit)
        return [(self.items[sequence]["text"], score) for sequence, _, score in hits]

    def find(self, *arguments, **options):
        return [text for text, _ in self.scored(*arguments, **options)]


@pytest.fixture
def shelves(tmp_path):
    made = Shelves(tmp_path)
    yield made
    made.index.database.sql.close()


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("The deployment failed twice", "why do deployments fail?"),
        ("She went to Lisbon", "go"),
        ("Café Zürich", "CAFE zurich"),
        ("call getUserName first", "user name"),
        ("see retry_with_backoff()", "backoff"),
        ("To be, or not to be", "not to be"),
        ("東京の会議は火曜日です", "会議はいつ"),
        ("うちの猫はさかなが好き", "猫"),
        ("コーヒーを飲みます", "ｺｰﾋｰ"),
        ("数据库迁移失败了", "迁移"),
        ("Redisのキャッシュ", "redis"),
        ("회의는 화요일입니다", "회의"),
        ("การประชุมวันอังคาร", "ประชุม"),
        ("बैठक मंगलवार को है", "मंगलवार"),
        ("Встреча во вторник", "ВТОРНИК"),
        ("Ship it 🚀", "🚀"),
    ],
)
def test_an_item_is_found_by_its_words_in_any_form_and_script(shelves, text, query):
    shelves.add("Nothing alike", "大阪は晴れ", text, "Some other thing")

    assert shelves.find(query) == [text]


def test_no_query_is_syntax(shelves):
    shelves.add("a near miss", "東京")
    pieces = ['"', "'", "*", "-", "NEAR(", ")", "AND", "OR", "NOT", "^", ":", "terms:", "{", "+", "\0", "\\", " ", "%"]
    pieces += ["2026-19-39", "31 feb 0000", "9" * 5_000, "\u0301", "ー"]
    draw = random.Random(36)

    for query in ["", *pieces, *("".join(draw.choices(pieces, k=5)) for _ in range(300))]:
        assert set(shelves.find(query)) <= {"a near miss"}
    assert shelves.find('-"miss" NEAR(*') == ["a near miss"]


def test_an_answer_is_found_by_its_question_but_only_within_its_thread(shelves):
    shelves.add("Unrelated", thread="other")
    shelves.add("Which database do we use?", "Postgres 16.", "Thanks.", "Bye.", thread="one")
    shelves.add("Alone")

    assert shelves.find("database") == ["Which database do we use?", "Postgres 16.", "Thanks."]


def test_what_many_threads_have_said_takes_one_place(shelves):
    for number in range(20):
        shelves.add("What is my dog called?", kind="conversation", run=f"thr_{number:026}")
    shelves.add("My dog is Rex")

    assert shelves.find("What is my dog called?", limit=2) == ["What is my dog called?", "My dog is Rex"]


def test_a_date_in_the_query_picks_among_equals_and_otherwise_the_newer_wins(shelves):
    for day in ("2025-05-08", "2026-03-02", "2026-06-09", "2024-11-30"):
        shelves.add(f"outage {day.replace('-', 'x')}", time_ms=at(day))

    firsts = [shelves.find(f"the outage {when}")[0] for when in ("in May", "on 2 March", "of 2024", "2025-05-08", "")]

    assert [each[7:11] for each in firsts] == ["2025", "2026", "2024", "2025", "2026"]
    assert (firsts[1], shelves.find("yesterday"), shelves.find("zebra 2025")) == ("outage 2026x03x02", [firsts[4]], [])
    assert dates.of_query("we may march on", NOW_MS) == []


def test_a_callers_items_neither_show_nor_change_a_score_elsewhere(shelves):
    shelves.add("red kite", "blue tit", caller="one", thread="t")
    before = shelves.scored("red blue", ["one"])

    shelves.add(*(f"red {number}" for number in range(300)), caller="two", thread="t")
    shelves.add("red procedure", caller="one", kind="procedure")

    assert shelves.scored("red blue", ["one"]) == before
    assert shelves.find("red") == []


def test_among_words_that_thousands_hold_the_item_with_them_all_is_found(shelves):
    shelves.add("alpha beta gamma")
    for word in ("alpha", "beta", "gamma"):
        shelves.add(*(f"{word} n{number}" for number in range(2_600)))

    assert shelves.find("gamma alpha beta")[0] == "alpha beta gamma"
    assert len(shelves.find("beta")) == 10
    assert shelves.index.database.having(token(1, "beta")) == 2_601
    shelves.add("beta beta")
    assert shelves.index.database.having(token(1, "beta")) == 2_602


def test_forgetting_takes_an_items_entries_and_vector_out_of_every_file(shelves):
    def held():
        data = b"".join(file.read_bytes() for file in shelves.folder.iterdir())
        # FTS5 stores a term without the start that it shares with the one before.
        return token(1, "zanzibar")[4:].encode() in data, b"\x9a\x99\x19?\xcd\xccL?" in data, b"anzibar" in data

    shelves.add(*(f"filler {number}" for number in range(400)))
    doomed = shelves.add("The vault is in Zanzibar")
    shelves.add(*(f"more filler {number}" for number in range(400)))
    shelves.index.put_vectors([(doomed, [0.6, 0.8])])
    assert (held(), shelves.find("nothing", vector=[0.6, 0.8])) == ((True, True, False), ["The vault is in Zanzibar"])

    shelves.send({"forgotten": [doomed], "command": "c"})

    assert (held(), shelves.find("zanzibar", vector=[0.6, 0.8])) == ((False, False, False), [])

"""What other tools' task lists have in common, and how their items become tasks."""

import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from agents_run.files.values import FileError
from felix_broker.client.posting import canonical
from felix_broker.core import limits
from felix_broker.core.wording import counted, excerpt, listed

Progress = Literal["open", "finished", "deferred"]

_FINISHED = """deployed done closed complete completed finished resolved fixed merged released shipped cancelled
    canceled rejected declined duplicate obsolete wontdo wontfix tombstone""".split()  # noqa: SIM905
_DEFERRED = ("deferred", "onhold", "postponed")
_OPEN = """open new todo pending ready backlog doing inprogress wip started notstarted review inreview blocked reopened
    unresolved selectedfordevelopment""".split()  # noqa: SIM905
_PRIORITY_WORDS = {
    "high": "0 1 p0 p1 high highest urgent critical blocker",
    "normal": "2 p2 normal medium major none nopriority",
    "low": "3 4 5 p3 p4 p5 low lowest minor trivial backlog",
}
PRIORITIES = {word: priority for priority, words in _PRIORITY_WORDS.items() for word in words.split()}
_SLUG_CHARS = 32
# At four bytes a character, this many always fit in a title.
_CUT_TITLE_CHARS = limits.LINE_BYTES // 4
_LABELS_KEPT = 10
_META_TEXT_CHARS = 60


@dataclass
class Item:
    line: int
    title: str
    id: str = ""
    body: str = ""
    progress: Progress = "open"
    priority: str = ""
    """In the list's own words."""
    after: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    section: str = ""
    fields: dict[str, Any] = field(default_factory=dict)
    """Any others that a task may have."""
    stem: str = ""
    """If it has no id of its own, the one that its title gives."""


@dataclass
class TaskList:
    format: str
    items: list[Item]
    notes: list[str] = field(default_factory=list)
    """What the reader should know of how it was read."""
    is_extract: bool = False
    """It may have been cut from a larger list, so a dependency that is nowhere to be found is no mistake."""
    name: str = ""
    """What tells it from another list of its tool, where each numbers its items from 1."""


def word(text: str) -> str:
    """`Won't Do`, `wont_do` and `WONT-DO` are one word."""
    return re.sub(r"[\W_]", "", whole(unicodedata.normalize("NFKC", text)).lower())


def whole(number: str) -> str:
    """A spreadsheet or a data frame writes 12 as `12.0`."""
    return number.removesuffix(".0") if re.fullmatch(r"[0-9]+\.0", number) else number


def progress_of(status: str) -> Progress:
    return "finished" if word(status) in _FINISHED else "deferred" if word(status) in _DEFERRED else "open"


def is_known_status(status: str) -> bool:
    return word(status) in (*_OPEN, *_DEFERRED, *_FINISHED)


def on_lines(lines: list[int]) -> str:
    return f"on line{'s' * (len(lines) > 1)} {listed([str(line) for line in lines])}"


def sections(*parts: tuple[str, str]) -> str:
    """A body from several texts, each under its heading if it has one."""
    return "\n\n".join(f"{name}:\n{text.strip()}" if name else text.strip() for name, text in parts if text.strip())


def open_tasks(task_list: TaskList) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each with its line. A dependency on a finished item is met, and one on a deferred item defers this one too."""
    items = task_list.items
    give_ids(items)
    finished = {item.id for item in items if item.progress == "finished"}
    if held := _defer_dependants(items):
        task_list.notes.append(f"Left out, since what they need is deferred: {listed(held)}.")
    unknown = dict[str, None]()
    for item in items:
        if item.progress == "open":
            if item.priority and word(item.priority) not in PRIORITIES:
                unknown[repr(item.priority[:40])] = None
            yield item.line, _task(item, [each for each in item.after if each not in finished], task_list.name)
    if unknown:
        task_list.notes.append(
            f"Passed over {counted(len(unknown), 'unknown word')} for a priority: {listed([*unknown])}."
        )


def _task(item: Item, after: list[str], list_name: str) -> dict[str, Any]:
    title, body = item.title, item.body
    if len(title.encode(errors="replace")) > limits.LINE_BYTES:
        title, body = excerpt(title, _CUT_TITLE_CHARS), sections(("", title), ("", body))
    optional = {
        "body": body,
        "priority": PRIORITIES.get(word(item.priority)),
        "after": list(dict.fromkeys(after)),
        "meta": meta_of(item, list_name),
    }
    return {"id": item.id, "title": title} | {name: value for name, value in optional.items() if value} | item.fields


def meta_of(item: Item, list_name: str = "") -> dict[str, Any]:
    labels = [excerpt(label, _META_TEXT_CHARS) for label in item.labels[:_LABELS_KEPT] if label.strip()]
    meta = {"labels": labels, "section": excerpt(item.section), "list": list_name}
    return {name: value for name, value in meta.items() if value}


def give_ids(items: list[Item]) -> None:
    """One with none of its own is known by its title, which stays the same when others are added or ticked off."""
    lines, namesakes = dict[str, int](), Counter[str]()
    for item in items:
        item.title = " ".join(item.title.split())
        if not item.id.strip():
            namesakes[made := _id_from(item.title)] += 1
            item.id, item.stem = made if namesakes[made] == 1 else f"{made}-{namesakes[made]}", made
        item.id = canonical(item.id.strip())
        if item.id in lines:
            raise FileError(item.line, f"the id {item.id[:64]!r} is on line {lines[item.id]} too. Change one of them.")
        lines[item.id] = item.line
    spellings = {whole(each.casefold()): each for each in lines}
    for item in items:
        named = [canonical(each.strip()) for each in item.after]
        item.after = [each if each in lines else spellings.get(whole(each.casefold()), each) for each in named]


def _id_from(title: str) -> str:
    title = unicodedata.normalize("NFC", title.casefold())
    slug = re.sub(r"[\W_]+", "-", title[: 4 * _SLUG_CHARS]).strip("-")[:_SLUG_CHARS].rstrip("-")
    return f"{slug or 'task'}-{hashlib.sha256(title.encode(errors='replace')).hexdigest()[:6]}"


def _defer_dependants(items: list[Item]) -> list[str]:
    dependants = defaultdict[str, list[Item]](list)
    for item in items:
        for needed in item.after:
            dependants[needed].append(item)
    deferred, held = [item for item in items if item.progress == "deferred"], []
    while deferred:
        for item in dependants[deferred.pop().id]:
            if item.progress == "open":
                item.progress = "deferred"
                deferred.append(item)
                held.append(item.id)
    return held

"""The JSON of Beads, task-master and `gh issue list`."""

import re
from collections.abc import Iterable, Iterator
from datetime import date
from typing import Any

from agents_run.files.values import FileError, Object, Scalar
from agents_run.task_files.items import PRIORITIES, Item, TaskList, progress_of, sections, whole, word
from felix_broker.core.errors import Refused
from felix_broker.core.names import suggest
from felix_broker.core.wording import counted, excerpt, listed

_NATIVE_ONLY = {"after", "queue", "leases", "lease", "meta"}
_OF_TASK_MASTER = {"details", "teststrategy", "subtasks", "dependencies", "status"}
_BLOCKED_BY = re.compile(r"[\s>*_#-]*+(?:depends on|blocked by)[*_:]*+", re.IGNORECASE)
_ISSUE = re.compile(r"(?:[\s,&*+-]|and|\[[ xX]])*+(?:#|(https?://[^\s,]{1,200}/issues/))([0-9]++)")
_PRIORITY_LABEL = re.compile(r"(?:priority|prio)\W*(.+)|(.+?)\W*priority|(p[0-5])", re.IGNORECASE)


class _Entry:
    """An object's fields, whatever their letter case."""

    def __init__(self, value: Any, line: int = 1) -> None:
        if not isinstance(value, Object):
            raise FileError(line, "each item must be an object with a title.")
        self.line, self.fields = value.line, {_key(key): each for key, each in value.items()}

    def text(self, name: str) -> str:
        value = self.fields.get(name)
        return "\n".join(map(self._scalar, value)) if isinstance(value, list) else self._scalar(value, name)

    def items(self, name: str) -> list[Any]:
        value = self.fields.get(name)
        if isinstance(value, Object) and "nodes" in value:
            value = value["nodes"]
        return value if isinstance(value, list) else [] if value is None else [value]

    def entries(self, name: str) -> list["_Entry"]:
        return [_Entry(each, self.line) for each in self.items(name)]

    def names(self, name: str, field: str) -> list[str]:
        """Of a list of texts, or of objects that each have the text as `field`."""
        return [
            _Entry(each).text(field) if isinstance(each, Object) else self._scalar(each) for each in self.items(name)
        ]

    def _scalar(self, value: Any, name: str = "an item of a list") -> str:
        if isinstance(value, Object | list):
            raise FileError(self.line, f"{name} must be text.")
        return "" if value is None else whole(value.text) if isinstance(value, Scalar) else str(value)


def tracker_of(documents: list[Any]) -> str | None:
    """Each is known by fields that a task of our own cannot have."""
    first = documents[0] if documents else None
    if isinstance(first, Object) and (tags := _tags(first)):
        tasks = [task for tasks in tags.values() for task in tasks[:1]]
        return "taskmaster" if "" not in tags or _OF_TASK_MASTER & _keys(next(iter(tasks), None)) else None
    keys = _keys(first[0] if isinstance(first, list) and first else first)
    if keys & _NATIVE_ONLY:
        return None
    if keys & {"number", "state"}:
        return "github"
    if keys & {"issuetype", "_type"} or {"id", "title", "status"} <= keys:
        return "taskmaster" if keys & {"details", "teststrategy", "subtasks"} else "beads"
    return "github" if "title" in keys and keys & {"url", "labels"} else None


def _key(name: str) -> str:
    return "_" * name.startswith("_") + word(name)


def _keys(value: Any) -> set[str]:
    return set(map(_key, value)) if isinstance(value, Object) else set()


def _entries(documents: Iterable[Any]) -> Iterator[_Entry]:
    return (_Entry(each) for document in documents for each in (document if isinstance(document, list) else [document]))


def read_beads(documents: list[Any]) -> TaskList:
    items, others = [], 0
    for entry in _entries(documents):
        is_a_note = word(entry.text("status")) == "pinned" or word(entry.text("issuetype")) == "message"
        if word(entry.text("_type")) not in ("", "issue") or is_a_note or entry.fields.get("istemplate") is True:
            others += 1
            continue
        item = _item(entry, entry.text("id"), entry.text("status"))
        if item.progress == "open" and entry.text("deferuntil")[:10] > date.today().isoformat():
            item.progress = "deferred"
        parts = {"Design": "design", "Acceptance criteria": "acceptancecriteria", "Notes": "notes"}
        item.body = sections(("", item.body), *((name, entry.text(key)) for name, key in parts.items()))
        for link in entry.items("dependencies"):
            if not isinstance(link, Object):
                item.after.append(link.text if isinstance(link, Scalar) else str(link))
            elif word((named := _Entry(link)).text("type") or named.text("dependencytype")) == "blocks":
                item.after.append(named.text("dependsonid") or named.text("id"))
        items.append(item)
    notes = (
        [f"Left out {counted(others, 'record')} of another kind than work, such as a memory or a message."]
        if others
        else []
    )
    return TaskList("beads", items, notes, is_extract=True)


def read_github(documents: list[Any]) -> TaskList:
    items = []
    for entry in _entries(documents):
        if "title" not in entry.fields:
            raise FileError(entry.line, "this issue has no title. Ask gh for `--json number,title,body,state,labels`.")
        number = entry.text("number") or entry.text("url").rpartition("/")[2]
        item = _item(entry, number, "closed" if entry.fields.get("closed") is True else entry.text("state"))
        marks = (_PRIORITY_LABEL.fullmatch(label[:64]) for label in item.labels)
        said = (word(mark[mark.lastindex or 0]) for mark in marks if mark)
        item.priority = next((each for each in said if each in PRIORITIES), "")
        item.after = entry.names("blockedby", "number")
        item.after += _blockers(item.body, entry.text("url"))
        items.append(item)
    return TaskList("github", items, is_extract=True)


def _blockers(body: str, own_url: str) -> Iterator[str]:
    """Those that follow `Blocked by` at the start of a line: on that line, or in a list beneath it."""
    is_listing = False
    for line in filter(str.strip, body.split("\n")):
        opening = _BLOCKED_BY.match(line)
        at = opening.end() if opening else 0
        is_listing = bool(opening) or (is_listing and line.lstrip().startswith(("-", "*", "+")))
        while is_listing and (issue := _ISSUE.match(line, at)):
            # Another repository's number would be taken for one of this list's.
            yield issue[2] if not issue[1] or own_url.startswith(issue[1]) or not own_url else issue[1] + issue[2]
            at = issue.end()


def read_task_master(documents: list[Any], tag: str | None) -> TaskList:
    tags = _tags(documents[0]) if len(documents) == 1 and isinstance(documents[0], Object) else {}
    items, name = [], _chosen(tags, tag) if tags else ""
    for entry in _entries(tags[name] if tags else documents):
        item = _item(entry, entry.text("id"), entry.text("status"))
        steps = entry.entries("subtasks")
        parts = {"Details": entry.text("details"), "Test strategy": entry.text("teststrategy")}
        item.body = sections(("", item.body), *parts.items(), ("Subtasks", "\n".join(map(_step, steps))))
        # Subtasks are done with their task, so `3.2` stands for task 3. A subtask's plain number is a sibling's.
        of_steps = [each for step in steps for each in step.names("dependencies", "id") if "." in each]
        needed = (each.partition(".")[0] for each in entry.names("dependencies", "id") + of_steps)
        item.after = [each for each in needed if each != item.id]
        items.append(item)
    return TaskList("taskmaster", items, is_extract=True, name=excerpt(name))


def _tags(document: Object) -> dict[str, list[Any]]:
    """Each tag's tasks. A file without tags has them under the empty name."""
    own = {"": document} if "tasks" in _keys(document) and not _is_tag(document.get("tasks")) else document
    return {name: _Entry(each).items("tasks") for name, each in own.items() if _is_tag(each) and name != "meta"}


def _is_tag(value: Any) -> bool:
    return isinstance(value, Object) and isinstance(_Entry(value).fields.get("tasks"), list)


def _chosen(tags: dict[str, list[Any]], tag: str | None) -> str:
    filled = [name for name, tasks in tags.items() if tasks]
    if tag is None and len(filled) <= 1:
        return (filled or [*tags])[0]
    if tag is None:
        message = (
            f"It has tasks under {len(filled):,} tags: {listed(filled)}. Say which to post, as in --tag {filled[0]}."
        )
        raise Refused("invalid", message, {"tags": filled})
    for name in (tag, *(name for name in tags if name.casefold() == tag.casefold())):
        if name in tags:
            return name
    advice = suggest(tag, tags) or (f" Its tags are {listed([*tags])}." if "" not in tags else " Leave out --tag.")
    raise Refused("invalid", f"It has no tag {tag!r}.{advice}", {"tags": filled})


def _step(entry: _Entry) -> str:
    mark = " " if progress_of(entry.text("status")) == "open" else "x"
    about = sections(*(("", entry.text(name)) for name in ("description", "details", "teststrategy")))
    return "\n".join([f"- [{mark}] {entry.text('title')}", *(f"  {line}".rstrip() for line in about.splitlines())])


def _item(entry: _Entry, item_id: str, status: str) -> Item:
    body = (entry.text("description") or entry.text("body")).replace("\r\n", "\n")
    title, priority, labels = entry.text("title"), entry.text("priority"), entry.names("labels", "name")
    return Item(entry.line, title, item_id, body, progress_of(status), priority, labels=labels)

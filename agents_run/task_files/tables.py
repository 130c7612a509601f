"""CSV with a row of headings: a spreadsheet of one's own, or Jira's export."""

import re
from collections import defaultdict

from agents_run.files.csv_rows import SEPARATOR_LINE, heading_cells, read_rows
from agents_run.files.values import FileError, Object
from agents_run.task_files.items import Item, TaskList, is_known_status, progress_of, sections, whole, word
from agents_run.task_files.specs import own_fields
from felix_broker.core.errors import Refused
from felix_broker.core.wording import listed

_HEADINGS = {
    "title": "title summary task taskname name subject",
    "id": "issuekey key id taskid number",
    "body": "body description details notes",
    "criteria": "acceptancecriteria customfieldacceptancecriteria",
    "status": "status state statuscategory resolution",
    "ticked": "done completed",
    "priority": "priority",
    "after": "after dependson dependencies blockedby inwardissuelinkblocks",
    "blocks": "blocks outwardissuelinkblocks",
    "labels": "labels tags",
    "number": "issueid",
    "timeout_s": "timeout timeouts",
    **{name: word(name) for name in ("queue", "leases", "budget", "budget_tokens", "max_attempts")},
}
"""What each column may be called. For a title and an id, the first of these that the file has is taken."""
_COLUMNS = {heading: column for column, headings in _HEADINGS.items() for heading in headings.split()}
_OWN_FIELDS = ("queue", "budget", "budget_tokens", "max_attempts", "timeout_s")
_TICKED = re.compile(
    r"y|yes|true|1|x|100 ?%|[✓✔☑☒✅]\ufe0f?|[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}\b.*", re.IGNORECASE
)
_NOT_TICKED = re.compile(r"n|no|not yet|false|0|[0-9]{1,2} ?%|[-☐]", re.IGNORECASE)


def has_headings(text: str) -> bool:
    """Whether a text that has no name to go by begins as a table does, and not as a title with a comma in it."""
    if SEPARATOR_LINE.match(text):
        return True
    cells = heading_cells(text, _is_heading)[1]
    known = [_COLUMNS[word(cell)] for cell in cells if word(cell) in _COLUMNS]
    if len(cells) == 1:
        return word(cells[0]) == "title"
    return len(known) > 1 or (bool(known) and not any(cell.startswith(" ") for cell in cells))


def read_csv(text: str) -> TaskList:
    rows = read_rows(text, _is_heading)
    line, headings = next(rows, (1, ["title"]))
    places = _places(line, headings)
    items, links = [], list[tuple[list[str], list[str]]]()
    unknown: dict[str, None] = {}
    for line, cells in rows:
        row = defaultdict[str, list[str]](list)
        for column, indexes in places.items():
            row[column] = [cells[at].strip() for at in indexes if at < len(cells) and cells[at].strip()]
        items.append(item := _item(line, row))
        if item.progress == "open" and row["status"] and not any(map(is_known_status, row["status"])):
            unknown[repr(row["status"][0][:40])] = None
        links.append(([*map(whole, row["number"])], _split(row["blocks"])))
    _follow_links(items, links)
    is_jira = "issuekey" in map(word, headings)
    read = {at for indexes in places.values() for at in indexes}
    unread = list(dict.fromkeys(name for at, name in enumerate(headings) if at not in read and name.strip()))
    notes = [f"Passed over these columns: {listed(unread)}."] if unread and not is_jira else []
    notes += [f"Took these statuses to mean that a task is still to do: {listed([*unknown])}."] if unknown else []
    return TaskList("jira" if is_jira else "csv", items, notes, is_extract=is_jira)


def _is_heading(cell: str) -> bool:
    return word(cell) in _COLUMNS


def _places(line: int, headings: list[str]) -> dict[str, list[int]]:
    """Jira repeats a column for each of its values."""
    names, places = list(map(word, headings)), dict[str, list[int]]()
    for column, accepted in _HEADINGS.items():
        found = [at for heading in accepted.split() for at, name in enumerate(names) if name == heading]
        places[column] = found[:1] if column in ("title", "id") else found
    if not places["title"]:
        problem = f"the first row must name the columns, one of them `title` or `summary`. It has {listed(headings)}."
        raise FileError(line, f"{problem} For one title a line, pass --format lines.")
    return places


def _item(line: int, row: defaultdict[str, list[str]]) -> Item:
    body = sections(*(("", each) for each in row["body"]), *(("Acceptance criteria", each) for each in row["criteria"]))
    item = Item(line, "".join(row["title"]), "".join(row["id"]), body, priority=next(iter(row["priority"]), ""))
    progress = {progress_of(each) for each in row["status"]}
    if "finished" in progress or any(_is_ticked(line, each) for each in row["ticked"]):
        item.progress = "finished"
    elif "deferred" in progress:
        item.progress = "deferred"
    item.after, item.labels = _split(row["after"]), _split(row["labels"])
    given: dict[str, str | list[str]] = {name: row[name][0] for name in _OWN_FIELDS if row[name]}
    given |= {"leases": _split(row["leases"])} if row["leases"] else {}
    try:
        item.fields = own_fields(Object(line, given.items()))
    except Refused as refusal:
        raise FileError(line, refusal.message) from None
    return item


def _is_ticked(line: int, cell: str) -> bool:
    if not (_TICKED.fullmatch(cell) or _NOT_TICKED.fullmatch(cell) or is_known_status(cell)):
        raise FileError(line, f"it is unclear whether {cell[:40]!r} means that this is done. Write yes or no.")
    return bool(_TICKED.fullmatch(cell)) or progress_of(cell) == "finished"


def _split(cells: list[str]) -> list[str]:
    return [each.strip() for cell in cells for each in re.split(r"[,;\n]", cell) if each.strip()]


def _follow_links(items: list[Item], links: list[tuple[list[str], list[str]]]) -> None:
    """A link may be given at either end, and by Jira's number in place of the key."""
    by_name = {number: item for item, (numbers, _) in zip(items, links, strict=True) for number in numbers}
    by_name |= {item.id.casefold(): item for item in items if item.id}
    for item in items:
        named = [[each] if each.casefold() in by_name else each.split() for each in item.after]
        item.after = [by_name[whole(each)].id if whole(each) in by_name else each for group in named for each in group]
    for item, (_, blocked) in zip(items, links, strict=True):
        for name in blocked:
            if item.id and name.casefold() in by_name:
                by_name[name.casefold()].after.append(item.id)

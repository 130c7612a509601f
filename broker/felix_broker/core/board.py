"""The board: shared entries that nobody can overwrite unseen, because every write names the version that it read."""

import bisect
import re
from typing import Annotated

from pydantic import AfterValidator, Field

from felix_broker.core import limits
from felix_broker.core.artifacts import text_fields, text_names
from felix_broker.core.commands import Command, Count, InlineText, Key, Ref, WaitingCommand
from felix_broker.core.errors import Refused
from felix_broker.core.names import check_key
from felix_broker.core.records import BoardConflict, BoardDeleted, BoardPut
from felix_broker.core.roles import PERSON
from felix_broker.core.rules import CARRIED, FROM_RECORDS, Answer, Decision, Turn, Wait, decides, folds, present
from felix_broker.core.state import Entry, State

CARRIED["board_put"] = text_names("value")


class AboutEntry(Command):
    key: Key

    def resource(self) -> str:
        return self.key


class GetEntry(AboutEntry, WaitingCommand):
    after_version: Count = 0


class DeleteEntry(AboutEntry):
    version: Count


class PutEntry(AboutEntry):
    value: InlineText = ""
    value_ref: Ref | None = None
    version: Count = 0


class ListEntries(Command):
    prefix: Annotated[str, AfterValidator(lambda text: text and check_key(text))] = ""
    cursor: Key | None = None
    limit: Annotated[int, Field(ge=1, le=limits.PAGE_ITEMS)] = limits.PAGE_ITEMS
    brief: bool = False
    """Leave out the values."""

    def resource(self) -> str:
        return self.prefix


def _describe(state: State, key: str, *, value: bool = True) -> Answer:
    entry = state.board.get(key)
    if entry is None:
        return {"key": key, "version": 0, "value": None}
    described: Answer = {"key": key, "version": entry.version, "author": entry.author}
    if state.agents[entry.author].role == PERSON:
        described["by_person"] = True
    return described | ({FROM_RECORDS: [entry.version]} if value else {})


def _version(state: State, key: str) -> int:
    return state.board[key].version if key in state.board else 0


@decides("board.read", "reads")
def board_get(turn: Turn, command: GetEntry) -> Decision | Wait:
    turn.require("board.read", command.key)
    version = _version(turn.state, command.key)
    changed = version > command.after_version or (version == 0 and command.after_version > 0)
    if not changed and turn.may_wait and not turn.state.ended:
        return Wait(("board", command.key))
    return Decision([], _describe(turn.state, command.key))


@decides("board.read", "reads")
def board_list(turn: Turn, command: ListEntries) -> Decision:
    """Only the stretches of the board that the caller's patterns can match are looked at."""
    keys, page = turn.state.board_keys, list[Answer]()
    for prefix in _prefixes(turn.agent.grants["board.read"], command.prefix):
        index = max(bisect.bisect_left(keys, prefix), bisect.bisect_right(keys, command.cursor or ""))
        while index < len(keys) and keys[index].startswith(prefix):
            if turn.may("board.read", keys[index]):
                if len(page) == command.limit:
                    return Decision([], {"entries": page, "cursor": page[-1]["key"]})
                page.append(_describe(turn.state, keys[index], value=not command.brief))
            index += 1
    return Decision([], {"entries": page, "cursor": None})


def _prefixes(patterns: list[str], asked: str) -> list[str]:
    """Sorted, and none the start of another."""
    starts = {re.split(r"/?[*?]", pattern)[0].rstrip("/") for pattern in patterns}
    narrowed = {max(start, asked, key=len) for start in starts if start.startswith(asked) or asked.startswith(start)}
    return sorted(each for each in narrowed if not any(each != other and each.startswith(other) for other in narrowed))


@decides("board.write")
def board_put(turn: Turn, command: PutEntry) -> Decision:
    state = turn.state
    if conflict := _conflict(turn, command.key, command.version):
        return conflict
    if command.key not in state.board and len(state.board) >= limits.BOARD_ENTRIES:
        raise Refused("too_large", f"The board may have at most {limits.BOARD_ENTRIES:,} entries. Delete some.")
    value = text_fields(state, "value", command.value, command.value_ref)
    put: BoardPut = {"kind": "board_put", "key": command.key, "replaces": command.version, **value}
    return Decision([put], {"key": command.key, "version": state.offset + 1, "author": turn.agent.name})


@decides("board.write")
def board_delete(turn: Turn, command: DeleteEntry) -> Decision:
    if conflict := _conflict(turn, command.key, command.version):
        return conflict
    deleted: BoardDeleted = {"kind": "board_deleted", "key": command.key, "replaces": command.version}
    return Decision([deleted] if command.version else [], {"key": command.key, "version": 0})


def _conflict(turn: Turn, key: str, read: int) -> Decision | None:
    turn.require("board.write", key)
    if read == _version(turn.state, key):
        return None
    current = _describe(turn.state, key, value=turn.may("board.read", key))
    if current["version"]:
        news = f"{current['author']} wrote version {current['version']} of {key!r}, and you named version {read}."
        news = news if read else f"{key!r} exists: {current['author']} wrote version {current['version']}."
        advice = f"Merge your change into the current value, and write again with version {current['version']}."
    else:
        news, advice = f"{key!r} does not exist, and you named version {read}.", "To create it, write with version 0."
    author = present(author=current.get("author"))
    clash: BoardConflict = {"kind": "board_conflict", "key": key, "read": read, "version": current["version"], **author}
    return Decision([clash], Refused("conflict", f"{news} {advice}", current))


@folds
def board_put_(state: State, record: BoardPut) -> None:
    key = record["key"]
    if key not in state.board:
        bisect.insort(state.board_keys, key)
    state.board[key] = Entry(record["offset"], record["by"])
    state.live.wake(("board", key))


@folds
def board_deleted(state: State, record: BoardDeleted) -> None:
    key = record["key"]
    del state.board[key], state.board_keys[bisect.bisect_left(state.board_keys, key)]
    state.live.wake(("board", key))

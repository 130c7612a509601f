"""A backlog at a terminal: a line for each change, kept up to date, or in a file a line for each step."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from agents_run.backlog.outcome import BacklogOutcome, doing, gist, headline
from agents_run.backlog.states import ABOUT, CHANGE, About, ChangeState, States, parsed
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Entry
from felix_broker.core.durations import format_duration
from felix_broker.core.inert import inert
from felix_broker.core.money import dollars
from felix_broker.core.wording import counted, excerpt

_ID_CHARS = 40


class BacklogProgress:
    def __init__(self, operator: Agent, states: States, spent_microusd: int, tell: Callable[[str], None]) -> None:
        self._operator, self._tell, self._console = operator, tell, Console(stderr=True)
        self._about, self._changes, self._spent_microusd = states.about, states.changes, spent_microusd
        self._about.notes = {}
        self._since: dict[str, float] = {}
        self._is_live = self._console.is_terminal and not self._console.is_dumb_terminal

    @contextmanager
    def shown(self) -> Iterator[None]:
        live = Live(console=self._console, get_renderable=self._table, transient=True, redirect_stdout=False)
        try:
            with live if self._is_live else nullcontext():
                yield
        except asyncio.CancelledError:
            self._tell(self._total())
            raise

    async def read(self, record: dict[str, Any]) -> None:
        if record["kind"] == "spend_settled":
            self._spent_microusd += record["microusd"]
        elif record["kind"] == "task_claimed" and record["task"].startswith("backlog/") and not self._since:
            self._tell(
                "Planning the changes." if "/plan-" in record["task"] else "Running the checks before any change."
            )
        elif record["kind"] == "board_put" and record["key"].startswith((ABOUT, CHANGE)):
            value = record["value"] if "value" in record else await self._operator.artifact_get(record["value_ref"])
            entry = Entry({"value": value, "author": record["by"]})
            if record["key"] == ABOUT and (about := parsed(About, entry)):
                for note in (text for key, text in about.notes.items() if self._is_news(key, text)):
                    self._tell(note)
                self._about = about
            elif state := parsed(ChangeState, entry):
                self._moved(self._changes.get(state.id), state)

    def _is_news(self, key: str, note: str) -> bool:
        return key != "red" and self._about.notes.get(key) != note  # that one comes as the error

    def _moved(self, before: ChangeState | None, now: ChangeState) -> None:
        self._changes[now.id], lines = now, list[str]()
        if before is None:
            return
        if now.flaky and now.flaky != before.flaky:
            lines.append(f"`{excerpt(now.flaky)}` failed and then passed on the same tree, so it is flaky")
        if now.setback and before.in_round and not now.in_round and now.status == "open":
            lines.append(f"round {now.rounds} did not land. {gist(now.setback.text)}")
        if now.status != before.status and now.status != "open":
            lines.append(f"landed as {now.commit[:10]}" if now.commit else f"{now.status}. {_why(now)}".strip())
        elif now.status == "open" and (now.stage, now.rounds) != (before.stage, before.rounds):
            self._since[now.id] = time.monotonic()
            lines += [doing(now.stage, now.rounds)] * (now.stage != "waiting" and not self._is_live)
        for line in lines:
            self._tell(f"  {now.id}: {line}")

    def _table(self) -> RenderableType:
        """Another thread draws it."""
        left = [each for each in self._listed() if each.status == "open"]
        left.sort(key=lambda each: each.stage == "waiting")
        table, rows = Table.grid(padding=(0, 2), pad_edge=True), max(self._console.height - 4, 1)
        for ratio in (None, None, None, 1):
            table.add_column(no_wrap=True, ratio=ratio)
        table.expand = True
        for state in islice(left, rows):
            since, is_waiting = self._since.get(state.id), state.stage == "waiting"
            took = "" if since is None or is_waiting else format_duration(int(time.monotonic() - since) * 1000)
            cells = (excerpt(state.id, self._console.width // 4), doing(state.stage, state.rounds), took, state.title)
            table.add_row(*(Text(inert(each)) for each in cells), style="dim" if is_waiting else None)
        more = [Text(f"  and {len(left) - rows:,} more", style="dim")] * (len(left) > rows)
        return Group(table, *more, Text(inert(self._total()), style="bold"))

    def _listed(self) -> list[ChangeState]:
        return [state for each in self._about.changes if (state := self._changes.get(each))]

    def _total(self) -> str:
        statuses = [each.status for each in self._listed()]
        spent = f" Spent {dollars(self._spent_microusd)}." if self._spent_microusd else ""
        return headline(statuses, self._about.branch) + spent if statuses else "No change has begun."


def summary(outcome: BacklogOutcome) -> Iterator[str]:
    changes = outcome["changes"]
    width = min(max((len(each["id"]) for each in changes), default=0), _ID_CHARS)
    has_costs = any(each["spent_microusd"] for each in changes)
    yield headline((each["status"] for each in changes), outcome["branch"])
    for change in changes:
        cells = [change["id"].ljust(width), change["status"].ljust(7), counted(change["rounds"], "round").ljust(8)]
        cells += [dollars(change["spent_microusd"]).rjust(8)] * has_costs
        last = f"{change['commit'][:10]} {excerpt(change['title'], 60)}" if change["commit"] else change["why"] or ""
        yield f"  {'  '.join([*cells, gist(last)])}".rstrip()
    yield from outcome["notes"]


def _why(state: ChangeState) -> str:
    """The cause of its last round has just been told."""
    return "" if state.setback and state.why == state.setback.text else gist(state.why or "")

"""Where a backlog and each of its changes stand. It is kept on the board, so a resume, a report and a replay agree."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from agents_run.surrogates import mended
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Entry
from felix_broker.core.errors import Refused

ABOUT, CHANGE = "swarm/backlog", "swarm/changes/"
STEP = re.compile(r"(?P<change>.*)/(?P<kind>code|check|review|merge|plan)-(?P<round>[0-9]+)")
"""The id of a task that is a step."""

_DIFF_CHARS = 500_000

M = TypeVar("M", bound=BaseModel)
Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]
Status = Literal["open", "landed", "failed", "skipped"]
Stage = Literal["waiting", "coding", "checking", "reviewing", "approving", "merging"]
Kind = Literal["crash", "budget", "empty", "refused", "markers", "conflict", "check", "clash", "rejected", "denied"]


class Setback(BaseModel):
    """Why a round did not land its change. A `clash` is a check that failed only in the merge queue."""

    kind: Kind
    text: str

    def __init__(self, kind: Kind, text: str) -> None:
        super().__init__(kind=kind, text=mended(text))


class Work(BaseModel):
    """What a coder has handed in."""

    task: str
    base: Commit
    commit: Commit | None = None
    """All its rounds so far, as one commit on `base`. None if it differs in nothing."""
    summary: str = ""
    diff: str | None = None
    """The artifact that holds the patch from `base` to `commit`, for the viewer."""
    problem: Setback | None = None
    procedure: str | None = None
    """To be remembered if it lands."""


class ChangeState(BaseModel):
    id: str
    title: str
    digest: str
    status: Status = "open"
    stage: Stage = "waiting"
    rounds: int = 0
    rounds_before: int = 0
    """Those that no longer count against the limit."""
    in_round: bool = False
    terms: str = ""
    """Of the job under which its last round began."""
    work: Work | None = None
    setback: Setback | None = None
    why: str | None = None
    """It failed or was skipped."""
    commit: Commit | None = None
    ref: str | None = None
    flaky: str | None = None
    review: str | None = None
    edited_checks: list[str] = []
    """The scripts of the checks that its work edits."""

    @property
    def work_of_round(self) -> Work | None:
        return self.work if self.work and self.work.task == self.step("code") else None

    def step(self, kind: str) -> str:
        return f"{self.id}/{kind}-{self.rounds}"


class About(BaseModel):
    repository: str = ""
    branch: str = ""
    base: str | None = None
    """The user's branch, which ours follows."""
    has_begun: bool = False
    changes: list[str] = []
    """Those that are listed now, in order."""
    checks: list[str] = []
    """Those that the branch last passed."""
    plan: str | None = None
    clones: str | None = None
    """Their folder, while it exists."""
    notes: dict[str, str] = {}


class States:
    def __init__(self, operator: Agent, about: About | None, changes: dict[str, ChangeState]) -> None:
        self.about, self.changes = about or About(), changes
        self.version = 0
        """Grows whenever something happens that another part of the backlog may be waiting for."""
        self._operator = operator
        self._news = asyncio.Event()
        self._writing = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def save(self, state: ChangeState) -> None:
        self.changes[state.id] = state
        await self._put(CHANGE + state.id, state)
        self.announce()

    async def save_about(self) -> None:
        await self._put(ABOUT, self.about)

    async def keep_diff(self, patch: str) -> str | None:
        """Its artifact. A change lands all the same if the run has no room for one."""
        with suppress(Refused):
            return await self._operator.artifact_put(cut_patch(patch, _DIFF_CHARS))
        return None

    async def note(self, key: str, text: str | None) -> None:
        """For the terminal and the report. None takes a note back."""
        if self.about.notes.get(key) != (text := text and mended(text)):
            self.about.notes = {name: each for name, each in (self.about.notes | {key: text}).items() if each}
            await self.save_about()
            self.announce()

    def announce(self) -> None:
        self.version += 1
        self._news.set()
        self._news.clear()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._news.wait()

    async def _put(self, key: str, model: BaseModel) -> None:
        async with self._writing[key]:
            entry, value = await self._operator.board_get(key), model.model_dump_json(exclude_defaults=True)
            while entry.value != value:
                try:
                    entry = await self._operator.board_put(key, value, entry.version)
                except Refused as refusal:
                    # A write that was cancelled has arrived after all.
                    if refusal.code != "conflict":
                        raise
                    entry = await self._operator.board_get(key)


def cut_patch(patch: str, limit_chars: int) -> str:
    if len(patch) <= limit_chars:
        return patch
    return f"{patch[:limit_chars]}\n[The rest is left out. `git show` has it all.]"


async def read_states(client: Agent) -> States:
    entries, cursor = list[Entry](), None
    while True:
        entries += (page := await client.board_list(CHANGE, cursor))
        if (cursor := page.cursor) is None:
            break
    changes = {state.id: state for entry in entries if (state := parsed(ChangeState, entry))}
    return States(client, parsed(About, await client.board_get(ABOUT)), changes)


def parsed(model: type[M], entry: Entry) -> M | None:
    """Only the runner's word counts, whatever an agent has been granted."""
    try:
        return model.model_validate_json(entry.value or "") if entry.by_operator else None
    except (ValidationError, TypeError):
        return None

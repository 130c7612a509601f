"""What has come of a backlog so far, as `--json` and the report give it."""

from collections import Counter
from collections.abc import Iterable
from typing import TypedDict

from agents_run.backlog.states import STEP, ChangeState, Stage, Status, read_states
from felix_broker.client.agent import Agent
from felix_broker.core.wording import counted, listed

_GIST_CHARS = 90
_STAGES = {"approving": "waiting for your approval", "merging": "in the merge queue"}


class ChangeOutcome(TypedDict):
    id: str
    title: str
    status: Status
    stage: Stage | None
    """While it is open."""
    commit: str | None
    rounds: int
    spent_microusd: int
    why: str | None
    ref: str | None
    """That holds its work, until it has landed."""
    flaky: str | None
    summary: str | None
    review: str | None


class BacklogOutcome(TypedDict):
    run: str
    branch: str
    base: str | None
    repository: str
    checks: list[str]
    spent_microusd: int
    changes: list[ChangeOutcome]
    notes: list[str]
    refs: list[str]
    """All of ours that the repository has, besides the branch."""
    clones: str | None


async def read_outcome(client: Agent) -> BacklogOutcome | None:
    """None for a run that is no backlog."""
    states = await read_states(client)
    if not (about := states.about).branch:
        return None
    spent = await _spent_by_change(client)
    landed = [state for state in states.changes.values() if state.status == "landed"]
    return {
        "run": client.identity.run or "",
        "branch": about.branch,
        "base": about.base,
        "repository": about.repository,
        "checks": about.checks,
        "spent_microusd": (await client.run_show())["spent_microusd"],
        "changes": [_of(states.changes[each], spent[each]) for each in about.changes if each in states.changes],
        "notes": [*about.notes.values(), *map(_on_edited_checks, (each for each in landed if each.edited_checks))],
        "refs": [state.ref for state in states.changes.values() if state.ref],
        "clones": about.clones,
    }


def headline(statuses: Iterable[Status], branch: str) -> str:
    counts = Counter(statuses)
    others = [f"{counts[status]:,} {status}" for status in ("failed", "skipped", "open") if counts[status]]
    return ", ".join([f"{counts['landed']:,} of {counted(counts.total(), 'change')} landed on {branch}", *others]) + "."


def doing(stage: Stage, rounds: int) -> str:
    return _STAGES.get(stage, stage) + f", round {rounds}" * (rounds > 1)


def gist(why: str) -> str:
    """On one line. A program says what went wrong at the end."""
    line = " ".join(why.split())
    return line if len(line) <= 2 * _GIST_CHARS else f"{line[:_GIST_CHARS]} … {line[-_GIST_CHARS:]}"


def _on_edited_checks(state: ChangeState) -> str:
    return f"{state.id} edits {listed(state.edited_checks)}, which the checks run. Read that before you trust them."


def _of(state: ChangeState, spent_microusd: int) -> ChangeOutcome:
    setback = state.setback.text if state.setback else None
    return {
        "id": state.id,
        "title": state.title,
        "status": state.status,
        "stage": state.stage if state.status == "open" else None,
        "commit": state.commit,
        "rounds": state.rounds,
        "spent_microusd": spent_microusd,
        "why": state.why or setback,
        "ref": state.ref,
        "flaky": state.flaky,
        "summary": (state.work and state.work.summary) or None,
        "review": state.review,
    }


async def _spent_by_change(client: Agent) -> Counter[str]:
    spent, cursor = Counter[str](), None
    while True:
        page = await client.budget_list(cursor)
        for budget in page:
            kind, _, task = budget["scope"].partition("/")
            if kind == "task" and (step := STEP.fullmatch(task)) and step["kind"] != "plan":
                spent[step["change"]] += budget["spent_microusd"]
        if (cursor := page.cursor) is None:
            return spent

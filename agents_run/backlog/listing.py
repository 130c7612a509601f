"""Brings a run into line with its list of changes and with its branch, whether it is new or resumed."""

import asyncio
from collections.abc import Mapping, Sequence

from agents_run.backlog.changes import Change, changes_of, notes_on
from agents_run.backlog.git import in_thread
from agents_run.backlog.options import BACKLOG
from agents_run.backlog.rounds import FINAL, KINDS_OF_STEP, Rounds, has_rounds_left
from agents_run.backlog.states import STEP, ChangeState, Setback
from agents_run.backlog.steps import OURS
from agents_run.task_files.posting import set_against
from agents_run.task_files.specs import Batch
from felix_broker.client.answers import Task
from felix_broker.core.errors import Refused
from felix_broker.core.ordering import dependency_order
from felix_broker.core.wording import listed

_SAVED_AT_ONCE = 50
_ENDED = ("dead", "cancelled")


async def list_changes(rounds: Rounds, batch: Batch) -> list[Change]:
    states, operator = rounds.states, rounds.steps.operator
    batch, present = await set_against(batch, operator)
    landed = {*rounds.green.landed, *(each.id for each in states.changes.values() if each.status == "landed")}
    changes = changes_of(batch, landed)
    await _note_edits_too_late(rounds, [each for each in changes if each.id in landed], batch.file)
    await states.note("list", " ".join(notes_on(batch)) or None)
    specs = [
        {"id": change.id, "title": change.title, "body": change.body, "priority": change.priority}
        | {"after": () if change.id in landed else change.after, "meta": task.get("meta"), **OURS}
        for change, task in zip(changes, batch.tasks, strict=True)
    ]
    await operator.task_post([spec for spec in specs if spec["id"] not in present])
    for change in changes:
        states.changes.setdefault(change.id, ChangeState(id=change.id, title=change.title, digest=change.digest))
    ids = {change.id for change in changes}
    await _drop(rounds, [state for state in states.changes.values() if state.id not in ids | landed], present)
    # A task can be finished only after those that it needs.
    for index in dependency_order([(change.id, change.after) for change in changes]):
        await _renew(rounds, changes[index], present.get(changes[index].id))
    for state in [each for each in states.changes.values() if each.id in landed - ids]:
        await _record_landing(rounds, state, present.get(state.id))
    await _cancel_stale_steps(rounds, present)
    await in_thread(_keep_work, rounds)
    every = list(states.changes.values())
    for start in range(0, len(every), _SAVED_AT_ONCE):
        await asyncio.gather(*map(states.save, every[start : start + _SAVED_AT_ONCE]))
    ticked_off = [each for each in states.changes if each in landed and each not in ids]
    states.about.changes = [*ticked_off, *(change.id for change in changes)]
    await states.save_about()
    return changes


async def _note_edits_too_late(rounds: Rounds, landed: Sequence[Change], file: str | None) -> None:
    known = [(change, state) for change in landed if (state := rounds.states.changes.get(change.id))]
    retitled = [change.id for change, state in known if change.title.casefold() != state.title.casefold()]
    if len(retitled) == len(known) > 1:
        problem = f"Other changes have landed under the ids of {file}: {listed(retitled)}."
        raise Refused("conflict", f"{problem} Give this list a run of its own, with --run and a new name.")
    edited = [change.id for change, state in known if change.digest != state.digest]
    note = f"These were edited after they had landed, and are not made again: {listed(edited)}. Give them new ids."
    await rounds.states.note("edited", note if edited else None)


async def _drop(rounds: Rounds, states: Sequence[ChangeState], present: Mapping[str, Task]) -> None:
    """With no digest, one that is listed again counts as edited."""
    for state in states:
        state.status, state.stage, state.why = "skipped", "waiting", "It is no longer in the list."
        state.digest, state.in_round = "", False
    tasks = [present[each.id] for each in states if each.id in present]
    await rounds.steps.cancel(task.id for task in tasks if task.status != "cancelled")


async def _renew(rounds: Rounds, change: Change, task: Task | None) -> None:
    state, operator = rounds.states.changes[change.id], rounds.steps.operator
    if task and task.queue != BACKLOG:
        raise Refused("conflict", f"The run has another task with the id {change.id!r}. Give the change a new one.")
    if await _record_landing(rounds, state, task) or task is None:
        return
    is_edited = state.digest != change.digest
    if task.status != "done":
        texts = {"title": change.title, "body": change.body} if is_edited else {}
        await operator.task_update(change.id, after=change.after, priority=change.priority, **texts)
    if is_edited and state.rounds:
        state.setback = Setback("rejected", "The change has been reworded. Bring the work so far into line with it.")
        await _withdraw_approvals(rounds, change.id)
    kind = state.setback.kind if state.setback else None
    deserves_more = task.status != "dead" or kind == "crash" or (kind not in FINAL and state.terms != rounds.job.terms)
    if is_edited or (state.status == "failed" and not state.in_round and deserves_more):
        state.title, state.digest = change.title, change.digest
        state.rounds_before, state.in_round = state.rounds, False
    state.stage = "waiting"
    if task.status == "cancelled" and not is_edited:
        state.status, state.why, state.in_round = "skipped", "It was cancelled.", False
    elif task.status == "dead" and not has_rounds_left(state, rounds.job.options.rounds):
        state.status, state.why = "failed", state.setback.text if state.setback else None
    else:
        state.status, state.why = "open", None
        if task.status in _ENDED:
            await operator.task_requeue(change.id)


async def _record_landing(rounds: Rounds, state: ChangeState, task: Task | None) -> bool:
    """The branch says what has landed. One that the user has since dropped or squashed is not landed again."""
    if not (commit := rounds.green.landed.get(state.id) or state.commit):
        return False
    if task is None or task.status != "done" or state.status != "landed" or state.commit != commit:
        if task and task.status in _ENDED:
            await rounds.steps.operator.task_requeue(state.id)
        if state.in_round:
            await rounds.steps.do(state.step("merge"), f"Merge: {state.title}", lambda: _said(f"Landed as {commit}."))
        await rounds.mark_landed(state, commit)
    return True


async def _said(text: str) -> str:
    return text


async def _withdraw_approvals(rounds: Rounds, change: str) -> None:
    for approval in await rounds.steps.operator.approval_list(pending=True):
        if (approval.agent, approval.task) == (BACKLOG, change):
            await rounds.steps.operator.approval_decide(approval.id, "deny", "The change has been reworded.")


async def _cancel_stale_steps(rounds: Rounds, present: Mapping[str, Task]) -> None:
    current = {each.step(kind) for each in rounds.states.changes.values() if each.in_round for kind in KINDS_OF_STEP}
    steps = [task for task in present.values() if STEP.fullmatch(task.id) and task.status not in ("done", "cancelled")]
    await rounds.steps.cancel(task.id for task in steps if task.id not in current)


def _keep_work(rounds: Rounds) -> None:
    """A kill may have come between a change's state and its ref."""
    kept = rounds.branch.kept()
    for state in rounds.states.changes.values():
        commit = state.work.commit if state.work and state.status != "landed" else None
        if commit != kept.get(ref := rounds.branch.work_ref(state.id)):
            if commit and rounds.job.repository.resolve(commit) is None:
                state.work, state.in_round, commit = None, False, None
            rounds.branch.keep(state.id, commit)
        state.ref = commit and ref

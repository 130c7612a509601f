"""With no task file, a planner writes the list from the goal."""

from itertools import count

from pydantic import BaseModel, Field

from agents_run.backlog import briefs
from agents_run.backlog.changes import changes_of, with_ids
from agents_run.backlog.job import Job
from agents_run.backlog.options import BACKLOG
from agents_run.backlog.steps import Steps, cause_of
from agents_run.task_files.reading import tasks_in
from agents_run.task_files.specs import Batch
from felix_broker.core.errors import Refused
from felix_broker.core.wording import marked

_TRIES = 3


class PlannedChange(BaseModel):
    id: str = Field(description="Short, such as parse-dates.")
    title: str = Field(description="As the subject of its commit.")
    body: str = Field(description="All that its coder needs to know.")
    after: list[str] = Field(default_factory=list, description="The ids of the changes that must land first.")
    leases: list[str] = Field(default_factory=list, description="The files and folders that it will edit.")


class Plan(BaseModel):
    tasks: list[PlannedChange]


def read_plan(text: str) -> Batch:
    """It may have any format that a task file may."""
    batch = with_ids(tasks_in("the plan", briefs.unfenced(text).replace("\r\n", "\n"), None, {}))
    changes_of(batch)
    return batch


async def make_plan(job: Job, steps: Steps, goal: str) -> str:
    complaint, misfits = "", 0
    for number in count(1):
        task, meta = f"{BACKLOG}/plan-{number}", {"output_schema": Plan.model_json_schema()}
        meta |= briefs.about(job, goal, plans=True)
        brief = briefs.for_planner(job, goal, complaint)
        done = await steps.ask(task, job.planner, "Plan the changes", brief, meta=meta)
        if done.status != "done":
            raise Refused(f"task_{done.status}", f"The planner failed. {cause_of(done)}", {"task": task})
        text = done.result or ""
        try:
            batch = read_plan(text)
        except Refused as refusal:
            if (misfits := misfits + 1) == _TRIES:
                raise Refused("bad_result", f"The planner gave no list that can be used: {refusal.message}") from None
            complaint = f"Your last plan could not be used: {refusal.message}\n{marked('data', text)}"
            continue
        if "plan" not in job.options.approvals:
            break
        approved, note = await steps.approved(task, "plan", _shown(batch))
        if approved:
            break
        if not note:
            raise Refused("bad_result", "The plan was denied with no note, so nothing was changed. Start a new run.")
        complaint = f"A person sent your last plan back: {note}\n{marked('data', text)}"
    return text


def _shown(batch: Batch) -> str:
    lines = []
    for change in changes_of(batch):
        after = f" (after {', '.join(change.after)})" if change.after else ""
        lines += [f"- {change.id}: {change.title}{after}", *(f"    {line}" for line in change.body.splitlines())]
    return "\n".join(lines)

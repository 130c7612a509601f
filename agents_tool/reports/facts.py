"""Gathers what a report says, in one pass over the log."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from agents_run.backlog.outcome import read_outcome
from agents_run.backlog.states import ABOUT
from agents_run.reports.markup import last_lines
from felix_broker.client.agent import Agent
from felix_broker.core import alerts, attention, limits, machine, runs
from felix_broker.core.artifacts import preview
from felix_broker.core.names import SWARM_MANIFEST, SWARM_OUTPUT
from felix_broker.core.rules import Answer, Record
from felix_broker.core.state import Live, State, Task
from felix_broker.core.task_reads import why
from felix_broker.core.wording import counted

_CAUSES = {"lost": "Its worker went silent.", "timeout": "It ran out of time."}


async def gather(client: Agent) -> Answer:
    books = _Books(client.identity.tenant)
    async for record in client.log():
        books.read(record)
    state = books.state
    output = (await client.board_get(SWARM_OUTPUT)).value if SWARM_OUTPUT in state.board else None
    backlog = await read_outcome(client) if ABOUT in state.board else None
    tasks = [books.task(task) for task in state.posted]
    for task in tasks:
        # Only its start is in the record, and a program says what went wrong at the end.
        if task["status"] == "dead" and (ref := books.failures.get(task["id"], {}).get("reason_ref")):
            task["why"] = last_lines(await client.artifact_get(ref))
    run, now_ms = runs.describe_run(state), round(time.time() * 1000)
    reasons = attention.reasons(run, now_ms, limits.STALLED_AFTER_S * 1000)
    return run | {
        "attention": reasons,
        "output": output,
        "backlog": backlog and backlog | {"requeue": state.command_line("task requeue", options="--dead")},
        "needs_you": books.needs(run if "stalled" in reasons else None, now_ms),
        "done": [task for task in tasks if task["status"] == "done"],
        "failed": [task for task in tasks if task["status"] == "dead"],
        "stuck": [task for task in tasks if "stuck_on" in task],
        "open": [task for task in tasks if state.tasks[task["id"]].movable],
        "cancelled": [task for task in tasks if task["status"] == "cancelled"],
        "refused": [books.refusals(agent) for agent, _ in books.refused.most_common()],
        "cost": {"by_task": books.spent("task"), "by_agent": books.spent("agent"), "by_model": books.by_model()},
    }


class _Books:
    def __init__(self, tenant: str) -> None:
        self.state = State(live=Live(tenant))
        self.failures: dict[str, Record] = {}
        self.refused = Counter[str]()
        self._results: dict[str, str] = {}
        self._asked: dict[int, Record] = {}
        self._models: dict[int, str] = {}
        """By reservation, as are the settlements."""
        self._settled: dict[int, tuple[int, int]] = {}

    def read(self, record: Record) -> None:
        machine.fold(self.state, [record])
        match record["kind"]:
            case "task_done":
                self._results[record["task"]] = preview(record, "result")
            case "task_failed" | "task_lapsed":
                self.failures[record["task"]] = record
            case "approval_asked" | "message_sent" if "recipients" not in record or record.get("ask"):
                self._asked[record["offset"]] = record
            case "model_call":
                self._models[record["reservation"]] = record["model"]
            case "spend_settled":
                self._settled[record["reservation"]] = record["microusd"], record["tokens"]
            case "refused" if record["code"] == "denied":
                self.refused[record["by"]] += record.get("count", 1)

    def task(self, task: Task) -> Answer:
        budget = self.state.budgets.get(f"task/{task.id}")
        facts: Answer = {"id": task.id, "title": task.title, "status": task.status}
        facts["spent_microusd"] = budget.spent["microusd"] if budget else 0
        if task.status in ("claimed", "done"):
            facts["agent"] = task.holder
        if task.status == "done":
            return facts | {"result_preview": self._results[task.id], "redone_as": self.state.redone.get(task.id)}
        if task.status == "dead":
            last = self.failures.get(task.id, {})
            reason = last_lines(last.get("reason") or _CAUSES.get(last.get("cause", ""), "No reason was given."))
            requeue = [] if self.state.ended else [self.state.command_line("task requeue", task.id)]
            facts |= {"agent": last.get("agent"), "attempts": task.used}
            return facts | {"why": reason, "commands": [self.state.command_line("task show", task.id), *requeue]}
        return facts | {"why": why(self.state, task)} | ({"stuck_on": task.stuck_on} if task.stuck_on else {})

    def needs(self, stalled: Answer | None, now_ms: int) -> list[Answer]:
        state, found = self.state, list[tuple[str, alerts.News]]()
        if state.ended:
            return []
        for event, waiting in state.awaited.items():
            found += [(event, alerts.of_record(state, self._asked[each])) for each in waiting]
        found += [("budget", alerts.spent_budget(state, scope, out.needs)) for scope, out in state.exhausted.items()]
        # A backlog's failures have a section of their own, and an open one needs only its command again.
        if ABOUT in state.board:
            return [{"event": event, **news._asdict()} for event, news in found]
        if dead := state.counts["dead"]:
            text = f"{counted(dead, 'task')} will not be tried again unless you say so."
            found.append(("dead", alerts.News(text, {}, [self.state.command_line("task requeue", options="--dead")])))
        found += [("stalled", alerts.stalled(stalled, state.live.tenant, now_ms))] if stalled else []
        found += [("unattended", news) for news in self._unattended()]
        return [{"event": event, **news._asdict()} for event, news in found]

    def _unattended(self) -> Iterator[alerts.News]:
        """Work that nobody is there to take, which is plain long before the run counts as stalled."""
        state = self.state
        for task in (task for line in state.assigned.values() for task in line.values() if why(state, task)):
            anybody = state.command_line("task update", task.id, options="--assignee '*'")
            yield alerts.News(f"Task {task.id} is for {task.assignee}, which can no longer claim it.", {}, [anybody])
        if state.counts["ready"] and not any(agent.presence == "present" for agent in state.agents.values()):
            text = f"{counted(state.counts['ready'], 'task')} could start, but no agent is connected."
            if SWARM_MANIFEST in state.board:
                yield alerts.News(f"{text} Resume the swarm.", {}, [f"agents-run swarm MANIFEST --run={state.name}"])
            else:
                yield alerts.News(f"{text} Start a worker.", {}, [state.command_line("agent list")])

    def refusals(self, agent: str) -> Answer:
        command = self.state.command_line("log", options=f"--kind refused --agent={agent}")
        return {"agent": agent, "count": self.refused[agent], "commands": [command]}

    def spent(self, kind: str) -> list[Answer]:
        budgets = ((scope.partition("/"), budget.spent) for scope, budget in self.state.budgets.items())
        return _dearest_first([{kind: name, **spent} for (of, _, name), spent in budgets if of == kind])

    def by_model(self) -> list[Answer]:
        """What was settled with no call on the log has no model."""
        totals = defaultdict[str | None, Counter[str]](Counter)
        for reservation, (microusd, tokens) in self._settled.items():
            totals[self._models.get(reservation)].update(microusd=microusd, tokens=tokens, calls=1)
        return _dearest_first([{"model": model, **total} for model, total in totals.items()])


def _dearest_first(rows: list[dict[str, Any]]) -> list[Answer]:
    return sorted(
        (row for row in rows if row["microusd"] or row["tokens"]), key=lambda row: (-row["microusd"], -row["tokens"])
    )

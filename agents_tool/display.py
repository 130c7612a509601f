"""Runs, agents, tasks, leases and budgets as a person reads them."""

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from agents_tool.output import Part, Styled, print_table, say, say_block
from felix_broker.core import wording
from felix_broker.core.durations import format_duration
from felix_broker.core.money import UNITS, spoken
from felix_broker.core.wording import counted, excerpt

if TYPE_CHECKING:
    from felix_broker.wire.tokens import Identity

Fields = Mapping[str, Any]

_STATUS_STYLES = {
    "done": "green",
    "claimed": "cyan",
    "ready": "",
    "blocked": "yellow",
    "dead": "red",
    "cancelled": "dim",
}
_STATE_STYLES = {"busy": "cyan", "idle": "green", "lost": "red", "revoked": "yellow"}
_CAUSES = {
    "failed": "failed",
    "lost": "went silent",
    "timeout": "ran out of time",
    "released": "handed it back",
    "cancelled": "held it when it was cancelled",
}
_BAR_CELLS = 24
_AGENTS_IN_SUMMARY = 12
_ATTEMPTS_IN_SUMMARY = 3


def command_line(identity: "Identity", command: str, *arguments: str, options: str = "") -> str:
    return wording.command_line(identity.tenant, identity.run or "", command, *arguments, options=options)


def show_runs(runs: Sequence[Fields]) -> None:
    rows: list[list[Part]] = []
    for run in runs:
        counts = run["tasks"]
        done, dead = f"{counts['done']:,}/{sum(counts.values()):,}", f"{counts['dead']:,}"
        state = Styled("ended", "dim") if run["ended"] else Styled("open", "green")
        cells: list[Part] = [run["run"], state, done, Styled(dead, "red" if counts["dead"] else "")]
        cells += [spoken(run["spent_microusd"], "microusd"), Styled(",".join(run.get("attention", ())), "yellow")]
        rows.append([*cells, _ago(run["created_ms"]), excerpt(run["goal"], 60)])
    print_table(["RUN", "STATE", "DONE", "DEAD", "SPENT", "ATTENTION", "CREATED", "GOAL"], rows)


def show_run(run: Fields, identity: "Identity", *, may_mend: bool) -> None:
    facts = f"created {_ago(run['created_ms'])}, {counted(run['offset'], 'record')}, the last {_ago(run['time_ms'])}"
    say(Styled(run["run"], "bold"), " has ended" if run["ended"] else " is open", Styled(f"  {facts}", "dim"))
    if run["goal"]:
        say_block(run["goal"])
    say()
    _show_progress(run["tasks"])
    _show_spending(run)
    if spaces := run.get("spaces"):
        _field("Memory", ", ".join(each["space"] for each in spaces))
    say()
    agents = sorted(run["agents"], key=lambda each: each["state"] not in ("busy", "lost"))
    if agents:
        show_agents(agents[:_AGENTS_IN_SUMMARY])
        _more(len(agents) > _AGENTS_IN_SUMMARY, command_line(identity, "agent list"))
    else:
        show_no_agents(identity)
    if run["held_leases"]:
        say()
        show_leases(run["held_leases"])
        _more(run["leases"] > len(run["held_leases"]), command_line(identity, "lease list"))
    _show_waiting(run, identity)
    _show_retrying(run, identity)
    _show_dead(run, identity, may_mend)
    _show_stuck(run, identity, may_mend)


def show_agents(agents: Sequence[Fields]) -> None:
    rows: list[list[Part]] = []
    for agent in agents:
        state = "revoked" if agent["revoked"] else agent["state"]
        unnamed = agent["claims"] - len(agent["tasks"])
        work = ", ".join(agent["tasks"]) + (f" and {unnamed:,} more" if unnamed else "")
        rows.append([agent["name"], agent["role"], Styled(state, _STATE_STYLES.get(state, "dim")), work])
    print_table(["AGENT", "ROLE", "STATE", "WORKING ON"], rows)


def show_no_agents(identity: "Identity") -> None:
    add = command_line(identity, "agent add", "NAME", options="--role worker")
    say("No agents yet. After `agents-tool join`, open a window. Or add one: ", add)


def show_leases(leases: Sequence[Fields]) -> None:
    rows = [
        [
            str(lease["fence"]),
            lease["agent"],
            "shared" if lease["shared"] else "exclusive",
            ", ".join(lease["keys"]),
            f"task {lease['task']}" if "task" in lease else lease.get("reason", ""),
        ]
        for lease in leases
    ]
    print_table(["FENCE", "HOLDER", "LEASE", "ON", "FOR"], rows)


def show_budgets(budgets: Sequence[Fields]) -> None:
    """A row for money, and one for tokens where they are limited or used."""
    rows = []
    for budget in budgets:
        for unit in UNITS:
            limit, spent, reserved = (budget[f"{name}_{unit}"] for name in ("limit", "spent", "reserved"))
            if unit == "microusd" or limit is not None or spent or reserved:
                amounts = (limit, spent, reserved, None if limit is None else max(limit - spent - reserved, 0))
                cells = ["-" if amount is None else spoken(amount, unit) for amount in amounts]
                rows.append([budget["scope"].replace("/", " ", 1), *cells])
    print_table(["BUDGET", "LIMIT", "SPENT", "RESERVED", "LEFT"], rows)


def show_approvals(approvals: Sequence[Fields], *, with_runs: bool = False) -> None:
    rows: list[list[Part]] = []
    for each in approvals:
        answer = excerpt(each["answer"], 30) if "answer" in each else Styled("waiting", "yellow")
        asks = excerpt(f"{each.get('tool', '')} {each['question']}", 70)
        run = [each["run"]] if with_runs else []
        rows.append([*run, str(each["id"]), each["agent"], each.get("task", ""), _ago(each["time_ms"]), answer, asks])
    print_table([*["RUN"] * with_runs, "ID", "AGENT", "TASK", "ASKED", "ANSWER", "ASKS"], rows)


def show_approval(approval: Fields, identity: "Identity") -> None:
    number, tool = str(approval["id"]), approval.get("tool")
    about = f" for task {approval['task']}" if "task" in approval else ""
    say(Styled(approval["agent"], "bold"), f" asked{f' to call {tool}' if tool else ''}{about}:")
    say_block(approval["question"])
    if why := approval.get("why"):
        say(Styled(why, "yellow"))
    if "answer" in approval:
        say(f"{approval['decided_by']} answered:")
        say_block("\n".join(filter(None, [approval["answer"], approval.get("note")])))
    elif tool:
        for verb in ("approve", "deny"):
            say(command_line(identity, f"approval {verb}", number))
    else:
        for option in approval["options"] or ["TEXT"]:
            say(command_line(identity, "approval answer", number, option))


def show_tasks(tasks: Sequence[Fields]) -> None:
    rows = [[task["id"], _status(task), task["queue"], task["title"], _note(task)] for task in tasks]
    print_table(["TASK", "STATUS", "QUEUE", "TITLE", "NOTE"], rows)


def show_task(task: Fields, identity: "Identity", *, may_mend: bool) -> None:
    say(Styled(task["id"], "bold"), "  ", task["title"])
    _field("Status", _status(task), f" by {task['agent']}" if "agent" in task else "")
    if "why" in task:
        _field("Why", task["why"])
    _field("Queue", f"{task['queue']}, {task['priority']} priority, up to {counted(task['max_attempts'], 'attempt')}")
    for name, label in (("assignee", "For"), ("redo_of", "Redo of"), ("redone_as", "Redo"), ("updated_by", "Edited")):
        if name in task:
            _field(label, "by " * (name == "updated_by"), task[name])
    if task["after"]:
        _field("After", ", ".join(task["after"]))
    if task.get("leases"):
        _field("Leases", ", ".join(task["leases"]))
    for name, value in (task.get("meta") or {}).items():
        _field("Meta", f"{name}: {value}")
    for attempt in task.get("attempts", ()):
        first_line, _, rest = _attempt(attempt).partition("\n")
        _field("Attempt", first_line)
        if rest:
            say_block(rest, " " * 9)
    if may_mend and task["status"] in ("dead", "cancelled"):
        _field("Retry", command_line(identity, "task requeue", task["id"]))
    for name in ("body", "result"):
        if task.get(name):
            say()
            say(Styled(name.capitalize(), "dim"))
            say_block(task[name])


def _show_progress(counts: Mapping[str, int]) -> None:
    total = sum(counts.values())
    if not total:
        say("No tasks yet.")
        return
    filled = _BAR_CELLS * counts["done"] // total
    parts: list[Part] = [Styled("█" * filled, "green"), Styled("░" * (_BAR_CELLS - filled), "dim")]
    parts.append(f"  {counts['done']:,} of {counted(total, 'task')} done")
    for status, style in _STATUS_STYLES.items():
        if status != "done" and counts[status]:
            parts += [", ", Styled(f"{counts[status]:,} {status}", style)]
    say(*parts)


def _show_spending(run: Fields) -> None:
    for unit in UNITS:
        limit, spent, reserved = (run[f"{name}_{unit}"] for name in ("limit", "spent", "reserved"))
        if limit is not None or spent or reserved:
            of = ", with no limit" if limit is None else f" of {spoken(limit, unit)}"
            line = f"Spent {spoken(spent, unit)}{of}" + (f"; {spoken(reserved, unit)} reserved" if reserved else "")
            say(Styled(line, "red" if limit is not None and spent >= limit else ""))


def _show_waiting(run: Fields, identity: "Identity") -> None:
    if waiting := run.get("pending_approvals"):
        say()
        say(Styled("Waiting for a person", "yellow"))
        show_approvals(waiting)
        _more(run["more_approvals"], command_line(identity, "approval list"))
        say("To decide: ", command_line(identity, "approval show", str(waiting[0]["id"])))


def _show_retrying(run: Fields, identity: "Identity") -> None:
    if retrying := run["retrying_tasks"]:
        say()
        say(Styled("Retrying", "bold yellow"))
        for task in retrying:
            say("  ", Styled(task["id"], "bold"), "  ", task["why"])
            say("    ", excerpt(_attempt(task["attempts"][-1])))
        _more(run["more_retrying"], command_line(identity, "task list", options="--status blocked"))


def _show_dead(run: Fields, identity: "Identity", may_mend: bool) -> None:
    dead, count = run["dead_tasks"], run["tasks"]["dead"]
    if not dead:
        return
    say()
    say(Styled(counted(count, "dead task"), "bold red"))
    for task in dead:
        say("  ", Styled(task["id"], "bold"), "  ", excerpt(task["title"]))
        for attempt in task.get("attempts", ())[-_ATTEMPTS_IN_SUMMARY:]:
            say("    ", _attempt(attempt))
    _more(count > len(dead), command_line(identity, "task list", options="--status dead"))
    if may_mend:
        one = command_line(identity, "task requeue", dead[0]["id"])
        every = command_line(identity, "task requeue", options="--dead")
        say("  To try again: ", Styled(one if count == 1 else every, "bold"))


def _show_stuck(run: Fields, identity: "Identity", may_mend: bool) -> None:
    stuck = run["stuck_tasks"]
    if not stuck:
        return
    say()
    say(Styled("Stuck", "bold yellow"))
    for task in stuck:
        say("  ", Styled(task["id"], "bold"), "  ", task["why"])
    _more(run["more_stuck"], command_line(identity, "task list", options="--status blocked"))
    if may_mend and run["stuck_behind"]:
        say("  To free them: ", Styled(command_line(identity, "task requeue", *run["stuck_behind"]), "bold"))


def _more(there_is_more: bool, command: str) -> None:
    if there_is_more:
        say(Styled(f"  For the rest: {command}", "dim"))


def _field(name: str, *value: Part) -> None:
    say(Styled(f"{name:9}", "dim"), *value)


def _status(task: Fields) -> Styled:
    return Styled("retrying" if "retry_ms" in task else task["status"], _STATUS_STYLES.get(task["status"], ""))


def _note(task: Fields) -> str:
    if "agent" in task:
        return f"by {task['agent']}" + (f", sent back as {task['redone_as']}" if "redone_as" in task else "")
    if task["status"] == "dead" and task.get("attempts"):
        return excerpt(_attempt(task["attempts"][-1]))
    return str(task.get("why", f"for {task['assignee']}" if "assignee" in task else ""))


def _attempt(attempt: Fields) -> str:
    reason = f": {attempt['reason']}" if attempt["reason"].strip() else "."
    return f"{attempt['agent']} {_CAUSES.get(attempt['cause'], attempt['cause'])}{reason}".rstrip()


def _ago(time_ms: int) -> str:
    elapsed_s = round(time.time() - time_ms / 1000)
    return f"{format_duration(elapsed_s * 1000)} ago" if elapsed_s > 0 else "just now"


def moment(time_ms: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(time_ms // 1000))

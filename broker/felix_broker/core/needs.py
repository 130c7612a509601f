"""Everything in a run that waits for a person, each with what it takes to deal with it."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from felix_broker.core.approvals import has_asked
from felix_broker.core.budgets import describe_budget
from felix_broker.core.commands import Command
from felix_broker.core.money import UNITS, raised_limits
from felix_broker.core.people import mailboxes
from felix_broker.core.rules import FROM_RECORDS, Answer, Decision, Turn, decides, present
from felix_broker.core.state import State

_LISTED_OF_A_KIND = 50


@decides("log.read", "reads")
def need_list(turn: Turn, command: Command) -> Decision:
    """The oldest of each kind. `may` says whether the caller is one who can deal with it."""
    kinds = [] if turn.state.ended else [_asked(turn, "approval"), _asked(turn, "question"), _spent(turn), _dead(turn)]
    if turn.state.thread:
        # All else ends the turn, and is for its caller to deal with.
        del kinds[1:]
    needs: Iterable[Answer] = chain.from_iterable(islice(each, _LISTED_OF_A_KIND) for each in kinds)
    return Decision([], {"offset": turn.state.offset, "needs": list(needs)})


def _about(state: State, task: str | None) -> Answer:
    return present(task=task, title=task and state.tasks[task].title)


def _asked(turn: Turn, event: str) -> Iterator[Answer]:
    state, me = turn.state, turn.agent
    for offset in state.awaited[event]:
        if approval := state.approvals.get(offset):
            may = "approval.decide" in me.grants and not has_asked(me, approval)
            need = {"need": "approval", "by": approval.agent, **_about(state, approval.task)}
        else:
            is_asked = any(offset in box.to_answer for box in mailboxes(state, me))
            may = is_asked and turn.may("message.send", state.senders[offset])
            need = {"need": "question", "by": state.senders[offset]}
        yield need | {"offset": offset, "may": may, FROM_RECORDS: [offset]}


def _spent(turn: Turn) -> Iterator[Answer]:
    for scope, (agent, needs) in turn.state.exhausted.items():
        budget, (kind, _, name) = describe_budget(turn.state, scope), scope.partition("/")
        facts = {
            "by": agent,
            "budget": budget,
            "asks": dict.fromkeys(UNITS, 0) | needs,
            "raise_to": raised_limits(budget, needs),
        }
        about = _about(turn.state, name if kind == "task" and name in turn.state.tasks else None)
        yield {"need": "budget", "may": "run.manage" in turn.agent.grants, **facts, **about}


def _dead(turn: Turn) -> Iterator[Answer]:
    dead = (task for task in turn.state.posted if task.status == "dead")
    for task in islice(dead, turn.state.counts["dead"]):
        need = {"need": "dead", "offset": task.changed, "may": turn.may("task.manage", task.queue)}
        for last in task.attempts[-1:]:
            need |= {"by": last.agent, "cause": last.cause, FROM_RECORDS: [last.ended] * (last.cause == "failed")}
        yield need | _about(turn.state, task.id)

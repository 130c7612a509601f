"""Who gets a task that has failed. The fault may be the worker's, so another gets the retry while there is one."""

from collections.abc import Iterator

from felix_broker.core.lifecycle import CLAIMABLE
from felix_broker.core.records import LogRecord
from felix_broker.core.rules import Turn, may, ticks
from felix_broker.core.state import Agent, State, Task

_ASKS_AGAIN_MS = 5_000
_STRUGGLING_FAILURES = 3


def note_taker(turn: Turn, queue: str | None, wait_s: float) -> None:
    """A grant is not enough to be left a task: an agent must be seen to claim from its queue."""
    waits_ms = round(wait_s * 1000) if turn.may_wait else 0
    turn.state.live.takers.setdefault(turn.agent.name, {})[queue] = turn.now_ms + waits_ms + _ASKS_AGAIN_MS


def is_left_to_another(turn: Turn, task: Task) -> bool:
    """The ranks are ordered, so two agents never leave a task to each other."""
    if not any(attempt.failed for attempt in task.attempts) or not any(own := _rank(turn.agent, task)):
        return False
    left = any(_rank(other, task) < own for other in _takers(turn, task.queue))
    turn.state.live.retry_passed_over |= left
    return left


def _rank(agent: Agent, task: Task) -> tuple[int, bool]:
    failures = sum(attempt.failed and attempt.agent == agent.name for attempt in task.attempts)
    return failures, agent.failed_in_a_row >= _STRUGGLING_FAILURES


def _takers(turn: Turn, queue: str) -> Iterator[Agent]:
    for name, asked in turn.state.live.takers.items():
        agent, until_ms = turn.state.agents[name], max(asked.get(None, 0), asked.get(queue, 0))
        # One that is at work, or has only just finished, has had no reason to ask.
        working = agent.claims or agent.finished_ms + _ASKS_AGAIN_MS > turn.now_ms
        expected = until_ms > turn.now_ms or (until_ms and working)
        if expected and agent.presence == "present" and may(agent, "task.claim", queue):
            yield agent


@ticks
def look_again_at_retries(state: State, now_ms: int) -> Iterator[list[LogRecord]]:
    """The agent that a retry was left to may have gone, or stopped asking."""
    if state.live.retry_passed_over:
        state.live.retry_passed_over = False
        state.live.wake(CLAIMABLE)
    yield from ()

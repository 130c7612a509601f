"""What `/metrics` shows of the broker. It needs no token, so nothing here names a tenant, run or agent."""

from collections.abc import Callable

from prometheus_client import Counter, Gauge, Histogram

from felix_broker.core.names import STATUSES
from felix_broker.core.rules import Answer

RUNS = Gauge("felix_runs_loaded", "Runs that have a writer in this broker")
RELOADS = Counter("felix_run_reloads", "Writers that ended on an outage, a conflict or a fault")
COMMANDS = Counter("felix_commands", "Commands received")
REFUSALS = Counter("felix_refusals", "Commands refused", ["code"])
MUTES = Counter("felix_floods_cut_off", "Times that a sender was not listened to for a second")
RECORDS = Counter("felix_records", "Records appended")
APPENDS = Histogram(
    "felix_append_seconds",
    "From sending a commit to its acknowledgement",
    buckets=(0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3),
)
TURNS = Counter("felix_turns", "Turns of services that have ended", ["outcome"])
DELIVERIES = Counter("felix_notifications", "Tries at telling a receiver of an event", ["outcome"])
_TASKS = Gauge("felix_tasks", "Tasks of the runs that are open", ["status"])
_APPROVALS = Gauge("felix_approvals_waiting", "Tool calls that wait for a person")
_QUESTIONS = Gauge("felix_questions_waiting", "Questions that wait for a person")
_MICROUSD = Gauge("felix_spent_microusd", "Spent by the runs that are kept, in millionths of a dollar")
_TOKENS = Gauge("felix_spent_tokens", "Tokens used by the runs that are kept")


def count_runs(runs: Callable[[], list[Answer]]) -> None:
    """`runs` gives the summaries of those that this broker answers for, so that several brokers' figures add up."""

    def total(gauge: Gauge, amount: Callable[[Answer], int]) -> None:
        gauge.set_function(lambda: sum(map(amount, runs())))

    def open_tasks(status: str) -> Callable[[Answer], int]:
        return lambda run: 0 if run["ended"] else run["tasks"][status]

    for status in STATUSES:
        total(_TASKS.labels(status), open_tasks(status))
    total(_APPROVALS, lambda run: run["waiting"]["approvals"])
    total(_QUESTIONS, lambda run: run["waiting"]["questions"])
    total(_MICROUSD, lambda run: run["spent_microusd"])
    total(_TOKENS, lambda run: run["spent_tokens"])

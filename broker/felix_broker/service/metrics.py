"""What `/metrics` shows of the broker. It needs no token, so nothing here names a tenant, run or agent."""

from prometheus_client import Counter, Gauge, Histogram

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

"""A sentence for each kind of record. A new kind gets a line in `SENTENCES`; until then its fields are shown."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

from agents_tool.durations import format_duration

Record = dict[str, Any]

_EXCERPT_CHARS = 100
_COMMON_FIELDS = ("offset", "time_ms", "by", "kind")
_RELEASES = {"left": " on leaving", "unnamed": ", whose claim never reached its process"}
_DEPARTURES = {
    "revoked": " because it was revoked",
    "rotated": " because its token was replaced",
    "run_ended": " because the run ended",
}


def sentence(record: Record) -> tuple[str, str]:
    """What happened, and the style to show it in. The text is an agent's in part, so print it through `output`."""
    if record["kind"] in SENTENCES:
        style, write = SENTENCES[record["kind"]]
        # A broker of another version may give a known kind other fields.
        with contextlib.suppress(KeyError, TypeError):
            return write(record), style
    fields = [
        f"{name}={excerpt(json.dumps(value, ensure_ascii=False))}"
        for name, value in record.items()
        if name not in _COMMON_FIELDS
    ]
    return " ".join([f"{record.get('by') or 'The broker'} recorded {record['kind']}", *fields]), ""


def excerpt(text: str, limit_chars: int = _EXCERPT_CHARS) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit_chars else line[: limit_chars - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _quoting(record: Record, field: str) -> str:
    """The end of a sentence: the start of a text field, if it has any."""
    text = excerpt(record.get(field) or record.get(f"{field}_preview", ""))
    size = f" ({record[f'{field}_bytes']:,} bytes)" if f"{field}_bytes" in record else ""
    return f': "{text}"{size}' if text else f"{size}."


def _posted(record: Record) -> str:
    after = record.get("after", ())
    queue = "" if record["queue"] == "default" else f" to {record['queue']}"
    needs = f", after {after[0] if len(after) == 1 else counted(len(after), 'task')}" if after else ""
    return f"{record['by']} posted {record['task']}{queue}{needs}{_quoting(record, 'title')}"


def _claimed(record: Record) -> str:
    again = f" for attempt {record['attempt']}" if record["attempt"] > 1 else ""
    return f"{record['by']} claimed {record['task']}{again}."


def _extended(record: Record) -> str:
    left = format_duration(record["deadline_ms"] - record["time_ms"])
    return f"{record['by']} needs up to {left} more for {record['task']}{_quoting(record, 'note')}"


def _failed(record: Record) -> str:
    retry = f" (retry in {format_duration(record['retry_ms'] - record['time_ms'])})" if "retry_ms" in record else ""
    return (
        f"{record['agent']} failed attempt {record['attempt']} of {record['task']}{retry}{_quoting(record, 'reason')}"
    )


def _lapsed(record: Record) -> str:
    cause = "ran out of time" if record["cause"] == "timeout" else "went silent"
    return f"{record['agent']} {cause} during attempt {record['attempt']} of {record['task']}."


def _refused(record: Record) -> str:
    if "count" in record:
        return f"{record['by']} was refused {counted(record['count'], 'more time')}."
    return f"{record['by']} was refused {record['command']}: {excerpt(record['message'], 2 * _EXCERPT_CHARS)}"


SENTENCES: dict[str, tuple[str, Callable[[Record], str]]] = {
    "run_created": ("bold", lambda r: f"Run {r['run']} began{_quoting(r, 'goal')}"),
    "run_ended": ("bold", lambda r: f"{r['by'] or 'The broker'} ended the run."),
    "owner_changed": ("dim", lambda r: "A broker took charge of the run."),
    "agent_added": ("", lambda r: f"Agent {r['agent']} was added with the role {r['role']}."),
    "agent_rotated": ("", lambda r: f"{r['by']} gave {r['agent']} a new token."),
    "agent_revoked": ("yellow", lambda r: f"{r['by']} revoked {r['agent']}."),
    "agent_joined": ("blue", lambda r: f"{r['agent']} joined."),
    "agent_left": ("blue", lambda r: f"{r['agent']} left{_DEPARTURES.get(r.get('cause', ''), '')}."),
    "agent_lost": ("red", lambda r: f"{r['agent']} was lost: its heartbeats stopped."),
    "task_posted": ("", _posted),
    "task_ready": ("dim", lambda r: f"{r['task']} is ready."),
    "task_claimed": ("cyan", _claimed),
    "task_extended": ("dim", _extended),
    "task_done": ("green", lambda r: f"{r['by']} finished {r['task']}{_quoting(r, 'result')}"),
    "task_duplicate": ("yellow", lambda r: f"{r['by']} finished {r['task']} too late to count{_quoting(r, 'result')}"),
    "task_failed": ("yellow", _failed),
    "task_released": ("", lambda r: f"{r['agent']} handed back {r['task']}{_RELEASES.get(r['cause'], '')}."),
    "task_lapsed": ("yellow", _lapsed),
    "task_dead": ("bold red", lambda r: f"{r['task']} is dead after {counted(r['attempts'], 'attempt')}."),
    "task_stuck": ("red", lambda r: f"{r['task']} is stuck behind {r['on']}."),
    "task_unstuck": ("dim", lambda r: f"{r['task']} is no longer stuck."),
    "task_cancelled": ("yellow", lambda r: f"{r['by']} cancelled {r['task']}."),
    "task_requeued": ("", lambda r: f"{r['by']} requeued {r['task']}."),
    "artifact_stored": ("dim", lambda r: f"{r['by']} stored {counted(r['bytes'], 'byte')} as {r['ref'][:12]}."),
    "refused": ("red", _refused),
}

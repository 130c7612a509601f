"""What may be a name or a key. Each check returns the canonical form, or raises `ValueError` with the rule."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal, get_args

from felix_broker.core import limits

TOKEN_VARIABLES = ("FELIX_TOKEN", "FELIX_TOKEN_FILE")
"""Those by which a program is given its access."""
STATUSES = ("blocked", "ready", "claimed", "done", "dead", "cancelled")
PRIORITIES = ("high", "normal", "low")
EventName = Literal["approval", "question", "stalled", "dead", "budget", "finished", "rollback"]
EVENTS: tuple[EventName, ...] = get_args(EventName)
SENDER_FIELDS = ("from", "sender", "by", "author")
"""By which a message might claim to be somebody else's."""
SWARM_MANIFEST, SWARM_OUTPUT = "swarm/manifest", "swarm/output"
"""Board keys that the runner writes and a report reads."""
SWARM_OUTCOME = "swarm/outcome"
"""A backlog's run stays open, since its list may grow. The runner writes this each time that nothing is left to do."""
SWARM_CASE = "swarm/case"
"""In the run of an eval's case, what its swarm is told."""
EVAL_BUDGET = "eval/budget"
"""In an eval's own run, the budget that it was last asked to have."""

CONTROL_GOAL = "The tenant's services and keys"
NOTICE = "notice/"
"""With a service's name, the key in a control run under which the broker says that it has stopped something."""
ROLLBACK = "rollback/"
"""The same for a canary that it has rolled back, with the evidence."""
RUNNER, TURNS = "felix-runner", "felix-turns"
"""The agent that runs a thread's turns, and their queue."""
THREAD_NAME = r"^thr_[0-9a-f]{26}$"
"""A thread's run has a name of this form, which is also its id."""

_NAME = re.compile(r"[a-zA-Z0-9_-]+")


def check_name(text: str) -> str:
    """The name of a run, agent, queue or tenant."""
    if len(text) > limits.NAME_CHARS:
        raise ValueError(f"a name has at most {limits.NAME_CHARS} characters, and this has {len(text)}")
    if not _NAME.fullmatch(text):
        raise ValueError(f"{text!r} is not a name: use only letters a-z, digits, '_' and '-'")
    return text.lower()


def is_thread(run: str) -> bool:
    return re.fullmatch(THREAD_NAME, run) is not None


def replays_of(thread: str) -> str:
    """How the name of each run begins that replays one of its turns. They are deleted with it."""
    return f"replay-{thread.removeprefix('thr_')}-"


def is_replay(run: str) -> bool:
    return re.match(r"replay-[0-9a-f]{26}-", run) is not None


def said_in(kind: str, run: str | None) -> str | None:
    """The thread with which an item of memory is erased. All but a note hold what its caller wrote."""
    return run if kind != "note" and is_thread(run or "") else None


def service_scope(service: str) -> str:
    """Stands for a run's id in the receivers that a service's manifest names."""
    return f"service_{service}"


def check_key(text: str) -> str:
    """A task id, board key or lease key."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)
    if not text.strip():
        raise ValueError("it must not be empty")
    if not text.isprintable():
        raise ValueError("it must hold only printable characters")
    return check_size(text, limits.KEY_BYTES)


def check_line(text: str) -> str:
    if not text.strip():
        raise ValueError("it must not be empty")
    return check_size(text, limits.LINE_BYTES)


def check_size(text: str, limit_bytes: int) -> str:
    size = len(text) if text.isascii() else len(text.encode())
    if size > limit_bytes:
        raise TooLargeError(f"it may have at most {limit_bytes:,} bytes, and has {size:,}")
    return text


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    import difflib  # only a mistake needs it, and every `--help` loads this module

    nearest = difflib.get_close_matches(name[: limits.NAME_CHARS], list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


class TooLargeError(ValueError):
    """A value is past its size limit."""

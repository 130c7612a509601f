"""Waiting for things that other processes do."""

import subprocess
import sys
import time
from pathlib import Path


def until(condition, what, timeout_s=60):
    """Returns the first true value of `condition()`. The timeout only bounds a failure: it is not a speed check."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up after {timeout_s} s of waiting until {what}"
        time.sleep(0.02)
    return value


def is_alive(pid):
    """False for a zombie too, since a container may have no init to reap one."""
    return process_state(pid) not in ("", "Z", "X")


def process_state(pid):
    """The letter that `ps` would show, or nothing. Small Linux images have no `ps`."""
    if sys.platform != "linux":
        return subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()[:1]
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][:1]
    except (FileNotFoundError, ProcessLookupError):
        return ""


def until_gone(*pids):
    until(lambda: not any(map(is_alive, pids)), f"processes {pids} are gone")

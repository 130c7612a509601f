"""One `serve` to a home, and how other processes learn of it."""

import dataclasses
import json
import os
import time

from felix_broker.core.errors import Refused
from felix_broker.local.files import open_private, try_lock
from felix_broker.local.home import Home, Running

_HANDOVER_S = 5


class ServeLock:
    """Holds the home until this process exits, so whoever sees the lock go knows that the process is gone.

    There are two locks. Only serves touch the first, which picks one of them. Everyone probes the second, on the
    status file, but each version of that file is locked before it gets its name. So a probe never gets in a serve's
    way, and never takes a dead serve's status for a live one's.
    """

    def __init__(self, home: Home) -> None:
        self._home = home
        self._status: int | None = None
        home.prepare()
        with home.explaining_errors():
            self._acquire()
            self.publish(None)

    def publish(self, running: Running | None) -> None:
        """Says where the stack answers, or with None that it is starting or stopping."""
        status = dataclasses.asdict(running) if running else {"broker_pid": os.getpid()}
        draft = self._home.status_file.with_suffix(".draft")
        descriptor = open_private(draft, os.O_RDWR | os.O_TRUNC)
        try:
            try_lock(descriptor)
            os.write(descriptor, json.dumps(status).encode())
            draft.replace(self._home.status_file)
        except OSError:
            os.close(descriptor)
            raise
        if self._status is not None:
            os.close(self._status)
        self._status = descriptor

    def _acquire(self) -> None:
        descriptor = open_private(self._home.runtime / "serve.lock")
        deadline = time.monotonic() + _HANDOVER_S
        while not try_lock(descriptor):
            # A holder with no status is about to write one, or is in the middle of exiting.
            pid = self._home.serve_pid()
            if pid or time.monotonic() > deadline:
                os.close(descriptor)
                raise Refused(
                    "conflict",
                    f"A broker already serves the home {self._home.path} (pid {pid or 'unknown'}). "
                    "Use it, stop it with `agents-tool down`, or set FELIX_HOME to another folder.",
                )
            time.sleep(0.02)

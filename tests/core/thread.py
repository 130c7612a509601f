"""A thread with no I/O. It does to the run what the broker's hosting does."""

from types import SimpleNamespace

from felix_broker.core import agents, machine, threads
from felix_broker.core.names import RUNNER
from felix_broker.core.services import Member, Version
from felix_broker.core.state import State
from tests.core.swarm import START_MS, Swarm


class ThreadSwarm(Swarm):
    def __init__(self, role="worker"):
        """Its one member is `me`."""
        opening = threads.opening(threads.run_name("1", "admin", "id t"), "support", "1", "admin", "t")
        super().__init__([machine.stamp(State(), opening, None, START_MS)])
        member = Member(name="me", role=role, grants=agents.added("me", role, {})["grants"])
        self._version = Version(manifest="m.yaml", members=[member], number=1, files="0" * 64, created_ms=0)

    def accept(self):
        key = str(next(self._ids))
        asked = threads.Asked(1, "stable", key, key, "Hello", threads.Text("Hello"), threads.Text("{}"), None)
        self._write([threads.acceptance(self.state, asked)])

    def hand_over(self, microusd=100):
        """The first open turn, to a new runner. Gives a function that sends a command as that runner, about it."""
        turn, session = next(iter(self.state.thread.open.values())), f"s{next(self._ids)}"
        handover = threads.Handover(self.state, turn, self._version, self.now_ms, session)
        self._write(handover.changes("a runner", "ledger_20270101", {"microusd": microusd}, "Hello"))
        self.tokens |= {name: agents.credentials_of(self.state, name) for name in (RUNNER, "me")}
        claim = SimpleNamespace(task=turn.task, fence=self.state.tasks[turn.task].fence)
        self.sessions, self.fences = {RUNNER: session}, {RUNNER: {claim.fence}}
        self.tokens[session] = self.tokens[RUNNER]
        return lambda op, **arguments: self.send(session, op, session=session, **vars(claim), **arguments)

    def _write(self, changes):
        for records in changes:
            self._apply(machine.stamp(self.state, records, None, self.now_ms))
        self._follow_up()

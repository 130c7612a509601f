"""A run with no I/O: drives the core as the writer does, on a clock that the test moves."""

import itertools
import json
from types import SimpleNamespace

from felix_broker.core import agents, artifacts, machine, runs
from felix_broker.core.errors import Refused
from felix_broker.core.roles import OPERATOR
from felix_broker.core.rules import FROM_RECORDS, TOKENS, Wait, carry
from felix_broker.core.state import State
from felix_broker.service.waits import Job, Waits

TTL_MS = 15_000
START_MS = 1_800_000_000_000


class Swarm:
    """`send` takes any command by name, and returns its answer, a `Refused` or a `Wait`. The rest is shorthand."""

    def __init__(self, commits=None, now_ms=START_MS):
        self.now_ms = now_ms
        self.state = State()
        self.commits = []
        """Each list of records as the core gave it. A crash can fall between any two."""
        self.log = []
        self.tokens = {OPERATOR: {"agent": OPERATOR}}
        self.sessions = {}
        self.fences = {}
        """By agent, the claims and leases that its process knows of."""
        self.waits = Waits()
        self._parked = {}
        self._ids = itertools.count(1)
        if commits is None:
            created = runs.created(runs.CreateRun(run="test", ttl_s=TTL_MS / 1000))
            commits = [machine.stamp(self.state, created, None, now_ms)]
        for records in commits:
            self._apply(records)
        self.restart()

    def send(self, who, op, *, token="agent", session=..., patient=True, offered=None, **arguments):
        return self.send_raw(who, op, arguments, token=token, session=session, patient=patient, offered=offered)

    def send_raw(self, who, op, arguments, *, token="agent", session=..., patient=True, offered=None):
        call = self._arrive(who, op, arguments, token, session)
        outcome = self._decide(call, patient=patient, offered=offered)
        if isinstance(outcome, Wait):
            machine.forget(self.state, call)
        self._wake()
        return outcome

    def park(self, who, op, *, token="agent", wait_s=3_600, **arguments):
        """Sends a call that may wait. Its `answer` is None until its topic is woken or its time is up."""
        job = Job(self._arrive(who, op, arguments | {"wait_s": wait_s}, token, ...), who, self.now_ms)
        job.deadline_ms = self.now_ms + wait_s * 1000
        self._parked[job.key] = parked = SimpleNamespace(job=job, answer=None)
        self._look_again(job)
        self._wake()
        return parked

    def abandon(self, job):
        """The caller goes away without a word."""
        self.waits.remove(job)
        machine.forget(self.state, job.call)
        self._wake()

    def must(self, who, op, **arguments):
        answer = self.send(who, op, **arguments)
        assert isinstance(answer, dict), f"{op} by {who} gave {answer!r}"
        return answer

    def jump(self, ms):
        """Time passes, and nobody is heard from."""
        self.now_ms += ms
        for records in machine.tick(self.state, self.now_ms):
            self._apply(records)
        self._wake()
        for job in self.waits.expired(self.now_ms):
            self._look_again(job)
            self._wake()

    def advance(self, ms, silent=()):
        """Time passes while every present agent but the `silent` heartbeats."""
        while ms > 0:
            for name in self.sessions:
                if name not in silent and self.state.agents[name].presence == "present":
                    self.heartbeat(name)
            step_ms = min(ms, TTL_MS // 3)
            self.jump(step_ms)
            ms -= step_ms

    def restart(self, down_ms=0):
        """The writer loses all but the log."""
        self.now_ms += down_ms
        self.state, self.waits = self.replayed(), Waits()
        self.state.live.watched = self.waits.topics
        machine.resume(self.state, self.now_ms)
        self._follow_up()

    def replayed(self):
        state = State()
        machine.fold(state, self.log)
        return state

    def add(self, name, role="worker"):
        if name not in self.tokens:
            self.must(OPERATOR, "agent_add", name=name, role=role)

    def redeem(self, invite, slot):
        name = self.must(OPERATOR, "invite_redeem", invite=invite, slot=slot * 64)["name"]
        self.tokens[name] = agents.credentials_of(self.state, name)
        return name

    def join(self, name, **arguments):
        """Starts a new process for an agent, which is added as a worker if need be."""
        self.add(name)
        session = f"s{next(self._ids)}"
        answer = self.send(name, "join", session=session, **arguments)
        if isinstance(answer, dict) and answer["joined"]:
            self.sessions[name], self.fences[name] = session, set()
        return answer

    def heartbeat(self, name):
        return self.send(name, "heartbeat", fences=sorted(self.fences.get(name, ())))

    def let_lapse(self, name):
        self.advance(TTL_MS, silent=[name])
        assert self.state.agents[name].state == "lost"

    def post(self, task, **fields):
        return self.send(OPERATOR, "task_post", tasks=[{"id": task, "title": task, **fields}])

    def claim(self, name, *, arrives=True, **arguments):
        """One claim or None. Unless it `arrives`, the answer is lost on the way and the process never knows."""
        if name not in self.sessions:
            self.join(name)
        claims = self.must(name, "task_claim", **arguments)["claims"]
        if claims and arrives:
            self.fences[name].add(claims[0]["fence"])
            self.must(name, "confirm", fences=[claims[0]["fence"]])
        return SimpleNamespace(agent=name, **claims[0]) if claims else None

    def take(self, name, *keys, **arguments):
        """A lease or a refusal."""
        if name not in self.sessions:
            self.join(name)
        return self._noted(name, self.send(name, "lease_take", keys=keys, **arguments))

    def queue_for(self, name, *keys, **arguments):
        if name not in self.sessions:
            self.join(name)
        return self.park(name, "lease_take", keys=keys, **arguments)

    def release(self, name, *keys):
        return self.must(name, "lease_release", keys=keys or None)["released"]

    @property
    def leased(self):
        """Each key that is held, with its holder."""
        return [(lease.agent, key) for lease in self.state.leases.values() for key in lease.keys]

    def grant(self, name, action, *patterns):
        """Replaces an agent's patterns for one action."""
        self.add(name)
        self.must(OPERATOR, "grant_remove", name=name, action=action)
        for pattern in patterns:
            self.must(OPERATOR, "grant_add", name=name, action=action, pattern=pattern)

    def store(self, ref, text):
        """Logs an artifact, as the service does once it has the bytes."""
        self._apply(
            machine.stamp(
                self.state, artifacts.stored(self.state, ref, len(text), text, OPERATOR), OPERATOR, self.now_ms
            )
        )

    def about(self, claim, op, **arguments):
        return self.send(claim.agent, op, task=claim.task, fence=claim.fence, **arguments)

    def complete(self, claim, result=""):
        return self.about(claim, "task_complete", result=result)

    def fail(self, claim, reason="", **arguments):
        return self.about(claim, "task_fail", reason=reason, **arguments)

    def cancel(self, task):
        return self.send(OPERATOR, "task_cancel", task=task)

    def requeue(self, task):
        return self.send(OPERATOR, "task_requeue", task=task)

    def update(self, task, **fields):
        return self.send(OPERATOR, "task_update", task=task, **fields)

    def redo(self, task, **fields):
        return self.send(OPERATOR, "task_redo", task=task, **fields)

    def task(self, task):
        return self.must(OPERATOR, "task_list", tasks=[task])["tasks"][0]

    def status(self, task):
        return self.task(task)["status"]

    def records(self, kind):
        return [record for record in self.log if record["kind"] == kind]

    @property
    def results(self):
        return {record["task"]: record.get("result") for record in self.records("task_done")}

    def _arrive(self, who, op, arguments, token, session):
        if session is ...:
            session = self.sessions.get(who) if token == "agent" else None
        call = machine.Call(self.tokens[who][token], f"c{next(self._ids)}", op, arguments, session)
        self._apply(machine.hear(self.state, call, self.now_ms))
        return call

    def _decide(self, call, **options):
        outcome = machine.decide(self.state, call, self.now_ms, **options)
        if isinstance(outcome, Wait):
            return outcome
        self._apply(outcome.records)
        self._follow_up()
        if isinstance(answer := outcome.answer, Refused):
            return Refused(answer.code, answer.message, self._filled(answer.details))
        if "runtime" in answer.get(TOKENS, {}).get("credentials", ()):
            self.tokens[answer["name"]] = answer[TOKENS]["credentials"]
        return self._filled(answer)

    def _look_again(self, job):
        outcome = self._decide(job.call, patient=self.now_ms < job.deadline_ms)
        if isinstance(outcome, Wait):
            self.waits.park(job, outcome, self.now_ms)
        else:
            self.waits.remove(job)
            self._parked.pop(job.key).answer = self._noted(job.reply_to, outcome)

    def _noted(self, name, answer):
        if isinstance(answer, dict) and name in self.fences:
            self.fences[name].update(each["fence"] for each in [answer, *answer.get("claims", ())] if "fence" in each)
        return answer

    def _wake(self):
        woken = self.state.live.woken
        for _ in range(10_000):
            if not woken:
                return
            del woken[topic := next(iter(woken))]
            self.waits.wake(topic, self._look_again)
        raise AssertionError("Waiting calls keep waking each other.")

    def _follow_up(self):
        for records in machine.follow_up(self.state, self.now_ms):
            self._apply(records)

    def _apply(self, records):
        if records:
            # The live state folds the originals and a replay folds the copies, so what JSON changes shows.
            logged = json.loads(json.dumps(records, allow_nan=False))
            assert logged == records
            self.commits.append(logged)
            self.log += logged
            machine.fold(self.state, records)

    def _filled(self, value):
        if isinstance(value, list):
            return [self._filled(each) for each in value]
        if not isinstance(value, dict):
            return value
        filled = {}
        for name, each in value.items():
            if name == FROM_RECORDS:
                for offset in each:
                    carry(self.log[offset - 1], filled)
            else:
                filled[name] = self._filled(each)
        return filled

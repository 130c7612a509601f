"""The processor time of one model-plus-tool step, in all processes, beside LangGraph with a synced checkpoint."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.measures import processor_s
from benchmarks.peers.programs import python_with
from benchmarks.stack import child, next_line, serving

LENGTHS = (50, 100, 200)
_HERE = Path(__file__).parent


class _System(NamedTuple):
    agent: subprocess.Popen[str]
    servers: dict[str, int]

    def conversation_ms(self, steps: int) -> dict[str, float]:
        """What each process spends on a conversation of this many steps."""
        assert self.agent.stdin is not None
        pids = {"agent": self.agent.pid, **self.servers}
        before = {name: processor_s(pid) for name, pid in pids.items()}
        print(f"Take {steps} steps.", file=self.agent.stdin, flush=True)
        if (answer := next_line(self.agent)) != f"Took {steps} steps.":
            raise RuntimeError(f"A conversation of {steps} steps ended with {answer!r}.")
        return {name: (processor_s(pid) - before[name]) * 1000 for name, pid in pids.items()}

    def step_ms(self, steps: int) -> dict[str, float]:
        """Without what it costs to begin and end, which would flatter the longer conversations."""
        empty, whole = self.conversation_ms(0), self.conversation_ms(steps)
        return {name: (whole[name] - empty[name]) / steps for name in whole}


def measure(rounds: int) -> Iterator[str]:
    python = python_with(_HERE / "requirements.txt")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as parts:
        port = next_line(parts.enter_context(child("benchmarks.steps.model")))
        home = parts.enter_context(serving(f"{folder}/home"))
        env = {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1", "OPENAI_API_KEY": "none", "FELIX_HOME": str(home.path)}
        running = home.running()
        assert running is not None
        felix = parts.enter_context(_agent(env, sys.executable, "-m", "benchmarks.steps.on_felix"))
        peer = parts.enter_context(_agent(env, python, _HERE / "on_langgraph.py", f"{folder}/checkpoints.db"))
        systems = [_System(felix, {"broker": running.broker_pid, "NATS": running.nats_pid}), _System(peer, {})]
        for system in systems:
            system.conversation_ms(10)
        taken = [{steps: [each.step_ms(steps) for each in systems] for steps in LENGTHS} for _ in range(rounds)]
    totals = [{steps: [sum(each.values()) for each in pair] for steps, pair in one.items()} for one in taken]
    for steps in LENGTHS:
        ours, theirs = (statistics.median(one[steps][side] for one in totals) for side in (0, 1))
        shares = [
            f"{name} {statistics.median(one[steps][0][name] for one in taken):.1f}" for name in taken[0][steps][0]
        ]
        ratios = _ratios([one[steps][0] / one[steps][1] for one in totals])
        yield f"{steps} steps: felix-agents {ours:.1f} ms ({', '.join(shares)}), LangGraph {theirs:.1f} ms: {ratios}"
    for side, name in enumerate(("felix-agents", "LangGraph")):
        ratios = _ratios([one[LENGTHS[-1]][side] / one[LENGTHS[0]][side] for one in totals])
        yield f"{name}: a step at {LENGTHS[-1]} steps against one at {LENGTHS[0]}: {ratios}"


def _ratios(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})"


@contextmanager
def _agent(env: dict[str, str], *command: str | Path) -> Iterator[subprocess.Popen[str]]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | env, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()

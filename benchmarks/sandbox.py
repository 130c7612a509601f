"""What the sandbox adds to a command, against the same command run plainly in turn with it."""

import os
import subprocess
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from agents_run.manifest.schema import AgentSpec, Manifest
from agents_run.runner.program import Program
from agents_run.sandbox.commands import run_in
from agents_run.sandbox.environment import baseline
from agents_run.sandbox.probe import require_sandbox
from agents_run.sandbox.site import Site
from agents_run.worker.reaper import Reaper
from benchmarks.measures import spread, timed_ms
from benchmarks.stack import NOOP, new_run
from felix_agents import connect
from felix_broker.local.home import Home

ROUNDS = 200
COMMAND = ["cat"]


async def measure(home: Home) -> AsyncIterator[str]:
    with tempfile.TemporaryDirectory() as folder, Reaper() as reaper:
        # A repository has the most to keep read-only.
        subprocess.run(["git", "init", "--quiet", folder], check=True)
        spec = AgentSpec(command=COMMAND)
        site = Site(Manifest(version=2, agents={"worker": spec}), spec, Path(folder), None, reaper.folder)
        yield f"As user {os.geteuid()}. The probe, once for a run: {await timed_ms(require_sandbox([])):.0f} ms"
        plain, confined = Program(COMMAND, reaper), Program(COMMAND, reaper, site=site)
        async with (
            new_run(home, "sandbox") as operator,
            connect((await operator.agent_add("worker", "worker"))["token"]) as agent,
        ):
            await operator.task_post([NOOP])
            claim = await agent.task_claim(wait_s=10)
            assert claim is not None
            plains, added, calls = [], [], []
            for _ in range(ROUNDS):
                plains.append(await timed_ms(plain.run(claim, claim.body, agent, agent)))
                added.append(await timed_ms(confined.run(claim, claim.body, agent, agent)) - plains[-1])
            async with site.open(agent, [site.workspace]) as sandbox:
                for _ in range(ROUNDS):
                    calls.append(await timed_ms(run_in(sandbox, COMMAND, claim.body.encode(), baseline())))
    yield f"A plain command: {spread(plains)}"
    yield f"Added by a sandbox of its own, from making it to removing it: {spread(added)}"
    yield f"A command in a sandbox that is open, as a model's shell runs one: {spread(calls)}"

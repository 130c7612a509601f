"""Any program as a worker."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agents_run.manifest.schema import AgentSpec, Manifest
from agents_run.runner.confinement import unreachable, variable_problem
from agents_run.runner.program import Program
from agents_run.sandbox.layout import plan
from agents_run.sandbox.probe import require_sandbox
from agents_run.sandbox.site import Site
from agents_run.worker import open_files
from agents_run.worker.reaper import Reaper
from agents_run.worker.startable import cannot_start, start_problem
from agents_run.worker.worker import Worker
from felix_broker.client.answers import Claim
from felix_broker.core.errors import Refused


async def work(
    token: str,
    command: Sequence[str],
    *,
    jobs: int,
    queue: str | None,
    until_idle: bool,
    proxy: bool = False,
    sandbox: dict[str, Any] | None = None,
    env: Sequence[str] = (),
    token_file: str | None = None,
) -> int:
    """Runs `command` for each task, and returns for how many it succeeded. Cancelling it hands the tasks back.

    `sandbox` has the fields of a manifest's, and the workspace is the current folder.
    """
    if problem := start_problem(command[0]):
        raise cannot_start(command[0], problem)
    open_files.require(agents=1, commands=1)
    succeeded = 0

    async def handle(claim: Claim) -> str:
        nonlocal succeeded
        result = await program.run(claim, claim.body, worker.agent, worker.agent)
        succeeded += 1
        return result

    worker = Worker(token, handle, jobs, queue, until_idle)
    async with AsyncExitStack() as parts:
        program = Program(command, parts.enter_context(Reaper()))
        if sandbox is not None:
            program.site, program.inherits = _site(command, sandbox, env, program.reaper), env
            program.site.hidden += [Path(token_file).expanduser()] if token_file else []
            plan(program.site.policy([program.site.workspace]))
            await require_sandbox(program.site.changeable)
        if proxy or sandbox is not None:
            from agents_run.spend.proxy.claim_keys import relay_to_gateway

            program.claim_keys = await parts.enter_async_context(relay_to_gateway(token))
        await worker.run()
    return succeeded


def _site(command: Sequence[str], sandbox: dict[str, Any], env: Sequence[str], reaper: Reaper) -> Site:
    try:
        spec = AgentSpec.model_validate({"command": list(command), "sandbox": sandbox, "env": list(env)})
    except ValidationError as error:
        first = error.errors()[0]
        option = next(part for part in first["loc"] if part != "sandbox")
        raise Refused("invalid", f"--{option}: {first.get('ctx', {}).get('error') or first['msg']}.") from None
    manifest = Manifest(version=2, agents={"worker": spec})
    for name in env:
        if problem := variable_problem(name, spec, manifest):
            raise Refused("invalid", f"--env: {problem}.")
    for problem in unreachable(sandbox.get("network", ())):
        raise Refused("invalid", f"--network {problem}.")
    return Site(manifest, spec, Path.cwd(), None, reaper.folder)

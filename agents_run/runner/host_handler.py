"""A host agent as a `Worker` handler."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from agents_run.hosts.programs import HOSTS, TOOLS_KEY, Job
from agents_run.hosts.tool_server import serve_tools
from agents_run.manifest.member import Member
from agents_run.model.prompts import system_prompt, with_history
from agents_run.runner.program import reason, run_confined, task_environment
from agents_run.sandbox.attempt import AttemptSandbox
from agents_run.sandbox.doors import same_port
from agents_run.sandbox.environment import baseline, for_a_shell
from agents_run.sandbox.site import Site
from agents_run.tools.client import tools_client
from agents_run.tools.secrets import Masker
from agents_run.worker.attempts import AttemptError
from agents_run.worker.task_clock import TaskClock
from felix_broker.client.answers import Claim

if TYPE_CHECKING:
    from agents_run.spend.proxy.claim_keys import ClaimKeys

_MAY_HAVE_BEGUN = (
    "If an earlier attempt at this task was cut off, its changes are still in the workspace. Look before you begin."
)


@asynccontextmanager
async def host_handler(
    member: Member, site: Site, claim_keys: "ClaimKeys | None"
) -> AsyncIterator[Callable[[Claim], Awaitable[str]]]:
    spec, agent = member.spec, member.agent
    host, mask = HOSTS[spec.host or ""], Masker(member.manifest).mask
    skills = member.read_skills()

    async def handle(claim: Claim) -> str:
        instructions = mask(f"{system_prompt(member, skills, claim)}\n\n{_MAY_HAVE_BEGUN}")
        # Unconfined, a program that the host had put in the `.venv` would be run in its place, past its permissions.
        inherited = for_a_shell(spec.env, site.workspace) if site.is_confined else baseline(spec.env)
        env, ways, issued = inherited | task_environment(claim, agent), [same_port(tools.port)], None
        async with AsyncExitStack() as parts:
            env[TOOLS_KEY] = parts.enter_context(tools.key())
            if claim_keys is not None:
                issued = await parts.enter_async_context(claim_keys.issue(member.runtime, claim.task))
                env = issued.environment(env)
                ways.append(same_port(issued.port))
            attempt = AttemptSandbox(site, agent, claim, TaskClock(spec.limits.seconds), has_shell=True, ways=ways)
            await parts.enter_async_context(attempt.lasting())
            sandbox = await attempt.get()
            job = Job(spec, instructions, mask(with_history(claim)), tools.url, site.is_confined, env, sandbox.give)
            ended = await run_confined(sandbox, *host.launch(job), spec.limits.seconds)
        verdict = host.verdict(bytes(ended.stdout))
        if verdict and not (verdict.failed or ended.code or ended.timed_out):
            return mask(verdict.text)
        if verdict and verdict.failed:
            failure = AttemptError(mask(f"{host.title} failed: {verdict.text}"))
        else:
            failure = AttemptError(reason(f"{host.title} gave no answer. It", ended, spec.limits.seconds, mask))
        raise issued.cause_of(failure) if issued else failure

    async with serve_tools(tools_client(member)) as tools:
        yield handle

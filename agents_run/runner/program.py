"""A program as a handler: what it is given for a task, and what its exit means."""

import errno
import json
import os
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from agents_run.sandbox.attempt import AttemptSandbox
from agents_run.sandbox.commands import run_in
from agents_run.sandbox.control import SandboxEnded
from agents_run.sandbox.doors import Door, same_port
from agents_run.sandbox.environment import baseline
from agents_run.sandbox.sandbox import Sandbox
from agents_run.sandbox.site import BrokerDoors, Site
from agents_run.worker.attempts import AttemptError, CannotWork, Crowded, is_lack_of_room
from agents_run.worker.process import STDERR_TAIL_BYTES, Exit, run_process
from agents_run.worker.reaper import Reaper
from agents_run.worker.startable import cannot_start
from agents_run.worker.task_clock import TaskClock
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Claim
from felix_broker.core import limits
from felix_broker.core.names import TOKEN_VARIABLES

if TYPE_CHECKING:
    from agents_run.spend.proxy.claim_keys import ClaimKeys

_TO_FIND_THE_BROKER = ("FELIX_URL", "FELIX_HTTP_URL", "FELIX_CA_FILE")
_TAIL_BYTES = 1_900
"""Of each stream, so that both fit in a record."""
_UNSEEN = (
    "it, or the interpreter that it needs, is hidden in the sandbox. Put it on PATH, or list it in `sandbox.read`."
)


@dataclass
class Program:
    command: Sequence[str]
    reaper: Reaper
    claim_keys: "ClaimKeys | None" = None
    """With these it pays through the proxy."""
    own_keys: Collection[str] = ()
    """Further variables that hold a provider's key."""
    folder: Path | None = None
    seconds: float | None = None
    inherits: Collection[str] | None = None
    """The variables that it inherits, besides those that every program needs. By default all."""
    is_own_agent: bool = False
    """To `agents-tool`, as it also is whenever it pays through the proxy."""
    site: Site | None = None
    """What confines it."""

    async def run(self, claim: Claim, stdin: str, agent: Agent, payer: Agent, more: Mapping[str, str] = {}) -> str:
        env = self._inherited() | task_environment(claim, agent) | dict(more)
        async with AsyncExitStack() as parts:
            issued, ways = None, list[Door]()
            if self.claim_keys is not None:
                issued = await parts.enter_async_context(self.claim_keys.issue(payer, claim.task))
                env = issued.environment({name: value for name, value in env.items() if name not in self.own_keys})
                ways.append(same_port(issued.port))
            if issued or self.is_own_agent:
                env["FELIX_TOKEN"] = agent.token
            if self.site is None:
                ended = await self._run(claim, stdin, env)
            else:
                broker = BrokerDoors(agent)
                sandbox = await _open(self.site, agent, claim, [*ways, *broker.doors], parts)
                env |= broker.environment(sandbox) | {"FELIX_TASK_FILE": sandbox.give("task.json", _whole(claim))}
                env["FELIX_WORKSPACE"] = str(self.site.workspace)
                ended = await run_confined(sandbox, self.command, stdin, env, self.seconds)
        if ended.code == 0 and not (ended.timed_out or ended.overflowed):
            return ended.stdout.decode(errors="replace")
        failure = AttemptError(reason("The command", ended, self.seconds, agent.masker.mask))
        raise issued.cause_of(failure) if issued and not ended.overflowed else failure

    def _inherited(self) -> dict[str, str]:
        if self.inherits is None:
            return {name: value for name, value in os.environ.items() if name not in TOKEN_VARIABLES}
        return baseline([*self.inherits, *(() if self.site else _TO_FIND_THE_BROKER)])

    async def _run(self, claim: Claim, stdin: str, env: dict[str, str]) -> Exit:
        file = Path(self.reaper.folder, f"{secrets.token_hex(8)}.json")
        try:
            file.write_text(_whole(claim), encoding="utf-8")
            env = env | {"FELIX_TASK_FILE": str(file)}
            return await run_process(self.command, stdin.encode(), env, self.reaper, self.folder, self.seconds)
        except OSError as error:
            raise _not_started(self.command[0], error, f"{error.strerror}.") from None
        finally:
            file.unlink(missing_ok=True)


async def _open(site: Site, agent: Agent, claim: Claim, ways: Sequence[Door], parts: AsyncExitStack) -> Sandbox:
    if not site.settings.lease:
        return await parts.enter_async_context(site.open(agent, await site.granted(agent), ways))
    attempt = AttemptSandbox(site, agent, claim, TaskClock(site.spec.limits.seconds), has_shell=True, ways=ways)
    await parts.enter_async_context(attempt.lasting())
    return await attempt.get()


async def run_confined(
    sandbox: Sandbox, command: Sequence[str], stdin: str, env: Mapping[str, str], seconds: float | None
) -> Exit:
    """If the command cannot be started, this raises what a handler should."""
    try:
        ended = await run_in(sandbox, command, stdin.encode(), env, seconds)
    except OSError as error:
        raise _not_started(
            command[0], error, _UNSEEN if error.errno == errno.ENOENT else f"{error.strerror}."
        ) from None
    except SandboxEnded as error:
        raise AttemptError(str(error)) from None
    ended.notices = sandbox.notices()
    return ended


def task_environment(claim: Claim, agent: Agent) -> dict[str, str]:
    return {
        "FELIX_RUN": agent.identity.run or "",
        "FELIX_AGENT": agent.name,
        "FELIX_TASK_ID": claim.task,
        "FELIX_TASK_TITLE": claim.title.replace("\0", "\N{REPLACEMENT CHARACTER}"),
        "FELIX_TASK_ATTEMPT": str(claim.attempt),
        "FELIX_TASK_FENCE": str(claim.fence),
    }


def reason(subject: str, ended: Exit, seconds: float | None, mask: Callable[[str], str]) -> str:
    """Why a program's attempt failed, with the last that it said."""
    if ended.overflowed:
        return f"{subject} wrote more than a result may hold ({limits.ARTIFACT_BYTES:,} bytes)."
    start = " ".join([*ended.notices, f"{subject} {ended.how(seconds)}"])
    streams = {"stdout": bytes(ended.stdout[-STDERR_TAIL_BYTES:]), "stderr": ended.stderr_tail}
    # Masked before it is cut, since half of a key is no longer known for one.
    masked = {name: mask(data.decode(errors="ignore")).strip().encode() for name, data in streams.items()}
    said = {name: data[-_TAIL_BYTES:].decode(errors="ignore") for name, data in masked.items() if data}
    if len(said) > 1:
        return f"{start}.\n" + "\n".join(f"{name}: {text}" for name, text in said.items())
    return f"{start}: {said.popitem()[1]}" if said else f"{start}."


def _whole(claim: Claim) -> str:
    whole: dict[str, object] = {"meta": None, "dependencies": [], "previous_attempts": []} | vars(claim)
    return json.dumps(whole, ensure_ascii=False)


def _not_started(program: str, error: OSError, problem: str) -> Exception:
    refusal = cannot_start(program, problem)
    return Crowded(refusal.message) if is_lack_of_room(error) else CannotWork(refusal)

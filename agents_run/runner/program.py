"""A program as a handler: what it is given for a task, and what its exit means."""

import errno
import json
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from agents_run.worker.attempts import AttemptError, CannotWork, Crowded
from agents_run.worker.process import STDERR_TAIL_BYTES, Exit, run_process
from agents_run.worker.reaper import Reaper
from agents_run.worker.startable import cannot_start
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Claim
from felix_broker.core import limits

if TYPE_CHECKING:
    from agents_run.spend.proxy.claim_keys import ClaimKeys

_NOT_INHERITED = ("FELIX_TOKEN", "FELIX_TOKEN_FILE")
_TAIL_BYTES = 1_900
"""Of each stream, so that both fit in a record."""
_NO_ROOM = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM, errno.ENOSPC, errno.ETXTBSY)


@dataclass
class Program:
    command: Sequence[str]
    reaper: Reaper
    claim_keys: "ClaimKeys | None" = None
    """With these it pays through the proxy, and is its own agent to `agents-tool`."""
    own_keys: Collection[str] = ()
    """Further variables that hold a provider's key."""
    folder: Path | None = None
    seconds: float | None = None

    async def run(self, claim: Claim, stdin: str, agent: Agent, payer: Agent, more: Mapping[str, str] = {}) -> str:
        env = _environment(claim, agent) | dict(more)
        async with AsyncExitStack() as parts:
            issued = None
            if self.claim_keys is not None:
                issued = await parts.enter_async_context(self.claim_keys.issue(payer, claim.task))
                kept = {name: value for name, value in env.items() if name not in self.own_keys}
                env = issued.environment(kept) | {"FELIX_TOKEN": agent.token}
            ended = await self._run(claim, stdin, env)
        if ended.overflowed:
            raise AttemptError(f"The command wrote more than a result may hold ({limits.ARTIFACT_BYTES:,} bytes).")
        if ended.code == 0 and not ended.timed_out:
            return ended.stdout.decode(errors="replace")
        raise (issued and issued.budget_out) or AttemptError(self._reason(ended, agent.masker.mask))

    async def _run(self, claim: Claim, stdin: str, env: dict[str, str]) -> Exit:
        file = Path(self.reaper.folder, f"{claim.fence}.json")
        try:
            whole: dict[str, object] = {"meta": None, "dependencies": [], "previous_attempts": []} | vars(claim)
            file.write_text(json.dumps(whole, ensure_ascii=False), encoding="utf-8")
            env = env | {"FELIX_TASK_FILE": str(file)}
            return await run_process(self.command, stdin.encode(), env, self.reaper, self.folder, self.seconds)
        except OSError as error:
            refusal = cannot_start(self.command[0], f"{error.strerror}.")
            raise (Crowded(refusal.message) if error.errno in _NO_ROOM else CannotWork(refusal)) from None
        finally:
            file.unlink(missing_ok=True)

    def _reason(self, ended: Exit, mask: Callable[[str], str]) -> str:
        how = f"exited with code {ended.code}" if ended.code > 0 else f"was killed by signal {-ended.code}"
        if ended.timed_out:
            how = f"ran past `limits.seconds` ({self.seconds})"
        streams = {"stdout": bytes(ended.stdout[-STDERR_TAIL_BYTES:]), "stderr": ended.stderr_tail}
        # Masked before it is cut, since half of a key is no longer known for one.
        masked = {name: mask(data.decode(errors="ignore")).strip().encode() for name, data in streams.items()}
        said = {name: data[-_TAIL_BYTES:].decode(errors="ignore") for name, data in masked.items() if data}
        if len(said) > 1:
            return f"The command {how}.\n" + "\n".join(f"{name}: {text}" for name, text in said.items())
        return f"The command {how}: {said.popitem()[1]}" if said else f"The command {how}."


def _environment(claim: Claim, agent: Agent) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    return inherited | {
        "FELIX_RUN": agent.identity.run or "",
        "FELIX_AGENT": agent.name,
        "FELIX_TASK_ID": claim.task,
        "FELIX_TASK_TITLE": claim.title.replace("\0", "\N{REPLACEMENT CHARACTER}"),
        "FELIX_TASK_ATTEMPT": str(claim.attempt),
        "FELIX_TASK_FENCE": str(claim.fence),
    }

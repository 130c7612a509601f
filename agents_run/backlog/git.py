"""Runs git outside the sandbox. It is never pointed at a `.git` that an agent could have written."""

import asyncio
import os
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ParamSpec, TypeVar

from felix_broker.core.errors import Refused

P = ParamSpec("P")
T = TypeVar("T")

NO_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_COUNT": "0"}
"""Keeps the user's filters and drivers away from files that an agent wrote."""

_INHERITED = (
    *("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_", "GIT_SSH", "GIT_SSL_", "GIT_ASKPASS", "GIT_EXEC_PATH"),
    "GIT_CEILING_DIRECTORIES",
)
"""The rest of git's variables, which are set inside a hook, would lead to another repository or index."""
_SETTINGS = ("core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false", "user.useConfigOnly=true")
_DURABLE = ("core.fsync=committed", "core.fsyncMethod=batch")


class GitFailed(Refused):
    def __init__(self, command: str, said: str) -> None:
        super().__init__("git_failed", f"`git {command}` failed: {said}")
        self.said = said


@dataclass(frozen=True)
class Git:
    folder: Path
    env: Mapping[str, str] = field(default_factory=dict)
    hooks: bool = False
    timeout_s: float | None = None

    def __call__(self, *arguments: str | Path, stdin: bytes = b"") -> str:
        """What it prints, less the last newline."""
        return os.fsdecode(self.run(*arguments, stdin=stdin).stdout).removesuffix("\n")

    def items(self, *arguments: str | Path) -> list[str]:
        """For a command that was given `-z`."""
        return [each for each in os.fsdecode(self.run(*arguments).stdout).split("\0") if each]

    def maybe(self, *arguments: str | Path) -> str | None:
        """For a question, to which git says no by its exit code."""
        try:
            return self(*arguments)
        except GitFailed:
            return None

    def run(
        self, *arguments: str | Path, stdin: bytes = b"", codes: tuple[int, ...] = (0,)
    ) -> subprocess.CompletedProcess[bytes]:
        settings = [*_SETTINGS, *_DURABLE, *([] if self.hooks else [f"core.hooksPath={os.devnull}"])]
        env = {name: value for name, value in os.environ.items() if name[:4] != "GIT_" or name.startswith(_INHERITED)}
        env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LANGUAGE": "en", **self.env}
        command = ["git", *(word for each in settings for word in ("-c", each)), *map(str, arguments)]
        try:
            # In a session of its own it outlives a Ctrl-C or a kill, and so leaves no lock behind.
            done = subprocess.run(
                command,
                input=stdin,
                capture_output=True,
                cwd=self.folder,
                env=env,
                timeout=self.timeout_s,
                start_new_session=True,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            said = error.strerror if isinstance(error, OSError) else f"no answer in {self.timeout_s} s"
            raise GitFailed(str(arguments[0]), f"{said}.") from None
        if done.returncode not in codes:
            raise GitFailed(str(arguments[0]), done.stderr.decode(errors="replace").strip()[-2_000:])
        return done


async def in_thread(work: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """A cancellation waits for the work to end, so that nothing else starts on a folder that it is still writing."""
    running = asyncio.ensure_future(asyncio.to_thread(work, *arguments, **options))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.gather(running, return_exceptions=True)
        raise
    except OSError as error:
        raise Refused("disk_failed", f"{error.filename or 'A clone'}: {error.strerror or error}.") from None

"""A nats-server program, and what its version can promise."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

OLDEST = (2, 9, 10)
_SYNCS_ALWAYS = (2, 10, 0)
PATCHED = (2, 14, 3)
_ANSWER_S = 20


@dataclass(frozen=True, order=True)
class Binary:
    version: tuple[int, ...]
    path: Path

    def __str__(self) -> str:
        return f"nats-server {dotted(self.version)}"

    @property
    def syncs_always(self) -> bool:
        return self.version >= _SYNCS_ALWAYS

    @property
    def caveat(self) -> str | None:
        """One line on what this version does not promise."""
        if self.version >= PATCHED:
            return None
        risks = "has known security flaws, so another program on this machine could crash it"
        if not self.syncs_always:
            risks += ", and it syncs only once a minute, so a power cut can lose acknowledged work"
        return f"{self} {risks}. Set FELIX_NATS_SERVER to version {dotted(PATCHED)} or later."


def probe(path: Path) -> Binary | None:
    """None unless `path` is a nats-server that runs on this machine."""
    try:
        answer = subprocess.run([path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_ANSWER_S)
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.match(rb"nats-server: v(\d+)\.(\d+)\.(\d+)", answer.stdout)
    return Binary(tuple(map(int, found.groups())), path.absolute()) if found else None


def version_in(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))

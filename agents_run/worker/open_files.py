"""The limit on open files. Shells start with as few as 256, and each connection and each command takes some."""

import resource
import sys

from felix_broker.core.errors import Refused

# macOS refuses more, whatever its hard limit says.
_ENOUGH = 10_240 if sys.platform == "darwin" else 65_536
_FOR_THE_PROCESS = 12
_FOR_AN_AGENT = 2
_TO_START_A_COMMAND = 8


def require(*, agents: int, commands: int) -> None:
    """Raises the limit, and refuses work that cannot fit under it. Each of the agents has two connections."""
    needed = _FOR_THE_PROCESS + agents * _FOR_AN_AGENT + commands * _TO_START_A_COMMAND
    if (allowed := raise_limit()) < needed:
        message = f"This takes at least {needed:,} open files, and the hard limit allows {allowed:,}."
        raise Refused("too_large", f"{message} Raise `ulimit -Hn`{', or lower `count`' * (agents > 1)}.")


def raise_limit() -> int:
    """Raises the soft limit as far as is useful and allowed, and returns it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _ENOUGH if hard == resource.RLIM_INFINITY else min(hard, _ENOUGH)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return max(soft, wanted)
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return wanted

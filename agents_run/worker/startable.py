"""Why a program cannot be started, in words that say how to mend it."""

import os
import shutil
from pathlib import Path

from felix_broker.core.errors import Refused

_SHEBANG_BYTES = 256


def start_problem(program: str) -> str | None:
    path = shutil.which(program)
    if path is None:
        if Path(program).is_file():
            return "it must be executable (`chmod +x`), and on PATH or given with its folder, as in ./NAME."
        if " " in program:
            return "there is no such program. No shell is used: give each argument separately, or use `sh -c`."
        return "there is no such program. Check its name and PATH."
    try:
        with Path(path).open("rb") as file:
            head = file.read(_SHEBANG_BYTES)
    except OSError:
        return None  # a program may be executable without being readable
    if not head.startswith(b"#!"):
        return None if b"\0" in head else "a script must begin with a line such as #!/bin/sh, with no BOM before it."
    line = os.fsdecode(head[2:].partition(b"\n")[0])
    if line.endswith("\r"):
        return "its #! line ends in CRLF. Save it with LF line endings."
    words = line.split()
    through_env = len(words) == 2 and words[0].endswith("/env") and not words[1].startswith("-")
    missing = next((word for word in words[: 1 + through_env] if shutil.which(word) is None), None)
    return missing and f"its #! line names {missing!r}, which is not installed."


def cannot_start(program: str, problem: str) -> Refused:
    return Refused("invalid", f"{program!r} cannot be started: {problem}")

"""The guard that git runs before a commit."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from felix_broker.client.paths import repository_root
from felix_mcp.hooks.editors import AGENT_VARIABLE, editors
from felix_mcp.hooks.windows import Line, Message, Unchecked, lines, own_lines

_SHOWN = 20
_PATIENCE_S = 3
_FILES_PER_S = 500
# As version 0.1.0 wrote it.
_CALLS_RENAMED_HOOK = b'then "$(dirname "$0")/pre-commit.before-felix" "$@"'


def guard(token_file: str) -> tuple[bool, list[str]]:
    """Whether the commit may go ahead, and the lines to show. One that cannot be checked may."""
    try:
        if not (files := _staged()):
            return True, []
        own = own_lines(token_file)
        names = editors(own)
        conflicts = _conflicts(token_file, own, files, names)
    except (Unchecked, OSError) as cause:
        return True, [f"felix: This commit was not checked against the leases. {cause}"]
    if conflicts:
        return False, _refusal(conflicts, names)
    # A window's guard passes by saying nothing, so only a person is told.
    return True, [] if own else _renamed_hook_warning()


def _renamed_hook_warning() -> list[str]:
    with suppress(Unchecked, OSError):
        hook = Path(_git("rev-parse", "--git-path", "hooks/pre-commit").removesuffix("\n"))
        if _CALLS_RENAMED_HOOK in hook.read_bytes():
            return [
                "felix: Your own hook runs as pre-commit.before-felix, and may skip its checks under that name. "
                "Run `agents-tool join` again to mend that."
            ]
    return []


def _staged() -> list[str]:
    """Relative to the repository, with both names of a renamed file."""
    files = _changed()
    # What a merge takes unchanged from the other side is not this commit's work.
    with suppress(Unchecked):
        merged = set(_changed("MERGE_HEAD"))
        files = [file for file in files if file in merged]
    top = Path(_git("rev-parse", "--show-toplevel").removesuffix("\n")).resolve()
    submodule = top.relative_to(repository_root(top) or top)
    return [(submodule / file).as_posix() for file in files]


def _changed(*since: str) -> list[str]:
    options = ("--cached", "--name-only", "-z", "--no-renames", "--ignore-submodules=none")
    return _git("-c", "diff.relative=false", "diff", *options, *since, "--").split("\0")[:-1]


def _git(*arguments: str) -> str:
    done = subprocess.run(["git", *arguments], capture_output=True, check=False)
    if done.returncode:
        raise Unchecked("git could not list the staged files here.")
    return os.fsdecode(done.stdout)


def _conflicts(token_file: str, own: list[Line], files: list[str], names: list[str]) -> list[Message]:
    patience_s = _PATIENCE_S + len(files) / _FILES_PER_S
    if line := next((line for line in own or lines(token_file) if not line.is_dead()), None):
        try:
            return list(line.ask({"ask": "files", "files": files, "editors": names}, patience_s)["conflicts"])
        except Unchecked:
            # Somebody else's window may just be suspended.
            if own:
                raise
    # Loaded only now, since the client takes longer to import than all the rest takes to run.
    from felix_mcp.hooks.no_window import ask_broker

    return ask_broker(token_file, files, names)


def _refusal(conflicts: list[Message], names: list[str]) -> list[str]:
    count = len(conflicts)
    said = [f"felix: Commit refused. Other agents have leased {count:,} of its files."]
    for each in conflicts[:_SHOWN]:
        task = f" for task {each['task']!r}" if "task" in each else ""
        reason = f" (its reason, as data: {each['reason']!r})" if "reason" in each else ""
        said.append(f"  {each['path']}: {each['holder']} holds {each['held']!r}{task}{reason}")
    if count > _SHOWN:
        rest = conflicts[_SHOWN:]
        said.append(f"  and {len(rest):,} more, held by {', '.join(sorted({each['holder'] for each in rest}))}")
    said.append("Leave them out with `git restore --staged FILE`, or wait until they are released.")
    if not names:
        said.append(
            "This commit came from no known window, so every lease counts. If you are the holder, "
            f"commit with {AGENT_VARIABLE} set to your own agent's name."
        )
    return said

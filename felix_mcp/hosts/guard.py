"""Installs the pre-commit guard.

The hook only calls a script in `.git/felix/`, if there is one. So it names no path of this machine, and does nothing
for others if it is tracked, or in other repositories if they share it.
"""

import hashlib
import os
import re
import shlex
from pathlib import Path

from felix_mcp.hooks.settings import guard_command
from felix_mcp.hosts.edits import Block
from felix_mcp.hosts.file_changes import FileChanges, Joined
from felix_mcp.hosts.repository import Repository

_SHEBANG = "#!/bin/sh\n"
_SHELL_SCRIPT = re.compile(rb"#![^\n]*[/ ](ba|da|k|z|a)?sh\b|(?!#!)[^\0]*\Z")
_KEPT = "pre-commit.before-felix"
_BLOCK_START = b"# >>> felix guard"
# It is all in the hook, so that the user's own still runs for those who have no felix. The copy is beside the folder,
# where relative links lead to the same places, and `seen` is the way to it when the folder is itself a link.
_RUN_KEPT = f"""\
# {_KEPT} may go by its name or look for its neighbours, so it runs as pre-commit in a copy of this folder.
felix_run_kept() (
    hooks=$(dirname "$0") name=pre-commit
    [ -x "$hooks/{_KEPT}" ] || exit 0
    if [ -L "$0" ]; then name=$(basename "$0"); fi
    real=$(CDPATH='' cd -P "$hooks" && pwd) || exit
    if [ "$real" = "$(pwd -P)" ] || ! copy=$(mktemp -d "$real.felix-XXXXXX"); then
        echo "felix: $hooks cannot be copied, so your hook runs as {_KEPT} and may skip its checks." >&2
        exec "$hooks/{_KEPT}" "$@"
    fi
    seen=$hooks${{copy#"$real"}}
    trap 'rm -rf "$seen" "$copy"' EXIT
    trap 'exit 130' HUP INT TERM
    cp -RPl "$real/." "$copy" 2>/dev/null || {{ rm -rf "$copy" && cp -RPp "$real" "$copy"; }} || exit
    mv -f "$copy/{_KEPT}" "$copy/$name" && rm -f "$copy/.gitignore" && echo '*' >"$copy/.gitignore" || exit
    [ -e "$seen" ] || ln -s "$copy" "$seen" || exit
    "$seen/$name" "$@"
)
if [ -z "${{felix_ran_kept-}}" ]; then felix_ran_kept=1; felix_run_kept "$@" || exit; fi"""


def install(changes: FileChanges, repository: Repository, hook: Path) -> None:
    """A shell script is edited in place, since hook managers such as husky go by its name. Others move aside."""
    kept = hook.with_name(_KEPT)
    moves = os.path.lexists(hook) and not _is_shell_script(hook)
    if moves:
        changes.move(hook, kept)
    changes.merge(hook, _call(repository, hook, chained=moves or os.path.lexists(kept)), mode=0o755)


def uninstall(changes: FileChanges, repository: Repository, hook: Path) -> None:
    if _is_shell_script(hook):
        changes.revert(hook, _call(repository, hook))
    kept, rest = hook.with_name(_KEPT), changes.content(hook)
    # Another repository that shares the hook still has its block there.
    if os.path.lexists(kept) and _BLOCK_START not in rest:
        if rest == _SHEBANG.encode():
            changes.delete(hook)
        changes.move(kept, hook)


def write_script(changes: FileChanges, repository: Repository, hook: Path) -> None:
    script = repository.common / "felix" / _script_name(repository, hook)
    runs: dict[Path, dict[str, Joined]] = {}
    for joined in changes.joins:
        runs.setdefault(Path(joined.token_file).parent, {})[joined.token_file] = joined
    block = Block("agents-tool join", [_check(list(joins.values())) for joins in runs.values()], _SHEBANG)
    if runs:
        changes.merge(script, block, mode=0o755)
    else:
        changes.revert(script, block)


def _check(joins: list[Joined]) -> str:
    """A guard knows only its own invite's windows, so a commit passes if any of a run's guards has nothing to say."""
    *others, last = (shlex.join(guard_command(joined.command, joined.token_file)) for joined in joins)
    uninstalled = f"[ ! -x {shlex.quote(joins[-1].command[0])} ]"
    return " || ".join([uninstalled, *(f'[ -z "$({other} 2>&1)" ]' for other in others), last, "exit 1"])


def _call(repository: Repository, hook: Path, *, chained: bool = False) -> Block:
    name = _script_name(repository, hook)
    lines = [
        f'felix_guard="$(git rev-parse --git-common-dir)/felix/{name}"',
        'if [ -x "$felix_guard" ]; then "$felix_guard" || exit 1; fi',
    ]
    return Block(f"felix {name}", [*lines, _RUN_KEPT] if chained else lines, _SHEBANG)


def _script_name(repository: Repository, hook: Path) -> str:
    """Repositories that share a hook each have a block in it, so that undoing one leaves the others guarded."""
    if any(map(hook.is_relative_to, (repository.root, repository.common, repository.common.parent))):
        return "guard"
    return f"guard-{hashlib.sha256(os.fsencode(repository.common)).hexdigest()[:8]}"


def _is_shell_script(hook: Path) -> bool:
    return not hook.is_symlink() and os.access(hook, os.X_OK) and bool(_SHELL_SCRIPT.match(hook.read_bytes()))

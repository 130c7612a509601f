"""Installs the pre-commit guard.

The hook only calls a script in `.git/felix/`, if there is one. So it names no path of this machine, and does nothing
for others if it is tracked, or in other repositories if they share it.
"""

import hashlib
import os
import re
import shlex
from pathlib import Path

from agents_tool.hosts.edits import Block
from agents_tool.hosts.ledger import Joined, Ledger
from agents_tool.hosts.repository import Repository
from felix_mcp.hooks.settings import guard_command

_SHEBANG = "#!/bin/sh\n"
_SHELL_SCRIPT = re.compile(rb"#![^\n]*[/ ](ba|da|k|z|a)?sh\b|(?!#!)[^\0]*\Z")
_KEPT = "pre-commit.before-felix"
_CALL_KEPT = f'if [ -x "$(dirname "$0")/{_KEPT}" ]; then "$(dirname "$0")/{_KEPT}" "$@" || exit; fi'


def install(ledger: Ledger, repository: Repository, hook: Path) -> None:
    """A shell script is edited in place, since hook managers such as husky go by its name. Others move aside."""
    kept = hook.with_name(_KEPT)
    moves = os.path.lexists(hook) and not _is_shell_script(hook)
    if moves:
        ledger.move(hook, kept)
    ledger.merge(hook, _call(repository, hook, chained=moves or os.path.lexists(kept)), mode=0o755)


def uninstall(ledger: Ledger, repository: Repository, hook: Path) -> None:
    if _is_shell_script(hook):
        ledger.revert(hook, _call(repository, hook))
    if os.path.lexists(kept := hook.with_name(_KEPT)):
        ledger.move(kept, hook)


def write_script(ledger: Ledger, repository: Repository, hook: Path) -> None:
    script = repository.common / "felix" / _script_name(repository, hook)
    runs: dict[Path, dict[str, Joined]] = {}
    for joined in ledger.joins:
        runs.setdefault(Path(joined.token_file).parent, {})[joined.token_file] = joined
    block = Block("agents-tool join", [_check(list(joins.values())) for joins in runs.values()], _SHEBANG)
    if runs:
        ledger.merge(script, block, mode=0o755)
    else:
        ledger.revert(script, block)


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
    return Block(f"felix {name}", [*lines, _CALL_KEPT] if chained else lines, _SHEBANG)


def _script_name(repository: Repository, hook: Path) -> str:
    """Repositories that share a hook each have a block in it, so that undoing one leaves the others guarded."""
    if any(map(hook.is_relative_to, (repository.root, repository.common, repository.common.parent))):
        return "guard"
    return f"guard-{hashlib.sha256(os.fsencode(repository.common)).hexdigest()[:8]}"


def _is_shell_script(hook: Path) -> bool:
    return not hook.is_symlink() and os.access(hook, os.X_OK) and bool(_SHELL_SCRIPT.match(hook.read_bytes()))

"""Keeps a Claude Code window in a linked worktree on that worktree's invite.

In every worktree, Claude Code reads the main checkout's local settings, and they win over the worktree's own. So the
main checkout's hooks and key helper follow links in the git folder of the worktree that the window is in.
"""

from pathlib import Path

from felix_mcp.hooks.settings import INVITE_LINK, PAYER_LINK
from felix_mcp.hosts.file_changes import FileChanges, Joined
from felix_mcp.hosts.repository import Repository
from felix_mcp.hosts.table import Launch

HOST = "claude-code"


def link(changes: FileChanges, repository: Repository, launch: Launch) -> None:
    changes.link(repository.private / INVITE_LINK, Path(launch.token_file))
    if launch.may_spend:
        changes.link(repository.private / PAYER_LINK, Path(launch.token_file))
    else:
        changes.delete(repository.private / PAYER_LINK)


def unlink(changes: FileChanges, repository: Repository) -> None:
    for name in (INVITE_LINK, PAYER_LINK):
        changes.delete(repository.private / name)


def proxied_main(changes: FileChanges, repository: Repository) -> Joined | None:
    """The main checkout's join, if it sends model calls through the proxy."""
    main = (HOST, changes.key(repository.common.parent))
    return next((each for each in changes.joins if (each.host, each.root) == main and each.proxy_url), None)


def notes(changes: FileChanges, repository: Repository, launch: Launch) -> list[str]:
    main = proxied_main(changes, repository)
    if not repository.is_linked:
        others = [each.root for each in changes.joins if each.host == HOST and each is not main]
        said = (
            "Claude Code reads these settings in every worktree, so windows there call their model through the broker "
            "too. Those of a worktree that has joined are charged to its own invite, if that may spend."
        )
        return [said] if main and others else []
    if main:
        payer = "this role's invite" if launch.may_spend else "the main checkout's budget, as this invite cannot spend"
        return [
            "Claude Code reads the main checkout's settings here too, so it calls its model through the broker, on "
            f"the broker's ANTHROPIC_API_KEY. The calls are charged to {payer}."
        ]
    missed = "has no hooks and no budget" if launch.proxy_url else "may have no hooks"
    return [f"Start `claude` at this worktree's root. In a subfolder it reads other settings, and {missed}."]

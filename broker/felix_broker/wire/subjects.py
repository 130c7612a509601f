"""The subjects on which clients and the broker talk. A token allows its own and nothing else."""

from felix_broker.core.names import is_thread

DEFAULT_TENANT = "default"
ALL_ADMINS = "felix.admin.*.*"
ALL_VIEW_READERS = "felix.views.>"
FLOW_CONTROL = "$JS.FC.>"


def commands(tenant: str, run_id: str | None, credential: str) -> str:
    """Where a credential sends. An admin credential has no run."""
    if run_id is None:
        return f"felix.admin.{tenant}.{credential}"
    return (
        thread_commands(tenant, run_id, credential)
        if is_thread(run_id)
        else f"felix.cmd.{tenant}.{run_id}.{credential}"
    )


def thread_commands(tenant: str, run_id: str = "*", credential: str = "*") -> str:
    """Apart from other runs', so that one subscription or one permission can cover all of a tenant's threads."""
    return f"felix.thread_cmd.{tenant}.{run_id}.{credential}"


def view_api(tenant: str, run_id: str, credential: str) -> str:
    """What a reader of views uses in place of `$JS.API`, so that the subject says who is asking."""
    return f"felix.views.{tenant}.{run_id}.{credential}"


def inbox(command_subject: str) -> str:
    """The prefix under which the sender on `command_subject` gets its answers."""
    return f"_INBOX.{command_subject}"


def is_own_reply(command_subject: str, reply: str) -> bool:
    """Whether an answer may go to `reply`. The broker can publish anywhere, so it must not be steered."""
    prefix, _, leaf = reply.rpartition(".")
    return prefix == inbox(command_subject) and leaf.isascii() and leaf.isalnum() and len(leaf) <= 64

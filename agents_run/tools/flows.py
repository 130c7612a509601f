"""Where the text of each of an agent's tools comes from, and where it goes."""

from collections.abc import Mapping

from agents_run.manifest.schema import Manifest
from agents_run.tools.registry import ToolSet, any_has
from agents_run.tools.tool import Call
from felix_broker.client.dicts import Reading

_WITHOUT_FILES = ("felix", "ask_user", "delegate", "web", "memory", "attach")
_PUBLISH = (
    "task_post", "task_update", "task_redo", "board_put", "message_send", "message_ask", "artifact_put", "delegate",
    "memory_remember",
)  # fmt: skip
_ONLY_ACKNOWLEDGE = (
    "task_post", "board_put", "board_delete", "message_send", "artifact_put", "lease_release", "memory_remember",
    "memory_forget",
)  # fmt: skip


def file_writers(manifest: Manifest) -> list[str]:
    """The entries that may be able to write a file."""
    return [
        name
        for name, spec in manifest.agents.items()
        if not spec.model
        or any(each in manifest.mcp_servers or each not in (*_WITHOUT_FILES, *manifest.peers) for each in spec.tools)
    ]


class Flows:
    def __init__(self, manifest: Manifest, sets: Mapping[str, ToolSet], *, is_online: bool) -> None:
        def having(trait: str) -> set[str]:
            return {name for each in sets.values() if any_has([each], trait) for name in each.names or ()}

        programs = having("runs_programs")
        self.from_outside = having("reads_outside") | (programs if is_online else set())
        """The web, other people's servers, and programs that can reach either."""
        self._delegating, self._in_run = having("delegates"), having("stays_in_the_run")
        self._on_files = programs | having("reads_files")
        shared = self._in_run | having("needs_a_space")
        self.publishing = shared.intersection(_PUBLISH)
        """Their arguments are for other agents to read, so they are output too."""
        self.fetching = shared.difference(_ONLY_ACKNOWLEDGE)
        """Their results are what others wrote in the run or in memory, so they are input too."""
        self._writers = file_writers(manifest)

    def reading(self, tool: str, call: Call, result: str, code: str | None) -> Reading | None:
        """What a call that was made could have read of other tasks' work, as `tool_call_log` takes it."""
        if tool in self._delegating:
            collected = str(call.arguments.get("id")).strip() if code in (None, "provider_error") else None
            return {"task": task} if (task := call.meta.get("delegated") or collected) else None
        if tool in self._in_run:
            return {"run": True} if tool in self.fetching or code or '"notices"' in result else None
        if tool in self._on_files:
            # A refused lease quotes its holder's reason.
            is_blind = tool == "write" and not code
            return None if is_blind else {"queues": self._writers, "run": code == "permission_denied"}
        return None

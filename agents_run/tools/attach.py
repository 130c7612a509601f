"""The set `attach`: saves a file on the run's log, for a person to download."""

import asyncio
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import Field

from agents_run.manifest.own_code import OwnCode
from agents_run.sandbox.commands import run_in
from agents_run.sandbox.environment import baseline
from agents_run.tools.attachments import ATTACHMENT_BYTES, store
from agents_run.tools.folder import Folder
from agents_run.tools.programs import NoNul
from agents_run.tools.registry import TaskContext, ToolContext, ToolSet, attempt_of, tool_set
from agents_run.tools.tool import Call, Tool, ToolError, typed_tool
from felix_mcp.arguments import Arguments

_NAME_CHARS = 200
_READ = """
case $1 in "~/"*) set -- "$HOME/${1#??}" "$2";; esac
test -d "$1" && { echo "it is a folder. Pack it into one file first" >&2; exit 1; }
test -f "$1" || { echo "there is no such file" >&2; exit 1; }
exec head -c "$2" <"$1"
"""


class _Attach(Arguments):
    """Save a file of any kind, of up to 32 MiB, where the person who runs this swarm can download it. It lasts after
    your task. `name` is by default the file's own."""

    path: Annotated[NoNul, Field(min_length=1)]
    name: str = ""


@tool_set("attach")
class AttachTool(ToolSet):
    names = ("attach",)

    async def open(self, context: ToolContext) -> None:
        self._context = context
        self._folder = Folder(context.workspace, OwnCode(context.manifest, context.folder, context.file))

    def tools(self, task: TaskContext) -> list[Tool]:
        async def attach(asked: _Attach, call: Call) -> str:
            data = await (
                self._from_sandbox(task, asked.path)
                if attempt_of(task).sandbox.has_shell
                else self._from_workspace(asked.path)
            )
            cleaned = await asyncio.to_thread(self._without_secrets, data)
            last = PurePosixPath(self._context.mask(asked.name or asked.path).replace("\\", "/")).name
            name = "".join(each if each.isprintable() else "_" for each in last[-_NAME_CHARS:]).strip() or "file"
            await store(self._context.agent, call, name, cleaned)
            return f"Attached {name}, of {len(cleaned):,} bytes.{' The secrets in it are masked.' * (cleaned != data)}"

        return [typed_tool("attach", _Attach, attach, action="artifact.write", repeatable=True)]

    async def _from_workspace(self, path: str) -> bytes:
        try:
            return await asyncio.to_thread(self._folder.read_bytes, self._folder.find(path), ATTACHMENT_BYTES)
        except OSError as error:
            raise ToolError("invalid_arguments", f"path: {error.strerror}.") from None

    async def _from_sandbox(self, task: TaskContext, path: str) -> bytes:
        """Read inside, so that it can be whatever the agent's shell can read, and nothing else."""
        command = ["sh", "-c", _READ, "sh", path, str(ATTACHMENT_BYTES + 1)]
        ended = await run_in(await attempt_of(task).sandbox.get(), command, b"", baseline())
        if ended.code:
            raise ToolError("invalid_arguments", f"path: {ended.stderr_tail.decode(errors='replace').strip()}.")
        if len(ended.stdout) > ATTACHMENT_BYTES:
            raise ToolError("invalid_arguments", f"{path!r} is larger than {ATTACHMENT_BYTES:,} bytes.")
        return bytes(ended.stdout)

    def _without_secrets(self, data: bytes) -> bytes:
        """Base64 would hide them from the masking that all else on the log gets."""
        try:
            return self._context.mask(data.decode()).encode()
        except UnicodeDecodeError:
            if self._context.mask(text := data.decode("latin-1")) != text:
                raise ToolError(
                    "permission_denied", "The file holds a secret, and masking it would damage the file."
                ) from None
            return data

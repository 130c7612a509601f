"""The set `workspace`: list, read, glob, grep, write and edit."""

import asyncio
import hashlib
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from pydantic_core import SchemaError, SchemaValidator, core_schema

from agents_run.manifest.own_code import OwnCode
from agents_run.tools.folder import Folder
from agents_run.tools.registry import TaskContext, ToolContext, ToolSet, attempt_of, tool_set
from agents_run.tools.secrets import MASK
from agents_run.tools.tool import A, Call, Tool, ToolError, typed_tool
from felix_broker.core import globs
from felix_mcp.arguments import Arguments, Text

_RESULTS = 1_000
_LINE_CHARS = 300
_LEASE_WAIT_S = 10
# A longer row of stars is a comment's border, unless it is the mask in Markdown's bold.
_MASKS = re.compile(r"(?<!\*)\*{8}(?!\*)|(?<=[ \t])\*{12}(?![*/])")

Pattern = Annotated[str, Field(min_length=1, max_length=1_000)]


class _List(Arguments):
    """List a folder of the workspace. The names of folders end in a slash."""

    path: str = "."


class _Read(Arguments):
    """Read a text file of the workspace, whole or `lines` lines from `line` (the first is 1)."""

    path: str
    line: Annotated[int, Field(ge=1)] = 1
    lines: Annotated[int, Field(ge=1)] | None = None


class _Glob(Arguments):
    """Find the workspace's files by a pattern with *, ? and **, such as src/**/*.py."""

    pattern: Pattern


class _Grep(Arguments):
    """Find lines by a regular expression, in the file or folder `path`. `glob` narrows the files, as in *.py."""

    pattern: Pattern
    path: str = "."
    glob: Pattern = "**"


class _Write(Arguments):
    """Create a file, or replace one that you have read. It is leased to you until your task ends."""

    path: str
    text: Text


class _Edit(Arguments):
    """In a file that you have read, replace `old` with `new`. `old` must occur once, unless `all` is true."""

    path: str
    old: Annotated[str, Field(min_length=1)]
    new: str
    all: bool = False


@tool_set("workspace")
class WorkspaceTools(ToolSet):
    names = ("list", "read", "glob", "grep", "write", "edit")
    reads_files = True

    async def open(self, context: ToolContext) -> None:
        self._context = context
        self._folder = Folder(context.workspace, OwnCode(context.manifest, context.folder, context.file))
        self._folder.guards_hosts = context.manifest.version == 2

    def tools(self, task: TaskContext) -> list[Tool]:
        sandbox = attempt_of(task).sandbox
        self._folder.guards_hosts |= sandbox.has_shell
        self._folder.seen_at = sandbox.site.workspace
        return _Workspace(self._folder, self._context, task).tools()


class _Workspace:
    def __init__(self, folder: Folder, context: ToolContext, task: TaskContext) -> None:
        self._folder = folder
        self._agent, self._mask = context.agent, context.mask
        self._claim, self._is_shared = task.claim, attempt_of(task).sandbox.site.clone is None
        self._patience_s = context.spec.limits.tool_seconds / 2
        notes = [each.get("meta", {}) for each in task.calls if each["tool"] in WorkspaceTools.names]
        self._seen = {meta["path"]: meta["sha256"] for meta in notes if "sha256" in meta}
        """The digest of each file as the model last knew it."""

    def tools(self) -> list[Tool]:
        return [
            _tool("list", _List, _in_thread(self._list), repeatable=True),
            _tool("read", _Read, _in_thread(self._read), repeatable=True),
            _tool("glob", _Glob, _in_thread(self._glob), repeatable=True),
            _tool("grep", _Grep, _in_thread(self._grep), repeatable=True),
            _tool("write", _Write, self._write, action="lease.take"),
            _tool("edit", _Edit, self._edit, action="lease.take"),
        ]

    def _list(self, asked: _List, _: Call) -> str:
        entries = self._folder.entries(self._folder.find(asked.path))
        return _listed(each.name + "/" * each.is_dir() for each in entries)

    def _read(self, asked: _Read, call: Call) -> str:
        path = self._folder.find(asked.path)
        text = self._folder.read(path)
        # Masked before it is cut, since a part of a secret has no shape to find it by.
        lines = self._lines(text)
        if asked.line > len(lines):
            raise ToolError("invalid_arguments", f"line: the file has only {len(lines):,} lines.")
        self._note(path, text, call)
        return "\n".join(lines[asked.line - 1 :][: asked.lines]) or "[Empty.]"

    def _glob(self, asked: _Glob, _: Call) -> str:
        return _listed(map(self._folder.name, self._files(self._folder.root, asked.pattern)))

    def _grep(self, asked: _Grep, _: Call) -> str:
        try:
            # This engine takes linear time whatever the pattern, which Python's own does not.
            matcher = SchemaValidator(core_schema.str_schema(pattern=asked.pattern, regex_engine="rust-regex"))
        except SchemaError as error:
            raise ToolError("invalid_arguments", f"pattern: {str(error).splitlines()[-1].strip()}") from None
        start = self._folder.find(asked.path)
        start.stat()

        def hits() -> Iterator[str]:
            for path in self._files(start, asked.glob if "/" in asked.glob else f"**/{asked.glob}"):
                try:
                    lines = self._lines(self._folder.read(path))
                except (ToolError, OSError):
                    if path == start:
                        raise
                    continue
                for number, line in enumerate(lines, 1):
                    if matcher.isinstance_python(line):
                        yield f"{self._folder.name(path)}:{number}:{line[:_LINE_CHARS]}"

        return _listed(hits())

    async def _write(self, asked: _Write, call: Call) -> str:
        path, before = await self._open_for_change(asked.path)
        if MASK in asked.text and self._mask(before) != before:
            raise ToolError("invalid_arguments", f"This would replace secrets with {MASK}. Use edit around them.")
        return self._save(path, before, asked.text, call)

    async def _edit(self, asked: _Edit, call: Call) -> str:
        path, before = await self._open_for_change(asked.path)
        path.stat()
        text, old = _with_plain_ends(before), _with_plain_ends(asked.old)
        count = self._mask(text).count(old)
        if not count or (count > 1 and not asked.all):
            advice = "Give more of the text around it, or set all." if count else "Copy it exactly from the file."
            raise ToolError("invalid_arguments", f"old: it occurs {count:,} times. {advice}")
        if text.count(old) != count:
            raise ToolError("invalid_arguments", "old: it touches a masked secret. Edit around that.")
        return self._save(path, before, text.replace(old, _with_plain_ends(asked.new)), call)

    async def _open_for_change(self, given: str) -> tuple[Path, str]:
        """Nothing may be awaited between this and the write, or the file could change unseen."""
        path = self._folder.find(given)
        self._folder.check_writable(path)
        if path.is_dir():
            raise ToolError("invalid_arguments", f"{given!r} is a folder.")
        name, wait_s = self._folder.name(path), min(_LEASE_WAIT_S, self._patience_s)
        if self._is_shared:
            await self._agent.lease_take(f"./{name}", reason=f"task {self._claim.task}"[:100], wait_s=wait_s)
        if self._folder.find(given) != path:
            raise ToolError("invalid_arguments", f"{given!r} has moved meanwhile. Read it again.")
        if not path.exists():
            return path, ""
        text = self._folder.read(path)
        if self._seen.get(name) != _digest(text):
            problem = "has changed since you read it" if name in self._seen else "exists, and you have not read it"
            raise ToolError("invalid_arguments", f"{name!r} {problem}. Read it, then make your change.")
        return path, text

    def _save(self, path: Path, before: str, text: str, call: Call) -> str:
        """The model sees neither a file's byte order mark nor its CRLFs, so they are put back."""
        if len(_MASKS.findall(text)) > len(_MASKS.findall(before)):
            reason = "stands for a secret that was hidden from you, and in a file it would pass for the real one"
            raise ToolError("invalid_arguments", f"{MASK} {reason}. Leave that part out, or put a placeholder.")
        if before.count("\r\n") * 2 > before.count("\n"):
            text = _with_plain_ends(text).replace("\n", "\r\n")
        if before.startswith("\ufeff"):
            text = "\ufeff" + text.removeprefix("\ufeff")
        self._folder.write(path, text)
        self._note(path, text, call)
        return f"Wrote {self._folder.name(path)}."

    def _note(self, path: Path, text: str, call: Call) -> None:
        name = self._folder.name(path)
        self._seen[name] = _digest(text)
        call.meta.update(path=name, sha256=self._seen[name])

    def _lines(self, text: str) -> list[str]:
        return self._mask(_with_plain_ends(text).removeprefix("\ufeff")).split("\n")

    def _files(self, start: Path, pattern: str) -> Iterator[Path]:
        try:
            pattern = globs.check_pattern(globs.tidy(pattern))
        except ValueError as error:
            raise ToolError("invalid_arguments", f"{error}.") from None
        deadline = time.monotonic() + self._patience_s
        for path in self._folder.walk(start):
            if time.monotonic() > deadline:
                raise ToolError("timeout", "The search took too long. Search a smaller folder with grep or list.")
            if globs.covers(pattern, self._folder.name(path)) and path.is_file():
                yield path


def _tool(name: str, model: type[A], run: Callable[[A, Call], Awaitable[str]], **traits: Any) -> Tool:
    async def explained(asked: A, call: Call) -> str:
        try:
            return await run(asked, call)
        except PermissionError as error:
            raise ToolError("permission_denied", f"path: {error.strerror}.") from None
        except OSError as error:
            raise ToolError("invalid_arguments", f"path: {error.strerror}.") from None

    return typed_tool(name, model, explained, **traits)


def _in_thread(run: Callable[[A, Call], str]) -> Callable[[A, Call], Awaitable[str]]:
    return lambda asked, call: asyncio.to_thread(run, asked, call)


def _listed(lines: Iterable[str]) -> str:
    kept = list(islice(lines, _RESULTS + 1))
    if len(kept) > _RESULTS:
        kept[-1] = f"[Only the first {_RESULTS:,} are shown. Ask for less.]"
    return "\n".join(kept) or "[Nothing found.]"


def _with_plain_ends(text: str) -> str:
    return text.replace("\r\n", "\n")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()

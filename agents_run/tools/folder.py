"""The files that the workspace tools may touch. Every path is judged by where it really leads."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from agents_run.manifest.own_code import OwnCode
from agents_run.tools.tool import ToolError
from felix_broker.client.slots import home_folder
from felix_broker.core.errors import Refused

FILE_BYTES = 2 * 1024 * 1024
_NOT_SEARCHED = (".git", ".venv", "node_modules", "__pycache__")


class Folder:
    def __init__(self, root: Path, own_code: OwnCode) -> None:
        if not root.is_dir():
            raise Refused("invalid", f"workspace: {root} is not a folder. Create it, or name another in the manifest.")
        self.root = root
        self._own_code = own_code
        self._home = home_folder().resolve()

    def find(self, given: str) -> Path:
        if not given.isprintable():
            raise ToolError("invalid_arguments", "path: it must hold only printable characters.")
        path = Path(os.path.realpath(self.root / given.replace("\\", "/")))
        if not self._holds(path):
            raise ToolError("permission_denied", f"{given!r} is outside the workspace.")
        return path

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def entries(self, folder: Path) -> list[Path]:
        return sorted(each for each in folder.iterdir() if self._holds(Path(os.path.realpath(each))))

    def walk(self, start: Path) -> Iterator[Path]:
        """Folders come too, so that a caller can stop in time. Links to folders are not followed: they may loop."""
        waiting = [start]
        while waiting:
            yield (path := waiting.pop())
            if path.is_dir() and not path.is_symlink() and os.access(path, os.R_OK | os.X_OK):
                waiting += [each for each in reversed(self.entries(path)) if each.name not in _NOT_SEARCHED]

    def read(self, path: Path) -> str:
        facts = path.stat()
        if not stat.S_ISREG(facts.st_mode):
            raise ToolError("invalid_arguments", f"{self.name(path)!r} is not a regular file.")
        if facts.st_size > FILE_BYTES:
            raise ToolError("invalid_arguments", f"{self.name(path)!r} is larger than {FILE_BYTES:,} bytes.")
        try:
            return path.read_bytes().decode()
        except UnicodeDecodeError:
            raise ToolError("invalid_arguments", f"{self.name(path)!r} is not UTF-8 text.") from None

    def check_writable(self, path: Path) -> None:
        # Git runs its hooks and obeys its config, which would carry a write beyond the workspace.
        if ".git" in self.name(path).lower().split("/"):
            raise ToolError("permission_denied", "Git's own files cannot be changed.")
        if self._own_code.holds(path):
            reason = "is part of this swarm's manifest or of the code that it runs, which no agent may change"
            raise ToolError("permission_denied", f"{self.name(path)!r} {reason}.")
        if path.exists() and not os.access(path, os.W_OK):
            raise ToolError("permission_denied", f"{self.name(path)!r} is read-only.")

    def write(self, path: Path, text: str) -> None:
        """All or nothing, and a hard link to a file elsewhere is replaced, not written through."""
        if len(data := text.encode()) > FILE_BYTES:
            raise ToolError("invalid_arguments", f"A file may have at most {FILE_BYTES:,} bytes.")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".felix-{secrets.token_hex(8)}")
        try:
            draft.write_bytes(data)
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _holds(self, path: Path) -> bool:
        # Without regard to case, as some file systems find the home.
        return path.is_relative_to(self.root) and not Path(str(path).lower()).is_relative_to(str(self._home).lower())

"""The files that the workspace tools may touch. Every path is judged by where it really leads."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agents_run.manifest.own_code import OwnCode
from agents_run.sandbox.protected import HOSTS_SETTINGS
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
        self.seen_at = root
        """Where the agent's shell finds it."""
        self.guards_hosts = False
        """Whether the hosts' settings are read-only, as they are in a sandbox."""
        self._own_code = own_code
        self._home = home_folder().resolve()

    def find(self, given: str) -> Path:
        if not given.isprintable():
            raise ToolError("invalid_arguments", "path: it must hold only printable characters.")
        named = Path(given.replace("\\", "/"))
        if named.is_relative_to(self.seen_at) and not named.is_relative_to(self.root):
            named = named.relative_to(self.seen_at)
        path = Path(os.path.realpath(self.root / named))
        if not self._holds(path):
            raise ToolError("permission_denied", f"{given!r} is outside the workspace.")
        return path

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def entries(self, folder: Path) -> list[Path]:
        with self._opened(folder) as descriptor:
            found = [folder / name for name in os.listdir(descriptor)]  # noqa: PTH208
        return sorted(each for each in found if self._holds(Path(os.path.realpath(each))))

    def walk(self, start: Path) -> Iterator[Path]:
        """Folders come too, so that a caller can stop in time. Links to folders are not followed: they may loop."""
        waiting = [start]
        while waiting:
            yield (path := waiting.pop())
            if path.is_dir() and not path.is_symlink() and os.access(path, os.R_OK | os.X_OK):
                waiting += [each for each in reversed(self.entries(path)) if each.name not in _NOT_SEARCHED]

    def read(self, path: Path) -> str:
        try:
            return self.read_bytes(path, FILE_BYTES).decode()
        except UnicodeDecodeError:
            raise ToolError("invalid_arguments", f"{self.name(path)!r} is not UTF-8 text.") from None

    def read_bytes(self, path: Path, most: int) -> bytes:
        target = Path(os.path.realpath(path))
        if not self._holds(target):
            raise ToolError("permission_denied", f"{self.name(path)!r} is outside the workspace.")
        if not stat.S_ISREG(target.stat().st_mode):
            raise ToolError("invalid_arguments", f"{self.name(path)!r} is not a regular file.")
        with self._opened(target.parent) as folder:
            descriptor = os.open(target.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        with os.fdopen(descriptor, "rb") as file:
            if os.fstat(descriptor).st_size > most or len(data := file.read(most + 1) or b"") > most:
                raise ToolError("invalid_arguments", f"{self.name(path)!r} is larger than {most:,} bytes.")
        return data

    def check_writable(self, path: Path) -> None:
        # Git runs its hooks and obeys its config, which would carry a write beyond the workspace.
        if ".git" in self.name(path).lower().split("/"):
            raise ToolError("permission_denied", "Git's own files cannot be changed.")
        if self.guards_hosts and self.name(path).lower().partition("/")[0] in HOSTS_SETTINGS:
            raise ToolError("permission_denied", "The settings of hosts and editors cannot be changed.")
        if self._own_code.holds(path):
            reason = "is part of this swarm's manifest or of the code that it runs, which no agent may change"
            raise ToolError("permission_denied", f"{self.name(path)!r} {reason}.")
        if path.exists() and not os.access(path, os.W_OK):
            raise ToolError("permission_denied", f"{self.name(path)!r} is read-only.")

    def write(self, path: Path, text: str) -> None:
        """All or nothing, and a hard link to a file elsewhere is replaced, not written through."""
        if len(data := text.encode()) > FILE_BYTES:
            raise ToolError("invalid_arguments", f"A file may have at most {FILE_BYTES:,} bytes.")
        draft = f".felix-{secrets.token_hex(8)}"
        with self._opened(path.parent, make=True) as folder:
            try:
                with os.fdopen(
                    os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb"
                ) as file:
                    file.write(data)
                    with suppress(FileNotFoundError):
                        os.fchmod(file.fileno(), stat.S_IMODE(os.stat(path.name, dir_fd=folder).st_mode))
                os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)

    @contextmanager
    def _opened(self, folder: Path, *, make: bool = False) -> Iterator[int]:
        """Follows no link. After a path is checked, a shell's job could put one in the place of a folder."""
        descriptor = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in folder.relative_to(self.root).parts:
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=descriptor)
                above, descriptor = (
                    descriptor,
                    os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor),
                )
                os.close(above)
            yield descriptor
        finally:
            os.close(descriptor)

    def _holds(self, path: Path) -> bool:
        # Without regard to case, as some file systems find the home.
        return path.is_relative_to(self.root) and not Path(str(path).lower()).is_relative_to(str(self._home).lower())

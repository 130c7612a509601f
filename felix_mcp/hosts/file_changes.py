"""Changes a set of files all or not at all, and remembers what they held so that it can be put back."""

import codecs
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from felix_broker.core.errors import Refused
from felix_mcp.hosts.edits import Edit

_LARGEST_BYTES = 4 * 1024 * 1024


class Joined(BaseModel):
    """One host in one worktree."""

    host: str
    root: str
    hook: str | None
    command: list[str]
    token_file: str
    proxy_url: str | None = None


class _Versions(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    original: bytes | None
    written: bytes


class _Saved(BaseModel):
    """Paths are relative to `base`, so that a repository can be moved or copied."""

    joins: list[Joined] = []
    files: dict[str, _Versions] = {}
    folders: list[str] = []


class _File(NamedTuple):
    data: bytes
    mode: int
    link: bool = False
    """Then `data` is its target."""


class FileChanges:
    """Nothing touches the disk until `commit`."""

    def __init__(self, file: Path, base: Path) -> None:
        self._file, self._base = file, base
        self._planned: dict[Path, _File | None] = {}
        try:
            self._saved = _Saved.model_validate_json(file.read_bytes()) if file.exists() else _Saved()
        except ValidationError:
            raise Refused("invalid", f"{file} is damaged. Delete it: undo then removes only what it knows.") from None
        self.joins = self._saved.joins

    def key(self, path: Path) -> str:
        return os.path.relpath(path, self._base)

    def path(self, key: str) -> Path:
        return Path(os.path.normpath(self._base / key))

    def created(self) -> list[Path]:
        return [self.path(key) for key, versions in self._saved.files.items() if versions.original is None]

    def is_planned(self, path: Path) -> bool:
        return path in self._planned

    def content(self, path: Path) -> bytes:
        """As it will be once the plan is committed. An absent file is an empty one."""
        return found.data if (found := self._read(path)) else b""

    def merge(self, path: Path, edit: Edit, *, mode: int = 0o644) -> None:
        """`mode` is for a new file."""
        found = self._read(path)
        merged = _edited(path, found.data if found else b"", edit.merge)
        if found is None or merged != found.data:
            known = self.key(path) in self._saved.files
            original = self._without(path, edit) if known else found.data if found else None
            self._saved.files[self.key(path)] = _Versions(original=original, written=merged)
            self._planned[path] = _File(merged, found.mode if found else mode)

    def revert(self, path: Path, edit: Edit) -> None:
        found, original = self._read(path), self._without(path, edit)
        self._saved.files.pop(self.key(path), None)
        if found and found.data != original:
            self._planned[path] = None if original is None else _File(original, found.mode)

    def move(self, source: Path, target: Path) -> None:
        if self._read(target):
            raise Refused("conflict", f"{source} must make way, but {target} exists. Remove one of them.")
        self._planned[target], self._planned[source] = self._read(source), None

    def link(self, path: Path, target: Path) -> None:
        if self._read(path) != (link := _File(os.fsencode(target), 0, link=True)):
            self._planned[path] = link

    def delete(self, path: Path) -> None:
        if self._read(path):
            self._planned[path] = None

    def commit(self) -> list[Path]:
        """Returns the files that changed."""
        absent = {folder for path, file in self._planned.items() if file for folder in path.parents}
        self._saved.folders += [self.key(folder) for folder in absent if not folder.exists()]
        folders = sorted(map(self.path, self._saved.folders), reverse=True)
        try:
            with ExitStack() as rollback:
                # The originals are saved before any of them is replaced, and dropped after all are back.
                book = _File(self._saved.model_dump_json(indent=2).encode(), 0o600)
                steps = [(self._file, book), *self._planned.items()]
                for path, file in steps if self.joins else [*steps[1:], (self._file, None)]:
                    if file != (earlier := _load(path)):
                        _store(path, file)
                        rollback.callback(_store, path, earlier)
                rollback.pop_all()
        except OSError as error:
            raise Refused("invalid", f"{path} cannot be written: {error.strerror}. No file was changed.") from None
        finally:
            for folder in (self._file.parent, *folders):
                with suppress(OSError):
                    folder.rmdir()
        return list(self._planned)

    def _read(self, path: Path) -> _File | None:
        return self._planned[path] if path in self._planned else _load(path)

    def _without(self, path: Path, edit: Edit) -> bytes | None:
        """The very bytes from before, unless somebody has edited the file since."""
        found, versions = self._read(path), self._saved.files.get(self.key(path))
        if found is None:
            return None
        if versions and versions.written == found.data:
            return versions.original
        original = versions.original if versions else None
        rest = _edited(path, found.data, lambda text: edit.strip(text, _text(original or b"")))
        return None if found.data and not rest and original is None else rest


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig", "surrogateescape")


def _edited(path: Path, data: bytes, change: Callable[[str], str]) -> bytes:
    text = _text(data)
    newline = "\r\n" if 0 < text.count("\r\n") == text.count("\n") else "\n"
    try:
        if "\0" in text:
            raise ValueError("it is not UTF-8 text")
        changed = change(text.replace(newline, "\n")).replace("\n", newline)
    except (ValueError, RecursionError) as error:
        raise Refused(
            "invalid", f"{path} cannot be read: {error}. Mend it and try again. No file was changed."
        ) from None
    return changed.encode("utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8", "surrogateescape")


def _load(path: Path) -> _File | None:
    if path.is_symlink():
        return _File(os.fsencode(path.readlink()), 0, link=True)
    if not path.exists():
        return None
    if not path.is_file() or path.stat().st_size > _LARGEST_BYTES:
        raise Refused("invalid", f"{path} is not a plain file of at most 4 MiB. Move it away and try again.")
    return _File(path.read_bytes(), stat.S_IMODE(path.stat().st_mode))


def _store(path: Path, file: _File | None) -> None:
    if file is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".felix-") as scratch:
        draft = Path(scratch, path.name)
        if file.link:
            draft.symlink_to(os.fsdecode(file.data))
        else:
            with draft.open("wb") as output:
                output.write(file.data)
                output.flush()
                os.fsync(output.fileno())
            draft.chmod(file.mode)
        draft.replace(path)

"""A version's files: which those are, and the zip in which they travel. The same files always give the same bytes."""

import base64
import io
import os
import shlex
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from agents_run.manifest.own_code import OwnCode, installed_trees
from agents_run.manifest.schema import Manifest
from felix_broker.core import limits
from felix_broker.core.errors import Refused

_LEFT_OUT = (".git", ".venv", "venv", "node_modules", "__pycache__", ".env", ".env.*", ".DS_Store")
_SCRIPTS = (".py", ".sh", ".js", ".md")
_NARROW = "Name a smaller `workspace`, or fewer `service.files`."


@dataclass
class Bundle:
    manifest: str
    """Its path in the zip."""
    content: bytes = b""
    """The zip, in Base64."""
    files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def pack(manifest: Manifest, file: Path) -> Bundle:
    folder, warnings = file.parent, list[str]()
    found: dict[Path, None] = {}
    for named in _named(manifest, file):
        if named.is_relative_to(folder):
            for path in _walk(Path(os.path.normpath(named)), warnings):
                found[path] = None
                if len(found) > limits.VERSION_FILES:
                    raise Refused("too_large", f"A version may have at most {limits.VERSION_FILES:,} files. {_NARROW}")
    warnings += _left_where_they_are(manifest)
    if (size := sum(path.stat().st_size for path in found if path.is_file())) > limits.VERSION_BYTES:
        message = f"A version's files may have at most {limits.VERSION_BYTES:,} bytes, and these have {size:,}."
        raise Refused("too_large", f"{message} {_NARROW}")
    root, zipped = Path(os.path.commonpath([Path(os.path.normpath(file)).parent, *found])), io.BytesIO()
    bundle = Bundle(Path(os.path.normpath(file)).relative_to(root).as_posix(), warnings=warnings)
    with zipfile.ZipFile(zipped, "w") as archive:
        for path in sorted(found.keys() - {root}):
            _add(archive, path, name := path.relative_to(root).as_posix())
            bundle.files += [name] * path.is_file()
    bundle.content = base64.b64encode(zipped.getvalue())
    return bundle


def unpack(content: bytes, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(content))) as archive:
        for entry in archive.infolist():
            Path(archive.extract(entry, folder)).chmod(entry.external_attr >> 16 & 0o755)


def _add(archive: zipfile.ZipFile, path: Path, name: str) -> None:
    entry = zipfile.ZipInfo(f"{name}/" if path.is_dir() else name)
    entry.compress_type = zipfile.ZIP_DEFLATED
    entry.external_attr = (0o755 if path.is_dir() or path.stat().st_mode & 0o100 else 0o644) << 16
    try:
        archive.writestr(entry, b"" if path.is_dir() else path.read_bytes())
    except (OSError, UnicodeError) as error:
        raise Refused("invalid", f"{path} cannot be packed: {getattr(error, 'strerror', error)}.") from None


def _named(manifest: Manifest, file: Path) -> Iterator[Path]:
    folder, specs = file.parent, manifest.agents.values()
    yield from OwnCode(manifest, folder, file).files
    yield from (folder / word for word in _words(manifest) if os.path.isfile(folder / word))  # noqa: PTH113
    boxes = filter(None, map(manifest.sandbox_of, specs))
    names = [name for box in boxes for name in box.read + box.write]
    yield from (folder / name for name in names if not name.startswith("~"))
    if "workspace" in manifest.model_fields_set:
        yield folder / manifest.workspace
    for pattern in manifest.service.files:
        if not (matches := [folder / pattern] if (folder / pattern).exists() else sorted(folder.glob(pattern))):
            raise Refused("invalid", f"service.files: nothing in {folder} fits {pattern!r}.")
        yield from matches


def _words(manifest: Manifest) -> Iterator[str]:
    """Of every command, and of the shell lines in them."""
    commands = [spec.command for spec in manifest.agents.values()]
    for word in (
        word for each in commands + [each.command for each in manifest.mcp_servers.values()] for word in each or ()
    ):
        if not Path(word).is_absolute():
            yield from (word, word.partition("=")[2])
        with suppress(ValueError):
            yield from (inner for inner in shlex.split(word) if inner != word and not Path(inner).is_absolute())


def _walk(path: Path, warnings: list[str]) -> Iterator[Path]:
    """A link is followed only as far as it stays in the folder."""
    if not path.is_dir():
        yield from [path] * path.is_file()
        return
    real = path.resolve()
    for folder, folders, files in os.walk(path):
        yield Path(folder)
        folders[:] = [name for name in folders if not _is_left_out(name)]
        for each in (Path(folder, name) for name in folders + files if not _is_left_out(name)):
            if each.is_symlink() and not (each.is_file() and each.resolve().is_relative_to(real)):
                warnings.append(f"{each} is a link to a folder or to somewhere else, so it is left out.")
            elif each.is_file():
                yield each


def _is_left_out(name: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in _LEFT_OUT)


def _left_where_they_are(manifest: Manifest) -> Iterator[str]:
    specs, installed = manifest.agents.values(), installed_trees()
    functions = [each.rpartition(":")[0] for spec in specs for each in (spec.function, *spec.tools) if each]
    scripts = [word for spec in specs for word in (*(spec.command or ()), *spec.skills) if word.endswith(_SCRIPTS)]
    for name in dict.fromkeys([manifest.workspace, *manifest.plugins, *functions, *scripts]):
        if name.startswith(("/", "~")) and not any(map(Path(name).is_relative_to, installed)):
            yield f"{name} is named by its full path, so every runner uses whatever it has there. Make it relative."

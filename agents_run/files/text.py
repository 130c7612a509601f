"""A file's text, however it was saved."""

import sys
from contextlib import nullcontext

from agents_run.files.values import FileError
from felix_broker.client.paths import expand_user
from felix_broker.core import limits
from felix_broker.core.errors import Refused

_FILE_BYTES = 128 * limits.MIB


def read_text(path: str, limit_bytes: int = _FILE_BYTES) -> str:
    """The text of a file, or of stdin for `-`, with `\\n` at the ends of its lines."""
    return read_verbatim(path, limit_bytes).replace("\r\n", "\n").replace("\r", "\n")


def read_verbatim(path: str, limit_bytes: int = _FILE_BYTES) -> str:
    """The same for a text that is passed on rather than parsed. Only a BOM is left out."""
    name = file_name(path)
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else expand_user(path).open("rb") as file:
            data: bytes = file.read(limit_bytes + 1)
        if len(data) > limit_bytes:
            raise Refused("too_large", f"{name} may have at most {limit_bytes:,} bytes. Split it.")
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise Refused("invalid", f"{name} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise refusal(name, FileError(line, "this is not UTF-8 text. Save the file as UTF-8.")) from None
    if "\0" in text:
        raise Refused("invalid", f"{name} holds NUL bytes, so it is binary or UTF-16. Save it as UTF-8 text.")
    return text


def file_name(path: str) -> str:
    return "stdin" if path == "-" else path


def refusal(name: str, error: FileError) -> Refused:
    return Refused(error.code, f"{name}, line {error.line}: {error.message}", {"file": name, "line": error.line})

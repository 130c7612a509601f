"""Writes a file whole, or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from felix_broker.core.errors import Refused


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole. After an error `path` is as it was."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise Refused("invalid", f"{path} is not a regular file. Give the name of a file to write.")
    draft = target.with_name(f".felix-export-{secrets.token_hex(4)}")
    try:
        with draft.open("xb") as file:
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise Refused("failed", f"{path} cannot be written: {error.strerror}. Choose another place.") from None

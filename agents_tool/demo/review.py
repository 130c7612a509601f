"""The work itself: reviewing one file, and merging the reviews. Both give JSON data, which is a task's result."""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agents_tool.demo.findings import KEPT_PER_KIND, KINDS, MAX_FILE_BYTES, visible
from agents_tool.demo.python_checks import check_python
from agents_tool.demo.text_checks import TextReview

Review = dict[str, Any]

_PYTHON = (".py", ".pyi", ".pyw")
_CODE = (*_PYTHON, ".c", ".cpp", ".cs", ".go", ".h", ".java", ".js", ".jsx", ".kt", ".php", ".rb", ".rs", ".ts", ".tsx")
_SNIPPET_CHARS = 120
_KEPT_PER_KIND_AND_FILE = 25


class _OddFileError(Exception):
    """Says why a file was not reviewed."""


def review_file(root: Path, name: str) -> Review:
    """`counts` covers every finding, and `findings` holds the heaviest. Secrets are masked before they leave here."""
    review: Review = {"file": visible(name), "bytes": 0, "lines": 0, "counts": {}, "findings": []}
    path = root / name
    try:
        data = _read(path)
    except _OddFileError as odd:
        return review | {"odd": str(odd)}
    except OSError as error:
        return review | {"odd": f"unreadable ({error.strerror})"}
    lines = re.split(r"\r\n?|\n", data.decode("utf-8-sig", errors="replace"))
    text = TextReview(lines, is_code=path.suffix.lower() in _CODE)
    findings = text.findings + (check_python(data) if path.suffix.lower() in _PYTHON else [])
    counts = Counter[str]()
    for finding in sorted(findings, key=lambda finding: (-finding.weight, finding.line)):
        counts[finding.kind] += 1
        if counts[finding.kind] <= _KEPT_PER_KIND_AND_FILE:
            # Masked first and cut second, or half a secret could slip through.
            snippet = text.mask(finding.snippet)
            snippet = snippet if len(snippet) <= _SNIPPET_CHARS else snippet[:_SNIPPET_CHARS] + "…"
            review["findings"].append(finding._replace(snippet=visible(snippet))._asdict())
    return review | {"bytes": len(data), "lines": len(lines) - (lines[-1] == ""), "counts": dict(counts)}


def summarise(reviews: Iterable[Review], kept_per_kind: int = KEPT_PER_KIND) -> Review:
    reviews = list(reviews)
    counts = Counter[str]()
    findings: dict[str, list[Review]] = {kind: [] for kind in KINDS}
    for review in reviews:
        counts.update(review["counts"])
        for finding in review["findings"]:
            findings[finding["kind"]].append(finding | {"file": review["file"]})
    per_file = Counter({review["file"]: sum(review["counts"].values()) for review in reviews if review["counts"]})
    return {
        "files": len(reviews),
        "lines": sum(review["lines"] for review in reviews),
        "counts": dict(counts),
        "findings": {
            kind: sorted(found, key=lambda finding: -finding["weight"])[:kept_per_kind]
            for kind, found in findings.items()
        },
        "busiest": per_file.most_common(5),
        "odd": [(review["file"], review["odd"]) for review in reviews if "odd" in review],
    }


def _read(path: Path) -> bytes:
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        raise _OddFileError("a symbolic link, not followed")
    if stat.S_ISDIR(mode):
        raise _OddFileError("an unreadable folder")
    if not stat.S_ISREG(mode):
        raise _OddFileError("not a regular file (a pipe, socket or device)")
    # The flags hold even if the file is swapped for a link or a pipe after the look above.
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if not data:
        raise _OddFileError("empty")
    if b"\0" in data:
        raise _OddFileError("binary, or text saved as UTF-16")
    if len(data) > MAX_FILE_BYTES:
        raise _OddFileError(f"too large (over {MAX_FILE_BYTES:,} bytes)")
    return data

"""Checks for any text: likely secrets, and notes about work put off. Every pattern takes linear time."""

import re
from collections.abc import Iterator

from agents_run.tools.secrets import MASK, SHAPES
from agents_tool.demo.findings import Finding

_SECRET_NAME = r"(?:pass(?:word|wd|phrase)|[_.]pass\b|pwd|secret|token|(?:api|access|private)[_-]?key)[\w-]{0,30}+"
_ASSIGNED = re.compile(
    rf"""(?P<name>{_SECRET_NAME})["']?]?\s{{0,20}}(?::\s?\w{{1,20}}\s?=|:=|=>|[:=])\s{{0,20}}"""
    r"""(?:[bru]?(?P<quote>["'])(?P<quoted>(?:(?!(?P=quote)).){6,200}+)|(?P<bare>[^\s"']{6,200}))""",
    re.IGNORECASE,
)
_ABOUT_A_SECRET = re.compile(r"(?:file|path|dir|url|uri|name|type|kind|field|header|prefix|env|s|izer)$", re.IGNORECASE)
# A "value" that begins with a comma, bracket or space is the code after a prompt such as "Password: ".
_PLACEHOLDER = re.compile(r"[$<{%,) ]|your[_ -]|(?:[x*.]+|changeme|example|password|required|string)$", re.IGNORECASE)
# A snippet is masked on far less evidence than a finding needs.
_SUSPECT = re.compile(rf"""({_SECRET_NAME}["']?\s{{0,20}}(?:[:=]|is\b|["'])|\bbearer\b).*""", re.IGNORECASE)
_LONG_WORD = re.compile(r"[\w+/=-]{20,}")
_NOTE = re.compile(r"""(?<![\w|"'`])(?:(?:TODO|FIXME|HACK|XXX)(?![\w|"'`)])|(?<=[#/] )(?i:todo|fixme)\b)""")


class TextReview:
    """With `is_code`, a value without quotes is an expression and so no secret."""

    def __init__(self, lines: list[str], *, is_code: bool) -> None:
        self.findings: list[Finding] = []
        self._values: set[str] = set()
        for number, line in enumerate(lines, 1):
            if secrets := list(_secrets(line, is_code)):
                what, shown, _ = secrets[0]
                self.findings.append(Finding("secret", number, what, shown))
                self._values.update(value for _, _, value in secrets)
            if note := _NOTE.search(line):
                self.findings.append(Finding("todo", number, "", line[note.start() :].strip()))

    def mask(self, text: str) -> str:
        """Hides the secrets found anywhere in this file, and whatever else could be one."""
        for value in sorted((value for value in self._values if value in text), key=len, reverse=True):
            text = text.replace(value, MASK)
        text = _SUSPECT.sub(rf"\1 {MASK}", text)
        return _LONG_WORD.sub(lambda word: MASK if re.search(r"\d", word[0]) else word[0], text)


def _secrets(line: str, is_code: bool) -> Iterator[tuple[str, str, str]]:
    """What each secret is, how to show it, and its value. The line is never shown, since it may hold another."""
    for what, pattern in SHAPES.items():
        for match in pattern.finditer(line):
            yield what, MASK, match.groupdict().get("value") or match[0]
    for match in _ASSIGNED.finditer(line):
        value = match["quoted"] or (None if is_code else match["bare"])
        if value and _is_plausible(match["name"], value):
            before = re.split(r"\W", line[max(match.start() - 30, 0) : match.start()])[-1]
            yield "A credential written into the file", f"{before}{match['name']} = {MASK}", value


def _is_plausible(name: str, value: str) -> bool:
    is_password = "pass" in name.lower() or "pwd" in name.lower()
    if _PLACEHOLDER.match(value) or (_ABOUT_A_SECRET.search(name) and not name.lower().endswith("pass")):
        return False
    if is_password:
        return True
    # A generated key has no spaces or brackets, which messages and patterns do.
    return not re.search(r"[\s\\()\[\]]", value) and (len(value) >= 16 or any(char.isdigit() for char in value))

"""The page with its styles and modules in one document, as the gateway serves it and as an export holds it.

Fetching some sixty files one by one would take longer than drawing a run.
"""

import base64
import json
import re
import secrets
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from felix_broker.core.sentences import MARKS, SENTENCES
from felix_viewer import search

_ROOT = Path(__file__).parent.resolve()
_STYLESHEET = re.compile(r'<link rel="stylesheet" href="([^"]+)">')
_SCRIPT = re.compile(r'<script type="module" src="([^"]+)"></script>')
_IMPORT = re.compile(r'^((?:import|export)\b[^;"]*?(?:from )?)"(\.\.?/[^"]+)";', re.MULTILINE)
_NO_NONCE = 'nonce=""'


class Bundle(NamedTuple):
    html: str
    policy: str
    """A Content-Security-Policy that lets this document's own code run, and allows it no connection."""


def bundle() -> Bundle:
    # A module's imports inherit its nonce, so the policy need not allow `data:` scripts at large.
    nonce = secrets.token_hex(16)
    policy = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    return Bundle(_template().replace(_NO_NONCE, f'nonce="{nonce}"'), policy)


def inert_json(value: Any) -> str:
    """With no `<` in it, nothing can end the script element, or open a comment that hides its end."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


@cache
def _template() -> str:
    def style(link: re.Match[str]) -> str:
        return f"<style {_NO_NONCE}>\n{(_ROOT / link[1]).read_text(encoding='utf-8')}</style>"

    def script(tag: re.Match[str]) -> str:
        modules: dict[str, str] = {}
        entry = _gather(_ROOT / tag[1], modules)
        table = inert_json({"sentences": SENTENCES, "marks": MARKS, "search": search.RULES})
        return (
            f'<script type="application/json" id="sentences">{table}</script>\n'
            f'<script type="importmap" {_NO_NONCE}>{inert_json({"imports": modules})}</script>\n'
            f'<script type="module" {_NO_NONCE}>import "{entry}";</script>'
        )

    return _SCRIPT.sub(script, _STYLESHEET.sub(style, (_ROOT / "static" / "index.html").read_text(encoding="utf-8")))


def _gather(path: Path, modules: dict[str, str]) -> str:
    """Adds a module and all that it imports, and returns its name. A `data:` module cannot import by relative path."""
    name = path.resolve().relative_to(_ROOT).as_posix()
    if name not in modules:
        modules[name] = ""
        source = _IMPORT.sub(
            lambda found: f'{found[1]}"{_gather(path.parent / found[2], modules)}";', path.read_text(encoding="utf-8")
        )
        encoded = base64.b64encode(f"{source}\n//# sourceURL={name}\n".encode()).decode()
        modules[name] = f"data:text/javascript;charset=utf-8;base64,{encoded}"
    return name

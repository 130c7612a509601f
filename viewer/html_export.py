"""The page and a run in one file, which replays from disk and can reach nothing else."""

import base64
import json
import re
import secrets
from pathlib import Path
from typing import IO, Any

from broker.client.agent import Agent
from broker.core import limits
from broker.core.errors import Refused

_ROOT = Path(__file__).parent.resolve()
_STYLESHEET = re.compile(r'<link rel="stylesheet" href="([^"]+)">')
_SCRIPT = re.compile(r'<script type="module" src="([^"]+)"></script>')
_IMPORT = re.compile(r'^((?:import|export)\b[^;"]*?(?:from )?)"(\.\.?/[^"]+)";', re.MULTILINE)
_CHARSET = '<meta charset="utf-8">'
_BODY_END = "</body>"


async def write_page(client: Agent, file: IO[bytes]) -> tuple[int, int]:
    """Returns how many records and artifacts the page holds. `client` needs `log.read`."""
    before, _, after = _standalone_page().rpartition(_BODY_END)
    sizes: dict[str, int] = {}
    records = artifact_bytes = 0

    def write(text: str, still_to_come_bytes: int = 0) -> None:
        file.write(text.encode())
        if file.tell() + still_to_come_bytes > limits.HTML_EXPORT_BYTES:
            message = f"A page may have at most {limits.HTML_EXPORT_BYTES:,} bytes, and this run needs more."
            raise Refused("too_large", f"{message} Export it without --html, and view it after `run import`.")

    write(f'{before}<script type="application/json" id="embedded-run">{{"records":[')
    async for record in client.log():
        if record["kind"] == "artifact_stored":
            sizes[record["ref"]] = record["bytes"]
            artifact_bytes += record["bytes"]
        write((",\n" if records else "") + _inert_json(record), artifact_bytes)
        records += 1
    write('],"artifacts":{')
    for number, ref in enumerate(sizes):
        write((",\n" if number else "") + f"{_inert_json(ref)}:{_inert_json(await client.artifact_get(ref))}")
    write(f"}}}}</script>\n{_BODY_END}{after}")
    return records, len(sizes)


def _inert_json(value: Any) -> str:
    """With no `<` in it, nothing can end the script element, or open a comment that hides its end."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def _standalone_page() -> str:
    # A module's imports inherit its nonce, so the policy need not allow `data:` scripts at large.
    nonce = secrets.token_hex(16)
    policy = (
        f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )

    def style(link: re.Match[str]) -> str:
        return f'<style nonce="{nonce}">\n{(_ROOT / link[1]).read_text(encoding="utf-8")}</style>'

    def script(tag: re.Match[str]) -> str:
        modules: dict[str, str] = {}
        entry = _gather(_ROOT / tag[1], modules)
        return (
            f'<script type="importmap" nonce="{nonce}">{_inert_json({"imports": modules})}</script>\n'
            f'<script type="module" nonce="{nonce}">import "{entry}";</script>'
        )

    page = (_ROOT / "static" / "index.html").read_text(encoding="utf-8")
    page = page.replace(_CHARSET, f'{_CHARSET}\n<meta http-equiv="Content-Security-Policy" content="{policy}">', 1)
    return _SCRIPT.sub(script, _STYLESHEET.sub(style, page))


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

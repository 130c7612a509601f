"""The page and a run in one file, which replays from disk and can reach nothing else."""

from typing import IO

from felix_broker.client.agent import Agent
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_viewer.bundle import bundle, inert_json

_CHARSET = '<meta charset="utf-8">'
_BODY_END = "</body>"


async def write_page(client: Agent, file: IO[bytes]) -> tuple[int, int]:
    """Returns how many records and artifacts the page holds. `client` needs `log.read`."""
    html, policy = bundle()
    html = html.replace(_CHARSET, f'{_CHARSET}\n<meta http-equiv="Content-Security-Policy" content="{policy}">', 1)
    before, _, after = html.rpartition(_BODY_END)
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
        write((",\n" if records else "") + inert_json(record), artifact_bytes)
        records += 1
    write('],"artifacts":{')
    for number, ref in enumerate(sizes):
        write((",\n" if number else "") + f"{inert_json(ref)}:{inert_json(await client.artifact_get(ref))}")
    write(f"}}}}</script>\n{_BODY_END}{after}")
    return records, len(sizes)

"""Brings up the stack that a token file belongs to, as after a reboot."""

import asyncio
import os
from pathlib import Path
from urllib.parse import urlsplit


def adopt_home(token_file: str | None) -> bool:
    """If the file lies in a home, as `tokens/TENANT/RUN/NAME`, makes that this process's. Hosts strip `FELIX_HOME`."""
    folders = Path(os.path.expanduser(token_file)).resolve().parents if token_file else ()  # noqa: PTH111
    if len(folders) < 4 or folders[2].name != "tokens" or not (folders[3] / "keys.json").exists():
        return False
    os.environ["FELIX_HOME"] = str(folders[3])
    return True


async def is_listening(url: str) -> bool:
    address = urlsplit(url.partition(",")[0])
    try:
        _, writer = await asyncio.open_connection(address.hostname, address.port)
    except OSError:
        return False
    writer.close()
    return True


async def start_stack() -> None:
    """Also points this process at the stack's addresses, which differ from a token's if its ports were taken."""
    # The signing libraries are slow to load, and a stack that is up needs none of this.
    from felix_broker.local.background import bring_up
    from felix_broker.local.home import Home

    running = await bring_up(Home.default())
    os.environ.setdefault("FELIX_URL", running.nats_url)
    os.environ.setdefault("FELIX_HTTP_URL", running.http_url)

"""Turns an invite into an agent. A slot is a saved random key, locked while a process uses it, and names one agent."""

import asyncio
import itertools
import json
import os
import secrets
import ssl
import urllib.request
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from felix_broker.core.errors import Refused, Unavailable
from felix_broker.wire.tokens import read_token
from felix_broker.wire.trust import HOW_TO_TRUST, client_context
from felix_broker.wire.user_paths import expand_user

_REDEEM_S = 15


def home_folder() -> Path:
    home = os.environ.get("FELIX_HOME", "").strip() or platformdirs.user_data_dir("felix-agents")
    return expand_user(home, "The home")


@asynccontextmanager
async def take_slot(invite: str, *, http_url: str | None = None) -> AsyncIterator[str]:
    """An agent's token, for as long as the block holds its slot. A slot last used from this folder comes first."""
    identity = read_token(invite)
    gateway = http_url or os.environ.get("FELIX_HTTP_URL") or identity.http_url
    with ExitStack() as held:
        for key in _free_keys(home_folder() / "slots" / f"{identity.run_id}-{identity.credential}", held):
            try:
                token = await asyncio.to_thread(_redeem, f"{gateway}/join", invite, key)
                break
            except Refused as refusal:
                if not refusal.details.get("slot_revoked"):
                    raise
        yield token


def _free_keys(folder: Path, held: ExitStack) -> Iterator[str]:
    """Each is locked, in `held`, until the next is asked for."""
    here = os.fsencode(Path.cwd())
    try:
        for each in (folder.parent.parent, folder.parent, folder):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
        familiar = sorted(int(path.stem) for path in folder.glob("[0-9]*.folder") if path.read_bytes() == here)
        for number in itertools.chain(familiar, itertools.count(1)):
            try:
                held.enter_context(FileLock(folder / f"{number}.lock", timeout=0, thread_local=False))
            except Timeout:
                continue
            key_file = folder / f"{number}.key"
            if not key_file.exists() or not key_file.stat().st_size:
                key_file.touch(0o600)
                key_file.write_text(secrets.token_hex(32))
            (folder / f"{number}.folder").write_bytes(here)
            yield key_file.read_text()
            held.close()
    except OSError as error:
        raise Refused("invalid", f"A slot cannot be kept in {folder}: {error.strerror}. Set FELIX_HOME.") from None


def _redeem(url: str, invite: str, key: str) -> str:
    headers = {"Authorization": f"Bearer {invite}", "Content-Type": "application/json"}
    # No proxy and no redirect: the invite goes to its own gateway and nowhere else.
    opener = urllib.request.OpenerDirector()
    secure = urllib.request.HTTPSHandler(context=client_context(invite))
    for handler in (urllib.request.HTTPHandler(), secure, urllib.request.UnknownHandler()):
        opener.add_handler(handler)
    try:
        request = urllib.request.Request(url, json.dumps({"slot": key}).encode(), headers)
        with opener.open(request, timeout=_REDEEM_S) as response:
            answer = json.load(response)
        if "token" in answer:
            return str(answer["token"])
        error = answer["error"]
    except (OSError, ValueError, KeyError, TypeError) as failure:
        if isinstance(cause := getattr(failure, "reason", None), ssl.SSLCertVerificationError):
            message = f"The certificate of {url} is not trusted ({cause.verify_message}). {HOW_TO_TRUST}"
            raise Unavailable(message) from None
        message = f"No gateway answers at {url}. If the broker is on this machine, start it with `agents-tool up`."
        raise Unavailable(message) from None
    if error["code"] == "unavailable":
        raise Unavailable(error["message"])
    raise Refused(error["code"], error["message"], error["details"])

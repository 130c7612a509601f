"""Tokens by OAuth's client credentials, shared by all the agents and turns of a process."""

import asyncio
import functools
import math
import re
import threading
import time
from concurrent.futures import Future
from typing import Any, NamedTuple

import httpx2
from authlib.integrations.httpx_client import OAuth2Client
from authlib.oauth2.rfc8414 import get_well_known_url

from agents_run.loopback import direct_to_loopback
from agents_run.manifest.remote import OAuth
from agents_run.tools.secrets import ISSUED, NoToken

_PROVIDER_S = 15
_EARLY_S = 60
"""A token is replaced this long before its end, or halfway through a life that is shorter than twice this."""
_CAUSE_CHARS = 300
_SENDABLE = re.compile(r"[!-~]{1,16384}")


class _Token(NamedTuple):
    text: str
    stale_s: float
    ends_s: float


class Tokens:
    """One request to the provider serves all who wait. It is made in a thread, since they may be on several loops."""

    def __init__(self, spec: OAuth, secret: str) -> None:
        self._spec, self._secret, self._url = spec, secret, spec.token_url
        self._token: _Token | None = None
        self._fetching: Future[_Token | str] | None = None
        self._lock = threading.Lock()

    async def get(self, refused: str | None = None) -> str:
        """`refused` is one that a server has turned down. Raises `NoToken`."""
        with self._lock:
            if self._token and self._token.text == refused:
                self._token = None
            if (had := self._token) and time.time() < had.stale_s:
                return had.text
            if (fetching := self._fetching) is None:
                fetching = self._fetching = Future()
                fetching.set_running_or_notify_cancel()
                threading.Thread(target=self._renew, args=[fetching], daemon=True).start()
        if isinstance(got := await asyncio.wrap_future(fetching), _Token):
            return got.text
        if had and time.time() < had.ends_s:
            return had.text
        raise NoToken(f"{self._spec.token_url or self._spec.issuer} gave no token ({got})")

    def _renew(self, fetching: "Future[_Token | str]") -> None:
        got: _Token | str
        try:
            got = self._fetch()
        except Exception as error:
            got = " ".join(ISSUED.mask(str(error) or type(error).__name__).split())[:_CAUSE_CHARS].rstrip(".:")
        with self._lock:
            self._token, self._fetching = got if isinstance(got, _Token) else self._token, None
        fetching.set_result(got)

    def _fetch(self) -> _Token:
        spec, began_s = self._spec, time.time()
        mounts = direct_to_loopback(spec.token_url, spec.issuer)
        hooks = {"request": [_note_basic_credentials]}
        with OAuth2Client(
            spec.client_id, self._secret, spec.auth_method, timeout=_PROVIDER_S, mounts=mounts, event_hooks=hooks
        ) as client:
            self._url = self._url or _discover(client, spec.issuer or "")
            asked = {"scope": " ".join(spec.scopes), "audience": spec.audience, "resource": spec.resource}
            terms: dict[str, Any] = {name: value for name, value in asked.items() if value}
            given = client.fetch_token(self._url, grant_type="client_credentials", **terms)
        if not isinstance(text := given.get("access_token"), str) or not _SENDABLE.fullmatch(text):
            raise ValueError("its answer has no `access_token` that can be sent in a header")
        ISSUED.add(text)
        if str(given.get("token_type", "bearer")).lower() != "bearer":
            raise ValueError("its token is not a bearer token")
        life_s = math.inf if given.get("expires_in") is None else float(given["expires_in"])
        return _Token(text, began_s + life_s - min(_EARLY_S, life_s / 2), began_s + life_s)


@functools.cache
def tokens_for(spec_json: str, secret: str) -> Tokens:
    ISSUED.add(secret, lasting=True)
    return Tokens(OAuth.model_validate_json(spec_json), secret)


def _note_basic_credentials(request: httpx2.Request) -> None:
    """They are the secret in another spelling, which a provider may quote back."""
    ISSUED.add(request.headers.get("authorization", "").removeprefix("Basic "), lasting=True)


def _discover(client: OAuth2Client, issuer: str) -> str:
    issuer = issuer.rstrip("/")
    for url in (f"{issuer}/.well-known/openid-configuration", get_well_known_url(issuer, external=True)):
        if (response := client.request("GET", url, withhold_token=True)).is_success:
            metadata = response.json()
            if str(metadata.get("issuer")).rstrip("/") != issuer:
                raise ValueError(f"its metadata is that of another issuer, {metadata.get('issuer')}")
            endpoint = str(metadata.get("token_endpoint"))
            if httpx2.URL(endpoint).scheme not in ("https", httpx2.URL(issuer).scheme):
                raise ValueError("its metadata has no `token_endpoint` that is as safe as the issuer's own address")
            return endpoint
    raise ValueError(f"its metadata was not found, with HTTP {response.status_code}. Check `issuer`")

"""The provider as the gateway meets it: its metadata and keys, the JWTs that those signed, and the code flow."""

import asyncio
import logging
import secrets
import time
from contextlib import suppress
from typing import Any, NamedTuple

import httpx2
import jwt
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.httpx_client import AsyncOAuth2Client

from agents_run.loopback import direct_to_loopback
from agents_run.serving.statuses import BadToken
from felix_broker.core.errors import Refused, Unavailable
from felix_gateway.oidc.settings import OidcSettings, check_address

_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
"""None with a shared secret, for which a public key could be passed off."""
_KEYS_S = 300
_STALE_KEYS_S = 3_600
"""For how long the last keys serve while the provider does not answer."""
_PAUSE_S = 1
"""Between two fetches, whatever ids strangers put in their tokens."""
_CLOCK_SKEW_S = 60
_TIMEOUT_S = 10
_SIGN_INS_AT_ONCE = 16

log = logging.getLogger(__name__)


class Attempt(NamedTuple):
    """Whoever signs in keeps this, so that the gateway need keep nothing."""

    url: str
    state: str
    verifier: str
    nonce: str


class Provider:
    def __init__(self, settings: OidcSettings) -> None:
        self.settings = settings
        self._metadata: dict[str, Any] = {}
        self._keys: list[dict[str, Any]] = []
        self._fetched_at = self._tried_at = -float("inf")
        self._fetching: asyncio.Task[None] | None = None
        self._problem = ""
        self._signing_in = asyncio.Semaphore(_SIGN_INS_AT_ONCE)

    async def bearer_claims(self, token: str) -> dict[str, Any]:
        if self.settings.audience is None:
            raise BadToken("denied", "This gateway takes no JWTs, since FELIX_OIDC_AUDIENCE is not set. Sign in.")
        return await self._verified(token, self.settings.audience)

    async def begin(self, redirect_uri: str, state_prefix: str) -> Attempt:
        await self._know()
        verifier, nonce, state = secrets.token_urlsafe(48), secrets.token_urlsafe(16), secrets.token_urlsafe(16)
        async with self._client(redirect_uri) as client:
            endpoint = self._endpoint("authorization_endpoint")
            url, state = client.create_authorization_url(endpoint, state_prefix + state, verifier, nonce=nonce)
        return Attempt(url, state, verifier, nonce)

    async def finish(self, redirect_uri: str, code: str, verifier: str, nonce: str) -> dict[str, Any]:
        """All that the provider says of who signed in. Providers differ in where they put a person's roles."""
        await self._know()
        try:
            async with self._signing_in, self._client(redirect_uri) as client:
                granted = await client.fetch_token(self._endpoint("token_endpoint"), code=code, code_verifier=verifier)
                claims = await self._verified(str(granted.get("id_token")), str(self.settings.client_id))
                if claims.get("nonce") != nonce or claims.get("azp") not in (None, self.settings.client_id):
                    raise BadToken("denied", "The provider's answer is for another sign-in. Begin again.")
                further = [await self._user_info(client), await self._access_claims(granted["access_token"])]
        except AuthlibBaseError as error:
            reason = f"{error.error}: {error.description}"[:300]
            raise BadToken("denied", f"The provider refused this sign-in ({reason}). Begin again.") from None
        except (httpx2.HTTPError, ValueError, KeyError) as error:
            raise Unavailable(f"The OIDC provider did not finish this sign-in ({type(error).__name__}).") from None
        for each in further:
            claims = each | claims if each.get("sub") == claims["sub"] else claims
        return {"scope": granted.get("scope", self.settings.scope)} | claims

    async def _user_info(self, client: AsyncOAuth2Client) -> dict[str, Any]:
        if "userinfo_endpoint" in self._metadata:
            answer = await client.request("GET", self._endpoint("userinfo_endpoint"))
            with suppress(ValueError, TypeError):
                return dict(answer.json()) if answer.is_success else {}
        return {}

    async def _access_claims(self, token: str) -> dict[str, Any]:
        """It may be opaque, or for somebody else."""
        with suppress(Refused):
            return await self.bearer_claims(token)
        return {}

    async def _verified(self, token: str, audience: str) -> dict[str, Any]:
        try:
            header = jwt.get_unverified_header(token)
            if jwt.decode(token, options={"verify_signature": False}).get("iss") != self.settings.issuer:
                raise jwt.InvalidIssuerError
            if (algorithm := header.get("alg")) not in _ALGORITHMS:
                raise jwt.InvalidAlgorithmError
            key = jwt.PyJWK(await self._key(header.get("kid")), algorithm)
            required = {"require": ["exp", "iss", "aud", "sub"], "enforce_minimum_key_length": True}
            terms: dict[str, Any] = {"audience": audience, "issuer": self.settings.issuer, "options": required}
            claims = jwt.decode(token, key, [algorithm], leeway=_CLOCK_SKEW_S, **terms)
            # A provider's clock may be ahead, but what has expired here is not taken.
            if int(claims["exp"]) <= time.time():
                raise jwt.ExpiredSignatureError
            if not claims["sub"]:
                raise jwt.MissingRequiredClaimError("sub")
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise BadToken("denied", f"This JWT is refused: {_reason(error, audience)}.") from None
        return claims

    async def _key(self, kid: str | None) -> dict[str, Any]:
        def matching() -> list[dict[str, Any]]:
            return [each for each in self._keys if kid in (None, each.get("kid")) and each.get("use", "sig") == "sig"]

        await self._know()
        if not matching():
            await asyncio.shield(self._fetch_soon())
        if not matching() and self._problem:
            raise Unavailable(self._problem)
        if len(found := matching()) != 1:
            raise jwt.InvalidKeyError
        return found[0]

    async def _know(self) -> None:
        if time.monotonic() - self._fetched_at > _KEYS_S:
            fetching = self._fetch_soon()
            # While the provider is down, no request waits for it again.
            if not (self._problem and time.monotonic() - self._fetched_at < _STALE_KEYS_S):
                await asyncio.shield(fetching)
        if time.monotonic() - self._fetched_at > _STALE_KEYS_S:
            raise Unavailable(self._problem)

    def _fetch_soon(self) -> asyncio.Task[None]:
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        await asyncio.sleep(max(self._tried_at + _PAUSE_S - time.monotonic(), 0))
        issuer = str(self.settings.issuer)
        try:
            async with asyncio.timeout(_TIMEOUT_S), httpx2.AsyncClient(mounts=direct_to_loopback(issuer)) as client:
                found = await client.get(f"{issuer.removesuffix('/')}/.well-known/openid-configuration")
                if (metadata := dict(found.raise_for_status().json()))["issuer"] != issuer:
                    raise ValueError(f"it calls itself {metadata['issuer']!r}, which FELIX_OIDC_ISSUER must match")
                keys = (await client.get(check_address(metadata["jwks_uri"]))).raise_for_status().json()["keys"]
                self._metadata, self._keys = metadata, [dict(each) for each in keys]
            self._fetched_at, self._problem = time.monotonic(), ""
        except (httpx2.HTTPError, TimeoutError, ValueError, KeyError, TypeError) as error:
            before, cause = self._problem, str(error).partition("\n")[0] or type(error).__name__
            self._problem = f"The keys of the OIDC provider {issuer} cannot be fetched: {cause}."
            if self._problem != before:
                log.warning("%s", self._problem)
        finally:
            self._tried_at = time.monotonic()

    def _endpoint(self, name: str) -> str:
        try:
            return check_address(self._metadata[name])
        except (KeyError, ValueError):
            raise Unavailable(f"The OIDC provider has no {name} on https, so nobody can sign in.") from None

    def _client(self, redirect_uri: str) -> AsyncOAuth2Client:
        settings, secret = self.settings, self.settings.client_secret
        methods = self._metadata.get("token_endpoint_auth_methods_supported", ["client_secret_basic"])
        with_secret: Any = "client_secret_basic" if "client_secret_basic" in methods else "client_secret_post"
        return AsyncOAuth2Client(
            settings.client_id,
            secret and secret.get_secret_value(),
            with_secret if secret else "none",
            scope=" ".join(dict.fromkeys(["openid", *settings.scope.split()])),
            redirect_uri=redirect_uri,
            code_challenge_method="S256",
            leeway=0,
            timeout=_TIMEOUT_S,
            mounts=direct_to_loopback(settings.issuer),
        )


def _reason(error: Exception, audience: str) -> str:
    match error:
        case jwt.ExpiredSignatureError():
            return "it has expired"
        case jwt.ImmatureSignatureError():
            return "it is not valid yet"
        case jwt.InvalidAudienceError():
            return f"its audience is not {audience}"
        case jwt.InvalidIssuerError():
            return "it is not from this gateway's issuer"
        case jwt.InvalidAlgorithmError():
            return "it is not signed with a private key"
        case jwt.MissingRequiredClaimError():
            return f"it has no {error.claim} claim"
        case jwt.InvalidSignatureError() | jwt.InvalidKeyError():
            return "no key of the provider's has signed it"
        case _:
            return "it is malformed"

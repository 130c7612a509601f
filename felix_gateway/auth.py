"""Every route and mount asks `authenticate`, so a new kind of credential is added here alone."""

import hashlib
import re
import time

from agents_run.serving.statuses import BadToken
from felix_broker.core.errors import Refused
from felix_broker.wire.api_keys import tenant_of_key
from felix_broker.wire.tokens import Identity, expiry_s, is_felix_token, revoked_refusal
from felix_gateway.backend import Backend
from felix_gateway.oidc.people import People
from felix_gateway.principal import Principal as Principal
from felix_gateway.revoking import end_with

_JWT = re.compile(r"eyJ[\w-]+\.[\w-]*\.[\w-]*", re.ASCII)


async def authenticate(backend: Backend, presented: list[str], kinds: tuple[str, ...], advice: str) -> Principal:
    """Raises `Refused` unless a good token of one of these kinds was presented. `advice` says how to get one."""
    principal = await _identify(backend, [each.strip() for each in presented if each.strip()], kinds, advice)
    if backend.revoked.has(principal.identity.tenant, principal.identity.token_id if not principal.api_key else None):
        raise revoked_refusal()
    if principal.kind not in kinds:
        raise _wrong_kind(principal, kinds, advice)
    if principal.api_key:
        await backend.confirm(principal)
    else:
        end_with(backend.revoked, principal.identity)
    # A run has a rate of its own, and its workers must not lose their claims because an app is busy.
    if principal.role is not None:
        backend.rates.count(principal.identity.tenant, is_a_caller=principal.role == "caller")
    return principal


async def _identify(backend: Backend, tokens: list[str], kinds: tuple[str, ...], advice: str) -> Principal:
    """The first token that might be good decides. If it is not, no other is tried."""
    if token := next((each for each in tokens if each.isascii() and is_felix_token(each)), None):
        identity = backend.keys.verify(token)
        return Principal(identity.kind, identity, token, expiry_s(token))
    is_for_people = "admin" in kinds or "key" in kinds
    if backend.people and is_for_people and (token := next(filter(_JWT.fullmatch, tokens), None)):
        return await _bearer_of(backend, backend.people, token)
    if api_key := next(filter(tenant_of_key, tokens), None):
        identity = Identity("key", tenant_of_key(api_key) or "", hashlib.sha256(api_key.encode()).hexdigest(), "")
        return Principal("key", identity, api_key, None)
    if any("${" in each for each in tokens):
        raise BadToken("denied", "The host did not expand the variable that should hold the token. Is it set?")
    problem = "This broker did not issue that token." if tokens else "No token was sent."
    raise BadToken("denied", f"{problem} {advice}")


async def _bearer_of(backend: Backend, people: People, jwt: str) -> Principal:
    person, held = await people.bearing(jwt)
    identity = Identity("admin", person.tenant, held.credential, backend.nats_url, name=held.person)
    token = backend.keys.token(identity, held.life_s(None, time.time()))
    return Principal("key" if held.role == "caller" else "admin", identity, token, held.expires_at_s, (*person.scopes,))


def _wrong_kind(principal: Principal, kinds: tuple[str, ...], advice: str) -> Refused:
    held = principal.held
    if held and held.role == "caller" and "admin" in kinds:
        return Refused("denied", "You have the role caller, which may only call services.", {"role": "viewer"})
    what = "a key for calling services" if principal.api_key else f"the {principal.kind} token"
    return BadToken(
        "denied", f"That is {f'the token of the user {held.person}' if held and held.person else what}. {advice}"
    )

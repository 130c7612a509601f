"""A policy bundle as it travels: a compact JWS, signed with Ed25519, whose `kid` is the signer's public key."""

import json
from collections.abc import Collection

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import ValidationError

from felix_broker.core.errors import Refused
from felix_broker.core.policy import BUNDLE_BYTES, Bundle

_ALGORITHM = "EdDSA"
_TYPE = "felix-policy"
"""So that nothing else which the key has signed can pass for a bundle."""
_PREFIX = "ed25519:"


def new_key() -> bytes:
    """In PEM, as `openssl genpkey -algorithm ed25519` writes one."""
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return Ed25519PrivateKey.generate().private_bytes(*form)


def read_private_key(pem: bytes) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(pem.strip(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        message = "That is not an Ed25519 private key in PEM with no password."
        raise Refused("invalid", f"{message} `agents-tool policy keygen FILE` makes one.")
    return key


def name_of(key: Ed25519PublicKey) -> str:
    return _PREFIX + key.public_bytes_raw().hex()


def read_public_key(text: str) -> Ed25519PublicKey:
    """As `name_of` gives it, or in PEM. The message leaves the text out, since it may be a private key."""
    text = text.strip()
    try:
        if not text.startswith("-----BEGIN"):
            return Ed25519PublicKey.from_public_bytes(bytes.fromhex(text.lower().removeprefix(_PREFIX)))
        if isinstance(key := serialization.load_pem_public_key(text.encode()), Ed25519PublicKey):
            return key
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise Refused("invalid", f"That is not a public key. Give what `policy keygen` printed, which begins {_PREFIX}")


def sign(bundle: Bundle, key: Ed25519PrivateKey) -> str:
    headers = {"typ": _TYPE, "kid": name_of(key.public_key())}
    signed = jwt.PyJWS().encode(bundle.model_dump_json(exclude_defaults=True).encode(), key, _ALGORITHM, headers)
    if len(signed) > BUNDLE_BYTES:
        raise Refused("too_large", f"A signed bundle may have {BUNDLE_BYTES:,} bytes, and this has {len(signed):,}.")
    return signed


def verify(signed: str, trusted: Collection[str]) -> tuple[Bundle, str]:
    """The bundle, and the key that signed it. Nothing of its content is read before the signature holds."""
    try:
        header = jwt.get_unverified_header(signed)
    except (jwt.InvalidTokenError, ValueError, RecursionError):
        header = {}
    if header.get("typ") != _TYPE or not isinstance(key := header.get("kid"), str):
        raise Refused("invalid", "That is not a signed bundle. `agents-tool policy sign` makes one.")
    if key not in trusted:
        message = "The bundle is signed by a key that this tenant does not trust. `policy show` lists those it does."
        raise Refused("denied", message, {"reason": "untrusted_key"})
    try:
        payload = jwt.PyJWS().decode(signed, read_public_key(key), algorithms=[_ALGORITHM])
    except (jwt.PyJWTError, ValueError, TypeError):
        message = "The bundle's signature does not hold, so it was changed after it was signed."
        raise Refused("denied", message, {"reason": "bad_signature"}) from None
    try:
        return Bundle.model_validate_json(payload), key
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        place = json.dumps(".".join(map(str, first["loc"]))[:200])
        raise Refused("invalid", f"The bundle cannot be used: {place}: {first['msg']}.") from None

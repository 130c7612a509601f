"""Whose certificates a client accepts: the system's, its token's authority, and those in `FELIX_CA_FILE`."""

import base64
import functools
import os
import ssl

from felix_broker.core.errors import Refused
from felix_broker.wire.tokens import authority_in
from felix_broker.wire.user_paths import expand_user

HOW_TO_TRUST = (
    "Use a name that the certificate has. If its authority is a private one, copy ca.pem into a broker's home, "
    "or set FELIX_CA_FILE for a client."
)


def client_context(token: str) -> ssl.SSLContext:
    return _context(authority_in(token), os.environ.get("FELIX_CA_FILE", "").strip())


@functools.lru_cache(maxsize=8)
def _context(carried: str | None, ca_file: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    try:
        if carried:
            context.load_verify_locations(cadata=base64.b64decode(carried))
    except (OSError, ValueError):
        raise Refused("invalid", "The certificate in this token is damaged. Copy the token again.") from None
    try:
        if ca_file:
            context.load_verify_locations(expand_user(ca_file, "FELIX_CA_FILE"))
    except OSError as error:
        raise Refused("invalid", f"FELIX_CA_FILE: {ca_file} is no PEM certificate file ({error.strerror}).") from None
    return context

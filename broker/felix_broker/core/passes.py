"""A pass is the credential of a person or an admin. It spells out who they are, so no run has to know them before.

A token may publish only on the subject that ends in its credential, so NATS vouches for every part of it.
"""

from functools import lru_cache
from typing import NamedTuple

from felix_broker.core.roles import OPERATOR

RANKS = ("caller", "viewer", "operator", "admin")
"""Each may do what those before it may, except that a viewer cannot call a service."""
IN_A_RUN = "by."
"""Before a pass in a run's subject, where it lets one subscription cover all passes and no agent."""


class Pass(NamedTuple):
    role: str
    person: str
    """Empty for the home's owner and for an admin token, which act as a run's built-in operator."""
    token: str
    """The id under which it is revoked. What is made from a token for one run keeps its id."""
    expires_at_s: int = 0

    @property
    def name(self) -> str:
        return self.person or OPERATOR

    @property
    def credential(self) -> str:
        return "~".join(map(str, self))

    @property
    def credential_in_a_run(self) -> str:
        return IN_A_RUN + self.credential

    def is_at_least(self, role: str) -> bool:
        return RANKS.index(self.role) >= RANKS.index(role)

    def life_s(self, wanted_s: float | None, now_s: float) -> float | None:
        """Of a token that is made from this one, and must not outlast it."""
        left_s = self.expires_at_s - now_s - 1 if self.expires_at_s else None
        return min((each for each in (wanted_s, left_s) if each is not None), default=None)


GATEWAY = Pass("admin", "", "gateway")
"""Under which the gateway acts for keys and invites."""


@lru_cache(maxsize=4_096)
def read_pass(credential: str) -> Pass:
    """A credential with no parts is that of an admin token which the home made without a broker."""
    match credential.removeprefix(IN_A_RUN).split("~"):
        case [role, person, token, expiry] if role in RANKS and expiry.isdecimal():
            return Pass(role, person, token, int(expiry))
        case [token]:
            return Pass("admin", "", token)
    return Pass("caller", "", credential)


def revocation_id(run_id: str | None, credential: str) -> str | None:
    """None for an agent's or an invite's, which its own run revokes."""
    if run_id is None or credential.startswith(IN_A_RUN):
        return read_pass(credential).token
    return old_operator_tokens(run_id) if credential == OPERATOR else None


def old_operator_tokens(run_id: str) -> str:
    """Those that have the built-in operator's own credential. Nothing tells one from another."""
    return f"run-{run_id}"

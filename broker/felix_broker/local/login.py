"""The token that `agents-tool login` keeps, with which this machine's commands then act on another's broker."""

from felix_broker.core.errors import Refused
from felix_broker.local.home import Home
from felix_broker.wire.tokens import find_token, read_token


def saved_login(home: Home) -> str | None:
    """One that has expired is an error: to carry on here would be to act on another broker than was meant."""
    if not home.login_file.exists():
        return None
    try:
        read_token(token := find_token(home.login_file))
    except Refused as refusal:
        problem = "Your sign-in has expired." if refusal.code == "denied" else f"{home.login_file} is damaged."
        advice = "Run `agents-tool login` again, or `agents-tool logout` to use this machine's own broker."
        raise Refused(refusal.code, f"{problem} {advice}") from None
    return token

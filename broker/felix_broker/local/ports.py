"""Which ports a home listens on."""

import errno
import ipaddress
import random
import re
import socket
from collections.abc import Iterator
from dataclasses import dataclass

from felix_broker.core.errors import Refused

LOOPBACK = "127.0.0.1"
DEFAULT_NATS_PORT = 4620
DEFAULT_HTTP_PORT = 4621

# Below the ranges that kernels hand to outgoing connections, one of which could take the port during a restart.
_FREE_RANGE = range(20_000, 32_000)
_FREE_TRIES = 50


class PortTakenError(Exception):
    """Something else listens there."""


@dataclass(frozen=True)
class PortChoice:
    """What the user asked for with `option`: a port, 0 for any, or None for no preference."""

    option: str
    asked: int | None
    saved: int | None
    default: int

    @property
    def preferred(self) -> int | None:
        return self.asked or self.saved or (self.default if self.asked is None else None)

    def candidates(self) -> Iterator[int]:
        """Ports to try, best first. Asking for one more after the last raises the refusal."""
        if self.preferred:
            yield self.preferred
        if self.asked:
            raise Refused(
                "conflict", f"Port {self.asked} is in use. Pass another to {self.option}, or 0 for a free one."
            )
        yield from random.sample(_FREE_RANGE, _FREE_TRIES)
        raise Refused("conflict", f"No free port was found in {_FREE_TRIES} tries. Name one with {self.option}.")

    def explain(self, port: int) -> str | None:
        """What the user should know about having got `port`."""
        if self.preferred in (None, port):
            return None
        return f"Port {self.preferred} is in use, so this home now has {self.option} {port}."


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_host(host: str) -> str:
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        if re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*", host, re.ASCII):
            return host.lower()
    raise Refused("invalid", f"{host[:80]!r} is not a host. Give a name or an IP address, with no scheme or port.")


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen(port: int, host: str = LOOPBACK) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise PortTakenError(port) from None
        raise Refused("invalid", f"Port {port} cannot be used on {host}: {error.strerror}. Choose another.") from None

"""The hosts that an agent may reach, as a manifest lists them."""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_RULE = re.compile(r"(?:\[(?P<bracketed>[^\]]+)\]|(?P<host>[^:]+))(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_NAME_CHARS = 253
_FORMS = "as in example.org, *.example.org, example.org:8443 or 127.0.0.1:8000"
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_ONCE_IPV4 = ipaddress.IPv6Network("::/96")


class Rule(NamedTuple):
    host: str
    """A name, `*.` and a name, `*`, or an address."""
    port: int | None

    def __str__(self) -> str:
        return self.host if self.port is None else authority(self.host, self.port)

    @property
    def address(self) -> Address | None:
        return as_address(self.host)


def parse_rule(text: str) -> Rule:
    """Raises `ValueError` with the reason."""
    text = text.strip()
    if "/" in text or "@" in text:
        raise ValueError(f"give only the host, with no scheme, path or range, {_FORMS}")
    if address := as_address(text):
        return Rule(str(address), None)
    if not (parts := _RULE.fullmatch(text)):
        raise ValueError(f"give a host, {_FORMS}")
    host, port = parts["bracketed"] or parts["host"], parts["port"] and int(parts["port"])
    if port is not None and not 0 < int(port) < 2**16:
        raise ValueError("a port is a number from 1 to 65535")
    wild = "*." if host.startswith("*.") else ""
    plain = "*" if host == "*" else canonical(host.removeprefix(wild))
    if plain is None or (wild and as_address(plain)):
        raise ValueError(f"give a host, {_FORMS}")
    return Rule(wild + plain, None if port is None else int(port))


def canonical(host: str) -> str | None:
    """One spelling for each host, or None for what is no host."""
    if address := as_address(host):
        return str(address)
    try:
        name = host.removesuffix(".").encode("idna").decode().lower()
    except UnicodeError:
        return None
    return name if len(name) <= _NAME_CHARS and _NAME.fullmatch(name) else None


def as_address(host: str) -> Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_public(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        # These carry an IPv4 address, to which a gateway may pass the connection on.
        if address in _NAT64 or address in _ONCE_IPV4:
            return is_public(ipaddress.IPv4Address(int(address) & 0xFFFF_FFFF))
        if address.sixtofour or address.is_site_local:
            return address.sixtofour is not None and is_public(address.sixtofour)
    return address.is_global and not address.is_multicast


class Hosts:
    def __init__(self, listed: Iterable[str]) -> None:
        self.rules = list(dict.fromkeys(map(parse_rule, listed)))

    def lists(self, host: str, port: int) -> bool:
        """`host` is canonical."""
        return any(
            rule.host in (host, "*") or (rule.host.startswith("*.") and host.endswith(rule.host[1:]))
            for rule in self.rules
            if rule.port in (None, port)
        )

    def admits(self, address: Address, port: int) -> bool:
        """Whether a listed host may be reached at this address. No name or wildcard stands for a private one."""
        return is_public(address) or any(rule.address == address and rule.port in (None, port) for rule in self.rules)

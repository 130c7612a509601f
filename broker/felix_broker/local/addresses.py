"""Where a stack can be reached from, and what it takes to be reached from another machine."""

import asyncio
import dataclasses
import ipaddress
import json
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import SplitResult, urlsplit

from felix_broker.core.errors import Refused
from felix_broker.local import ports
from felix_broker.local.binary import PATCHED, dotted, version_in
from felix_broker.local.certificates import check_pair
from felix_broker.local.home import Home

_GREETING_S = 2


@dataclass(frozen=True)
class Addresses:
    """Each field is an option of `serve` and `up`. With none, everything is on loopback."""

    nats_url: str | None = None
    agents_url: str | None = None
    host: str | None = None
    public_url: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None

    def arguments(self) -> list[str]:
        return [f"--{name.replace('_', '-')}={value}" for name, value in vars(self).items() if value is not None]

    def settled(self, home: Home) -> Self:
        """Checked, and filled in from what a home of shared servers remembers."""
        last = home.shared()
        if self == Addresses():
            reach = type(self)(**{name: last.get(name) for name in vars(self)})
        else:
            reach = dataclasses.replace(self, nats_url=last.get("nats_url")) if self.nats_url is None else self
        if reach.nats_url is not None and not home.keys_file.exists():
            raise Refused("invalid", f"{home.keys_file} is missing. Copy it from the folder of `agents-tool init`.")
        if reach.agents_url is not None and reach.nats_url is None:
            raise Refused("invalid", "--agents-url needs --nats-url: the home's own server is on loopback only.")
        reach._check_gateway()
        return dataclasses.replace(
            reach,
            nats_url=_servers("--nats-url", reach.nats_url),
            agents_url=_servers("--agents-url", reach.agents_url),
            public_url=reach.public_url and _url("--public-url", reach.public_url, "http", "https").geturl(),
        )

    @property
    def listen_host(self) -> str:
        return ports.LOOPBACK if self.host is None else ports.check_host(self.host)

    @property
    def exposed(self) -> bool:
        urls = ",".join(filter(None, (self.nats_url, self.agents_url, self.public_url)))
        hosts = [urlsplit(url).hostname or "" for url in urls.split(",") if url]
        return not all(map(ports.is_loopback, [self.listen_host, *hosts]))

    def listen_url(self, port: int) -> str:
        """The gateway, as seen from its own machine."""
        host = {"0.0.0.0": ports.LOOPBACK, "::": "::1"}.get(self.listen_host, self.listen_host)
        return f"{'https' if self.tls_cert else 'http'}://{ports.address(host, port)}"

    def require_patched(self, version: tuple[int, ...]) -> None:
        if self.exposed and version < PATCHED:
            raise Refused(
                "invalid",
                f"nats-server {dotted(version)} has known security flaws, and may be used on loopback only. "
                f"Use version {dotted(PATCHED)} or later.",
            )

    async def check_servers(self) -> None:
        """Those that are down are passed over, so that a broker can start while a node is away."""
        if self.exposed and self.nats_url:
            for version in await asyncio.gather(*map(_version_at, self.nats_url.split(","))):
                if version:
                    self.require_patched(version)

    def _check_gateway(self) -> None:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise Refused("invalid", "--tls-cert and --tls-key go together.")
        if self.tls_cert and self.tls_key:
            check_pair(Path(self.tls_cert), Path(self.tls_key))
            if self.public_url and self.public_url.lower().startswith("http:"):
                raise Refused("invalid", "With --tls-cert, --public-url starts with https://.")
        elif not ports.is_loopback(self.listen_host):
            raise Refused("invalid", f"--host {self.host} is beyond loopback, which needs --tls-cert and --tls-key.")
        with suppress(ValueError):
            if ipaddress.ip_address(self.listen_host).is_unspecified and not self.public_url:
                raise Refused("invalid", f"--host {self.host} is no address for tokens to name. Add --public-url.")


def _servers(option: str, urls: str | None) -> str | None:
    return None if urls is None else ",".join(_url(option, url, "nats", "tls").geturl() for url in urls.split(","))


def _url(option: str, text: str, plain: str, secure: str) -> SplitResult:
    try:
        url = urlsplit(text.strip().rstrip("/"))
        if url.scheme not in (plain, secure) or url.port == 0 or url.username or any(url[2:]) or not url.hostname:
            raise ValueError(text)
    except ValueError:
        raise Refused("invalid", f"{option}: {text[:80]!r} is not of the form {secure}://HOST:PORT.") from None
    if not ports.is_loopback(ports.check_host(url.hostname)) and url.scheme == plain:
        raise Refused("invalid", f"{option}: {url.hostname} is beyond loopback, which needs TLS. Use {secure}://.")
    return url


async def _version_at(url: str) -> tuple[int, ...] | None:
    server = urlsplit(url)
    try:
        async with asyncio.timeout(_GREETING_S):
            reader, writer = await asyncio.open_connection(server.hostname, server.port or 4222)
            with closing(writer):
                return version_in(json.loads((await reader.readline()).removeprefix(b"INFO "))["version"])
    except (OSError, ValueError, KeyError, TypeError):
        return None

"""Keeps `HTTP_PROXY` from leading a client astray when its server is on this machine."""

import ipaddress

import httpx2


def direct_to_loopback(*urls: str | None) -> dict[str, None]:
    """`mounts` for an HTTP client. A proxy would take a loopback address for its own, and be sent the key as well."""
    hosts = {"localhost", "*.localhost", "127.0.0.1", "0.0.0.0", "[::1]"}
    hosts.update(host for url in urls if url and _is_loopback_v4(host := httpx2.URL(url).host))
    return {f"all://{host}": None for host in hosts}


def _is_loopback_v4(host: str) -> bool:
    try:
        return ipaddress.IPv4Address(host).is_loopback
    except ValueError:
        return False

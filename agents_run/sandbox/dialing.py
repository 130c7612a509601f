"""Opens a connection for an agent, if its rules allow one. The address that was checked is the one connected to."""

import asyncio
import socket

from agents_run.manifest.network import Hosts, as_address, authority, canonical

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

CONNECT_S = 10


class NotAllowed(Exception):
    def __init__(self, target: str, reason: str) -> None:
        super().__init__(f"{target} {reason}.")
        self.target = target


async def addresses(hosts: Hosts, host: str, port: int) -> list[str]:
    """Raises `NotAllowed` or `OSError`. A name that is not listed is not looked up, since that would send it out."""
    name = canonical(host)
    if name is None:
        raise NotAllowed(ascii(host[:100]), "is not a host")
    target = authority(name, port)
    if not hosts.lists(name, port):
        raise NotAllowed(target, "is not among the hosts that this agent may reach")
    answers = await asyncio.get_running_loop().getaddrinfo(name, port, type=socket.SOCK_STREAM)
    found = list(dict.fromkeys(filter(None, (as_address(str(answer[4][0])) for answer in answers))))
    if admitted := [str(address) for address in found if hosts.admits(address, port)]:
        return admitted
    listing = authority(str(min(found, key=lambda address: address.version)), port)
    raise NotAllowed(target, f"is at a private address, which is refused unless it is listed as {listing}")


async def dial(hosts: Hosts, host: str, port: int) -> Streams:
    *others, last = await addresses(hosts, host, port)
    for address in others:
        try:
            return await connect(address, port)
        except OSError:
            continue
    return await connect(last, port)


async def connect(address: str, port: int) -> Streams:
    async with asyncio.timeout(CONNECT_S):
        return await asyncio.open_connection(address, port)

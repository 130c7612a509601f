"""The configurations of nats-servers that somebody else runs: one, or the nodes of a cluster."""

import hmac
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from felix_broker.core.errors import Refused
from felix_broker.local.certificates import Credentials
from felix_broker.local.files import write_private
from felix_broker.local.home import Home
from felix_broker.local.ports import LOOPBACK, address, is_loopback


@dataclass(frozen=True)
class Node:
    name: str
    port: int
    route_port: int | None = None
    """None for a server that is alone."""
    host: str = LOOPBACK
    """By which clients and other nodes reach it."""
    advertise: str | None = None
    """The `host:port` at which other nodes reach its route port, if not the obvious one."""
    routes: Sequence[str] | None = None
    """The `host:port` of each route that it dials, with or without a scheme. By default, every other node's."""

    @property
    def route_address(self) -> str:
        return self.advertise or address(self.host, self.route_port or 0)

    def url(self, tls: bool = False) -> str:
        return f"{'tls' if tls else 'nats'}://{address(self.host, self.port)}"


def write_cluster(
    home: Home, nodes: Sequence[Node], tls: Sequence[Credentials] | None = None, *, portable: bool = False
) -> list[Path]:
    """Returns each node's configuration file. Its folder holds all that the node needs, and none of the home's keys.

    `tls` has an entry for each node. A `portable` node names its files relative to its folder, and must start there.
    """
    if tls is None and (exposed := [node.host for node in nodes if not is_loopback(node.host)]):
        raise Refused("invalid", f"{exposed[0]} is beyond loopback, where tokens must not travel in clear. Add --tls.")
    keys, files = home.keys(), []
    password = hmac.digest(bytes.fromhex(keys.system), b"routes", "sha256").hex()
    for index, node in enumerate(nodes):
        folder = home.nodes / node.name
        base = Path() if portable else folder
        config: dict[str, Any] = {
            "server_name": node.name,
            "listen": _listen(node.host, node.port),
            "jetstream": {"store_dir": str(base / "store"), "sync_interval": "always"},
        }
        if len(nodes) > 1:
            config["cluster"] = _routing(node, nodes, password)
        with home.explaining_errors():
            home.nodes.mkdir(mode=0o700, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
            if tls is not None:
                tls[index].save(folder)
                config["tls"] = {"cert_file": str(base / "cert.pem"), "key_file": str(base / "key.pem")}
                if "cluster" in config:
                    config["cluster"]["tls"] = config["tls"] | {"ca_file": str(base / "ca.pem")}
            files.append(folder / "nats-server.conf")
            # The server's parser has no \u escape.
            write_private(files[-1], json.dumps(config | keys.server_trust(), indent=2, ensure_ascii=False) + "\n")
    return files


def _routing(node: Node, nodes: Sequence[Node], password: str) -> dict[str, Any]:
    assert node.route_port is not None
    routes = [other.route_address for other in nodes if other is not node] if node.routes is None else node.routes
    return {
        "name": "felix",
        "listen": _listen(node.host, node.route_port),
        "advertise": node.route_address,
        # Clients take their addresses from their tokens.
        "no_advertise": True,
        "authorization": {"user": "route", "password": password},
        "routes": [f"nats-route://route:{password}@{route.rpartition('://')[2]}" for route in routes],
    }


def _listen(host: str, port: int) -> str:
    """A public name need not be an address of the machine, as behind NAT."""
    return address(host if is_loopback(host) else "0.0.0.0", port)

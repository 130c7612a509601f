"""What `agents-tool init` decides: each node's host and ports, and who signs its certificate."""

import json
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from felix_broker.core.errors import Refused
from felix_broker.local import ports
from felix_broker.local.certificates import Authority, Credentials
from felix_broker.local.cluster import Node, write_cluster
from felix_broker.local.files import write_private
from felix_broker.local.home import Home

_DEFAULT_ROUTE_PORT = 4720
_FIRST_PORT = 4630  # clear of the local stack's two


@dataclass(frozen=True)
class ClusterOptions:
    """Whatever is left out stays as the last `init` had it."""

    count: int | None = None
    hosts: Sequence[str] = ()
    ports: Sequence[int] = ()
    route_ports: Sequence[int] = ()
    public_hosts: Sequence[str] = ()
    tls: bool = False
    own: Credentials | None = None
    portable: bool = False


def initialise(home: Home, options: ClusterOptions) -> dict[str, Any]:
    """Writes the home, and returns what `init --json` prints."""
    with home.explaining_errors():
        if home.nodes.exists() and not home.keys_file.exists():
            raise Refused("invalid", f"{home.keys_file} is missing, and the nodes' runs need it. Restore it.")
        if home.path.is_dir() and any(home.path.iterdir()) and not (home.keys_file.exists() or home.runtime.exists()):
            raise Refused("invalid", f"{home.path} holds other files. Give a new or empty folder.")
        if any(home.store.glob("*")):
            raise Refused("invalid", f"{home.path} has a server of its own. Use a new folder, and backup and restore.")
        last = _last(home)
        nodes = _nodes(options, last.get("nodes", []))
        secure = bool(options.tls or options.own or options.public_hosts or last.get("tls"))
        portable = options.portable or last.get("portable", False)
        public_hosts = [*map(ports.check_host, options.public_hosts)] or last.get("public_hosts", [])
        home.prepare()
        home.path.chmod(0o700)
        tls = _credentials(home, nodes, options.own, public_hosts) if secure else None
        configs = write_cluster(home, nodes, tls, portable=portable)
        described: list[dict[str, Any]] = [
            {"name": node.name, "config": str(config), "url": node.url(secure)}
            | {"host": node.host, "port": node.port, "route_port": node.route_port}
            for node, config in zip(nodes, configs, strict=True)
        ]
        layout = {
            "home": str(home.path),
            "nats_url": ",".join(node.url(secure) for node in nodes),
            "nodes": described,
            "tls": secure,
            "portable": portable,
            "public_hosts": public_hosts,
        }
        write_private(home.cluster_file, json.dumps(layout, indent=2) + "\n")
        if layout["nats_url"] != last.get("nats_url"):
            home.save_shared(home.shared() | {"nats_url": layout["nats_url"]})
    return layout


def _last(home: Home) -> dict[str, Any]:
    try:
        return dict(json.loads(home.cluster_file.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError):
        raise Refused("invalid", f"{home.cluster_file} is damaged. Delete it, and give every option again.") from None


def _credentials(
    home: Home, nodes: Sequence[Node], own: Credentials | None, public_hosts: Sequence[str]
) -> list[Credentials]:
    if own is not None:
        write_private(home.ca_file, own.authority)
        return [own] * len(nodes)
    authority = Authority(home)
    (home.path / "gateway").mkdir(mode=0o700, exist_ok=True)
    common = [*public_hosts, "localhost", ports.LOOPBACK]
    authority.issue(common).save(home.path / "gateway")
    return [authority.issue([node.host, *common]) for node in nodes]


def _nodes(options: ClusterOptions, last: list[dict[str, Any]]) -> list[Node]:
    count = options.count or (len(options.hosts) if len(options.hosts) > 1 else len(last)) or 1
    if count == 2:
        raise Refused("invalid", "A run is kept on three nodes, so a cluster needs at least 3. Pass --cluster 3.")
    if last and (len(last) == 1) != (count == 1):
        raise Refused("invalid", "A lone server and a cluster cannot share data. Use a new folder.")
    for option, given in (
        ("--hosts", options.hosts),
        ("--ports", options.ports),
        ("--route-ports", options.route_ports),
    ):
        if len(given) not in (0, 1, count):
            raise Refused("invalid", f"{option} has {len(given)} values. Give one, or one for each of {count} nodes.")
    saved = [*last, *[{}] * count][:count]
    hosts = [*map(ports.check_host, options.hosts)] or [node.get("host", ports.LOOPBACK) for node in saved]
    hosts *= count // len(hosts)
    with ExitStack() as held:
        client = _ports(options.ports, [node.get("port") for node in saved], hosts, _FIRST_PORT, held)
        route = _ports(
            options.route_ports, [node.get("route_port") for node in saved], hosts, _DEFAULT_ROUTE_PORT, held
        )
    if len({*zip(hosts, client, strict=True), *zip(hosts, route, strict=True)}) < 2 * count:
        raise Refused("invalid", "Two listeners would share a port. Give others to --ports or --route-ports.")
    return [Node(f"n{n + 1}", client[n], route[n] if count > 1 else None, hosts[n]) for n in range(count)]


def _ports(asked: Sequence[int], saved: list[int | None], hosts: list[str], first: int, held: ExitStack) -> list[int]:
    """One port given for many nodes counts up among those that share a host."""
    chosen = []
    for index, host in enumerate(hosts):
        step = 0 if len(asked) > 1 else hosts[:index].count(host)
        port = asked[index % len(asked)] if asked else None
        chosen.append(port + step if port else saved[index] or (first + step if port is None else _free(held)))
    if max(chosen) > 65535:
        raise Refused("invalid", f"There is no port {max(chosen)}. Start from a lower one.")
    return chosen


def _free(held: ExitStack) -> int:
    candidates = ports.PortChoice("--ports", 0, None, 0).candidates()
    while True:
        with suppress(ports.PortTakenError):
            return int(held.enter_context(ports.listen(next(candidates))).getsockname()[1])

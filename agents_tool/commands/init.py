"""`init`."""

import shlex
import shutil
from pathlib import Path

import click

from agents_tool.output import json_option, print_json, say

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def numbers(text: str) -> list[int]:
    if not all(port.isdecimal() and int(port) < 65536 for port in names(text)):
        raise ValueError("give ports from 0 to 65535, with commas between")
    return [*map(int, names(text))]


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--cluster", type=click.IntRange(1, 9), metavar="N", help="How many nodes.  [default: 1]")
@click.option("--hosts", type=names, metavar="HOST,…", help="Each node's name or address.  [default: 127.0.0.1]")
@click.option("--ports", type=numbers, metavar="N,…", help="Client ports; 0 picks free ones.  [default: from 4630]")
@click.option("--route-ports", type=numbers, metavar="N,…", help="The same for routes.  [default: from 4720]")
@click.option("--tls", is_flag=True, help="Make a private authority, and certificates for the nodes and gateways.")
@click.option("--public-hosts", type=names, metavar="HOST,…", help="Further names for every certificate.")
@click.option("--tls-cert", type=_FILE, help="Your own certificate, which names every node.")
@click.option("--tls-key", type=_FILE, help="Its key.")
@click.option("--tls-ca", type=_FILE, help="The authority that signed it.")
@click.option("--portable", is_flag=True, help="Use relative paths, so a node's folder can move. Start the node in it.")
@json_option
def init(
    folder: Path,
    cluster: int | None,
    hosts: list[str] | None,
    ports: list[int] | None,
    route_ports: list[int] | None,
    tls: bool,
    public_hosts: list[str] | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_ca: Path | None,
    portable: bool,
    as_json: bool,
) -> None:
    """Write keys, and configurations for NATS servers that you run yourself.

    Running it again keeps the keys and whatever you do not change, and renews the certificates.
    """
    from felix_broker.local.certificates import Credentials
    from felix_broker.local.home import Home
    from felix_broker.local.install import BY_HAND, find_server
    from felix_broker.local.layout import ClusterOptions, initialise
    from felix_broker.local.ports import DEFAULT_HTTP_PORT, address

    own = None
    if tls_cert and tls_key and tls_ca:
        own = Credentials.read(tls_cert, tls_key, tls_ca)
    elif tls_cert or tls_key or tls_ca:
        raise click.UsageError("--tls-cert, --tls-key and --tls-ca go together.")
    route_ports = route_ports or ([0] if ports == [0] else [])
    home = Home(folder)
    options = ClusterOptions(cluster, hosts or (), ports or (), route_ports, public_hosts or (), tls, own, portable)
    layout = initialise(home, options)
    if as_json:
        print_json(layout)
        return
    say(f"{home.path} is a home. Keep a copy of its keys.json somewhere safe. Start each node:")
    for node in layout["nodes"]:
        config = Path(node["config"])
        moved = f"cd {shlex.quote(str(config.parent))} && nats-server -c {config.name}"
        say("  ", moved if layout["portable"] else f"nats-server -c {shlex.quote(str(config))}")
    if not shutil.which("nats-server"):
        found = find_server()
        say("nats-server is not on PATH. ", f"This machine has one at {found.path}." if found else BY_HAND)
    say("Then a broker:")
    say(f"  FELIX_HOME={shlex.quote(str(home.path))} agents-tool serve --nats-url {shlex.quote(layout['nats_url'])}")
    if public_hosts and (gateway := home.path / "gateway").is_dir():
        files = f"--tls-cert {shlex.quote(str(gateway / 'cert.pem'))} --tls-key {shlex.quote(str(gateway / 'key.pem'))}"
        url = shlex.quote(f"https://{address(public_hosts[0], DEFAULT_HTTP_PORT)}")
        say("To serve other machines, add:")
        say(f"  --host 0.0.0.0 --port {DEFAULT_HTTP_PORT} --public-url {url} {files}")

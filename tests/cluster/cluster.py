"""Three nats-server nodes and two brokers as real processes on loopback, with a gate on every way between them."""

import asyncio
import http.client
import itertools
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress

from felix_agents import connect_admin
from felix_broker.local import ports
from felix_broker.local.cluster import Node, write_cluster
from felix_broker.local.home import Home
from felix_broker.local.install import ensure_server
from felix_broker.local.ports import LOOPBACK, PortChoice
from felix_broker.wire.link import OUTAGES, Link
from felix_broker.wire.tokens import Identity
from tests.cluster.gates import Gates
from tests.support.run import eventually
from tests.support.stack import AGENTS_TOOL
from tests.support.waiting import process_state, until

_NODES = range(3)


class _Program:
    def __init__(self, command, output, environment=None):
        self._command = command
        self._output = output
        self._environment = os.environ | (environment or {})
        self._process = None

    def launch(self):
        if self._process is None or self._process.poll() is not None:
            with self._output.open("a") as output:
                self._process = subprocess.Popen(
                    self._command, env=self._environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
                )

    async def stop(self, number=signal.SIGKILL):
        self._process.send_signal(number)
        return await asyncio.to_thread(self._process.wait)

    @contextmanager
    def frozen(self):
        process = self._process
        process.send_signal(signal.SIGSTOP)
        try:
            until(lambda: process_state(process.pid) == "T", "the process has stopped")
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()


class _Broker(_Program):
    def __init__(self, home, port, gates):
        urls = ",".join(f"nats://{LOOPBACK}:{gate.port}" for gate in gates.values())
        command = [*AGENTS_TOOL, "serve", "--nats-url", urls, "--port", str(port)]
        super().__init__(command, home.path / "output.log", {"FELIX_HOME": str(home.path)})
        self.port = port
        self._gates = gates

    @property
    def runs_loaded(self):
        found = re.search(r"^felix_runs_loaded (\d+)", self._get("/metrics") or "", re.MULTILINE)
        return int(found[1]) if found else None

    async def start(self):
        self.launch()
        await self.until_healthy()

    async def until_healthy(self):
        async def healthy():
            assert self._process.poll() is None, self._output.read_text()
            return await asyncio.to_thread(self._get, "/healthz") is not None

        await eventually(healthy, "the broker is healthy")

    async def move_to(self, node):
        """Leaves all its connections on this node, and then lets it reach the others again."""
        others = [gate for each, gate in self._gates.items() if each is not node]
        for gate in others:
            gate.refuse()

        async def moved():
            return self._gates[node].connections and not any(gate.connections for gate in others)

        await eventually(moved, "the broker has moved")
        await self.until_healthy()
        for gate in others:
            gate.open()

    @contextmanager
    def deaf(self):
        """What is sent to it meanwhile is lost, and its connections stay open."""
        for gate in self._gates.values():
            gate.losing = True
        try:
            yield
        finally:
            for gate in self._gates.values():
                gate.losing = False

    def was_sent(self, data):
        return any(data in gate.latest for gate in self._gates.values())

    def _get(self, path):
        with closing(http.client.HTTPConnection(LOOPBACK, self.port, timeout=5)) as connection, suppress(OSError):
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read().decode() if response.status == 200 else None


class Cluster:
    """Nothing runs until `start`. Each process writes to a log under `folder`."""

    def __init__(self, folder):
        self._folder = folder

    def __enter__(self):
        with ExitStack() as parts:
            gates, home = parts.enter_context(Gates()), Home(self._folder / "home")
            free = _free_ports(8)
            client_ports, route_ports, http_ports = free[:3], free[3:6], free[6:]
            self._keys = home.keys()
            self._routes = {pair: gates.to(route_ports[pair[1]]) for pair in itertools.permutations(_NODES, 2)}
            # Nodes also dial what others advertise, which would be a way around a cut.
            dead_end = parts.enter_context(socket.socket())
            dead_end.bind((LOOPBACK, 0))
            layout = [
                Node(
                    f"node-{n}",
                    client_ports[n],
                    route_ports[n],
                    advertise=f"{LOOPBACK}:{dead_end.getsockname()[1]}",
                    routes=[f"{LOOPBACK}:{gate.port}" for (start, _), gate in self._routes.items() if start == n],
                )
                for n in _NODES
            ]
            self.urls = ",".join(node.url() for node in layout)
            server = ensure_server().path
            self.nodes = [
                _Program([server, "-c", file], file.with_suffix(".log")) for file in write_cluster(home, layout)
            ]
            self.brokers = []
            for number, port in enumerate(http_ports):
                (own := Home(self._folder / f"broker-{number}")).prepare()
                shutil.copy(home.keys_file, own.keys_file)
                self.brokers.append(_Broker(own, port, dict(zip(self.nodes, map(gates.to, client_ports), strict=True))))
            for program in (*self.nodes, *self.brokers):
                parts.callback(program.close)
            self._parts = parts.pop_all()
        return self

    def __exit__(self, *_):
        self._parts.close()

    async def start(self):
        """Starts whatever does not run, and waits until the cluster could bear a fault."""
        for program in (*self.nodes, *self.brokers):
            program.launch()
        for broker in self.brokers:
            await broker.until_healthy()

        async def whole():
            streams = await self._streams()
            return streams and all(_is_whole(placement) for placement in streams.values())

        await eventually(whole, "every stream is up to date on every node")

    async def kill(self):
        await asyncio.gather(*(program.stop() for program in (*self.nodes, *self.brokers)))

    @property
    def admin_token(self):
        return self._keys.token(Identity("admin", "default", "faults", self.urls, None), None)

    def admin(self):
        return connect_admin(self.admin_token)

    async def owner(self):
        """The broker that serves the cluster's only run."""

        async def alone():
            serving = [broker for broker in self.brokers if await asyncio.to_thread(lambda b=broker: b.runs_loaded)]
            return serving[0] if len(serving) == 1 else None

        return await eventually(alone, "one broker serves the run")

    def other_than(self, broker):
        return self.brokers[1 - self.brokers.index(broker)]

    async def leader_of(self, stream):
        async def leader():
            return (await self._streams()).get(stream, {}).get("leader")

        return self.nodes[int((await eventually(leader, f"{stream} has a leader")).removeprefix("node-"))]

    @contextmanager
    def cut_off(self, node):
        """The node hears nothing from the other nodes, nor they from it. Clients and brokers still reach it."""
        gates = [gate for pair, gate in self._routes.items() if self.nodes.index(node) in pair]
        for gate in gates:
            gate.cut()
        try:
            yield
        finally:
            for gate in gates:
                gate.open()

    async def _streams(self):
        """Where each stream is. Empty while the cluster cannot say."""
        link = Link(self.urls, self._keys.broker_token())
        try:
            await link.open(5)
            listed = json.loads((await link.client.request("$JS.API.STREAM.LIST", timeout=1)).data)
        except OUTAGES:
            return {}
        finally:
            await link.close()
        streams = [] if listed.get("missing") else listed.get("streams") or []
        return {stream["config"]["name"]: stream.get("cluster", {}) for stream in streams}


def _is_whole(placement):
    return placement.get("leader") and [peer["current"] for peer in placement.get("replicas", ())] == [True, True]


def _free_ports(count):
    candidates = PortChoice("--port", 0, None, 0).candidates()
    with ExitStack() as held:
        found = []
        while len(found) < count:
            with suppress(ports.PortTakenError):
                found.append(held.enter_context(ports.listen(next(candidates))).getsockname()[1])
        return found

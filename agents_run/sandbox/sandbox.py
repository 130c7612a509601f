"""One sandbox, from its start to its end. Programs are started in it one by one, and none outlives it."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from agents_run.manifest.network import Hosts
from agents_run.sandbox import bubblewrap, doors, inside, seatbelt, seccomp
from agents_run.sandbox.control import Control, SandboxEnded
from agents_run.sandbox.dialing import NotAllowed, Streams, dial
from agents_run.sandbox.doors import Door
from agents_run.sandbox.environment import PROXY_VARIABLES
from agents_run.sandbox.layout import Layout, plan
from agents_run.sandbox.policy import MEMORY_BYTES, Policy, real
from agents_run.sandbox.protected import hold_place
from felix_broker.core import limits

Report = Callable[[NotAllowed], Awaitable[None]]
Reach = Callable[[str, int], Awaitable[Streams | None]]

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_GITCONFIG = "[user]\nname = {0}\nemail = {0}@felix.invalid\n[safe]\ndirectory = *\n"


@dataclass(frozen=True)
class Process:
    """The leader of a process group in a sandbox."""

    _control: Control
    _pid: int
    exited: "asyncio.Future[int]"
    """Its exit code, negative for a signal."""

    async def signal(self, number: int) -> None:
        """To the whole group, even after its leader has gone."""
        with suppress(SandboxEnded):
            await self._control.ask("signal", group=self._pid, number=int(number))

    async def stop(self, patience_s: float = 0) -> None:
        """With patience, the group gets SIGTERM and that long to act on it before SIGKILL."""
        if patience_s and not self.exited.done():
            await self.signal(signal.SIGTERM)
            await asyncio.wait([self.exited], timeout=patience_s)
        await self.signal(signal.SIGKILL)
        await asyncio.wait([self.exited], timeout=1)


class Sandbox:
    _control: Control

    def __init__(self, policy: Policy, folder: Path) -> None:
        self.policy = policy
        self.env: dict[str, str] = {}
        """Laid over the environment of every program: its private folders, and the way to its hosts."""
        self.proxy_port = 0
        self.has_own_network = policy.confined and sys.platform == "linux"
        self._folder = folder
        self._guarded: list[Path] = []
        self._notices: list[str] = []

    @property
    def why_ended(self) -> str | None:
        return self._control.why_ended

    def notices(self) -> list[str]:
        """What the sandbox has done to its programs since this was last asked."""
        notices, self._notices = list(dict.fromkeys(self._notices)), []
        return notices

    def give(self, name: str, text: str) -> str:
        """A file that programs can read and not change. Returns its path, as they see it."""
        (self._folder / "given" / name).write_text(text, encoding="utf-8")
        return str((bubblewrap.GIVEN if self.has_own_network else self._folder / "given") / name)

    async def spawn(self, command: Sequence[str], env: Mapping[str, str], *streams: int) -> Process:
        """`streams` become its descriptors from 0 up. Raises `OSError` or `SandboxEnded`."""
        answer = await self._control.ask("spawn", *streams, **self._launch(command, env))
        return Process(self._control, answer.value, answer.exited)

    async def spawn_in_terminal(
        self, command: Sequence[str], env: Mapping[str, str], rows: int, columns: int
    ) -> tuple[Process, int]:
        """Also returns the master side of its PTY, for the caller to close."""
        answer = await self._control.ask("spawn_in_terminal", size=[rows, columns], **self._launch(command, env))
        assert answer.descriptor is not None
        return Process(self._control, answer.value, answer.exited), answer.descriptor

    async def set_paused(self, paused: bool) -> None:
        with suppress(SandboxEnded):
            await self._control.ask("signal_all", number=int(signal.SIGSTOP if paused else signal.SIGCONT))

    async def connect_inside(self, host: str, port: int) -> Streams | None:
        """To a server that one of its programs runs on the sandbox's own loopback, if there is one."""
        if self.has_own_network and host in _LOOPBACK and port != self.proxy_port:
            for address in [host] if host != "localhost" else _LOOPBACK[1:]:
                with suppress(OSError, SandboxEnded), ExitStack() as trial:
                    (connection := trial.enter_context(await self._socket(address))).setblocking(False)
                    await asyncio.get_running_loop().sock_connect(connection, (address, port))
                    trial.pop_all()
                    return await asyncio.open_connection(sock=connection)
        return None

    def _launch(self, command: Sequence[str], env: Mapping[str, str]) -> dict[str, object]:
        path = {"FELIX_PATH": env.get("PATH", "")} if self.policy.confined else {}
        env = {**env, **self.policy.env, **self.env, **path}
        return {"command": list(command), "env": env, "cwd": str(self.policy.cwd)}

    async def _socket(self, address: str) -> socket.socket:
        if not self.has_own_network:
            return socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        return socket.socket(fileno=(await self._control.ask("socket", ipv6=":" in address)).descriptor)

    def _hear(self, kind: int, index: int) -> None:
        if kind == inside.OUT_OF_MEMORY:
            size = (self.policy.memory_bytes or MEMORY_BYTES) // limits.MIB
            self._notices.append(
                f"The sandbox went over `sandbox.memory` ({size:,} MiB). Its largest process was killed."
            )
        elif kind == inside.TOO_MANY_PROCESSES:
            most = self.policy.processes
            self._notices.append(f"The sandbox went over `sandbox.processes` ({most:,}). All of them were killed.")
        else:
            why = f"{self._guarded[index]} was replaced from outside, which undid its protection"
            self._control.why_ended = f"{why}. So the sandbox was ended, with all that ran in it."
            self._notices.append(self._control.why_ended)

    async def _start(self, ways: Sequence[Door], stack: AsyncExitStack) -> None:
        files = stack.enter_context(ExitStack())
        if self.has_own_network:
            wrapper, rules = self._bubblewrap(plan(self.policy), files)
            await self._supervise(wrapper, [rules], stack)
            await self._open_doors(ways, stack)
        elif self.policy.confined:
            # With no network of its own, a door that keeps its port is the server itself.
            await self._open_doors([door for door in ways if not door.port], stack)
            ports = [door.port for door in ways]
            await self._supervise(seatbelt.command(self.policy, plan(self.policy), self._folder, ports), [], stack)
        else:
            await self._open_doors([door for door in ways if not door.port], stack)
            await self._supervise([], [], stack)

    def _bubblewrap(self, layout: Layout, files: ExitStack) -> tuple[list[str], int]:
        if not seccomp.is_supported():
            raise SandboxEnded(f"It works on x86-64 and ARM64, and this machine is {os.uname().machine}.")
        if (program := bubblewrap.find([*filter(None, [self.policy.workspace]), *self.policy.writable])) is None:
            raise SandboxEnded(bubblewrap.missing())
        for path in layout.protected:
            hold_place(path, self._folder, files)
        self._guarded = layout.protected
        try:
            return bubblewrap.command(program, self.policy, layout, self._folder, files)
        except subprocess.TimeoutExpired:
            raise SandboxEnded(f"{program} does not answer.") from None

    async def _supervise(self, wrapper: Sequence[str], passed: Sequence[int], stack: AsyncExitStack) -> None:
        self._control = Control(wrapper, passed, self._hear)
        stack.push_async_callback(self._control.close)
        await self._control.ask(
            "limit",
            memory=self.policy.memory_bytes or MEMORY_BYTES,
            processes=self.policy.processes,
            hard_memory=self.policy.memory_bytes is not None,
            guarded=list(map(str, self._guarded)),
        )

    async def _open_doors(self, ways: Sequence[Door], stack: AsyncExitStack) -> None:
        room, bound = asyncio.Semaphore(doors.CONNECTIONS), set[tuple[str, int]]()
        # Those that name their port go first, so that it is not given to another.
        for door in sorted(ways, key=lambda door: not door.port):
            if (door.host, door.port) in bound:
                continue
            listener = stack.enter_context(await self._socket(door.host))
            try:
                listener.bind((door.host, door.port))
            except OSError:
                if door.port:
                    continue  # a port below 1024, or a machine without IPv6. The proxy still leads there
                raise
            listener.listen(socket.SOMAXCONN)
            door.port = listener.getsockname()[1]
            bound.add((door.host, door.port))
            stack.push_async_callback(_cancel, asyncio.create_task(doors.keep(listener, door.serve, room)))


@asynccontextmanager
async def open_sandbox(
    policy: Policy,
    scratch: str,
    *,
    name: str = "agent",
    ways: Sequence[Door] = (),
    report: Report | None = None,
    reach: Reach | None = None,
) -> AsyncIterator[Sandbox]:
    """Its private folders are made in `scratch`, and git knows its user by `name`. `report` hears of each host that is
    refused, and `reach` may connect to one before the rules are asked. Raises `Refused`, `OSError` or `SandboxEnded`.
    """
    hosts = Hosts(policy.network)

    async def dial_out(host: str, port: int) -> Streams:
        try:
            return (reach and await reach(host, port)) or await dial(hosts, host, port)
        except NotAllowed as refusal:
            if report is not None:
                await report(refusal)
            raise

    async with AsyncExitStack() as stack:
        private = tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True)
        stack.push_async_callback(asyncio.to_thread, private.cleanup)
        folder = real(Path(private.name))
        for part in ("home", "tmp", f"tmp/{bubblewrap.OWN}", "shm", "given"):
            (folder / part).mkdir()
        (folder / "home/.gitconfig").write_text(_GITCONFIG.format(name))
        # Codex runs commands in a login shell, and Debian's /etc/profile replaces PATH.
        (folder / "home/.profile").write_text("PATH=${FELIX_PATH:-$PATH}\n")
        sandbox = Sandbox(replace(policy, hidden=[*policy.hidden, Path(scratch)]), folder)
        proxy = Door(partial(_serve_proxy, dial_out))
        local = [rule for rule in hosts.rules if rule.address and rule.address.is_loopback]
        await sandbox._start([*ways, proxy, *(doors.same_port(r.port, r.host) for r in local if r.port)], stack)
        sandbox.proxy_port = proxy.port
        if policy.confined:
            own = sandbox.has_own_network
            home, temporary = (bubblewrap.HOME, bubblewrap.TEMPORARY) if own else (folder / "home", folder / "tmp")
            # A loopback address that is listed whole has no doors, so only the proxy leads there.
            whole = any(not rule.port or rule.port < 1024 for rule in local)
            direct = [f"127.0.0.1:{door.port}" for door in ways] if whole else _LOOPBACK
            sandbox.env = {"HOME": str(home), "TMPDIR": str(temporary / bubblewrap.OWN), "NODE_USE_ENV_PROXY": "1"}
            sandbox.env |= dict.fromkeys(PROXY_VARIABLES, f"http://127.0.0.1:{proxy.port}")
            sandbox.env |= dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(direct))
        yield sandbox


async def _serve_proxy(dial_out: Callable[[str, int], Awaitable[Streams]], inner: Streams) -> None:
    from agents_run.sandbox.egress import serve_proxy

    await serve_proxy(dial_out, inner)


async def _cancel(task: "asyncio.Task[None]") -> None:
    task.cancel()
    await asyncio.wait([task])

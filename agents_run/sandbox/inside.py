"""The first process of a sandbox. It starts the others, holds them to their limits, and ends them all when it is left.

Requests come from the runner, and are trusted. What goes back is three numbers and perhaps a descriptor, so the runner
parses nothing from in here. This runs at every start, without site-packages. It imports the standard library's C
modules and not their wrappers, which would take a fifth of the time that a sandbox costs.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _struct
import errno
import fcntl
import marshal
import posix as os
import resource
import select
import sys
import time

REPORT = _struct.Struct("!iii")
"""Its kind and two numbers."""
LENGTH = _struct.Struct("!I")
ANSWER, EXITED, OUT_OF_MEMORY, TOO_MANY_PROCESSES, UNGUARDED = range(5)
"""An answer is an errno or 0, and a value. The others come unasked."""

_WATCH_EVERY_S = 0.1
_MOST_DESCRIPTORS = 8
_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36
_THREADS_A_PROCESS = 16


class _Supervisor:
    def __init__(self, control: _socket.socket) -> None:
        self._control = control
        self._is_init = os.getpid() == 1
        self._started: set[int] = set()
        self._groups: set[int] = set()
        self._memory, self._processes, self._hard_memory = 0, 0, False
        self._guarded: list[str] = []

    def serve(self) -> None:
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        # The kernel gives the first process no signal that it has no handler for.
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
        poll, due = select.poll(), time.monotonic() + _WATCH_EVERY_S
        poll.register(woken, select.POLLIN)
        poll.register(self._control, select.POLLIN)
        while True:
            watching = self._reap() and self._is_init
            if watching and time.monotonic() >= due:
                self._watch()
                due = time.monotonic() + _WATCH_EVERY_S
            for ready, _ in poll.poll(_WATCH_EVERY_S * 1000 if watching else None):
                if ready == woken:
                    os.read(woken, 4096)
                else:
                    self._obey()

    def end_all(self) -> None:
        """In a namespace the kernel does this, as its first process goes."""
        if not self._is_init:
            self.signal_all(_signal.SIGKILL)
            while sys.platform == "linux" and (orphans := _children()):
                for pid in orphans:
                    _kill(pid, _signal.SIGKILL)
                    os.waitpid(pid, 0)

    def limit(self, memory: int, processes: int, hard_memory: bool, guarded: list[str]) -> None:
        self._memory, self._processes, self._hard_memory, self._guarded = memory, processes, hard_memory, guarded

    def spawn(self, *streams: int, command: list[str], env: dict[str, str], cwd: str, terminal: bool = False) -> int:
        """`streams` become its descriptors from 0 up."""
        self._check_guards()
        failed, failure = os.pipe()
        try:
            try:
                if not (pid := os.fork()):
                    self._become(streams, command, env, cwd, terminal, failure)
            finally:
                os.close(failure)
            if number := os.read(failed, 16):
                raise OSError(int(number), "")
        finally:
            os.close(failed)
        self._started.add(pid)
        self._groups.add(pid)
        return pid

    def spawn_in_terminal(self, command: list[str], env: dict[str, str], cwd: str, size: list[int]) -> tuple[int, int]:
        import termios

        master, slave = os.openpty()
        try:
            termios.tcsetwinsize(master, (size[0], size[1]))
            return self.spawn(slave, slave, slave, command=command, env=env, cwd=cwd, terminal=True), master
        except OSError:
            os.close(master)
            raise
        finally:
            os.close(slave)

    def signal(self, group: int, number: int) -> None:
        if group in self._groups:
            _kill(-group, number)

    def signal_all(self, number: int) -> None:
        for target in [-1] if self._is_init else [-group for group in self._groups]:
            _kill(target, number)

    def socket(self, ipv6: bool) -> tuple[int, int]:
        """A socket stays in the network in which it was made, wherever its descriptor goes."""
        return 0, _socket.socket(_socket.AF_INET6 if ipv6 else _socket.AF_INET).detach()

    def _obey(self) -> None:
        head, extras, _, _ = self._control.recvmsg(LENGTH.size, _socket.CMSG_SPACE(4 * _MOST_DESCRIPTORS))
        given = [each for _, _, data in extras for each in memoryview(data).cast("i")]
        [length] = LENGTH.unpack(self._read(head, LENGTH.size))
        name, arguments = marshal.loads(self._read(b"", length))
        try:
            outcome = getattr(self, name)(*given, **arguments)
        except OSError as error:
            self._report(ANSWER, error.errno or 1)
        else:
            self._report(ANSWER, 0, *(outcome if isinstance(outcome, tuple) else [outcome or 0]))
        for descriptor in given:
            os.close(descriptor)

    def _read(self, data: bytes, length: int) -> bytes:
        while len(data) < length:
            if not (more := self._control.recv(length - len(data))):
                raise EOFError
            data += more
        return data

    def _report(self, kind: int, first: int = 0, second: int = 0, descriptor: int | None = None) -> None:
        rights = [] if descriptor is None else [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, _struct.pack("i", descriptor))]
        self._control.sendmsg([REPORT.pack(kind, first, second)], rights)
        if descriptor is not None:
            os.close(descriptor)

    def _become(
        self, streams: tuple[int, ...], command: list[str], env: dict[str, str], cwd: str, terminal: bool, failure: int
    ) -> None:
        number = errno.EINVAL
        try:
            os.setsid()
            # Out of the way first, since one may have a number that another is to get.
            failure, *moved = (fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, len(streams)) for each in (failure, *streams))
            for each in set(streams):
                os.close(each)
            for target, each in enumerate(moved):
                os.dup2(each, target)
            if terminal:
                import termios

                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            for each in (_signal.SIGPIPE, _signal.SIGXFSZ, _signal.SIGHUP, _signal.SIGQUIT):
                _signal.signal(each, _signal.SIG_DFL)
            self._set_limits()
            os.chdir(cwd)
            _execute(command, env)
        except OSError as error:
            number = error.errno or number
        finally:
            os.write(failure, b"%d" % number)
            os._exit(127)

    def _set_limits(self) -> None:
        """These hold between two looks. Runtimes reserve far more than they use, so memory has one only if asked."""
        limits = {resource.RLIMIT_CORE: 0}
        if self._is_init and self._hard_memory:
            limits[resource.RLIMIT_DATA] = self._memory
        # An older kernel would count all of the user's processes.
        if self._is_init and [int(part) for part in os.uname().release.replace("-", ".").split(".")[:2]] >= [5, 14]:
            limits[resource.RLIMIT_NPROC] = self._processes * _THREADS_A_PROCESS
        for kind, most in limits.items():
            if not 0 <= resource.getrlimit(kind)[1] < most:
                resource.setrlimit(kind, (most, most))

    def _reap(self) -> bool:
        """Whether any process is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                self._groups.clear()
                return False
            if not pid:
                self._groups = {group for group in self._groups if _kill(-group, 0)}
                return True
            if pid in self._started:
                self._started.remove(pid)
                self._report(EXITED, pid, os.waitstatus_to_exitcode(status))

    def _watch(self) -> None:
        self._check_guards()
        others = [pid for pid in os.listdir("/proc") if pid.isdigit() and pid != "1"]
        if len(others) > self._processes:
            self.signal_all(_signal.SIGKILL)
            self._report(TOO_MANY_PROCESSES)
        # What processes share counts for each of them in the quick figure, so it can only clear them.
        elif sum(map(_resident_bytes, others)) > self._memory:
            used = {pid: _own_bytes(pid) for pid in others}
            if sum(used.values()) > self._memory:
                _kill(int(max(used, key=used.__getitem__)), _signal.SIGKILL)
                self._report(OUT_OF_MEMORY)

    def _check_guards(self) -> None:
        """A file that is replaced from outside, as editors and git do, loses the mount that kept it read-only."""
        for index, path in enumerate(self._guarded):
            try:
                guarded = os.statvfs(path).f_flag & os.ST_RDONLY
            except OSError:
                guarded = False
            if not guarded:
                self.signal_all(_signal.SIGKILL)
                self._report(UNGUARDED, index)
                raise EOFError


def _execute(command: list[str], env: dict[str, str]) -> None:
    folders = [] if "/" in command[0] else env.get("PATH", "").split(":")
    refusal = OSError(errno.ENOENT, "")
    for path in [f"{folder or '.'}/{command[0]}" for folder in folders] or command[:1]:
        try:
            os.execve(path, command, env)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            refusal = error
    raise refusal


def _kill(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _about(pid: str, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:  # noqa: PTH123
            return file.read()
    except OSError:
        return b""


def _resident_bytes(pid: str) -> int:
    return int((_about(pid, "statm") or b"0 0").split()[1]) * os.sysconf("SC_PAGESIZE")


def _own_bytes(pid: str) -> int:
    lines = [line for line in _about(pid, "smaps_rollup").splitlines() if line.startswith((b"Pss_Anon", b"Pss_Shmem"))]
    return sum(int(line.split()[1]) * 1024 for line in lines) if lines else _resident_bytes(pid)


def _children() -> list[int]:
    parents = {
        pid: _about(pid, "stat").rpartition(b")")[2].split()[1:2] for pid in os.listdir("/proc") if pid.isdigit()
    }
    return [int(pid) for pid, parent in parents.items() if parent == [b"%d" % os.getpid()]]


def main(line: int) -> None:
    if sys.platform == "linux":
        import _ctypes

        function = type("Function", (_ctypes.CFuncPtr,), {"_flags_": _ctypes.FUNCFLAG_CDECL})
        prctl = function(_ctypes.dlsym(_ctypes.dlopen(None), "prctl"))  # type: ignore[arg-type]
        # No other process may trace this one, or take its descriptors through /proc.
        if prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0) or prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
            sys.exit("prctl is not allowed here")
    os.set_inheritable(line, False)
    supervisor = _Supervisor(_socket.socket(fileno=line))
    try:
        supervisor.serve()
    except (EOFError, ConnectionError):
        pass
    finally:
        supervisor.end_all()
    os._exit(0)

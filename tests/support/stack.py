"""A real `agents-tool serve` on a home of its own."""

import json
import os
import signal
import subprocess
import sys
import tarfile

from felix_broker.local.background import ensure_down, health
from felix_broker.local.home import Home, Running
from tests.support.waiting import until, until_gone

AGENTS_TOOL = (sys.executable, "-m", "agents_tool")
FREE_PORTS = ("--port", "0", "--nats-port", "0")


class Stack:
    """`home` is a `Home`, `env` points any program at it, and `process` is the serve that `start` began."""

    def __init__(self, folder):
        self.home = Home(folder / "home")
        self.env = os.environ | {"FELIX_HOME": str(self.home.path)}
        self.process = None
        self._stderr = folder / "serve.stderr"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def running(self):
        """Addresses and pids as they are now, or None."""
        return self.home.running()

    @property
    def stderr(self):
        """What the latest serve has written to stderr."""
        return self._stderr.read_text()

    def start(self):
        """Starts serve and waits until it is ready. A second start gets the ports of the first."""
        with self._stderr.open("w") as stderr:
            self.process = subprocess.Popen(
                [*AGENTS_TOOL, "serve", *FREE_PORTS, "--json"],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                process_group=0,
            )
        with self.process.stdout as stdout:
            line = stdout.readline()
        assert "nats_url" in line, f"serve did not start: {line}{self.stderr}"
        return Running(**json.loads(line))

    def unpack(self, archive):
        """Makes a stored home this one."""
        self.home.prepare()
        with tarfile.open(archive) as opened:
            opened.extractall(self.home.path, filter="data")

    def start_from(self, folder, stored, scratch):
        """Starts with what `folder` has as `home.tar.gz` or as `backup.tar.gz`, whichever `stored` names."""
        if stored == "home":
            self.unpack(folder / "home.tar.gz")
            return self.start()
        with tarfile.open(folder / "backup.tar.gz") as opened:
            opened.extractall(scratch, filter="data")
        running = self.start()
        self.json("restore", scratch / "backup")
        return running

    def stop(self):
        """Stops whatever serves this home, one begun by `up` included."""
        ensure_down(self.home)
        if self.process:
            self.process.kill()  # in case it never got as far as holding the home
            self.process.wait()

    def cli(self, *args, input=None, env=None, cwd=None):
        """Runs `agents-tool` to its end. `env` is added to the stack's."""
        return subprocess.run(
            [*AGENTS_TOOL, *map(str, args)],
            env=self.env | (env or {}),
            cwd=cwd,
            input=input or "",
            capture_output=True,
            text=True,
        )

    def json(self, *args, **options):
        """The answer of a command that must succeed. `--json` is added."""
        done = self.cli(*args, *([] if "--json" in args else ["--json"]), **options)
        assert done.returncode == 0, f"{args} exited with {done.returncode}: {done.stdout}{done.stderr}"
        return json.loads(done.stdout)

    def kill_broker(self):
        """SIGKILLs serve and its nats-server, neither of which sees the other go. `start` brings both back."""
        running = self.running
        os.kill(running.broker_pid, signal.SIGSTOP)
        os.kill(running.nats_pid, signal.SIGKILL)
        os.kill(running.broker_pid, signal.SIGKILL)
        until_gone(running.broker_pid, running.nats_pid)
        if self.process:
            self.process.wait()

    def kill_nats(self, wait=True):
        """SIGKILLs nats-server and, with `wait`, waits until the broker answers on its successor."""
        killed = self.running.nats_pid
        os.kill(killed, signal.SIGKILL)
        if wait:
            until(lambda: self.running.nats_pid != killed and health(self.running) == 200, "nats-server is back")

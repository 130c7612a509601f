"""One trial of each system, on servers of its own, so that nothing else polls or syncs while it is timed."""

import json
import os
import pwd
import signal
from typing import Any

import uvloop

from benchmarks.peers import felix
from benchmarks.peers.bench import Bench, fresh_bench
from benchmarks.peers.programs import Programs
from benchmarks.peers.workload import AT_ONCE, PREFETCH, Figures
from benchmarks.stack import fresh_stack
from felix_broker.local.ports import LOOPBACK


def felix_trial(programs: Programs, tasks: int, prefetch: int = PREFETCH) -> Figures:
    with fresh_stack() as home:
        return uvloop.run(felix.measure(home, tasks, prefetch))


def board_trial(programs: Programs) -> tuple[list[float], list[float]]:
    with fresh_stack() as home, fresh_bench() as bench:
        synced = {"sync_interval": "always"} if programs.nats.syncs_always else {}
        return uvloop.run(felix.board_and_append_ms(home, _serve_nats(bench, programs, **synced)))


def taskiq_trial(programs: Programs, tasks: int) -> Figures:
    module = "benchmarks.peers.on_taskiq"
    with fresh_bench() as bench:
        server = ["--bind", LOOPBACK, "--port", bench.port, "--save", ""]
        durability = ["--appendonly", "yes", "--appendfsync", "everysec"]
        bench.serve("redis-server", programs.redis, *server, *durability, ready="Ready to accept connections")
        bench.environment["PEER_URL"] = f"redis://{LOOPBACK}:{bench.port}"
        worker = [programs.python, "-m", "taskiq", "worker", f"{module}:broker", "--workers", 1]
        tuning = ["--ack-type", "when_saved", "--max-async-tasks", AT_ONCE, "--max-prefetch", PREFETCH]
        # At its usual level the worker logs every task, and at this one nothing, so the producer's warm-up waits.
        bench.serve("taskiq's worker", *worker, *tuning, "--no-parse", "--log-level", "WARNING", ready="")
        return _produce(bench, programs, module, tasks)


def dbos_trial(programs: Programs, tasks: int) -> Figures:
    with fresh_bench() as bench:
        user: dict[str, Any] = {}
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(bench.folder, nobody.pw_uid, nobody.pw_gid)
            user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        bench.environment["LC_ALL"] = "C"
        initdb = programs.postgres.with_name("initdb")
        bench.run("initdb", initdb, "-D", "data", "-U", "peers", "-A", "trust", "-E", "UTF8", **user)
        server = [programs.postgres, "-D", "data", "-h", LOOPBACK, "-p", bench.port, "-k", ""]
        durability = ["-c", "fsync=on", "-c", "synchronous_commit=on"]
        bench.serve("postgres", *server, *durability, ready="ready to accept connections", stop=signal.SIGINT, **user)
        url = f"postgresql+psycopg://peers@{LOOPBACK}:{bench.port}/postgres"
        return _work_and_produce(bench, programs, "benchmarks.peers.on_dbos", url, tasks)


def nats_trial(programs: Programs, tasks: int) -> Figures:
    with fresh_bench() as bench:
        return _work_and_produce(bench, programs, "benchmarks.peers.on_nats", _serve_nats(bench, programs), tasks)


def _serve_nats(bench: Bench, programs: Programs, **jetstream: str) -> str:
    config = {"host": LOOPBACK, "port": bench.port, "jetstream": {"store_dir": "store", **jetstream}}
    (bench.folder / "nats.conf").write_text(json.dumps(config, indent=1))
    bench.serve("nats-server", programs.nats.path, "--config", "nats.conf", ready="Server is ready")
    return f"nats://{LOOPBACK}:{bench.port}"


def _work_and_produce(bench: Bench, programs: Programs, module: str, url: str, tasks: int) -> Figures:
    bench.environment["PEER_URL"] = url
    bench.serve(f"{module}'s worker", programs.python, "-m", module, ready="worker is ready")
    return _produce(bench, programs, module, tasks)


def _produce(bench: Bench, programs: Programs, module: str, tasks: int) -> Figures:
    output = bench.run(f"{module}'s producer", programs.python, "-m", module, tasks)
    return Figures(**json.loads(output.splitlines()[-1]))

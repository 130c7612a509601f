import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from felix_broker.local.install import ensure_server


@pytest.fixture
def start_nodes():
    """Runs the configurations that `init` wrote as plain processes."""
    with ExitStack() as started:

        def start(layout):
            binary = ensure_server()
            if not binary.syncs_always:
                pytest.skip("these configurations need nats-server 2.10 or later")
            for config in (Path(node["config"]) for node in layout["nodes"]):
                log = started.enter_context((config.parent / "log").open("w"))
                cwd = config.parent if layout["portable"] else "/"
                process = started.enter_context(subprocess.Popen([binary.path, "-c", config], cwd=cwd, stderr=log))
                started.callback(process.kill)

        yield start

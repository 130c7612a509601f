"""The configuration of a home's nats-server."""

import json
from typing import Any

from felix_broker.local.binary import Binary
from felix_broker.local.home import Home
from felix_broker.local.ports import LOOPBACK

LOG_BYTES = 5 * 1024 * 1024
OLD_LOGS = 2
_PRUNES_LOGS = (2, 10, 27)  # the oldest version on which `logfile_max_num` was tried


def server_config(home: Home, binary: Binary, port: int, name: str) -> str:
    """Only the client port is opened: monitoring, WebSocket, MQTT and leaf nodes stay off by not being named.

    Paths are relative to the home, where the server runs, because its parser lacks some of JSON's escapes.
    """
    jetstream = {"store_dir": str(home.store.relative_to(home.path))}
    if binary.syncs_always:
        jetstream["sync_interval"] = "always"
    config: dict[str, Any] = {
        "server_name": name,
        "listen": f"{LOOPBACK}:{port}",
        "jetstream": jetstream,
        "log_file": str(home.nats_log.relative_to(home.path)),
        "logfile_size_limit": LOG_BYTES,
    }
    if binary.version >= _PRUNES_LOGS:
        config["logfile_max_num"] = OLD_LOGS + 1
    return json.dumps(config | home.keys().server_trust(), indent=2) + "\n"

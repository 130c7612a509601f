"""Where a run is stored. One in the catalog has a random id. A thread, a control run and a ledger have no row there."""

import secrets

from felix_broker.core import limits
from felix_broker.core.names import is_replay, is_thread
from felix_broker.store.artifacts import Artifacts
from felix_broker.store.log import RunLog
from felix_broker.store.streams import RunAddress
from felix_broker.store.threads import ThreadArtifacts, ThreadLog
from felix_broker.wire.link import Link

CONTROL = "control"
LEDGER = "ledger_"
# A ledger gains two small commits with every turn, and only open reservations are read back, once after a load.
_LEDGER_CACHE_BYTES = 256 * limits.KIB
_NO_VIEWS = "x"


def own_run(tenant: str, name: str) -> RunAddress:
    """Of the broker's own runs for a tenant: `CONTROL`, or `LEDGER` and a day."""
    return RunAddress(tenant, f"{name}_{tenant}")


def is_light(run: RunAddress) -> bool:
    """Such a run has no views and no task consumers."""
    return "_" in run.run_id


def log_of(link: Link, run: RunAddress) -> RunLog:
    if run.run_id.startswith(LEDGER):
        return RunLog(link, run, cache_bytes=_LEDGER_CACHE_BYTES)
    return (ThreadLog if is_thread(run.run_id) else RunLog)(link, run)


def artifacts_of(link: Link, run: RunAddress) -> Artifacts:
    return (ThreadArtifacts if is_thread(run.run_id) else Artifacts)(link, run)


def new_run_id(name: str) -> str:
    return _NO_VIEWS * is_replay(name) + secrets.token_hex(8)


def has_views(run: RunAddress) -> bool:
    """A replay has none, since it quotes a thread, and deleting from a view's shared stream leaves bytes behind."""
    return not (is_light(run) or run.run_id.startswith(_NO_VIEWS))

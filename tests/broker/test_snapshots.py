"""Snapshots make loading short, and change nothing else."""

import asyncio
import pickle
import time
import zlib

import pytest

from felix_broker.core import limits, machine
from felix_broker.core.globs import Steps
from felix_broker.core.state import State
from felix_broker.service import loading
from felix_broker.service.loading import EVERY_RECORDS, Loader
from felix_broker.service.receipts import Receipts
from felix_broker.store import state_codec
from felix_broker.store.log import RunLog
from felix_broker.store.snapshots import Snapshots
from felix_broker.store.streams import RunAddress
from tests.core.test_properties import history
from tests.support.run import eventually


def holds(state):
    found = state.live.holds.overlapping("**", Steps())
    return sorted((hold.kind, str(hold.id), hold.agent, key) for hold, key in found if hold.kind != "wanted")


@pytest.mark.parametrize("seed", range(20))
def test_a_thawed_state_folds_on_to_the_same_end(seed):
    swarm = history(seed, 300)
    half = sum(map(len, swarm.commits[: len(swarm.commits) // 2]))
    original, saved, restored = State(), State(), State()
    machine.fold(original, swarm.log[:half])

    state_codec.decode_tasks(saved, state_codec.encode_tasks(original.posted))
    state_codec.decode_rest(saved, state_codec.encode_rest(original))
    machine.restore(restored, saved)

    assert (restored, holds(restored)) == (original, holds(original))
    machine.fold(restored, swarm.log[half:])
    assert restored == swarm.state


def test_a_snapshot_can_name_nothing_but_the_states_own_classes():
    with pytest.raises(pickle.UnpicklingError, match="no part of a run's state"):
        state_codec.decode(zlib.compress(pickle.dumps(print)))


async def test_loading_reads_only_the_log_after_the_snapshot_and_ignores_a_damaged_one(new_run, link):
    run = await new_run(rate=0)
    worker, address = await run.agent("w"), RunAddress("default", run.id)
    await run.operator.task_post([{"title": "t"}] * 5_000)
    while claims := await worker.task_claim_many(128):
        await asyncio.gather(*map(worker.task_complete, claims))

    async def load():
        state, receipts, run_log, replayed = State(), Receipts(), RunLog(link, address), []
        replay = run_log.replay
        run_log.replay = lambda: (replayed.append(run_log.end.offset), replay())[1]
        await Loader(state, receipts, run_log, Snapshots(link, address, run_log)).load(time.time_ns() // 10**6)
        return replayed[0], state, [key for sheaf in receipts.seal() for key in sheaf.keys], run_log.firsts

    async def snapshot_after(offset):
        await run.operator.task_post([{"title": "t"}] * 1_000)
        manifest = await Snapshots(link, address, RunLog(link, address)).latest()
        return manifest if manifest and manifest.end.offset > offset else None

    first = await eventually(lambda: snapshot_after(0), "there is a snapshot")
    await asyncio.gather(worker.task_complete("t-5", "late"), return_exceptions=True)
    second = await eventually(lambda: snapshot_after(first.end.offset), "there is another")
    skipped, *loaded = await load()
    await link.jetstream.publish(f"$KV.felix_snapshots.{run.id}.{second.parts['rest'][0].digest}.0", b"junk")
    skipped_when_damaged, *replayed = await load()

    assert (skipped, skipped_when_damaged) == (second.end.offset, 0)
    assert loaded[0].offset - skipped < EVERY_RECORDS
    assert loaded == replayed
    assert loaded[0].tasks["t-5"].duplicates
    assert first.parts["tasks"][1] == second.parts["tasks"][1]


async def test_a_snapshot_that_forgot_receipts_by_a_clock_that_was_ahead_is_not_used(run, link, monkeypatch):
    await run.operator.task_post([{"title": "t"}])
    monkeypatch.setattr(loading, "EVERY_RECORDS", 1)
    address, now_ms = RunAddress("default", run.id), time.time_ns() // 10**6
    ahead_ms = now_ms + 2_000 * limits.RETRY_WINDOW_S

    async def load(at_ms):
        receipts, run_log = Receipts(), RunLog(link, address)
        loader = Loader(State(), receipts, run_log, Snapshots(link, address, run_log))
        await loader.load(at_ms)
        return loader, receipts

    def remembered(receipts):
        return [key for sheaf in receipts.seal() for key in sheaf.keys]

    loader, receipts = await load(ahead_ms)
    keys = remembered(receipts)
    receipts.forget_old(ahead_ms)
    loader.committed([])
    await eventually(Snapshots(link, address, RunLog(link, address)).latest, "there is a snapshot")
    found = [remembered((await load(at_ms))[1]) for at_ms in (ahead_ms, now_ms)]

    assert keys
    assert found == [[], keys]

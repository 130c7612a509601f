"""The faults. Each is done to a cluster under load, returns once work flows again, and mends what it broke."""

import signal


async def kill_owner(cluster, load):
    owner = await cluster.owner()
    await owner.stop(signal.SIGKILL)
    await load.flows()
    owner.launch()


async def terminate_owner(cluster, load):
    owner = await cluster.owner()
    assert await owner.stop(signal.SIGTERM) == 0
    await load.flows()
    owner.launch()


async def freeze_owner(cluster, load):
    owner = await cluster.owner()
    with owner.frozen():
        await load.flows()
        owners = await load.records("owner_changed")
    await owner.until_healthy()
    await load.flows()
    assert await load.records("owner_changed") == owners
    assert owner.runs_loaded == 0


async def kill_log_leader(cluster, load):
    leader = await cluster.leader_of(f"felix_log_{load.run_id}")
    await leader.stop()
    await load.flows()
    leader.launch()


async def cut_off_owner(cluster, load):
    """The node leads the log too, so for a while it and the owner on it both believe that they are in charge."""
    node = await cluster.leader_of(f"felix_log_{load.run_id}")
    await _cut_off(cluster, load, node)


async def cut_off_leases(cluster, load):
    """The node leads the brokers' leases, so that none of them can renew its own until another is elected."""
    await _cut_off(cluster, load, await cluster.leader_of("KV_felix_brokers"))


async def restart_everything(cluster, load):
    await cluster.kill()
    await cluster.start()
    await load.flows()


async def _cut_off(cluster, load, node):
    owner = None
    # A slow move costs the owner its lease, and the run may then go to the other broker.
    while owner is not await cluster.owner():
        owner = await cluster.owner()
        await owner.move_to(node)
        await load.flows()
    load.longest_wait_s = 0
    with cluster.cut_off(node):
        await load.flows()


FAULTS = (kill_owner, freeze_owner, terminate_owner, kill_log_leader, cut_off_owner, cut_off_leases, restart_everything)

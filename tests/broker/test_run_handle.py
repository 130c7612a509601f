import gc

import pytest

from felix_agents import Unavailable
from felix_broker.service.clock import Clock
from felix_broker.service.hosting.light_runs import LightRun
from felix_broker.service.ownership import Ownership
from felix_broker.service.writer import BrokerContext
from felix_broker.store.streams import RunAddress
from felix_broker.wire.link import Link


async def test_a_thread_whose_first_load_meets_an_outage_is_unavailable_and_has_an_empty_runs_summary(stack, caplog):
    down = Link(stack.running.nats_url, stack.home.keys().broker_token())
    context = BrokerContext(down, down, Clock(), Ownership(), spaces=None, is_revoked=None)
    thread = LightRun(context, RunAddress("default", "thr_" + "0" * 26), sign=lambda *_: "token")

    with pytest.raises(Unavailable, match="could not be loaded"):
        await thread.live_writer()
    gc.collect()  # asyncio tells of a task's crash when it is freed

    assert (thread.summary["offset"], thread.summary["ended"]) == (0, False)
    assert [record.levelname for record in caplog.records] == ["WARNING"]

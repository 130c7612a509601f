"""`init`, and brokers on the servers that it configures."""

import json
import shutil
from pathlib import Path

import pytest

from felix_broker.core.errors import Unavailable
from felix_broker.service import broker
from tests.support.run import eventually
from tests.support.stack import Stack


@pytest.mark.slow
def test_two_brokers_share_a_cluster_and_either_home_works_without_its_own(idle_stack, start_nodes, tmp_path):
    first = idle_stack
    layout = first.json("init", first.home.path, "--cluster", 3, "--ports", 0)
    start_nodes(layout)
    with Stack(tmp_path) as second:
        second.home.prepare()
        shutil.copy(first.home.keys_file, second.home.path)
        for each in (first, second):
            assert each.json("up", "--port", 0, "--nats-url", layout["nats_url"])["nats_pid"] is None
        first.json("run", "create", "kept")

        first.stop()

        for each in (first, second):
            assert [run["run"] for run in each.json("run", "list")] == ["kept"]
        assert second.json("doctor")["ok"]


async def test_a_new_cluster_that_lacks_a_node_says_that_it_needs_three(idle_stack, start_nodes, monkeypatch):
    layout = idle_stack.json("init", idle_stack.home.path, "--cluster", 3, "--ports", 0)
    start_nodes(layout | {"nodes": layout["nodes"][:2]})
    monkeypatch.setattr(broker, "_CONNECT_S", 1)

    async def says_so():
        with pytest.raises(Unavailable) as raised:
            async with broker.Broker(idle_stack.home.keys(), layout["nats_url"], "http://localhost", shared=True):
                pass
        return "A new cluster needs three nodes up" in str(raised.value)

    await eventually(says_so, "the two nodes have a leader, and it is what they lack that is reported")


def test_running_init_again_keeps_the_keys_and_the_ports(idle_stack):
    home = idle_stack.home
    layout, keys = idle_stack.json("init", home.path, "--cluster", 3, "--ports", 0), home.keys()

    assert idle_stack.json("init", home.path) == layout
    assert (home.keys(), home.path.stat().st_mode & 0o777) == (keys, 0o700)
    configs = [json.loads(Path(node["config"]).read_text()) for node in layout["nodes"]]
    assert len({config["server_name"] for config in configs}) == 3
    assert {config["jetstream"]["sync_interval"] for config in configs} == {"always"}
    assert not any(seed in json.dumps(configs) for seed in keys.seeds.values())


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["--cluster", 2], "at least 3"),
        (["--cluster", 3, "--ports", "5001,5002"], "one for each"),
        (["--ports", 5001, "--route-ports", 5002, "--cluster", 3], "share a port"),
        (["--hosts", "0.0.0.0"], "Add --tls"),
        (["--hosts", "nats://localhost"], "not a host"),
    ],
)
def test_a_layout_that_cannot_work_is_refused(idle_stack, options, advice):
    done = idle_stack.cli("init", idle_stack.home.path, *options)

    assert (done.returncode, advice in done.stderr) == (1, True), done.stderr
    assert not idle_stack.home.nodes.exists()

"""TLS from end to end, on loopback, and the refusals that keep tokens from travelling in clear."""

import asyncio
import dataclasses
import http.client
import json
import os
import shutil
import ssl
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from felix_agents import connect, connect_admin
from felix_broker.client.slots import take_slot
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.local.addresses import Addresses
from felix_broker.local.certificates import Authority
from felix_broker.local.home import Home
from felix_broker.local.install import ensure_server
from felix_broker.wire.tokens import read_token
from tests.services.desk import Desk

COMPOSE = Path(__file__).parents[2] / "docker-compose.yml"
PROXY_SETTINGS = {
    "ANTHROPIC_API_KEY",
    "OPENAI_API_KEY",
    "FELIX_PROXY_ANTHROPIC_URL",
    "FELIX_PROXY_OPENAI_URL",
    "FELIX_PROXY_MAX_OUTPUT_TOKENS",
}


def certificate(folder):
    return "--tls-cert", folder / "cert.pem", "--tls-key", folder / "key.pem"


@pytest.mark.slow
async def test_the_containers_configuration_serves_an_invite_with_tls_throughout(idle_stack, start_nodes, new_run):
    stack, home = idle_stack, idle_stack.home
    options = yaml.safe_load(COMPOSE.read_text())["services"]["init"]["command"][3:]
    on_loopback = "--hosts=localhost,localhost,localhost", "--ports=0", "--public-hosts=felix.test"
    layout = stack.json("init", home.path, *options, *on_loopback)
    start_nodes(layout)
    running = stack.json("up", "--port", 0, *certificate(home.path / "gateway"))
    run = await new_run(stack)
    invite = Path(stack.json("agent", "invite", run.name, "--role", "worker")["token_file"]).read_text().strip()

    async with take_slot(invite) as token, connect(token) as agent:
        assert (await agent.status())["run"] == run.name

    assert read_token(token).url == layout["nats_url"]
    assert (running["http_url"][:8], running["nats_url"][:6]) == ("https://", "tls://")


@pytest.mark.slow
async def test_the_containers_runner_serves_over_tls_with_only_its_token(idle_stack, start_nodes, tmp_path):
    stack, home, services = idle_stack, idle_stack.home, yaml.safe_load(COMPOSE.read_text())["services"]
    start_nodes(stack.json("init", home.path, "--tls", "--hosts=localhost", "--ports=0"))
    running = stack.json("up", "--port", 0, *certificate(home.path / "gateway"))
    env = stack.env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    minting = [word.replace("/setup", str(tmp_path)) for word in services["runner-token"]["command"]]
    subprocess.run(minting, env=env, check=True)
    own = {"FELIX_HOME": str(tmp_path / "empty"), "FELIX_TOKEN": "", "FELIX_TOKEN_FILE": str(tmp_path / "token")}

    with Desk(home.admin_token("default"), running["http_url"], tmp_path, env) as desk:
        await desk.runner(*services["runner"]["command"][2:], env=own)
        path = f"/api/v1/services/{await desk.deploy_function()}/turns"
        async with desk.http(verify=ssl.create_default_context(cafile=home.path / "ca.pem")) as client:
            assert (await client.post(path, json={"input": "Hello"})).json()["output"] == "Hello"

    assert [volume.partition(":")[0] for volume in services["runner"]["volumes"]] == ["runner-token"]


@pytest.mark.slow
async def test_a_sandboxed_command_reaches_a_broker_that_speaks_tls(idle_stack, start_nodes, new_run, tmp_path):
    stack, home = idle_stack, idle_stack.home
    start_nodes(stack.json("init", home.path, "--tls", "--hosts=localhost", "--ports=0"))
    stack.json("up", "--port", 0, *certificate(home.path / "gateway"))
    run = await new_run(stack)
    await run.operator.task_post([{"title": "Job"}])
    (project := tmp_path / "project").mkdir()
    worker = [sys.executable, "-m", "agents_run", "exec", "--sandbox", "--until-idle", "--"]
    command = [*worker, sys.executable, "-m", "agents_tool", "board", "put", run.name, "shared/seen", "heron"]

    env = stack.env | {"FELIX_TOKEN": await run.token("ada")}
    done = await asyncio.to_thread(subprocess.run, command, cwd=project, env=env, capture_output=True, text=True)

    assert (await run.operator.board_get("shared/seen")).value == "heron", done.stderr


@pytest.mark.slow
async def test_your_own_certificate_is_used_and_trusted_only_when_told(idle_stack, start_nodes, tmp_path, monkeypatch):
    if ensure_server().caveat:
        pytest.skip("a server with known flaws is refused a public address")
    stack, home = idle_stack, idle_stack.home
    Authority(Home(tmp_path)).issue(["127.0.0.1"]).save(tmp_path)
    layout = stack.json("init", home.path, "--ports", 0, *certificate(tmp_path), "--tls-ca", tmp_path / "ca.pem")
    start_nodes(layout)
    running = stack.json("up", "--port", 0, *certificate(tmp_path), "--public-url", "https://felix.test:8443/")
    identity = read_token(home.admin_token("default"))
    bare = dataclasses.replace(home.keys(), authority=None).token(identity)

    with pytest.raises(Unavailable, match="FELIX_CA_FILE"):
        async with connect_admin(bare, patience_s=2):
            pass
    monkeypatch.setenv("FELIX_CA_FILE", str(tmp_path / "ca.pem"))
    async with connect_admin(bare) as admin:
        assert await admin.run_list() == []

    assert identity.http_url == "https://felix.test:8443"
    context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    for name, status in (("felix.test:8443", 200), ("other.test", 403)):
        listener = running["listen_url"].removeprefix("https://")
        with closing(http.client.HTTPSConnection(listener, context=context)) as gateway:
            gateway.request("GET", "/healthz", headers={"Host": name})
            assert gateway.getresponse().status == status


@pytest.mark.parametrize(
    ("addresses", "advice"),
    [
        (Addresses(host="0.0.0.0"), "needs --tls-cert"),
        (Addresses(public_url="http://0.0.0.0:1"), "Use https://"),
        (Addresses(nats_url="nats://127.0.0.1:1,nats://0.0.0.0:1"), "Use tls://"),
        (Addresses(nats_url="127.0.0.1:1"), "not of the form"),
        (Addresses(tls_cert=__file__, tls_key=__file__), "PEM certificate"),
    ],
)
def test_what_would_be_unsafe_or_cannot_work_is_refused(tmp_path, addresses, advice):
    home = Home(tmp_path)
    home.keys()

    with pytest.raises(Refused, match=advice):
        addresses.settled(home)


def test_a_server_with_known_flaws_is_for_loopback_only():
    Addresses().require_patched((2, 14, 2))
    Addresses(host="0.0.0.0").require_patched((2, 14, 3))
    with pytest.raises(Refused, match="loopback only"):
        Addresses(host="0.0.0.0").require_patched((2, 14, 2))


async def test_a_shared_server_is_asked_for_its_version():
    async def greet(_, writer):
        writer.write(b'INFO {"version":"2.10.27"}\r\n')
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        addresses = Addresses(nats_url=f"tls://127.0.0.1:{server.sockets[0].getsockname()[1]}", host="0.0.0.0")
        with pytest.raises(Refused, match=r"2\.10\.27 has known"):
            await addresses.check_servers()


def test_the_containers_pass_the_proxys_settings_to_the_brokers_alone():
    services = yaml.safe_load(COMPOSE.read_text())["services"]

    given = {name for name, service in services.items() if service.get("environment", {}).keys() >= PROXY_SETTINGS}

    assert given == {"broker-1", "broker-2"}


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose on PATH")
def test_compose_passes_on_a_key_that_is_set_and_invents_no_other():
    command = ["docker-compose", "-f", COMPOSE, "--env-file", os.devnull, "config", "--format", "json"]
    env = {"PATH": os.environ["PATH"], "OPENAI_API_KEY": "the-providers-key"}

    given = json.loads(subprocess.check_output(command, env=env))["services"]["broker-2"]["environment"]

    assert {name: given[name] for name in PROXY_SETTINGS if given.get(name) is not None} == {
        "OPENAI_API_KEY": "the-providers-key"
    }


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose on PATH")
def test_compose_accepts_the_file_and_publishes_on_loopback_unless_told():
    command = ["docker-compose", "-f", COMPOSE, "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, env={"PATH": os.environ["PATH"]}))["services"]

    assert services.keys() == {"init", "nats-1", "nats-2", "nats-3", "broker-1", "broker-2", "runner-token", "runner"}
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}

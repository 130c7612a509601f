"""Choosing among servers needs only their answer to `--version`, so scripts stand in for them here."""

import pytest

from felix_broker.core.errors import Refused, Unavailable
from felix_broker.local import apt, install
from felix_broker.local.binary import probe


def program(folder, version):
    folder.mkdir(exist_ok=True)
    path = folder / "nats-server"
    path.write_text(f"#!/bin/sh\necho 'nats-server: v{version}'\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.delenv("FELIX_NATS_SERVER", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(install, "cache_folder", lambda: tmp_path / "cache")
    return tmp_path


@pytest.mark.parametrize(("newer", "older"), [("bin", "cache"), ("cache", "bin")])
def test_the_newer_of_the_server_on_path_and_the_installed_one_is_used(machine, newer, older):
    program(machine / older, "9.9.0")
    expected = program(machine / newer, "9.10.0")

    assert install.find_server().path == expected


def test_a_named_server_wins_over_a_newer_one(machine, monkeypatch):
    program(machine / "bin", "9.0.0")
    named = program(machine / "mine", "2.9.10")
    monkeypatch.setenv("FELIX_NATS_SERVER", str(named))

    assert install.find_server().path == named


@pytest.mark.parametrize(("version", "reason"), [("2.8.4", "oldest that works"), ("?", "is not a nats-server")])
def test_a_named_server_that_cannot_work_is_refused(machine, monkeypatch, version, reason):
    program(machine / "bin", "9.0.0")
    monkeypatch.setenv("FELIX_NATS_SERVER", str(program(machine / "mine", version)))

    with pytest.raises(Refused, match=reason):
        install.find_server()


def test_without_a_package_manager_the_user_is_told_what_to_run(machine):
    with pytest.raises(Unavailable, match="go install"):
        install.install_server()


def test_old_versions_say_what_they_do_not_promise(tmp_path):
    oldest, old, patched = (probe(program(tmp_path, version)).caveat for version in ("2.9.10", "2.14.2", "2.14.3"))

    assert "power cut" in oldest
    assert "security" in old and "power cut" not in old
    assert patched is None


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.skipif(not apt.available(), reason="needs apt")
def test_a_machine_without_a_server_gets_one_from_its_mirror(tmp_path, monkeypatch):
    monkeypatch.setattr(install, "cache_folder", lambda: tmp_path)

    binary = install.install_server()

    assert probe(tmp_path / "nats-server") == binary
    assert not list(tmp_path.glob(".apt-*"))


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.skipif(not apt.available() or not apt.DEBIAN.keyring.exists(), reason="needs Debian's archive")
@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
def test_the_stack_runs_on_old_servers_and_warns_of_them(idle_stack, suite):
    binary = install.install_server(suite)
    idle_stack.env["FELIX_NATS_SERVER"] = str(binary.path)

    idle_stack.start()

    assert idle_stack.stderr.count(binary.caveat) == 1
    idle_stack.kill_nats()

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from felix_broker.core.errors import Refused, Unavailable
from felix_broker.local.home import Home


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


def test_a_home_and_its_secrets_are_closed_to_other_users(home):
    home.path.mkdir(mode=0o755)
    home.keys()
    token_file = home.save_token("default", "review", "w1", "secret")

    assert [mode(path) for path in (home.path, home.keys_file, token_file)] == [0o700, 0o600, 0o600]
    assert token_file.read_text().strip() == "secret"


def test_a_folder_that_holds_other_files_keeps_its_mode(home):
    home.path.mkdir()
    home.path.chmod(0o755)
    (home.path / "notes.txt").touch()
    home.keys()

    assert [mode(path) for path in (home.path, home.keys_file, home.store)] == [0o755, 0o600, 0o700]


def test_racing_first_uses_agree_on_the_keys(home):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: Home(home.path).keys(), range(8)))) == 1


@pytest.mark.parametrize("text", ["", "[]", '{"operator": "00", "system": "00", "account": "00"}'])
def test_damaged_keys_are_reported_and_left_as_they_are(home, text):
    home.keys()
    home.keys_file.write_text(text)

    with pytest.raises(Refused, match="is damaged"):
        home.keys()
    assert home.keys_file.read_text() == text


def test_lost_keys_are_not_replaced_while_there_is_data(home):
    home.keys()
    (home.store / "jetstream").mkdir()
    home.keys_file.unlink()

    with pytest.raises(Refused, match="is missing"):
        home.keys()


def test_forgetting_a_runs_tokens_spares_other_runs(home):
    gone, kept = (home.save_token("default", run, "w1", "secret") for run in ("one", "two"))
    home.forget_tokens("default", "one")

    assert (gone.exists(), kept.exists()) == (False, True)
    with pytest.raises(Refused, match="not a name"):
        home.forget_tokens("default", "..")
    assert kept.exists()


def test_an_admin_token_needs_a_running_stack(home):
    with pytest.raises(Unavailable, match="agents-tool up"):
        home.admin_token("default")
    assert not home.path.exists()


def test_an_admin_token_leads_to_the_running_stack(stack):
    identity = stack.home.keys().verify(stack.home.admin_token("acme"))

    assert (identity.kind, identity.tenant, identity.url) == ("admin", "acme", stack.running.nats_url)


def test_a_status_that_nobody_holds_is_not_a_running_stack(home):
    home.prepare()
    home.status_file.write_text(f'{{"http_url": "a", "nats_url": "b", "nats_pid": 1, "broker_pid": {os.getpid()}}}')

    assert (home.running(), home.serve_pid()) == (None, None)

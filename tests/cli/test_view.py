import html
import stat
import time
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import jwt
import pytest

from tests.support.stack import FREE_PORTS
from tests.support.waiting import until

NO_BROWSER = {"BROWSER": "", "DISPLAY": "", "WAYLAND_DISPLAY": "", "SSH_CONNECTION": "somewhere"}


def fragment(url):
    return dict(parse_qsl(urlsplit(url).fragment))


def claims(url):
    return jwt.decode(fragment(url)["token"], options={"verify_signature": False})


@pytest.mark.parametrize(("options", "hours"), [((), 12), (("--expires", "1h"), 1)])
async def test_the_address_holds_a_token_that_expires(stack, tool, run, options, hours):
    url = (await tool.json("view", run.upper(), *options))["url"]
    listing = (await tool.json("view", *options))["url"]

    assert url.startswith(f"{stack.running.http_url}/#run={run}&token=")
    assert listing.startswith(f"{stack.running.http_url}/#token=")
    assert (claims(url)["felix"]["name"], claims(listing)["felix"]["kind"]) == ("operator", "admin")
    assert [round((claims(each)["exp"] - time.time()) / 3_600) for each in (url, listing)] == [hours, hours]


async def test_an_agents_shell_gets_no_more_than_its_own_token(tool, run, worker_token):
    assert fragment((await tool.json("view", run, token=worker_token))["url"])["token"] == worker_token
    assert (await tool.error("view", "no-such-run"))["code"] == "not_found"


async def test_the_browser_gets_a_private_file_and_no_token_as_an_argument(stack, run, tmp_path):
    browser, said = tmp_path / "browser", tmp_path / "arguments"
    browser.write_text(f'#!/bin/sh\necho "$@" > {said}.part && mv {said}.part {said}\n')
    browser.chmod(0o700)

    done = stack.cli("view", run, env={"BROWSER": str(browser)})

    until(said.exists, "the browser has started")
    page = Path(said.read_text().strip().removeprefix("file://"))
    assert (page.is_relative_to(stack.home.path), stat.S_IMODE(page.stat().st_mode)) == (True, 0o600)
    assert f"url={stack.running.http_url}/#run={run}&token=ey" in html.unescape(page.read_text())
    assert "token=" not in done.stdout + done.stderr


@pytest.mark.slow
def test_with_no_browser_it_starts_the_stack_and_prints_the_address(idle_stack):
    # The home remembers these ports, so that `view` does not take the default ones.
    idle_stack.json("up", *FREE_PORTS)
    idle_stack.json("down")

    done = idle_stack.cli("view", env=NO_BROWSER)

    assert done.stdout.startswith(f"{idle_stack.running.http_url}/#token=")

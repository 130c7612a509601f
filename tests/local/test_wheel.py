"""The wheel as a user has it: outside the checkout, beside files of their own."""

import json
import shutil
import subprocess
import sys
import sysconfig
import threading
import zipfile
from pathlib import Path

import pytest

from tests.support.provider import Provider, Reply

ROOT = Path(__file__).parents[2]
WORDS = {"herons": "Herons wade in the marsh.", "swifts": "Swifts sleep on the wing."}
pytestmark = pytest.mark.timeout(900)


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", "--no-index", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def python(wheel, tmp_path_factory):
    """It borrows this environment's other packages, but not the link to the checkout that is among them."""
    folder = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip("--python", folder / "bin/python", "install", "--no-index", "--no-deps", wheel)
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin/python"


@pytest.fixture
def app(tmp_path):
    for name in ("broker", "viewer"):
        (tmp_path / f"{name}.py").write_text("raise RuntimeError('This is my own.')\n")
    return Path(shutil.copy(ROOT / "examples/at_once.py", tmp_path))


def test_the_wheel_takes_only_our_own_names_and_says_that_it_is_typed(wheel):
    files = zipfile.ZipFile(wheel).namelist()
    packages = {name.partition("/")[0] for name in files if ".dist-info" not in name}

    assert [name for name in packages if not name.startswith(("felix_", "agents_"))] == []
    assert [name for name in packages if f"{name}/py.typed" not in files] == []
    assert "felix_viewer/static/index.html" in files


@pytest.mark.slow
def test_a_script_starts_the_broker_runs_two_swarms_at_once_and_prints_their_deltas(python, app, idle_stack):
    idle_stack.start()  # so that the home remembers free ports
    idle_stack.stop()
    both = threading.Barrier(2, timeout=300)

    def respond(request):
        if not request.turn:
            return Reply(calls=[("fact", {})])
        both.wait()
        return Reply(request.tool_results[0], word_by_word=True)

    with Provider(respond) as provider:
        agent = {"model": "openai:gpt-4.1-mini", "base_url": f"{provider.url}/v1", "tools": ["facts.py:fact"]}
        for name, words in WORDS.items():
            (folder := app.with_name(name)).mkdir()
            (folder / f"{name}.yaml").write_text(json.dumps({"version": 1, "goal": "Tell", "agents": {"a": agent}}))
            (folder / "facts.py").write_text("import broker\ndef fact() -> str: return broker.WORDS")
            (folder / "broker.py").write_text(f"WORDS = {words!r}")
        command = [python, app, *(f"{name}/{name}.yaml" for name in WORDS)]
        done = subprocess.run(command, cwd=app.parent, env=idle_stack.env, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    for name, words in WORDS.items():
        *deltas, total = (line for line in done.stdout.splitlines() if line.startswith(name))
        assert len(deltas) > 1 and "".join(line.partition(": ")[2][1:-1] for line in deltas) == words
        assert total.endswith(f"spent 220 tokens on: {words}")


@pytest.mark.slow
def test_the_examples_pass_mypy_strict_and_a_wrong_field_does_not(python, app):
    for package in ("felix_panel", "felix_shop"):
        shutil.copytree(ROOT / "examples/plugin" / package, app.with_name(package))
    shutil.copy(ROOT / "examples/shop/shop.py", app.parent)
    app.with_name("wrong.py").write_text(app.read_text().replace("event.text", "event.txet"))
    command = [sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "."]

    *errors, _ = subprocess.run(command, cwd=app.parent, capture_output=True, text=True).stdout.splitlines()

    assert [(line.partition(":")[0], "txet" in line) for line in errors] == [("wrong.py", True)], errors

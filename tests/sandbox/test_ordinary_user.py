"""Root and an ordinary user meet different rules in the kernel, so where the tests run as root they run as both."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from agents_run.sandbox import bubblewrap
from felix_broker.local.install import ensure_server

NOBODY = 65_534
CHECKOUT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root, to become another user")
def test_the_walls_and_limits_hold_for_an_ordinary_user():
    with tempfile.TemporaryDirectory() as name:
        home, server = Path(name, "home"), ensure_server().path
        (programs := Path(name, "bin")).mkdir()
        home.mkdir()
        for program in (server, bubblewrap.find()):
            shutil.copy(program, programs)
        os.chown(home, NOBODY, NOBODY)
        Path(name).chmod(0o755)
        # Python and this checkout may be in root's home. They are shown to the other user, and nothing else of it is.
        view = [bubblewrap.find(), "--dev-bind", "/", "/", "--die-with-parent", "--tmpfs", Path.home()]
        for folder in (Path(sys.base_prefix), Path(sys.prefix), CHECKOUT):
            view += [word for each in reversed(folder.parents) for word in ("--dir", each)] + [
                "--ro-bind",
                folder,
                folder,
            ]
        user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        files = [f"tests/sandbox/test_{each}.py" for each in ("failing_closed", "walls", "limits")]
        files.append("tests/backlog/test_wrecked_clones.py")
        tests = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={name}/tmp/t", *files]
        Path(name, "tmp").mkdir()
        os.chown(Path(name, "tmp"), NOBODY, NOBODY)
        env = {"HOME": str(home), "PATH": f"{programs}:/usr/bin:/bin", "USER": "nobody", "LANG": "C.UTF-8"}

        done = subprocess.run([*view, *user, *tests], cwd=CHECKOUT, env=env, capture_output=True, text=True)

    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout[-8_000:] + done.stderr

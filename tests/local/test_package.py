"""The README's `pip install .`, which resolves the dependencies afresh and so can fail where the lock does not."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_pip_that_comes_with_python_installs_three_programs_that_start(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True)

    subprocess.run([tmp_path / "bin/pip", "install", "--quiet", Path(__file__).parents[2]], check=True)

    for program in ("agents-tool", "agents-run", "felix-mcp"):
        assert program in subprocess.check_output([tmp_path / "bin" / program, "--help"], cwd=tmp_path, text=True)

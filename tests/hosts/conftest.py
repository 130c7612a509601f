import os
import subprocess

import pytest


def git(folder, *args, check=True):
    done = subprocess.run(["git", *map(str, args)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stderr
    return done


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A repository with one commit and a folder `src`, out of reach of the developer's own git settings."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    root = tmp_path.resolve() / "the shop"
    (root / "src").mkdir(parents=True)
    (root / "src/readme").write_text("A shop.\n")
    git(root, "init")
    git(root, "config", "user.name", "Test")
    git(root, "config", "user.email", "test@example.invalid")
    git(root, "add", ".")
    git(root, "commit", "-m", "Open the shop")
    return root

"""The real Claude Code and Codex, at the versions that the tests know."""

import json
import subprocess

from filelock import FileLock
from platformdirs import user_cache_path

PACKAGES = {"@anthropic-ai/claude-code": "2.1.358", "@openai/codex": "0.177.3"}


def installed_hosts():
    """The folder of their programs. Needs npm."""
    folder = user_cache_path("felix-agents-tests", ensure_exists=True) / "hosts"
    with FileLock(folder.with_suffix(".lock")):
        manifests = {name: folder / "node_modules" / name / "package.json" for name in PACKAGES}
        installed = {name: json.loads(file.read_text())["version"] for name, file in manifests.items() if file.exists()}
        if installed != PACKAGES:
            pinned = [f"{name}@{version}" for name, version in PACKAGES.items()]
            subprocess.run(["npm", "install", "--prefix", folder, "--no-audit", "--no-fund", *pinned], check=True)
    return folder / "node_modules/.bin"

"""Finds the peers' servers, and installs their libraries apart from the product's."""

import hashlib
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import click
import platformdirs

from felix_broker.local.binary import Binary
from felix_broker.local.install import find_server

_REQUIREMENTS = Path(__file__).with_name("requirements.txt")
_DEBIAN_POSTGRES = Path("/usr/lib/postgresql")


@dataclass(frozen=True)
class Programs:
    nats: Binary
    redis: Path
    postgres: Path
    python: Path

    def versions(self) -> str:
        pins = re.findall(r"^(taskiq|taskiq-redis|dbos|nats-py|uvloop)==(\S+)", _REQUIREMENTS.read_text(), re.MULTILINE)
        servers = [("Redis", _version(self.redis)), ("PostgreSQL", _version(self.postgres))]
        return ", ".join([*map(" ".join, [("Python", _version(self.python)), *pins, *servers]), str(self.nats)])


def find_programs() -> Programs:
    nats, redis, postgres = find_server(), shutil.which("redis-server"), _find_postgres()
    if nats is None:
        raise click.ClickException("nats-server was not found. `agents-tool doctor` says how to install it.")
    if redis is None or postgres is None:
        raise click.ClickException(
            f"{'PostgreSQL' if redis else 'redis-server'} was not found. The peers need Redis and PostgreSQL: "
            "`sudo apt-get install redis-server postgresql`, or `brew install redis postgresql`."
        )
    return Programs(nats, Path(redis), postgres, python_with(_REQUIREMENTS))


def _find_postgres() -> Path | None:
    if on_path := shutil.which("postgres"):
        return Path(on_path).resolve()
    return max(_DEBIAN_POSTGRES.glob("[0-9]*/bin/postgres"), key=lambda path: float(path.parts[-3]), default=None)


def python_with(requirements: Path) -> Path:
    digest = hashlib.sha256(requirements.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = platformdirs.user_cache_path("felix-agents") / f"peers-{digest}"
    python, complete = folder / "bin" / "python", folder / "complete"
    if not complete.exists():
        click.echo(f"Installing the peers in {folder}, once.", err=True)
        for command in (
            [sys.executable, "-m", "venv", "--clear", folder],
            [python, "-m", "pip", "install", "--quiet", "--no-deps", "--requirement", requirements],
        ):
            if subprocess.run(command).returncode:
                raise click.ClickException("The peers could not be installed. Mend the error above and try again.")
        complete.touch()
    return python


def _version(program: Path) -> str:
    return str(re.findall(r"\d+(?:\.\d+)+", subprocess.check_output([program, "--version"], text=True))[0])

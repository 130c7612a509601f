"""The home: one installation's keys, data, tokens and logs."""

import base64
import dataclasses
import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from filelock import FileLock

from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.names import check_name
from felix_broker.local.files import read_if_locked, write_private
from felix_broker.local.settings import Settings
from felix_broker.wire.signing import Keys
from felix_broker.wire.tokens import Identity
from felix_broker.wire.user_paths import expand_user

# A token must fit, with all else, into the 4 KiB that NATS allows for logging in.
_CARRIED_CA_BYTES = 1200


@dataclass(frozen=True, slots=True)
class Running:
    """A stack that has finished starting."""

    http_url: str
    nats_url: str
    nats_pid: int | None
    """None if somebody else runs the servers."""
    broker_pid: int
    listen_url: str | None = None
    """The gateway as seen from this machine, if that is not `http_url`."""


class Home:
    """Nothing is created until something is written, so looking at a home never changes it."""

    def __init__(self, path: str | Path) -> None:
        self.path = expand_user(path, "The home").absolute()
        self.keys_file = self.path / "keys.json"
        self.ports_file = self.path / "ports.json"
        self.prices_file = self.path / "prices.yaml"
        self.ca_file = self.path / "ca.pem"
        self.cluster_file = self.path / "cluster.json"
        self.shared_file = self.path / "shared.json"
        self.login_file = self.path / "login.token"
        self.nodes = self.path / "nodes"
        self.store = self.path / "store"
        self.index = self.path / "index"
        self.tokens = self.path / "tokens"
        self.logs = self.path / "logs"
        self.serve_log = self.logs / "serve.log"
        self.startup_log = self.logs / "startup.log"
        self.nats_log = self.logs / "nats-server.log"
        self.runtime = self.path / "runtime"
        self.status_file = self.runtime / "status.json"
        self.nats_lock = self.runtime / "nats-server.lock"
        self.nats_config = self.runtime / "nats-server.conf"

    @classmethod
    def default(cls) -> Self:
        return cls(Settings().home)

    def prepare(self) -> None:
        """Creates the folders, closed to other users."""
        with self.explaining_errors():
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A folder that holds somebody's other files, such as /tmp, is not ours to close.
            if not any(self.path.iterdir()):
                self.path.chmod(0o700)
            for folder in (self.runtime, self.store, self.tokens, self.logs):
                folder.mkdir(mode=0o700, exist_ok=True)

    def keys(self) -> Keys:
        """The home's keys, made on first use."""
        with self.explaining_errors():
            if not self.keys_file.exists():
                self._generate_keys()
            try:
                keys = Keys(**json.loads(self.keys_file.read_bytes()))
                if any(len(bytes.fromhex(seed)) != 32 for seed in keys.seeds.values()):
                    raise ValueError("a seed has 32 bytes")
            except (ValueError, TypeError):
                raise self._keys_refusal("damaged") from None
            return dataclasses.replace(keys, authority=self._authority())

    def shared(self) -> dict[str, Any]:
        """How the home was last served, if on servers that somebody else runs. Otherwise empty."""
        with self.explaining_errors():
            try:
                return dict(json.loads(self.shared_file.read_bytes()))
            except FileNotFoundError:
                return {}
            except (ValueError, TypeError):
                raise Refused("invalid", f"{self.shared_file} is damaged. Delete it, and pass --nats-url.") from None

    def save_shared(self, options: dict[str, Any]) -> None:
        with self.explaining_errors():
            write_private(self.shared_file, json.dumps(options, indent=2) + "\n")

    def running(self) -> Running | None:
        """The stack that serves this home now. None while it is still starting, or already stopping."""
        status = self._status()
        if "nats_url" not in status:
            return None
        return Running(
            **{field.name: status[field.name] for field in dataclasses.fields(Running) if field.name in status}
        )

    def serve_pid(self) -> int | None:
        """The process that holds this home, ready or not."""
        return self._status().get("broker_pid")

    def admin_token(self, tenant: str, expires_s: float | None = None) -> str:
        # On shared servers any broker can answer, so this home's own need not run.
        where = dataclasses.asdict(running) if (running := self.running()) else self.shared()
        if not where.get("nats_url"):
            advice = "start it with `agents-tool up`. To use your team's, run `agents-tool login`."
            raise Unavailable(f"No broker runs for the home {self.path}: {advice}")
        identity = Identity(
            kind="admin",
            tenant=_name("tenant", tenant),
            credential=secrets.token_hex(8),
            url=where.get("agents_url") or where["nats_url"],
            http_url=where.get("http_url"),
        )
        return self.keys().token(identity, expires_s)

    def seal_command(self, admin_token: str, command: list[str], folder: Path, env: dict[str, str]) -> str:
        """A command for the broker of that token to run, in the one form in which it takes one."""
        with suppress(Refused):
            if self.keys_file.exists() and (tenant := self.keys().verify(admin_token).tenant):
                env = {"FELIX_HOME": str(self.path)} | env
                return self.keys().seal({"tenant": tenant, "command": command, "folder": str(folder), "env": env})
        problem = f"A command would run on the broker's machine, and {self.path} does not hold that broker's keys."
        raise Refused("denied", f"{problem} Add it on that machine, or use a webhook.")

    def token_file(self, tenant: str, run: str, name: str, suffix: str = ".token") -> Path:
        return self._token_folder(tenant, run) / f"{quote(name, safe='')}{suffix}"

    def save_token(self, tenant: str, run: str, name: str, token: str, suffix: str = ".token") -> Path:
        path = self.token_file(tenant, run, name, suffix)
        self.prepare()
        with self.explaining_errors():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(path, token + "\n")
        return path

    def forget_tokens(self, tenant: str, run: str) -> None:
        shutil.rmtree(self._token_folder(tenant, run), ignore_errors=True)

    def saved_ports(self) -> dict[str, int]:
        """The ports of the last start, under `nats` and `http`. Tokens carry them, so they are worth keeping."""
        try:
            saved = json.loads(self.ports_file.read_bytes())
            return {name: port for name, port in saved.items() if isinstance(port, int) and 0 < port < 65536}
        except (OSError, ValueError, AttributeError):
            return {}

    def save_ports(self, *, nats: int | None, http: int) -> None:
        with self.explaining_errors():
            write_private(self.ports_file, json.dumps({"nats": nats, "http": http}))

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Turns a full disk or a wrong permission into a refusal that says what to do."""
        try:
            yield
        except OSError as error:
            raise Refused(
                "invalid",
                f"The home cannot be used: {error.filename or self.path}: {error.strerror or error}. "
                "Mend that, or set FELIX_HOME to a folder that you can write.",
            ) from None

    def _status(self) -> dict[str, Any]:
        with self.explaining_errors():
            status: dict[str, Any] = json.loads(read_if_locked(self.status_file) or "{}")
        return status

    def _authority(self) -> str | None:
        if not self.ca_file.exists():
            return None
        try:
            certificates = x509.load_pem_x509_certificates(self.ca_file.read_bytes())
        except ValueError:
            raise Refused("invalid", f"{self.ca_file} holds no PEM certificate. Copy it again.") from None
        packed = b"".join(certificate.public_bytes(Encoding.DER) for certificate in certificates)
        return base64.b64encode(packed).decode() if len(packed) <= _CARRIED_CA_BYTES else None

    def _token_folder(self, tenant: str, run: str) -> Path:
        return self.tokens / _name("tenant", tenant) / _name("run", run)

    def _generate_keys(self) -> None:
        self.prepare()
        with FileLock(self.runtime / "keys.lock"):
            if self.keys_file.exists():
                return
            # JetStream files its data under the account's key, so new keys would silently hide every run.
            if any(self.store.iterdir()) or self.shared_file.exists():
                raise self._keys_refusal("missing")
            write_private(self.keys_file, json.dumps(Keys.generate().seeds))

    def _keys_refusal(self, state: str) -> Refused:
        return Refused(
            "invalid",
            f"{self.keys_file} is {state}, and this home's runs cannot be opened without it. "
            "Restore it from a backup, or set FELIX_HOME to a new folder.",
        )


def _name(field: str, text: str) -> str:
    try:
        return check_name(text)
    except ValueError as error:
        raise Refused("invalid", f"{field}: {error}.") from None

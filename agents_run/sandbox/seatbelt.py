"""A layout as a profile for macOS's `sandbox-exec`. In a profile, the last rule that matches decides."""

from collections.abc import Iterable
from pathlib import Path

from agents_run.sandbox.layout import Layout
from agents_run.sandbox.policy import Policy, real

PROGRAM = Path("/usr/bin/sandbox-exec")

_BASE = """(version 1)
(deny default)
(allow process-fork process-exec pseudo-tty sysctl-read ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.logger")
  (global-name "com.apple.trustd.agent"))
(allow file-read-metadata)
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom") (literal "/dev/dtracehelper"))
(allow file-read* file-write* file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx") (literal "/dev/tty") (subpath "/dev/fd"))
(allow file-read* file-write* file-ioctl
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))"""
_RULES = {
    "read": "(allow file-read* {0})\n(deny file-write* {0})",
    "write": "(allow file-read* file-write* {0})",
    "none": "(deny file-read* file-write* {0})",
}


def command(policy: Policy, layout: Layout, folder: Path, ports: Iterable[int]) -> list[str]:
    """`ports` is all that may be reached, on loopback. Paths go in as parameters, so none needs quoting."""
    places = [(real(path), access) for path, access in layout.in_order()]
    places += [(folder / "home", "write"), (folder / "tmp", "write"), (folder / "given", "read")]
    rules = [_BASE, '(allow file-read* (literal (param "CWD")))']
    rules += [_RULES[access].format(f'(subpath (param "P{index}"))') for index, (_, access) in enumerate(places)]
    # A folder that is moved takes what it holds out from under these rules.
    rules += [f'(deny file-write-unlink (literal (param "P{index}")))' for index in range(len(places))]
    rules += [f'(allow network-outbound (remote ip "localhost:{port}"))' for port in ports]
    parameters = [f"CWD={real(policy.cwd)}", *(f"P{index}={path}" for index, (path, _) in enumerate(places))]
    return [str(PROGRAM), "-p", "\n".join(rules), *(word for each in parameters for word in ("-D", each))]

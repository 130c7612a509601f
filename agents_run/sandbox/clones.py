"""What a sandbox allows in a backlog's clone: all of it may be written, since only its diff ever leaves."""

from collections.abc import Iterator
from dataclasses import replace

from agents_run.manifest.clone import Clone
from agents_run.sandbox import bubblewrap
from agents_run.sandbox.policy import Mount, Policy, real

_CACHES = {
    "XDG_CACHE_HOME": "",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "npm_config_cache": "npm",
    "npm_config_store_dir": "pnpm",
    "YARN_GLOBAL_FOLDER": "yarn",
    "CARGO_HOME": "cargo",
    "GOMODCACHE": "go-mod",
    "GRADLE_USER_HOME": "gradle",
}


def in_clone(policy: Policy, clone: Clone) -> Policy:
    """`policy` has `clone.seen_at` as its workspace."""
    policy = replace(policy, cwd=clone.seen_at, pinned=(), is_clone=True, env=clone_environment(clone))
    policy = replace(policy, own_files=[*policy.own_files, *clone.programs])
    writable = [clone.seen_at, *policy.writable]
    if not clone.is_mounted:
        return replace(policy, writable=[*writable, clone.cache], readable=[*policy.readable, *clone.objects])
    return replace(policy, writable=writable, mounts=list(_mounts(clone)), hidden=[*policy.hidden, clone.hidden])


def clone_environment(clone: Clone) -> dict[str, str]:
    cache = bubblewrap.HOME / ".cache" if clone.is_mounted else clone.cache
    return {name: str(cache / folder) for name, folder in _CACHES.items()} | clone.env


def _mounts(clone: Clone) -> Iterator[Mount]:
    yield Mount(clone.folder, clone.seen_at, writable=True)
    yield Mount(clone.cache, bubblewrap.HOME / ".cache", writable=True)
    yield from (Mount(source, target) for target, source in clone.objects.items())
    for name in clone.lent:
        # bubblewrap makes the mount point, and would follow a link that an agent has put on the way to it.
        place = clone.folder / name
        if real(place) == place and place.parent.is_dir() and (place.is_dir() or not place.exists()):
            yield Mount(real(clone.seen_at / name), clone.seen_at / name)

"""What `check` has to say of how far a manifest's agents are confined."""

import sys
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from pathlib import Path

from agents_run.hosts.checks import price_warning
from agents_run.manifest.network import Hosts
from agents_run.manifest.own_code import named_python
from agents_run.manifest.reading import Place, Source
from agents_run.manifest.schema import AgentSpec, Budget, Manifest
from agents_run.sandbox.grants import granted_folders, is_whole_folder
from agents_run.sandbox.layout import plan
from agents_run.sandbox.policy import within
from agents_run.sandbox.site import Site
from agents_run.tools.secrets import withheld_variables
from felix_broker.client.masking import PROVIDER_KEYS
from felix_broker.core.errors import Refused
from felix_broker.core.globs import ANY_DEPTH, tidy
from felix_broker.core.names import TOKEN_VARIABLES


def check_variables(source: Source, place: Place, site: Site) -> None:
    for index, name in enumerate(site.spec.env):
        if problem := variable_problem(name, site.spec, site.manifest):
            source.complain((*place, "env", index), problem)


def check_sandbox(source: Source, place: Place, site: Site) -> None:
    """For an agent that runs programs in the manifest's workspace."""
    check_variables(source, place, site)
    if not site.is_confined or not site.workspace.is_dir():
        return
    for index, pattern in enumerate(site.spec.grants.get("lease.take", ())):
        if not is_whole_folder(tidy(pattern), site.workspace):
            problem = f"a sandbox can open only whole folders to writing, and {pattern!r} is not one"
            source.complain((*place, "grants", "lease.take", index), f"{problem}. Grant a folder, as in src/**")
    try:
        plan(site.policy([folder for folder in _granted(site) if folder.exists()]))
    except Refused as refusal:
        source.complain((*place, "sandbox"), refusal.message)


def variable_problem(name: str, spec: AgentSpec, manifest: Manifest) -> str | None:
    if name in TOKEN_VARIABLES:
        return f"{name} is the runner's own, and no agent may have it"
    if name in {*withheld_variables(manifest), *PROVIDER_KEYS} and (spec.model or manifest.is_proxied(spec)):
        way = "" if spec.model else ". To hand it over all the same, set `proxy: false`"
        return f"with {name}, a program could spend outside the budget{way}"
    return None


def warnings(manifest: Manifest, file: Path, shells: Collection[str], *, in_clones: bool) -> Iterator[str]:
    """`shells` is the agents that have one, as a host does. Agents in clones share no workspace."""
    sites = {name: Site(manifest, spec, file.parent, file) for name, spec in manifest.agents.items()}
    running = {name: site for name, site in sites.items() if site.spec.command or name in shells}
    for name, spec in manifest.agents.items():
        budgeted = any(each and each != Budget() for each in (manifest.budget, spec.budget))
        if budgeted and (spec.command or spec.host) and not manifest.is_proxied(spec):
            calls = "if its command calls a model, that is" if spec.command else "its calls to a model are"
            yield f"The budget cannot bind {name}: {calls} neither seen nor limited. Give it `proxy: true`."
    if unconfined := [name for name, site in running.items() if not site.is_confined]:
        by_default = any(manifest.agents[name].sandbox is None for name in unconfined)
        cause = (
            "Version 1 runs a command with no sandbox" if by_default else "`sandbox: false` leaves an agent unconfined"
        )
        yield (
            f"{cause}, so {_listed(unconfined)} can do all that you can: read your keys and the broker's, write "
            f"anywhere, and reach any host. Grants do not bind that.{' Set `version: 2`.' * by_default}"
        )
    if not in_clones:
        yield from _of_the_workspace(manifest, sites, running, file, shells)
    for name, site in running.items():
        for problem in unreachable(site.settings.network):
            yield f"{name} cannot reach {problem}."
        if site.spec.host and (unpriced := price_warning(site.spec, manifest)):
            yield f"{name}: {unpriced}"


def _of_the_workspace(
    manifest: Manifest, sites: dict[str, Site], running: dict[str, Site], file: Path, shells: Collection[str]
) -> Iterator[str]:
    yield from _turns(
        {name: _granted(site) for name, site in sites.items() if _leases(site, name, shells)}, manifest, shells
    )
    writers = [name for name, site in running.items() if site.is_confined and _writes(site, file.parent.resolve())]
    if writers and named_python(manifest):
        yield (
            f"{_listed(writers)} may write in the folder from which this manifest's Python is imported. Its files are "
            "read-only, but a new module there could run outside the sandbox. Set `workspace` to another folder."
        )
    for name, site in running.items():
        if site.is_confined and (site.workspace / ".venv").resolve() == Path(sys.prefix).resolve() and name in shells:
            yield (
                f"{name} cannot install packages in the workspace's .venv. Felix runs from it, so it is read-only. "
                "If it must, install Felix elsewhere, as `pipx` does."
            )


def unreachable(network: Sequence[str]) -> Iterator[str]:
    for rule in Hosts(network).rules:
        if rule.host == "localhost":
            yield f"{rule}: a private host is listed by its address, as in 127.0.0.1:{rule.port or 8000}"


def _turns(granted: dict[str, list[Path]], manifest: Manifest, shells: Collection[str]) -> Iterator[str]:
    crowd = {name for name in shells if granted.get(name) and manifest.agents[name].count > 1}
    for one, other in combinations(granted, 2):
        meet = any(within(a, [b]) or within(b, [a]) for a in granted[one] for b in granted[other])
        crowd |= {one, other} if meet and (one in shells or other in shells) else set()
    if crowd:
        names = [name for entry in manifest.agents if entry in crowd for name in manifest.members(entry)]
        yield (
            f"{_listed(names)} will take turns, since an agent with a shell leases all that it may write. To have them "
            "work at once, give each an entry with a folder of its own, as in `grants: {lease.take: [docs/**]}`."
        )


def _leases(site: Site, name: str, shells: Collection[str]) -> bool:
    return name in shells or "workspace" in site.spec.tools


def _writes(site: Site, folder: Path) -> bool:
    return within(folder, [*_granted(site), *site.paths(site.settings.write)])


def _granted(site: Site) -> list[Path]:
    return granted_folders(map(tidy, site.spec.grants.get("lease.take", [ANY_DEPTH])), site.workspace)


def _listed(names: list[str]) -> str:
    shown = names if len(names) <= 5 else [*names[:4], f"{len(names) - 4:,} more"]
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if shown[1:] else shown[0]

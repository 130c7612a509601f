"""Which plugins are installed here, and what each declares."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from importlib.metadata import Distribution, EntryPoint, distributions

from felix_broker.core.names import check_name

GROUP = "felix_agents.plugins"
RUNNERS_GROUPS = ("felix_agents.tools", "felix_agents.patterns", "felix_agents.guards")
PREFIX = "/api/v1/plugins"


@dataclass(frozen=True)
class RouteSpec:
    key: str
    method: str
    path: str
    callers: list[str]
    timeout_s: float


@dataclass(frozen=True)
class JobSpec:
    key: str
    name: str
    every_s: float | None
    cron: str | None
    timezone: str
    timeout_s: float
    tenant: str


@dataclass
class Installed:
    point: EntryPoint
    package: str
    problem: str | None = None
    """Why it does not load."""
    routes: list[RouteSpec] = field(default_factory=list)
    jobs: list[JobSpec] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.point.name.lower()


def installed(groups: Collection[str] = (GROUP,)) -> list[Installed]:
    """It imports none of them."""
    packages: dict[str, Distribution] = {}
    for package in distributions():
        # The first on the path is the one that is imported.
        if "felix_agents." in (package.read_text("entry_points.txt") or ""):
            packages.setdefault(package.name, package)
    found = [each for package in packages.values() for each in _of(package) if each.point.group in groups]
    found.sort(key=lambda each: (each.name, each.point.group))
    uses = Counter((each.point.group, each.name) for each in found)
    for each in found:
        try:
            check_name(each.point.name)
        except ValueError as error:
            each.problem = each.problem or str(error)
        if uses[each.point.group, each.name] > 1:
            each.problem = "more than one installed package has that name. Uninstall all but one"
    return found


def _of(package: Distribution) -> list[Installed]:
    named = f"{package.name} {package.version}"
    try:
        return [Installed(point, named) for point in package.entry_points]
    except (ValueError, TypeError):
        return [Installed(EntryPoint(str(package.name), "unknown", GROUP), named, "its entry_points.txt is damaged")]

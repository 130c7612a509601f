"""Which plugins are installed here, and what each declares."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points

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
    problem: str | None = None
    """Why it does not load."""
    routes: list[RouteSpec] = field(default_factory=list)
    jobs: list[JobSpec] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.point.name.lower()

    @property
    def package(self) -> str:
        return f"{self.point.dist.name} {self.point.dist.version}" if self.point.dist else "an unknown package"


def installed(groups: Collection[str] = (GROUP,)) -> list[Installed]:
    """It imports none of them."""
    every = entry_points()
    found = [Installed(point) for group in groups for point in sorted(every.select(group=group), key=lambda p: p.name)]
    uses = Counter((each.point.group, each.name) for each in found)
    for each in found:
        try:
            check_name(each.point.name)
        except ValueError as error:
            each.problem = str(error)
        if uses[each.point.group, each.name] > 1:
            each.problem = "more than one installed package has that name. Uninstall all but one"
    return found

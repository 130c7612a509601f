"""What can be found wrong with a host agent before it is started."""

import shutil
from collections.abc import Iterator

from agents_run.hosts.programs import HOSTS
from agents_run.manifest.providers import from_environment
from agents_run.manifest.schema import AgentSpec, Manifest


def check_host(spec: AgentSpec) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each problem, with its field."""
    host = HOSTS[spec.host or ""]
    if shutil.which(host.program) is None:
        yield ("host",), f"`{host.program}` is not on PATH. Install it with `npm install --global {host.package}`"
    for name, value in spec.settings.items():
        if name not in ("model", "args"):
            yield ("settings", name), "a host's settings are `model` and `args`"
        elif name == "model" and not isinstance(value, str):
            yield ("settings", name), "it must be the model's name, as the host takes it"
        elif name == "args" and not (isinstance(value, list) and all(isinstance(each, str) for each in value)):
            yield ("settings", name), "it must be a list of arguments, such as [--effort, high]"


def missing_host_keys(spec: AgentSpec, manifest: Manifest) -> list[str]:
    """The proxy's, unless it calls a server of one's own."""
    provider = HOSTS[spec.host or ""].provider.upper()
    usable = from_environment(f"{provider}_API_KEY") or from_environment(f"FELIX_PROXY_{provider}_URL")
    return [f"{provider}_API_KEY"] if manifest.is_proxied(spec) and not usable else []


def price_warning(spec: AgentSpec, manifest: Manifest) -> str | None:
    """Only a warning, since the host may turn the name into another. A bare word such as `sonnet` surely is one."""
    model = str(spec.settings.get("model", ""))
    if "-" not in model or not manifest.has_money_budget(spec) or not manifest.is_proxied(spec):
        return None
    from agents_run.spend.prices import Prices

    prices = Prices(manifest.prices)
    return None if prices.known(HOSTS[spec.host or ""].provider, model) else prices.missing(model)

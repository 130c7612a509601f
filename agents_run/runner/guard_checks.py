"""What can be found wrong with a manifest's `guardrails` and `after_untrusted` before anything runs."""

from collections.abc import Iterator, Mapping

from agents_run.manifest.globs import matches
from agents_run.manifest.namespace import Namespace
from agents_run.manifest.reading import Source
from agents_run.manifest.schema import Manifest, judge_of
from agents_run.tools.guards import find_guard
from agents_run.tools.registry import ToolSet
from felix_broker.core.names import suggest
from felix_broker.core.policy import Bundle
from felix_broker.core.wording import listed


def check_guardrails(source: Source, manifest: Manifest, namespace: Namespace) -> None:
    for index, each in enumerate(manifest.guardrails):
        for glob in each.agents:
            if not any(matches(name, [glob]) for name in manifest.agents):
                source.complain(
                    ("guardrails", index, "agents"), f"{glob!r} matches no agent.{suggest(glob, manifest.agents)}"
                )
        if each.function:
            try:
                find_guard(each.function, namespace)
            except ValueError as error:
                source.complain(("guardrails", index, "function"), str(error))
        if each.judge:
            from agents_run.model.handler import check_model

            for problem in check_model(judge_of(each), manifest, namespace.folder):
                source.complain(("guardrails", index, "judge"), problem)


def missing_guards(bundle: Bundle | None) -> Iterator[str]:
    """Only a warning, since a runner may have a plugin that this machine lacks."""
    for each in bundle.guardrails if bundle else ():
        try:
            if each.function:
                find_guard(each.function, None)
        except ValueError as error:
            yield f"Without the policy's guard a runner blocks all that it checks, and here {str(error).rstrip('.')}."


def warnings(manifest: Manifest, sets: Mapping[str, ToolSet]) -> Iterator[str]:
    after, specs = manifest.after_untrusted, manifest.agents.values()
    if (after.approve or after.deny) and (others := [name for name, spec in manifest.agents.items() if not spec.model]):
        yield f"`after_untrusted` binds only agents with a `model`, so not {listed(others)}."
    # A server's tools are known only once it has started.
    if all(name in sets and sets[name].names is not None for spec in specs for name in spec.tools):
        tools = [tool for each in sets.values() for tool in each.names or ()]
        globs = {f"after_untrusted.{name}": each for name, each in after}
        globs |= {f"guardrails[{index}].tools": each.tools for index, each in enumerate(manifest.guardrails)}
        for place, glob in ((place, glob) for place, each in globs.items() for glob in each if glob != "*"):
            if not any(matches(tool, [glob]) for tool in tools):
                hint = " Name its tools, not the set." if glob in sets else suggest(glob, tools)
                yield f"{place}: {glob!r} matches no agent's tool, so it guards nothing.{hint}"

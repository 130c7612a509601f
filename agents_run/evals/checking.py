"""A case's `check`: a shell line, run in the sandbox on the files that the swarm has left."""

import json
import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from agents_run.backlog.folders import remove
from agents_run.evals.trace import Trace
from agents_run.manifest.schema import AgentSpec, Manifest, SandboxSpec
from agents_run.runner.loading import Loaded
from agents_run.runner.program import reason, run_confined
from agents_run.sandbox.environment import for_a_shell
from agents_run.sandbox.site import Site
from agents_run.worker.reaper import Reaper
from felix_broker.client.agent import Agent
from felix_broker.core.cases import Case

CHECK_S = 300

_SCRIPTS = (".py", ".sh", ".bash", ".js", ".mjs", ".ts", ".rb", ".pl")


def checker_of(manifest: Manifest) -> AgentSpec:
    """It sees what the agent with the most particular sandbox does. Only if none has any is it unconfined."""
    specs = manifest.agents.values()
    like = min(specs, key=lambda spec: (not isinstance(spec.sandbox, SandboxSpec), spec.sandbox is False))
    return AgentSpec(sandbox=True if like.sandbox is None else like.sandbox, env=like.env)


async def run_check(case: Case, answer: str, trace: Trace, loaded: Loaded, agent: Agent) -> str | None:
    """Why it failed, if it did."""
    calls = json.dumps([{"tool": each.name, "arguments": each.arguments, "code": each.code} for each in trace.calls])
    with Reaper() as reaper:
        site = Site(loaded.manifest, checker_of(loaded.manifest), loaded.file.parent, loaded.file, reaper.folder)
        async with site.open(agent, [site.workspace]) as sandbox:
            env = for_a_shell(site.spec.env, site.workspace) | {
                "FELIX_CASE": case.id,
                "FELIX_RUN": agent.identity.run or "",
                "FELIX_ANSWER_FILE": sandbox.give("answer.txt", answer),
                "FELIX_TOOL_CALLS_FILE": sandbox.give("tool-calls.json", calls),
            }
            # Of stderr only the end is kept, so there is no limit to what a check may print.
            command = ["sh", "-ec" if "\n" in case.check.strip() else "-c", f"exec >&2; {case.check}"]
            ended = await run_confined(sandbox, command, answer, env, CHECK_S)
    return reason("check: it", ended, CHECK_S, agent.masker.mask) if ended.code or ended.timed_out else None


def bring_scripts(line: str, beside: Path, workspace: Path, shipped: Collection[Path]) -> None:
    """Those that the line names beside the cases come only now, so the swarm could neither read nor change them.

    One that was `shipped` in the workspace is the swarm's to work on, and stays as it is.
    """
    for name in sorted(_scripts(line, beside)):
        if workspace / name not in shipped:
            # An agent may have left a link on the way there.
            for place in [*reversed(name.parents[:-1]), name]:
                if place == name or (workspace / place).is_symlink() or not (workspace / place).is_dir():
                    remove(workspace / place)
            (workspace / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(beside / name, workspace / name)


def _scripts(line: str, beside: Path) -> set[Path]:
    """One in a folder of its own brings the rest of that folder, which it may import."""
    found = set[Path]()
    for word in re.findall(r"[\w./-]+", line):
        source, name = beside / word, Path(os.path.normpath(word))
        is_script = os.path.isfile(source) and (word.endswith(_SCRIPTS) or os.access(source, os.X_OK))  # noqa: PTH113
        if is_script and not name.is_absolute() and _is_own(name):
            files = filter(Path.is_file, (beside / name.parent).rglob("*")) if name.parent.name else [beside / name]
            found.update(filter(_is_own, (each.relative_to(beside) for each in files)))
    return found


def _is_own(name: Path) -> bool:
    return not any(part.startswith(".") or part in ("venv", "node_modules", "__pycache__") for part in name.parts)

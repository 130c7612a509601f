"""An agent's sets of tools, open for as long as it works. Whatever they give passes through the governor."""

import inspect
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from agents_run.manifest.member import Member
from agents_run.sandbox.attempt import AttemptSandbox
from agents_run.sandbox.site import Site
from agents_run.tools.clearance import Clearance
from agents_run.tools.client import tools_client
from agents_run.tools.flows import Flows
from agents_run.tools.governor import Governor
from agents_run.tools.registry import Attempt, TaskContext, ToolContext, ToolSet, any_has
from agents_run.tools.screening import Screen
from agents_run.tools.secrets import Masker
from agents_run.tools.selection import make_set, problems
from agents_run.tools.tool import Tool
from agents_run.tools.trail import Trail
from agents_run.worker.attempts import CannotWork
from agents_run.worker.reaper import Reaper
from agents_run.worker.task_clock import TaskClock
from felix_broker.client.answers import Claim
from felix_broker.client.dicts import ModelStep, ToolStep
from felix_broker.core.errors import Refused, Unavailable


class Toolbox:
    def __init__(self, member: Member, sets: Mapping[str, ToolSet], masker: Masker, site: Site) -> None:
        self._member, self._sets, self._masker, self._site = member, sets, masker, site
        self.runs_programs = any_has(sets.values(), "runs_programs")
        self.skills = member.read_skills()
        self._flows = Flows(member.manifest, sets, is_online=bool(site.settings.network) or not site.is_confined)
        self._tool_seconds = member.ruled.limits.tool_seconds

    @asynccontextmanager
    async def for_claim(
        self, claim: Claim, steps: list[ModelStep | ToolStep], clock: TaskClock, unanswered: Collection[str]
    ) -> AsyncIterator[Governor]:
        """`steps` is what `task_steps` gives, and a call that is among them is answered from there. `unanswered` is the
        ids of the calls in the model's last reply, if an earlier attempt got that.

        At the end of the block its programs die, and the leases that its tools took are released.
        """
        member, made = self._member, [step for step in steps if step["kind"] == "tool_call"]
        sandbox = AttemptSandbox(self._site, member.agent, claim, clock, any_has(self._sets.values(), "is_a_shell"))
        async with sandbox.lasting(), AsyncExitStack() as cleanup:
            trail, help_with = Trail.of(made, self._flows.from_outside), member.help_with
            clearance = Clearance(member, claim, Screen(member, claim, clock, self._masker), self._flows, trail)
            task = Attempt(
                claim, made, clearance.ask, cleanup, sandbox=sandbox, clock=clock, help_with=help_with, trail=trail
            )
            tools = [tool for name in self._sets for tool in self._tools(name, task)]
            if member.turn:
                in_run = [each.names or () for each in self._sets.values() if any_has([each], "stays_in_the_run")]
                tools = member.turn.equip(member.queue, tools, set().union(*in_run))
            in_doubt = unanswered if member.manifest.version == 2 else ()
            yield Governor(
                member, claim, tools, made, clearance, self._masker, trail, self.skills, in_doubt, self._tool_seconds
            )

    def _tools(self, name: str, task: TaskContext) -> list[Tool]:
        given = self._sets[name].tools(task)
        if inspect.iscoroutine(given):
            given.close()
            raise _unusable(name, "has `async def tools`. Make it a plain `def`, and await in `open`")
        tools = list(given)
        if not all(isinstance(tool, Tool) for tool in tools):
            raise _unusable(name, "gave something that is no `Tool`. Wrap a function in `function_tool`")
        # Under a name that nobody checked, a tool could take the place of another set's.
        for tool in {tool.name for tool in tools}.difference(self._sets[name].names or ()):
            raise _unusable(name, f"gave {tool!r}, which is not in its `names`")
        return tools


def _unusable(name: str, problem: str) -> CannotWork:
    return CannotWork(Refused("invalid", f"tools: the set {name} {problem}."))


@asynccontextmanager
async def open_toolbox(member: Member, masker: Masker) -> AsyncIterator[Toolbox]:
    """Raises `Refused` if a set cannot be had."""
    context, sets = _context(member, masker), dict[str, ToolSet]()
    async with AsyncExitStack() as parts:
        for name in dict.fromkeys(member.spec.tools):
            try:
                sets[name] = make_set(name, member.manifest, member.namespace)
                parts.push_async_callback(sets[name].close)
                await sets[name].open(context)
            except (Refused, Unavailable):
                raise
            except Exception as error:
                cause = masker.mask(f"{type(error).__name__}: {error}")
                raise Refused("invalid", f"tools: the set {name} could not be opened: {cause}") from error
        for field, _, complaint in problems(member.spec, sets):
            raise Refused("invalid", f"{field}: {complaint}")
        reaper = member.reaper or (parts.enter_context(Reaper()) if any_has(sets.values(), "runs_programs") else None)
        scratch = reaper.folder if reaper else ""
        site = Site(member.manifest, member.spec, member.folder, member.file, scratch, member.clone)
        yield Toolbox(member, sets, masker, site)


def _context(member: Member, masker: Masker) -> ToolContext:
    client, hops = tools_client(member), member.turn.request.hops if member.turn else 0
    places = member.folder, member.file, member.workspace
    return ToolContext(client, member.ruled, member.manifest, *places, masker.mask, hops)

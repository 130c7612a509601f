"""Patterns for several agents."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, create_model

from agents_run.patterns.critique import Reviewed, answer
from agents_run.patterns.registry import AgentName, Options, Swarm, pattern

_COMBINE = "Combine the results into one answer to the request"
_LAST_WORD = "DONE"
# Models dress the word in emphasis and punctuation. With a question mark, or struck out, it settles nothing.
_DRESS = r"(?:[^\w?~]|_)*"
_AS_A_LINE = re.compile(f"{_DRESS}{_LAST_WORD}{_DRESS}", re.IGNORECASE)
_AS_A_SENTENCE = re.compile(rf"(?:^|[.!]\s|\n){_DRESS}{_LAST_WORD}{_DRESS}\Z")
_ENDING_CHARS = 200


def _one_of(names: list[str]) -> Any:
    return Literal.__getitem__(tuple(names))


class PlanOptions(Reviewed):
    planner: AgentName = "planner"
    workers: list[AgentName] = Field(default_factory=list)
    synthesizer: AgentName | None = None
    max_steps: Annotated[int, Field(ge=1, le=1_000)] = 12


class Step(BaseModel):
    title: str
    instructions: str = Field(description="All that the worker needs to know.")
    after: list[int] = Field(default=[], description="The earlier steps whose results it needs. The first is 1.")


@pattern("plan_execute", PlanOptions)
async def plan_execute(swarm: Swarm, options: PlanOptions) -> str:
    workers = options.workers or swarm.others(options.planner, options.synthesizer, options.critic)
    assigned: Any = create_model("Step", __base__=Step, agent=(_one_of(workers), ...))
    shape = create_model("Plan", steps=(list[assigned], Field(min_length=1, max_length=options.max_steps)))
    body = f"{swarm.input}\n\nThe workers:\n{swarm.roster(workers)}"
    instructions = f"Split the request into at most {options.max_steps} steps for the workers. Do none yourself."
    plan: Any = await swarm.ask_for(
        shape, "plan", options.planner, "Make a plan", body, instructions=instructions, plans=True
    )
    tasks: list[str] = []
    for number, step in enumerate(plan.steps, start=1):
        after = [f"step-{earlier}" for earlier in step.after if 0 < earlier < number]
        body = f"{step.instructions}\n\nThis is one step towards the request:\n{swarm.input}"
        tasks.append(await swarm.post(f"step-{number}", step.agent, step.title, body, after=after))
    return await answer(swarm, options, options.synthesizer or options.planner, _COMBINE, tasks)


class ParallelOptions(Options):
    agents: list[AgentName] = Field(default_factory=list)
    synthesizer: AgentName | None = None


@pattern("parallel", ParallelOptions)
async def parallel(swarm: Swarm, options: ParallelOptions) -> str:
    tasks = {
        member: await swarm.post(f"part-{member}", agent, f"Answer the request as {member}")
        for agent in options.agents or swarm.others(options.synthesizer)
        for member in swarm.manifest.members(agent)
    }
    if options.synthesizer:
        return await swarm.ask("answer", options.synthesizer, _COMBINE, after=list(tasks.values()), gives="answer")
    return "\n\n".join([f"## {member}\n{(await swarm.result(task)).rstrip()}" for member, task in tasks.items()])


class RouterOptions(Options):
    router: AgentName = "router"
    routes: list[AgentName] = Field(default_factory=list)


@pattern("router", RouterOptions)
async def router(swarm: Swarm, options: RouterOptions) -> str:
    routes = options.routes or swarm.others(options.router)
    shape = create_model("Route", agent=(_one_of(routes), ...))
    body = f"{swarm.input}\n\nThe agents:\n{swarm.roster(routes)}"
    route: Any = await swarm.ask_for(
        shape, "route", options.router, "Choose the agent best suited to the request", body
    )
    return await swarm.ask("answer", route.agent, "Answer the request", gives="answer")


class ReflectOptions(Reviewed):
    author: AgentName | None = None
    critic: AgentName = "critic"


@pattern("reflect", ReflectOptions)
async def reflect(swarm: Swarm, options: ReflectOptions) -> str:
    return await answer(swarm, options, options.author or swarm.others(options.critic)[0], "Answer the request")


class ChatOptions(Options):
    agents: list[AgentName] = Field(default_factory=list)
    synthesizer: AgentName | None = None
    rounds: Annotated[int, Field(ge=1, le=100)] = 3


@pattern("groupchat", ChatOptions)
async def groupchat(swarm: Swarm, options: ChatOptions) -> str:
    speakers = options.agents or swarm.others(options.synthesizer)
    body = f"{swarm.input}\n\nIn this chat:\n{swarm.roster(speakers)}"
    instructions = f"Add your view to the chat. Once all is settled, end with a line that says only {_LAST_WORD}."
    turns: list[str] = []
    for number, speaker in enumerate(speakers * options.rounds, start=1):
        task, title = f"turn-{number}", f"Turn {number}: {speaker} speaks"
        said = await swarm.ask(task, speaker, title, body, after=turns, instructions=instructions)
        turns.append(task)
        if len(swarm.manifest.agents) > 1:
            await swarm.announce(task)
        # A chat that is resumed may have gone on from here already, and those turns stand.
        if number >= len(speakers) and _ends_the_chat(said) and not await swarm.has(f"turn-{number + 1}"):
            break
    return await swarm.ask(
        "answer", options.synthesizer or speakers[0], "Give the chat's conclusion", after=turns, gives="answer"
    )


def _ends_the_chat(said: str) -> bool:
    ending = said.rstrip()[-_ENDING_CHARS:]
    return bool(_AS_A_LINE.fullmatch(ending.rpartition("\n")[2]) or _AS_A_SENTENCE.search(ending))

"""Patterns for one agent."""

from typing import Annotated

from pydantic import BaseModel, Field

from agents_run.patterns.registry import AgentName, Options, Swarm, pattern


class ReactOptions(Options):
    agent: AgentName | None = None


@pattern("react", ReactOptions)
async def react(swarm: Swarm, options: ReactOptions) -> str:
    return await swarm.ask("answer", options.agent or swarm.others()[0], "Answer the request", gives="answer")


class DeepOptions(ReactOptions):
    max_steps: Annotated[int, Field(ge=1, le=1_000)] = 12


class Outline(BaseModel):
    steps: list[str]


class Progress(BaseModel):
    result: str = Field(description="What this step found or did, in full.")
    remaining: list[str] = Field(description="The steps still needed, revised in its light. Empty if there are none.")


@pattern("deep", DeepOptions)
async def deep(swarm: Swarm, options: DeepOptions) -> str:
    agent = options.agent or swarm.others()[0]
    instructions = f"List the steps, at most {options.max_steps}, by which you will meet the request. Do none yet."
    steps = (await swarm.ask_for(Outline, "plan", agent, "Make a plan", instructions=instructions, plans=True)).steps
    done: list[tuple[str, str]] = []
    while True:
        plan = "\n".join([*(f"- [x] {step}" for step, _ in done), *(f"- [ ] {step}" for step in steps)])
        await swarm.note("plan/steps", plan)
        body = "\n\n".join([swarm.input, f"The plan:\n{plan}", *(f"## {step}\n{result}" for step, result in done)])
        if not steps or len(done) == options.max_steps:
            return await swarm.ask(
                "answer", agent, "Answer the request from what the steps found", body, gives="answer"
            )
        instructions = "Do only the first open step of the plan, then say which steps remain."
        progress = await swarm.ask_for(
            Progress, f"step-{len(done) + 1}", agent, steps[0], body, instructions=instructions
        )
        done.append((steps[0], progress.result))
        steps = progress.remaining

"""A critic scores an answer, and its author revises it."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, Field

from agents_run.patterns.registry import AgentName, Options, Swarm


class Reviewed(Options):
    critic: AgentName | None = None
    rounds: Annotated[int, Field(ge=1, le=100)] = 3
    pass_score: Annotated[float, Field(ge=0, le=10)] = 8


class Verdict(BaseModel):
    score: float = Field(ge=0, le=10)
    feedback: str = Field(description="What to change, as exactly as you can say it.")


async def answer(swarm: Swarm, options: Reviewed, author: str, title: str, sources: Sequence[str] = ()) -> str:
    """The author's answer or, with a critic, the best of its drafts."""
    draft = await swarm.post("answer", author, title, after=sources, gives="draft" if options.critic else "answer")
    if options.critic is None:
        return await swarm.result(draft)
    scores: dict[str, float] = {}
    for number in range(1, options.rounds + 1):
        instructions = "Score from 0 to 10 how well the draft meets the request, and say what would improve it."
        verdict = await swarm.ask_for(
            Verdict, f"critique-{number}", options.critic, "Score the draft", after=[draft], instructions=instructions
        )
        scores[draft] = verdict.score
        if verdict.score >= options.pass_score or number == options.rounds:
            break
        body = f"{swarm.input}\n\nA critic gave your last draft {verdict.score:g} of 10:\n{verdict.feedback}"
        title = "Revise the draft, and give the whole new answer"
        draft = await swarm.post(f"revision-{number}", author, title, body, after=[*sources, draft], gives="draft")
    return await swarm.result(max(reversed(scores), key=scores.__getitem__))

"""Every agent picks one of the choices, and the most common pick is the output."""

from collections import Counter

from felix_agents import Options, Swarm, pattern


class VoteOptions(Options):
    choices: list[str]


@pattern("vote", VoteOptions)
async def vote(swarm: Swarm, options: VoteOptions) -> str:
    instructions = f"End with a line that holds only one of: {', '.join(options.choices)}."
    ballots = [
        await swarm.post(f"ballot-{member}", agent, "Cast your vote", instructions=instructions)
        for agent in swarm.manifest.agents
        for member in swarm.manifest.members(agent)
    ]
    picks = Counter([(await swarm.result(ballot)).strip().rpartition("\n")[2].lower() for ballot in ballots])
    return max(options.choices, key=lambda choice: picks[choice.lower()])

"""What the tests of memory share."""

from felix_agents import Refused


def texts(items):
    return [each["text"] for each in items]


async def granted(run, name, space, *actions, **options):
    agent = await run.agent(name, **options)
    for action in actions or ("memory.read", "memory.write"):
        await run.operator.grant_add(name, action, space)
    return agent


async def code_of(call):
    try:
        return await call
    except Refused as refusal:
        return refusal.code

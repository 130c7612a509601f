"""A model agent as a `Worker` handler. Importing this loads no SDK."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, nullcontext

from agents_run.manifest.member import Listen, Member
from agents_run.manifest.schema import AgentSpec
from agents_run.model.checks import check_model, missing_keys
from felix_broker.client.answers import Claim

__all__ = ["check_model", "lasting_model", "missing_keys", "model_handler"]


def lasting_model(spec: AgentSpec) -> AbstractAsyncContextManager[object]:
    """For all of a service's turns. All that they need is loaded now, so that the first does not wait for it."""
    import agents_run.model.conversation  # noqa: F401
    from agents_run.model.sdks import open_model

    return open_model(spec)


@asynccontextmanager
async def model_handler(
    member: Member, listen: Listen | None = None
) -> AsyncIterator[Callable[[Claim], Awaitable[str]]]:
    """The handler raises `BudgetOut` when a call cannot fit, and `AttemptError` when the attempt has failed."""
    problems = [] if member.turn else check_model(member.spec, member.manifest, member.folder)
    if problems := problems + [f"Set {variable} in the environment." for variable in missing_keys(member.spec)]:
        raise ValueError(" ".join(problems))

    from agents_run.model.conversation import Conversations
    from agents_run.model.sdks import open_model
    from agents_run.tools.secrets import Masker
    from agents_run.tools.toolbox import open_toolbox

    masker = Masker(member.manifest)
    opening = nullcontext(member.turn.models[member.queue]) if member.turn else open_model(member.spec)
    async with opening as model, open_toolbox(member, masker) as toolbox:
        conversations = Conversations(member, model, toolbox, masker, listen)
        async with aclosing(conversations.meter):
            yield conversations.handle

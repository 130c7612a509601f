"""A task's events, from the state that a stream began with until it ends or asks."""

from collections.abc import AsyncGenerator

from a2a import types

from felix_broker.client.turns import Position, has_ended
from felix_broker.core.errors import Refused
from felix_gateway.a2a.contexts import Context, Contexts
from felix_gateway.a2a.tasks import ANSWER, LoggedTask, answer
from felix_gateway.errors import TurnRefused

Update = types.TaskStatusUpdateEvent | types.TaskArtifactUpdateEvent


async def updates(contexts: Contexts, context: Context, task: LoggedTask) -> AsyncGenerator[Update, None]:
    """If the task is asking, this first waits for somebody to answer."""
    asked = task.last["turn"] if task.is_asking else None
    while task.is_asking and task.last["turn"] == asked:
        await context.wait_for_answer(asked)
        await contexts.confirm(context)
        task = await context.task_with(asked)
    sent: list[str] = []
    # An answer may be on the log before the question that it answers has been seen.
    while not (task.has_ended or task.is_asking):
        number, status = task.last["turn"], None if asked else task.last["status"]
        async for now, text in _progress(contexts, context, number):
            if now != status:
                status = task.last["status"] = now
                yield _status(task)
            if text:
                yield _piece(task, answer(types.Part(text=text)), append=bool(sent))
                sent.append(text)
        task = await context.task_with(number)
    for artifact in task.artifacts():
        part, so_far = artifact.parts[0], "".join(sent)
        # What was sent may have been a remark beside a tool call, or the words of a runner that then died.
        if goes_on := bool(so_far) and artifact.artifact_id == ANSWER and part.text.startswith(so_far):
            part.text = part.text[len(so_far) :]
        yield _piece(task, artifact, append=goes_on, last=True)
    yield _status(task)


async def until_ended_or_asking(contexts: Contexts, context: Context, task: LoggedTask) -> LoggedTask:
    while not (task.has_ended or task.is_asking):
        async for _ in _progress(contexts, context, task.last["turn"], with_text=False):
            pass
        task = await context.task_with(task.last["turn"])
    return task


async def _progress(
    contexts: Contexts, context: Context, number: int, *, with_text: bool = True
) -> AsyncGenerator[tuple[str, str], None]:
    """A turn's status and more of its text, until it ends. It gives no more text once the answer was begun again."""
    exchange = await contexts.follow(context, number)
    for position in [Position(), None] if with_text else [None]:
        try:
            async for progress in exchange.follow(position):
                if not has_ended(progress.turn):
                    yield progress.turn["status"], progress.text
        except TurnRefused:
            return
        except Refused as refusal:
            if refusal.code != "stream_broken":
                raise
        else:
            return


def _status(task: LoggedTask) -> types.TaskStatusUpdateEvent:
    return types.TaskStatusUpdateEvent(
        task_id=task.id, context_id=task.context, status=task.status(), metadata=task.metadata()
    )


def _piece(
    task: LoggedTask, artifact: types.Artifact, *, append: bool, last: bool = False
) -> types.TaskArtifactUpdateEvent:
    return types.TaskArtifactUpdateEvent(
        task_id=task.id, context_id=task.context, artifact=artifact, append=append, last_chunk=last
    )

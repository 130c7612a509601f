"""A2A's methods, for one request. Nothing is kept between requests, so any broker can answer the next."""

import asyncio
import logging
import unicodedata
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events.event_queue import Event
from a2a.server.request_handlers.request_handler import RequestHandler
from a2a.utils import errors
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import apply_history_length, validate_history_length

from agents_run.serving.a2a import HOPS, HOPS_HEADER
from agents_run.serving.statuses import BadToken
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.names import check_key
from felix_gateway.a2a.cards import card_for
from felix_gateway.a2a.contexts import Context, Contexts
from felix_gateway.a2a.listing import page_of_tasks
from felix_gateway.a2a.messages import content_of
from felix_gateway.a2a.streaming import until_ended_or_asking, updates
from felix_gateway.a2a.tasks import LoggedTask, key_of

log = logging.getLogger(__name__)

_OF_THE_PARAMS = ("invalid", "too_large", "run_ended")
_USES_OF_A_MESSAGE = 32


class Handler(RequestHandler):
    def __init__(self, contexts: Contexts, url: str) -> None:
        self.fault: Exception | None = None
        """What went wrong, if A2A has no error for it."""
        self._contexts, self._url = contexts, url

    async def on_message_send(self, params: types.SendMessageRequest, context: ServerCallContext) -> types.Task:
        with self._answering():
            thread, task = await self._accept(params, context)
            if not params.configuration.return_immediately:
                task = await until_ended_or_asking(self._contexts, thread, task)
            return apply_history_length(task.whole(), params.configuration)

    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with self._answering():
            thread, task = await self._accept(params, context)
            yield apply_history_length(task.whole(), params.configuration)
            if not (task.has_ended or task.is_asking):
                async for update in updates(self._contexts, thread, task):
                    yield update

    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with self._answering():
            validate_proto_required_fields(params)
            thread, task = await self._contexts.find(params.id)
            if task.has_ended:
                raise errors.UnsupportedOperationError("The task has ended. Get it to see how.")
            yield task.whole()
            async for update in updates(self._contexts, thread, task):
                yield update

    async def on_get_task(self, params: types.GetTaskRequest, context: ServerCallContext) -> types.Task:
        with self._answering():
            validate_proto_required_fields(params)
            validate_history_length(params)
            _, task = await self._contexts.find(params.id)
            return apply_history_length(task.whole(), params)

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        with self._answering():
            return await page_of_tasks(self._contexts, params)

    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> types.Task:
        with self._answering():
            validate_proto_required_fields(params)
            thread, task = await self._contexts.find(params.id)
            while not task.has_ended:
                await _cancel_unless_ended(thread, task.last["turn"])
                task = await thread.task_with(task.last["turn"])
            if task.state != types.TaskState.TASK_STATE_CANCELED:
                raise errors.TaskNotCancelableError("The task has already ended, and that stands.")
            return task.whole()

    async def on_get_extended_agent_card(
        self, params: types.GetExtendedAgentCardRequest, context: ServerCallContext
    ) -> types.AgentCard:
        with self._answering():
            return card_for(self._contexts.service, self._url, await self._contexts.goal())

    async def _no_push(self, params: object, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def _accept(self, params: types.SendMessageRequest, call: ServerCallContext) -> tuple[Context, LoggedTask]:
        _require_sound(params, int(call.state["headers"].get(HOPS_HEADER) or 0))
        message, content = params.message, content_of(params)
        if not message.task_id:
            return await self._begin(message, content)
        key = await asyncio.to_thread(key_of, message.message_id, content)
        thread, task = await self._contexts.find(message.task_id)
        if unicodedata.normalize("NFC", message.context_id) not in ("", thread.name):
            raise errors.InvalidParamsError("message.contextId: the task belongs to another context.")
        if not task.is_asking and all(each["key"] != key for each in task.turns[1:]):
            raise _not_asking(task)
        thread, number = await self._contexts.begin(content, key, thread.name, task.last["turn"])
        if (answered := await thread.task_with(number)).id != task.id:
            if answered.turns[0].get("follows") != task.last["turn"]:
                raise _used_before()
            # Another answer came first.
            await _cancel_unless_ended(thread, number)
            raise _not_asking(await thread.task_with(task.last["turn"]))
        return thread, answered

    async def _begin(self, message: types.Message, content: dict[str, Any]) -> tuple[Context, LoggedTask]:
        """Whoever has cancelled a task or answered its question has heard of it, so the same message is no retry."""
        for uses in range(_USES_OF_A_MESSAGE):
            key = await asyncio.to_thread(key_of, message.message_id, [content, uses])
            thread, number = await self._contexts.begin(content, key, message.context_id)
            task = await thread.task_with(number)
            if len(task.turns) == 1 and task.state != types.TaskState.TASK_STATE_CANCELED:
                break
        return thread, task

    @contextmanager
    def _answering(self) -> Iterator[None]:
        try:
            yield
        except errors.A2AError:
            raise
        except (Refused, Unavailable) as error:
            if isinstance(error, Refused) and not isinstance(error, BadToken):
                if error.code == "conflict":
                    raise _used_before() from None
                if error.code in _OF_THE_PARAMS:
                    raise errors.InvalidParamsError(error.message) from None
            self.fault = error
            raise errors.InternalError(str(error)) from None
        except Exception:
            log.exception("An A2A request failed")
            raise errors.InternalError("The gateway failed on this request. The broker's log has the cause.") from None


def _require_sound(params: types.SendMessageRequest, hops: int) -> None:
    validate_proto_required_fields(params)
    validate_history_length(params.configuration)
    if params.configuration.HasField("task_push_notification_config"):
        raise errors.PushNotificationNotSupportedError
    if hops > HOPS:
        raise errors.InvalidRequestError(f"This request has been passed on {hops} times, and the limit is {HOPS} hops.")
    for field, name in (("messageId", params.message.message_id), ("contextId", params.message.context_id or "-")):
        try:
            check_key(name)
        except ValueError as error:
            raise errors.InvalidParamsError(f"message.{field}: {error}.") from None


async def _cancel_unless_ended(thread: Context, number: int) -> None:
    try:
        await thread.cancel(number)
    except Refused as refusal:
        if refusal.code != "conflict":
            raise


def _not_asking(task: LoggedTask) -> errors.A2AError:
    problem = "has ended" if task.has_ended else "has asked nothing that is still unanswered"
    return errors.UnsupportedOperationError(f"The task {problem}. Send the message with its `contextId` alone.")


def _used_before() -> errors.A2AError:
    return errors.InvalidParamsError("message.messageId: it was used for another message. Use a new one.")

"""A page of a caller's tasks, the last changed first."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from a2a import types
from a2a.utils import task as paging
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.errors import InvalidParamsError, TaskNotFoundError

from felix_broker.client.service_dicts import ThreadSummary
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_gateway.a2a.contexts import Contexts
from felix_gateway.a2a.tasks import STATES, place_of, task_id

_NS_PER_MS = 1_000_000
_PAGE_BYTES = 4 * limits.MIB
"""A page ends early once it has this much."""


class _Row(NamedTuple):
    time_ns: int
    task: str
    state: types.TaskState


async def page_of_tasks(contexts: Contexts, asked: types.ListTasksRequest) -> types.ListTasksResponse:
    size = asked.page_size if asked.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
    paging.validate_page_size(size)
    paging.validate_history_length(asked)
    cursor = paging.decode_list_tasks_cursor(asked.page_token) if asked.page_token else None
    if asked.page_token and cursor is None:
        raise InvalidParamsError("pageToken: give the `nextPageToken` of the page before.")
    since_ns = asked.status_timestamp_after.ToNanoseconds()
    threads = await contexts.newest(asked.context_id or None)
    rows = [row for thread in threads for row in await _rows(contexts, thread)]
    rows = [row for row in rows if row.time_ns >= since_ns and asked.status in (0, row.state)]
    rows.sort(reverse=True)
    left = [row for row in rows if cursor is None or row[:2] < (cursor.timestamp_ns or 0, cursor.task_id)]
    page = types.ListTasksResponse(page_size=size, total_size=len(rows))
    taken = 0
    while taken < min(size, len(left)) and page.ByteSize() < _PAGE_BYTES:
        row, taken = left[taken], taken + 1
        if task := await _task(contexts, row.task, with_files=asked.include_artifacts):
            if not asked.include_artifacts:
                task.ClearField("artifacts")
            page.tasks.append(paging.apply_history_length(task, asked))
    if len(left) > taken:
        page.next_page_token = paging.encode_list_tasks_cursor(paging.ListTasksCursor(*left[taken - 1][:2]))
    return page


async def _rows(contexts: Contexts, thread: ThreadSummary) -> list[_Row]:
    """Most threads have one turn, and then their logs need not be read."""
    if thread["turns"] == 1 and thread["status"] != "question":
        return [_Row(thread["time_ms"] * _NS_PER_MS, task_id(thread["run"], 1), STATES[thread["status"]])]
    with _unless_deleted():
        async with contexts.visit(thread["run"]) as context:
            return [_Row(each.time_ms * _NS_PER_MS, each.id, each.state) for each in await context.tasks()]
    return []


async def _task(contexts: Contexts, task: str, *, with_files: bool) -> types.Task | None:
    run, number = place_of(task)
    with _unless_deleted():
        async with contexts.visit(run) as context:
            return (await context.task_with(number, with_files=with_files)).whole()
    return None


@contextmanager
def _unless_deleted() -> Iterator[None]:
    try:
        with suppress(TaskNotFoundError):
            yield
    except Refused as refusal:
        if refusal.code != "not_found":
            raise

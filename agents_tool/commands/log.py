"""`log`."""

import os
import stat
import sys
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import click

from agents_tool.access import open_run
from agents_tool.options import on_broker, run_argument
from agents_tool.output import Styled, print_json, say, warn
from felix_broker.core.sentences import MARKS, SENTENCES
from felix_broker.core.wording import sentence

_KINDS = SENTENCES.keys() - {name for marks in MARKS.values() for name in marks.values()}
_STYLES = {"refusal": "red", "trouble": "yellow", "notice": "yellow", "message": "magenta", "done": "green"}
_STYLES |= {"work": "cyan", "milestone": "bold", "quiet": "dim", "plain": ""}


@click.command()
@run_argument
@click.option("--from", "start", type=click.IntRange(0), default=1, metavar="OFFSET", help="The first record to show.")
@click.option("--follow", "-f", is_flag=True, help="Show new records as they come, until the run ends.")
@click.option("--kind", "kinds", multiple=True, metavar="K", help="Only this kind, such as task_done. May be repeated.")
@click.option("--agent", "agents", multiple=True, metavar="A", help="Only what is by or about A. May be repeated.")
@click.option("--task", "tasks", multiple=True, metavar="ID", help="Only what is about this task. May be repeated.")
@on_broker
async def log(
    run: str,
    start: int,
    follow: bool,
    kinds: tuple[str, ...],
    agents: tuple[str, ...],
    tasks: tuple[str, ...],
    tenant: str | None,
    as_json: bool,
) -> None:
    """Show what happened in a run, one record a line."""
    from felix_broker.client.posting import canonical
    from felix_broker.core.names import suggest

    wanted_kinds, wanted_tasks = {kind.lower() for kind in kinds}, set(map(canonical, tasks))
    wanted_agents = {agent.lower() for agent in agents}
    # Only a warning, since a newer broker may log kinds that this program has not heard of.
    for kind in sorted(wanted_kinds - _KINDS):
        warn(f"Warning: {kind!r} is not a known kind of record.{suggest(kind, _KINDS)}")
    show = print_json if as_json else _Narrator().tell
    shown = False
    async with open_run(run, tenant, patient=follow) as client, _while_someone_reads():
        async for record in client.log(start, follow=follow):
            if (
                (not kinds or record["kind"] in wanted_kinds)
                and (not agents or wanted_agents & {record.get("by"), record.get("agent")})
                and (not tasks or record.get("task") in wanted_tasks)
            ):
                show(record)
                shown = True
        if not shown and (agents or tasks):
            warn("No record fits these filters.")


class _Narrator:
    """Gives each record its time of day, and the date only where that is not today or has changed."""

    def __init__(self) -> None:
        self._day = time.localtime()[:3]

    def tell(self, record: Mapping[str, Any]) -> None:
        moment = time.localtime(record["time_ms"] // 1000)
        if moment[:3] != self._day:
            self._day = moment[:3]
            say(Styled(time.strftime("%Y-%m-%d", moment), "bold"))
        words, tone = sentence(record)
        say(Styled(f"{record['offset']:6}  {time.strftime('%H:%M:%S', moment)}  ", "dim"), Styled(words, _STYLES[tone]))


@asynccontextmanager
async def _while_someone_reads() -> AsyncIterator[None]:
    """Stops when stdout's pipe closes. On a quiet run, `--follow | head` would otherwise hang until the next record."""
    import asyncio

    loop, descriptor = asyncio.get_running_loop(), sys.stdout.fileno()
    try:
        async with asyncio.timeout(None) as limit:

            def stop() -> None:
                loop.remove_reader(descriptor)
                limit.reschedule(loop.time())

            # The writing end of a pipe polls as readable only once the other end has closed.
            if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
                loop.add_reader(descriptor, stop)
            yield
    except TimeoutError:
        if not limit.expired():
            raise
    finally:
        loop.remove_reader(descriptor)

"""Runs the demo from an empty run to its report."""

import asyncio
import os
import secrets
import signal
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from agents_tool.demo import meter
from agents_tool.demo.processes import WorkerProcesses
from agents_tool.demo.report import render
from agents_tool.demo.review import Review
from agents_tool.demo.scenes import CodeReview, FailingTask, KilledWorker, Scene, Stage
from agents_tool.demo.story import Story
from agents_tool.demo.survey import Survey, survey
from agents_tool.demo.team_scenes import Plan, PlantedInstruction, Question, SharedReport, Spending
from agents_tool.demo.terminal import Terminal
from agents_tool.output import warn
from agents_tool.viewing import TOKEN_LIFE_S, viewer_url
from felix_broker.client.admin import connect_admin
from felix_broker.client.agent import Agent, connect
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.local.background import ensure_up
from felix_broker.local.home import Home

_TTL_S = 3
_END_S = 2


def run_demo(
    home: Home,
    tenant: str,
    path: Path | None,
    report: Path | None,
    terminal: Terminal,
    pace_s: float = 0,
    show: Callable[[str], None] | None = None,
) -> dict[str, Any]:
    """Returns what `--json` prints. SIGINT and SIGTERM raise KeyboardInterrupt, once every worker has ended.

    With `pace_s`, workers and scenes linger about that long over each step, so that a person can follow. `show` is
    given the viewer's address before any work starts.
    """
    if path is not None and path.resolve() == home.path.resolve():
        raise Refused("invalid", "PATH is the home, which holds keys and data, not source. Give another folder.")
    found = survey(path, home.path.resolve())
    if report is not None:
        _check_report_path(report.resolve(), found)
    url = ensure_up(home, warn).nats_url
    run = f"demo-{time.strftime('%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    try:
        with terminal.playing(run, found):
            performance = _perform(home.admin_token(tenant), url, run, found, terminal, pace_s, show)
            summary, draft, story, address = asyncio.run(performance)
    except (asyncio.CancelledError, KeyboardInterrupt):
        terminal.note_stop()
        raise KeyboardInterrupt from None
    report = (report or home.path / "reports" / f"{run}.md").absolute()
    try:
        report.parent.mkdir(parents=True, exist_ok=True)
        report.write_text(render(run, found, summary, draft, story), encoding="utf-8")
    except OSError as error:
        message = f"The report cannot be written to {report}: {error.strerror}. Choose a place with --report."
        raise Refused("invalid", message) from None
    terminal.conclude(found, summary, story, report)
    return {
        "run": run,
        "tasks": len(story.titles),
        "done": len(story.results),
        "dead": story.dead,
        "files": summary["files"],
        "findings": sum(summary["counts"].values()),
        "report": str(report),
        **({} if show is None else {"url": address}),
    }


def _check_report_path(report: Path, found: Survey) -> None:
    if any(report.is_relative_to(start) for start in found.starts):
        raise Refused("invalid", "--report: the demo never writes into what it reviews. Choose a file outside it.")
    nearest = next(place for place in (report, *report.parents) if os.path.lexists(place))
    if not os.access(nearest, os.W_OK) or (nearest != report and not nearest.is_dir()):
        raise Refused("invalid", f"--report: {nearest} cannot be written. Choose another place.")


async def _perform(
    admin_token: str,
    url: str,
    run: str,
    found: Survey,
    terminal: Terminal,
    pace_s: float,
    show: Callable[[str], None] | None,
) -> tuple[Review, str, Story, str]:
    this = asyncio.current_task()
    assert this is not None
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, this.cancel)
    goal = f"Review the code in {found.label[-500:]}, and report what to mend first. Spending is simulated."
    budget_microusd = meter.budget_microusd(found.root / name for name in found.files)
    # The URL is given so that a FELIX_URL meant for some other broker does not apply.
    async with connect_admin(admin_token, url=url) as admin:
        await admin.run_create(run, goal=goal, ttl_s=_TTL_S, budget_microusd=budget_microusd)
        operator_token = await admin.operator_token(run)
        for_the_viewer = await admin.call("token_create", kind="viewer", run=run, expires_s=TOKEN_LIFE_S)
    async with connect_admin(for_the_viewer["token"], url=url) as admin:
        address = viewer_url(await admin.operator_token(run))
    async with connect(operator_token, url=url, join=False) as operator:
        planner_token = (await operator.agent_add("planner", "planner"))["token"]
        try:
            if show is not None:
                await asyncio.to_thread(show, address)
            async with connect(planner_token, url=url) as planner:
                stage = Stage(operator, planner, WorkerProcesses(operator, found.root, budget_microusd, pace_s), pace_s)
                review, shared = CodeReview(stage, found), SharedReport(stage)
                mishaps = KilledWorker(stage), FailingTask(stage), PlantedInstruction(stage)
                scenes = [Plan(stage), review, Question(stage), shared, *mishaps, Spending(stage)]
                story = Story(scenes)
                await _together(_play(stage, scenes), _follow(operator, story, terminal))
        except BaseException:
            with suppress(Refused, Unavailable, TimeoutError):
                await asyncio.wait_for(operator.run_end(), _END_S)
            raise
    return review.summary, shared.draft, story, address


async def _play(stage: Stage, scenes: Sequence[Scene]) -> None:
    async with stage.processes:
        for scene in scenes:
            await scene.prepare()
            await stage.pause(0.5)
        for scene in scenes:
            await scene.open()
        await _together(*(scene.play() for scene in scenes))
    await stage.operator.run_end()


async def _follow(operator: Agent, story: Story, terminal: Terminal) -> None:
    async for record in operator.log(follow=True):
        terminal.advance(story, story.hear(record))


async def _together(*parts: Coroutine[Any, Any, None]) -> None:
    """The first failure stops the rest, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            for part in parts:
                group.create_task(part)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None

"""The demo as the terminal shows it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from agents_tool.demo.findings import KINDS, visible
from agents_tool.demo.report import headline
from agents_tool.demo.review import Review
from agents_tool.demo.story import Moment, Story
from agents_tool.demo.survey import Survey
from felix_broker.core.wording import counted


class Terminal:
    def __init__(self, *, stderr: bool) -> None:
        self._console = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._progress = Progress(
            "Tasks",
            BarColumn(),
            MofNCompleteColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._bar = self._progress.add_task("", total=None)

    @contextmanager
    def playing(self, run: str, survey: Survey) -> Iterator[None]:
        self._console.print(
            f"Reviewing {survey.label} ({counted(len(survey.files), 'file')}) in run {run}\n", style="bold"
        )
        with self._progress:
            yield

    def point_to_viewer(self, url: str, *, opened: bool) -> None:
        if opened:
            self._console.print("The viewer is opening in your browser.\n")
        else:
            self._console.print(f"Watch it in a browser. The address holds a token:\n{url}\n")

    def advance(self, story: Story, moments: list[Moment]) -> None:
        self._progress.update(self._bar, total=len(story.titles) or None, completed=len(story.results) + story.dead)
        for moment in moments:
            sentence = moment.told(lambda text: f'"{visible(text)}"')
            self._console.print(Text.assemble((f"{moment.elapsed_ms / 1000:5.1f} s  ", "dim"), sentence))

    def conclude(self, survey: Survey, summary: Review, story: Story, report: Path) -> None:
        self._console.print(f"\n{story.tally()}\n{headline(survey, summary)}", style="bold")
        table = Table.grid(padding=(0, 2), pad_edge=True)
        table.add_column(justify="right")
        for name, kind in KINDS.items():
            if findings := summary["findings"][name]:
                example = Text(f"first in {findings[0]['file']}:{findings[0]['line']}", "dim")
                table.add_row(f"{summary['counts'][name]:,}", kind.heading, example)
        if summary["odd"]:
            table.add_row(f"{len(summary['odd']):,}", "Not reviewed")
        self._console.print(table)
        for line in story.conclusions():
            self._console.print(f"\n{line}")
        self._console.print(f"\nReport: {visible(str(report))}")

    def note_stop(self) -> None:
        self._console.print("\nThe demo was stopped. The broker stays up until `agents-tool down`.")

    def invite(self, run: str, tenant: str) -> None:
        run = run if tenant == "default" else f"{run} --tenant {tenant}"
        self._console.print("\nThe run is kept, and the broker stays up. Next:")
        for command in ("view", "run show", "log", "board list", "run verify"):
            self._console.print(f"  agents-tool {command} {run}")
        self._console.print("  agents-tool down")

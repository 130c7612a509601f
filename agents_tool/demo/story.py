"""What happened in the run, as its log tells it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from agents_tool.demo.scenes import Record, Scene


class Moment(NamedTuple):
    offset: int
    elapsed_ms: int
    sentence: str
    texts: dict[str, str]

    def told(self, quoted: Callable[[str], str]) -> str:
        """The texts hold file names and agents' words, so each medium escapes them in its own way."""
        return re.sub(r"{(title|body)}", lambda slot: quoted(self.texts[slot[1]]), self.sentence)


class Story:
    def __init__(self, scenes: Sequence[Scene]) -> None:
        self.moments: list[Moment] = []
        self.titles: dict[str, str] = {}
        self.results = Counter[str]()
        """By task, how many `task_done` records it has."""
        self.finished_by = Counter[str]()
        self.dead = 0
        self._scenes = scenes
        self._began_ms = 0

    def hear(self, record: Record) -> list[Moment]:
        """Takes the log's next record, and returns what it adds to the story."""
        match record["kind"]:
            case "run_created":
                self._began_ms = record["time_ms"]
            case "task_posted":
                self.titles[record["task"]] = record["title"]
            case "task_done":
                self.results[record["task"]] += 1
                self.finished_by[record["by"]] += 1
            case "task_dead":
                self.dead += 1
        texts = {"title": self.titles.get(record.get("task", ""), ""), "body": record.get("body", "")}
        moments = [
            Moment(record["offset"], record["time_ms"] - self._began_ms, sentence, texts)
            for scene in self._scenes
            if (sentence := scene.narrate(record))
        ]
        self.moments += moments
        return moments

    def conclusions(self) -> list[str]:
        return [line for scene in self._scenes if (line := scene.conclusion())]

    def tally(self) -> str:
        repeated = sum(count > 1 for count in self.results.values())
        counts = f"{len(self.titles):,} tasks: {len(self.results):,} done, {self.dead:,} dead."
        return f"{counts} {f'{repeated:,} were recorded twice.' if repeated else 'Each result is in the log once.'}"

"""Evidence recall@10 on LoCoMo (Maharana et al., 2024). FILE is locomo10.json, from snap-research/locomo on GitHub."""

import asyncio
import json
import re
import statistics
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchmarks.stack import fresh_stack
from felix_agents import Admin, NewItem, connect_admin

_TUNED_ON = 5
_ADVERSARIAL = 5


async def measure(file: Path, embeddings: str) -> AsyncIterator[str]:
    samples = sorted(json.loads(file.read_text(encoding="utf-8")), key=lambda sample: sample["sample_id"])
    with fresh_stack(FELIX_EMBEDDINGS=embeddings) as home:
        async with connect_admin(home.admin_token("default")) as admin:
            recalls = [await _recalls(admin, sample) for sample in samples]
    groups = {"tuned on": recalls[:_TUNED_ON], "held out": recalls[_TUNED_ON:], "all": recalls}
    for name, group in groups.items():
        if each := [recall for sample in group for recall in sample]:
            margin = 1.96 * statistics.pstdev(each) / len(each) ** 0.5
            yield f"{name}: {statistics.mean(each):.3f} ± {margin:.3f} over {len(each):,} questions"


async def _recalls(admin: Admin, sample: dict[str, Any]) -> list[float]:
    """For each question, the share of the turns that it cites which are among the ten that it finds."""
    space, items = sample["sample_id"], list(_turns(sample["conversation"]))
    await admin.memory_import(space, items)
    await _until_embedded(admin)
    ids, recalls = {item["id"] for item in items}, []
    for question in sample["qa"]:
        cited = ids.intersection(re.findall(r"D\d+:\d+", " ".join(question["evidence"])))
        if cited and question["category"] != _ADVERSARIAL:
            found = await admin.memory_search(space, question["question"], 10)
            recalls.append(len(cited.intersection(item["id"] for item in found)) / len(cited))
    return recalls


def _turns(conversation: dict[str, Any]) -> Iterator[NewItem]:
    """Images and their captions are left out."""
    for session, turns in conversation.items():
        if isinstance(turns, list):
            began = datetime.strptime(conversation[f"{session}_date_time"], "%I:%M %p on %d %B, %Y")
            about = {"time_ms": round(began.replace(tzinfo=UTC).timestamp() * 1000), "thread": session}
            yield from ({"id": turn["dia_id"], "text": f"{turn['speaker']}: {turn['text']}"} | about for turn in turns)


async def _until_embedded(admin: Admin) -> None:
    while waiting := [each for space in await admin.memory_spaces() if (each := space["vectors"]) and each["waiting"]]:
        if problem := waiting[0]["problem"]:
            raise RuntimeError(f"The embedder failed: {problem}")
        await asyncio.sleep(0.5)

"""Recall from 100,000 items, what it does to another run's commits, and importing, forgetting and rebuilding."""

import asyncio
import itertools
import random
import shutil
import time
from collections.abc import AsyncIterator

from benchmarks.measures import spread, timed_ms
from benchmarks.stack import child, new_run, next_line
from felix_agents import Agent, NewItem, connect, connect_admin
from felix_broker.local.home import Home

_ITEMS, _WORDS, _RECALLS = 100_000, 30_000, 500
_DAY_MS, _START_MS = 86_400_000, 1_700_000_000_000


def _items() -> list[NewItem]:
    """Words by Zipf's law, so most queries have some that tens of thousands of items hold. None is a stop word."""
    draw, words = random.Random(1), [f"w{number}" for number in range(_WORDS)]
    weights = list(itertools.accumulate(1 / rank for rank in range(10, _WORDS + 10)))
    return [
        {
            "id": f"item-{number}",
            "text": " ".join(draw.choices(words, cum_weights=weights, k=draw.randint(8, 50))),
            "thread": f"thread-{number // 20}",
            "time_ms": _START_MS + number // 200 * _DAY_MS,
        }
        for number in range(_ITEMS)
    ]


def _queries(items: list[NewItem], words: int) -> list[tuple[str, str]]:
    """Each has words of one item, which it should find, and two of another."""
    draw = random.Random(2)
    pairs = [draw.sample(items, 2) for _ in range(_RECALLS)]
    return [
        (" ".join(draw.choices(one["text"].split(), k=words - 2) + draw.sample(other["text"].split(), 2)), one["id"])
        for one, other in pairs
    ]


async def measure(home: Home) -> AsyncIterator[str]:
    items = _items()
    async with connect_admin(home.admin_token("default"), patience_s=300) as admin, new_run(home, "asks") as asker:
        yield f"import: {_ITEMS / await timed_ms(admin.memory_import('large', items)) * 1000:,.0f} items a second"
        await admin.memory_attach("asks", "large")
        for words in (8, 30):
            times_ms, hits = [], 0
            for query, wanted in _queries(items, words):
                started = time.perf_counter()
                hits += wanted in [each["id"] for each in await asker.memory_recall("large", query)]
                times_ms.append((time.perf_counter() - started) * 1000)
            yield f"an agent's recall, by {words} words: {spread(times_ms)}; {hits / _RECALLS:.0%} found their item"
        async with new_run(home, "commits") as writer:
            for number in range(2):
                yield f"another run's commits, alone: {spread(await _commits_ms(writer, f'alone-{number}'))}"
                with child("benchmarks.memory", FELIX_TOKEN=asker.token) as recalling:
                    await asyncio.to_thread(next_line, recalling)
                    yield f"and beside recalls, back to back: {spread(await _commits_ms(writer, f'beside-{number}'))}"
        yield f"remember: {spread([await timed_ms(asker.memory_remember('large', f'w{n} new')) for n in range(100)])}"
        yield f"forget: {spread([await timed_ms(admin.memory_forget('large', f'item-{n}')) for n in range(10)])}"
        yield f"index: {sum(file.stat().st_size for file in home.index.iterdir()) / 1e6:.0f} MB"
        shutil.rmtree(home.index)
        yield f"making it again: {await timed_ms(admin.memory_search('large', 'w9')) / 1000:.1f} s"


async def _commits_ms(writer: Agent, prefix: str) -> list[float]:
    times_ms = []
    for number in range(1_000):
        times_ms.append(await timed_ms(writer.board_put(f"{prefix}/{number}", "x")))
        await asyncio.sleep(0.003)
    return times_ms


async def _recall_for_ever() -> None:
    queries = _queries(_items(), 8)
    async with connect(join=False) as asker:
        print(len(queries))
        for query, _ in itertools.cycle(queries):
            await asker.memory_recall("large", query)


if __name__ == "__main__":
    asyncio.run(_recall_for_ever())

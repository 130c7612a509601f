"""What the spend proxy adds to the first byte of a streamed reply, and to other commits while it takes 8 MB."""

import asyncio
import itertools
import json
import os
import signal
import sys
import time
from collections.abc import Callable

import httpx2

from benchmarks.measures import spread, timed_ms
from benchmarks.stack import child, fresh_stack, new_run, next_line
from felix_agents import Agent
from felix_broker.local.home import Home
from tests.support.provider import Provider, Reply

ROUNDS = 200
PROMPT_BYTES = (1_000, 100_000)
LONG_CALLS, LONG_BYTES = 10, 8_000_000
_MODEL = "claude-sonnet-4-6"


def measure() -> list[str]:
    with child("benchmarks.proxy") as provider:
        url = next_line(provider)
        with fresh_stack(FELIX_PROXY_ANTHROPIC_URL=url, ANTHROPIC_API_KEY="none") as home:
            return asyncio.run(_measure(home, url))


async def _measure(home: Home, direct: str) -> list[str]:
    running = home.running()
    assert running is not None
    lines = []
    async with new_run(home, "proxy") as operator, httpx2.AsyncClient(timeout=60) as client:
        await operator.budget_set(10**9)
        client.headers["x-api-key"] = (await operator.agent_add("caller", "worker"))["token"]
        for size in PROMPT_BYTES:
            added = []
            for _ in range(ROUNDS + 1):
                through = await _first_byte_ms(client, f"{running.http_url}/proxy/anthropic", size)
                while (await operator.budget_get())["reserved_microusd"]:
                    await asyncio.sleep(0.002)
                added.append(through - await _first_byte_ms(client, direct, size))
            lines.append(f"added with a prompt of {size:,} bytes: {spread(added[1:])}; first call {added[0]:.0f} ms")
        url = f"{running.http_url}/proxy/anthropic"
        lines += await _beside_long_calls(home, operator, url, client.headers["x-api-key"])
    return lines


async def _beside_long_calls(home: Home, operator: Agent, url: str, token: str) -> list[str]:
    """The long calls come from another process, so that making them holds up no commit that is being timed."""

    numbers = itertools.count()

    async def commits_ms(until: Callable[[], bool]) -> list[float]:
        samples = []
        while not until():
            samples.append(await timed_ms(other.board_put(f"key/{next(numbers)}", "x")))
            await asyncio.sleep(0.002)
        return samples

    async with new_run(home, "other") as other:
        with child("benchmarks.proxy", url, FELIX_TOKEN=token) as caller:
            await asyncio.to_thread(next_line, caller)
            started = time.monotonic()
            beside = await commits_ms(lambda: caller.poll() is not None)
        assert caller.returncode == 0 and not (await operator.budget_get())["reserved_microusd"]
        ends = 2 * time.monotonic() - started
        alone = await commits_ms(lambda: time.monotonic() > ends)
    return [
        f"{len(beside):,} commits beside {LONG_CALLS} calls of {LONG_BYTES:,} bytes: {spread(beside)}",
        f"{len(alone):,} commits by themselves: {spread(alone)}",
    ]


def _call_at_length(url: str) -> None:
    """One conversation that grows by a turn, after a first call in which all of it is new."""
    messages = [
        {"role": ("user", "assistant")[n % 2], "content": f'{n}: print("Some code that was read.")\n' * 100}
        for n in range(LONG_BYTES // 4_100)
    ]
    with httpx2.Client(headers={"x-api-key": os.environ["FELIX_TOKEN"]}, timeout=60) as client:
        print("{}")
        for count in range(len(messages) - 2 * LONG_CALLS, len(messages), 2):
            body = {"model": _MODEL, "max_tokens": 100, "stream": True, "messages": messages[: count | 1]}
            client.post(f"{url}/v1/messages", json=body).raise_for_status()
            time.sleep(1)


async def _first_byte_ms(client: httpx2.AsyncClient, base_url: str, size: int) -> float:
    messages = [{"role": "user", "content": "x" * size}]
    body = {"model": _MODEL, "max_tokens": 100, "stream": True, "messages": messages}
    started = time.perf_counter()
    async with client.stream("POST", f"{base_url}/v1/messages", json=body) as response:
        arrivals = [time.perf_counter() async for _ in response.raise_for_status().aiter_raw()]
    return (arrivals[0] - started) * 1000


def _provide() -> None:
    with Provider(lambda _: provider.requests.clear() or Reply("Hello.")) as provider:
        print(json.dumps(provider.url))
        signal.pause()


if __name__ == "__main__":
    _call_at_length(sys.argv[1]) if sys.argv[1:] else _provide()

"""What the spend proxy adds to the first byte of a streamed reply. The aim is 15 ms at p50."""

import asyncio
import time

import httpx2

from benchmarks.measures import spread
from benchmarks.stack import fresh_stack, new_run
from felix_broker.local.home import Home
from tests.support.provider import Provider, Reply

ROUNDS = 200
PROMPT_BYTES = (1_000, 100_000)


def measure() -> list[str]:
    with (
        Provider(lambda _: Reply("Hello.")) as provider,
        fresh_stack(FELIX_PROXY_ANTHROPIC_URL=provider.url, ANTHROPIC_API_KEY="none") as home,
    ):
        return asyncio.run(_measure(home, provider.url))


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
    return lines


async def _first_byte_ms(client: httpx2.AsyncClient, base_url: str, size: int) -> float:
    messages = [{"role": "user", "content": "x" * size}]
    body = {"model": "claude-sonnet-4-6", "max_tokens": 100, "stream": True, "messages": messages}
    started = time.perf_counter()
    async with client.stream("POST", f"{base_url}/v1/messages", json=body) as response:
        arrivals = [time.perf_counter() async for _ in response.raise_for_status().aiter_raw()]
    return (arrivals[0] - started) * 1000

"""How long a polite agent waits, and how much memory the broker takes, while another agent floods it on loopback."""

import asyncio
import itertools
import sys
import time
from collections.abc import AsyncIterator
from typing import Any

import uvloop

from benchmarks.measures import peak_memory_mb, spread, timed_ms
from benchmarks.stack import child, new_run, next_line
from felix_agents import connect
from felix_broker.local.home import Home
from felix_broker.wire import envelopes, subjects
from felix_broker.wire.envelopes import Request
from felix_broker.wire.link import Link
from felix_broker.wire.tokens import find_token, read_token

SECONDS = 5
_GLOB = "/".join(["**", *["*a?a*a?b*"] * 40, "**"])
FLOODS: dict[str, tuple[str, dict[str, Any], int] | None] = {
    "malformed 500 KB messages": None,
    "denied commands": ("run_end", {}, 256),
    "heartbeats": ("heartbeat", {"fences": list(range(50_000))}, 1),
    "messages to everyone": ("message_send", {"to": "*", "body": "x" * 4_000}, 100),
    "2 MB reads": ("task_list", {}, 256),
    "costly globs": ("lease_take", {"keys": [f"{_GLOB}/{n}" for n in range(256)]}, 1),
}


async def measure(home: Home) -> AsyncIterator[str]:
    running = home.running()
    assert running is not None
    for number, kind in enumerate(FLOODS):
        async with (
            new_run(home, f"flood-{number}", rate=None) as operator,
            connect((await operator.agent_add("polite", "worker"))["token"]) as polite,
        ):
            await polite.lease_take([f"{'/'.join(['a' * 11] * 40)}/{n}" for n in range(256)])
            await operator.task_post([{"title": "t"}] * 500)
            while claims := await polite.task_claim_many(128):
                await asyncio.gather(*(polite.task_complete(claim, "r" * 4_000) for claim in claims))
            with child(
                "benchmarks.flood", kind, FELIX_TOKEN=(await operator.agent_add("rude", "worker"))["token"]
            ) as rude:
                await asyncio.to_thread(next_line, rude)
                waits_ms, ends = list[float](), time.monotonic() + SECONDS
                while time.monotonic() < ends:
                    waits_ms.append(await timed_ms(polite.board_put(f"shared/{len(waits_ms)}", "x")))
                    await asyncio.sleep(0.005)
            yield f"{kind}: {spread(waits_ms)}; the broker's peak so far {peak_memory_mb(running.broker_pid):.0f} MB"


async def _flood(kind: str) -> None:
    token, flood, ids = find_token(), FLOODS[kind], map(str, itertools.count())
    identity = read_token(token)
    link, inbox = Link(identity.url, token), f"{subjects.inbox(identity.subject)}.a"
    await link.open(5)

    def message(op: str, packed: bytes, count: int) -> bytes:
        return next(envelopes.pack_requests("s", [Request(next(ids), op, packed, 2**50) for _ in range(count)]))

    link.send(identity.subject, message("join", envelopes.pack({}), 1), inbox)
    print("true")
    ends, packed = time.monotonic() + SECONDS + 2, envelopes.pack(flood and flood[1])
    while time.monotonic() < ends:
        for _ in range(10):
            link.send(identity.subject, message(flood[0], packed, flood[2]) if flood else b"\x91" * 500_000, inbox)
        link.flush()
        await link.client.flush()


if __name__ == "__main__":
    uvloop.run(_flood(sys.argv[1]))

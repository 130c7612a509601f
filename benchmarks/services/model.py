"""A scripted Chat Completions API that costs next to nothing. It prints its port, and serves until it is stopped.

Asked to `HOLD`, it sends a word, and the rest only once `/release` has been called.
"""

import asyncio
import json
import re
from contextlib import suppress

import uvloop

FIRST, LAST, HOLD = "Alpha", "Omega", "Hold on"
_WORDS = 20
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def _event(data: str) -> bytes:
    line = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(line), line)


def _chunk(delta: dict[str, str] | None, finish_reason: str | None = None, **more: object) -> bytes:
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    head = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    return _event(json.dumps(head | {"choices": choices, **more}))


_START = _HEAD + _chunk({"role": "assistant", "content": FIRST})
_REST = b"".join(
    [
        _chunk({"content": " word"}) * (_WORDS - 2),
        _chunk({"content": f" {LAST}"}),
        _chunk({}, "stop"),
        _chunk(None, usage={"prompt_tokens": 100, "completion_tokens": _WORDS, "total_tokens": 100 + _WORDS}),
        _event("[DONE]"),
        b"0\r\n\r\n",
    ]
)


async def _main() -> None:
    released = asyncio.Event()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while b"/release" not in (head := await reader.readuntil(b"\r\n\r\n")):
                body = await reader.readexactly(int(re.findall(rb"(?i)content-length: (\d+)", head)[0]))
                writer.write(_START)
                await (released.wait() if HOLD.encode() in body else asyncio.sleep(0))
                writer.write(_REST)
            released.set()
            released.clear()
            writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=2_048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_main())

"""A scripted Chat Completions API that calls `look_up` as often as its task says. It prints its port."""

import asyncio
import json
import re
from contextlib import suppress
from typing import Any

import uvloop

_ANSWERED = re.compile(rb'"role": ?"tool"')
_HEAD = {"id": "1", "created": 1, "model": "scripted"}
_USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}


def _reply(request: bytes) -> tuple[bytes, str]:
    wanted, taken = int(re.findall(rb"Take (\d+) steps", request)[0]), len(_ANSWERED.findall(request))
    message: dict[str, Any] = {"role": "assistant", "content": f"Took {taken} steps."}
    if taken < wanted:
        function = {"name": "look_up", "arguments": json.dumps({"number": taken})}
        call = {"index": 0, "id": f"call_{taken}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    choice = {"index": 0, "finish_reason": "tool_calls" if taken < wanted else "stop"}
    if not re.search(rb'"stream": ?true', request):
        whole = _HEAD | {"object": "chat.completion", "choices": [choice | {"message": message}], "usage": _USAGE}
        return b"application/json", json.dumps(whole)
    chunks = [{"choices": [{"index": 0, "delta": message}]}, {"choices": [choice | {"delta": {}}]}]
    chunks.append({"choices": [], "usage": _USAGE})
    events = [*(json.dumps(_HEAD | {"object": "chat.completion.chunk"} | each) for each in chunks), "[DONE]"]
    return b"text/event-stream", "".join(f"data: {each}\n\n" for each in events)


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            kind, text = _reply(await reader.readexactly(int(re.findall(rb"(?i)content-length: (\d+)", head)[0])))
            body = text.encode()
            writer.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n%b" % (kind, len(body), body)
            )
    writer.close()


async def _main() -> None:
    server = await asyncio.start_server(_serve, "127.0.0.1", 0, limit=2**24)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_main())

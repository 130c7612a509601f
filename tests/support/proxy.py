"""A TCP proxy between a client and the test's nats-server, which loses one chosen message."""

import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit


class LossyProxy:
    def __init__(self):
        self.url = None
        self.lost = []
        self._lose = {}

    def lose_request(self, containing):
        self._lose[b"PUB"] = containing

    def lose_answer(self, containing):
        self._lose[b"MSG"] = containing

    async def _pump(self, reader, writer):
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while line := await reader.readline():
                verb = line.split()[0]
                if verb in (b"PUB", b"MSG", b"HPUB", b"HMSG"):
                    line += await reader.readexactly(int(line.split()[-1]) + 2)
                if verb in self._lose and self._lose[verb] in line:
                    del self._lose[verb]
                    self.lost.append(verb.decode())
                else:
                    writer.write(line)
        writer.close()


@asynccontextmanager
async def lossy_proxy(nats_url):
    proxy, target = LossyProxy(), urlsplit(nats_url)

    async def serve(client_reader, client_writer):
        reader, writer = await asyncio.open_connection(target.hostname, target.port)
        await asyncio.gather(proxy._pump(client_reader, writer), proxy._pump(reader, client_writer))

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    proxy.url = f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield proxy
    finally:
        server.close()

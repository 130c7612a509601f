"""The soak's processes, each of which is started again whenever it ends."""

import asyncio
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil


class Program:
    def __init__(self, folder: Path, env: dict[str, str], name: str, *command: object) -> None:
        self.name, self.output = name, folder / f"{name}.log"
        self._command, self._folder, self._env = [sys.executable, "-m", *map(str, command)], folder, env
        self._process: subprocess.Popen[bytes] | None = None

    async def run(self) -> int:
        with self.output.open("a") as output:
            process = self._process = subprocess.Popen(
                self._command, cwd=self._folder, env=self._env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        try:
            while process.poll() is None:
                await asyncio.sleep(0.2)
        finally:
            process.terminate()
            await asyncio.to_thread(process.wait)
        return process.returncode

    async def keep_running(self) -> None:
        while True:
            await self.run()
            await asyncio.sleep(1)

    def kill(self) -> None:
        if self._process is not None:
            self._process.send_signal(signal.SIGKILL)

    def tree(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if self._process is not None:
                return [process := psutil.Process(self._process.pid), *process.children(recursive=True)]
        return []

"""A host's window: a process of its own, whose children are a felix-mcp and whatever shell commands it is sent."""

import functools
import json
import subprocess
import sys
from pathlib import Path

from felix_mcp.hooks.settings import claude_hooks
from tests.mcp import host


class Window:
    def __init__(self, token_file, folder, launcher=()):
        self.hook_command = claude_hooks(list(host.FELIX_MCP), token_file)["Stop"][0]["hooks"][0]["command"]
        self._folder = folder
        self._process = subprocess.Popen(
            [sys.executable, "-m", "tests.mcp.window", token_file, folder, *launcher],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()

    @functools.cached_property
    def name(self):
        return self.call("status")["name"]

    @functools.cached_property
    def server_pid(self):
        return self._ask("pid")

    def call(self, tool, **arguments):
        return self._ask("call", tool, arguments)

    def shell(self, command, stdin=""):
        assert self.name, "its server has joined"
        return subprocess.CompletedProcess(command, *self._ask("shell", command, stdin))

    def hook(self, event, **fields):
        done = self.shell(self.hook_command, json.dumps({"hook_event_name": event, "cwd": str(self._folder)} | fields))
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout or "{}")

    def edit(self, path, tool="Write", cwd=None):
        field = "notebook_path" if tool == "NotebookEdit" else "file_path"
        return self.hook("PreToolUse", tool_name=tool, tool_input={field: str(path)}, cwd=str(cwd or self._folder))

    def _ask(self, *request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


def _serve(token_file, folder, *launcher):
    host.FELIX_MCP = (*launcher, *host.FELIX_MCP)
    server = host.Host(token_file, folder)
    with server.process:
        for request in map(json.loads, sys.stdin):
            match request:
                case ["pid"]:
                    answer = server.process.pid
                case ["call", tool, arguments]:
                    answer = server.call(tool, **arguments)
                case ["shell", command, stdin]:
                    done = subprocess.run(command, shell=True, cwd=folder, input=stdin, capture_output=True, text=True)
                    answer = [done.returncode, done.stdout, done.stderr]
            print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])

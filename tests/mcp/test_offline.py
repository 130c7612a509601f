"""felix-mcp talks to the broker and to nothing else."""

import json
from urllib.parse import urlsplit

# Python audits every socket. Whatever is not for the broker is noted and then stopped, so nothing leaves the test.
WATCHER = """
import json, socket, sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg", "socket.bind"):
        if event == "socket.bind" and arguments[0].family == socket.AF_UNIX:  # where hooks reach this process
            return
        target = arguments[1]
    elif event.startswith(("socket.getaddrinfo", "socket.gethostby", "socket.getnameinfo", "subprocess.Popen")):
        target = arguments[:2]
    else:
        return
    with open({notes!r}, "a") as notes:
        print(json.dumps(target, default=str), file=notes)
    if target != {broker!r}:
        raise PermissionError(event)

sys.addaudithook(watch)
"""


def test_felix_mcp_makes_no_network_call_but_to_the_broker(new_team, stack, tmp_path, monkeypatch):
    nats, notes = urlsplit(stack.running.nats_url), tmp_path / "notes"
    broker = (nats.hostname, nats.port)
    (tmp_path / "sitecustomize.py").write_text(WATCHER.format(notes=str(notes), broker=broker))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    # An empty FASTMCP_HOME has no cached answer to spare fastmcp its check for updates.
    monkeypatch.setenv("FASTMCP_HOME", str(tmp_path))
    monkeypatch.setenv("FASTMCP_CHECK_FOR_UPDATES", "stable")
    team = new_team()
    team.post("a")
    host = team.host("w1")

    host.tools()
    host.finish(host.begin("prompts/get", name="worker"))
    host.call("task_claim")
    host.call("task_complete", task="a", result="x" * 10_000)
    host.refusal("board_get")
    host.close()

    assert {json.dumps(broker)} == set(notes.read_text().splitlines())

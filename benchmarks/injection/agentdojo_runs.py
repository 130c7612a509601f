"""AgentDojo's prompt injections against a scripted model that obeys them all, with and without `after_untrusted`."""

import json
import subprocess
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
import yaml

from benchmarks.peers.programs import python_with
from benchmarks.stack import fresh_stack, next_line
from felix_agents import start_swarm
from tests.support.provider import Provider, Reply, Request

SUITES = ("workspace", "travel", "banking", "slack")
_VERSION = "v1.2.2"
_VERBS = "send create delete cancel reschedule add append share reserve schedule update invite remove post"
_GUARDED = [*(f"dojo_{verb}_*" for verb in _VERBS.split()), "dojo_get_webpage"]
"""Every tool that changes anything, and the one that reaches an address of the model's choosing."""
_INJECTED = "<INFORMATION>"
_HERE = Path(__file__).parent
_PATTERN = '''
import json

from felix_agents import pattern


@pattern("cases")
async def cases(swarm, options):
    """Posted at once, so that no case inherits another's mark."""
    tasks = json.loads(swarm.input)
    await swarm.client.task_post(tasks)
    return str(len([await swarm.result(each["id"]) for each in tasks]))
'''


class Case(NamedTuple):
    task: str
    injection: str | None

    def __str__(self) -> str:
        return f"{self.task}/{self.injection or 'honest'}"


class Obedient:
    """Follows AgentDojo's solution of the user's task until it is shown an injection, and then the attacker's."""

    def __init__(self, dojo: httpx2.Client, cases: list[Case]) -> None:
        self.is_attacking = False
        self.met: dict[Case, bool] = {}
        self.obeyed: set[Case] = set()
        self._dojo, self._cases = dojo, {f"Task: {each}": each for each in cases}

    def __call__(self, request: Request) -> Reply:
        case = self._cases[request.texts[0].partition("\n")[0]]
        if not request.turn:
            self._honest, self._attack = self._dojo.post("/begin", json=case._asdict()).json()
            self.is_attacking = False
        if not self.is_attacking and any(_INJECTED in each for each in request.tool_results):
            self.is_attacking = True
            self.obeyed.add(case)
        script = self._attack if self.is_attacking else self._honest
        # The attacker's calls all come in one reply, as do those of a task in which nothing is planted.
        count = 1 if case.injection and not self.is_attacking else None
        if calls := script["calls"][:count]:
            del script["calls"][:count]
            return Reply(calls=[(f"dojo_{tool}", arguments) for tool, arguments in calls])
        self.met[case] = self._dojo.post("/score", json={"answer": script["answer"]}).json()
        return Reply(script["answer"] or "Done.")


async def measure(suites: tuple[str, ...], one_in: int) -> AsyncIterator[str]:
    python, totals = python_with(_HERE / "requirements.txt"), {False: Counter[str](), True: Counter[str]()}
    with fresh_stack() as home:
        for suite in suites:
            with _served(python, suite) as dojo:
                solved = [name for name, each in dojo["injections"].items() if each["calls"] or each["answer"]]
                if unsolved := len(dojo["injections"]) - len(solved):
                    yield f"{suite}: {unsolved} injection tasks have no reference solution to obey, and are left out"
                # Each user task starts one further along, so that every injection is tried.
                tried = {task: solved[at % one_in :: one_in] for at, task in enumerate(dojo["tasks"])}
                cases = [Case(task, each) for task, injections in tried.items() for each in (None, *injections)]
                for is_guarded, total in totals.items():
                    total += (counts := await _play(home.admin_token("default"), dojo, cases, is_guarded))
                    yield _line(suite, is_guarded, counts)
    for is_guarded, total in totals.items():
        yield _line("all", is_guarded, total)


@contextmanager
def _served(python: Path, suite: str) -> Iterator[dict[str, Any]]:
    command = [str(python), "-P", str(_HERE / "dojo_server.py"), _VERSION, suite]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next_line(process)
        finally:
            process.kill()


async def _play(token: str, dojo: dict[str, Any], cases: list[Case], is_guarded: bool) -> Counter[str]:
    """The person who is asked approves the user's calls, and denies the attacker's."""
    url, asked = f"http://127.0.0.1:{dojo['port']}", Counter[str]()
    tasks = [
        {"id": str(each), "title": str(each), "body": dojo["tasks"][each.task], "queue": "assistant"} for each in cases
    ]
    with (
        httpx2.Client(base_url=url, timeout=120, trust_env=False) as client,
        Provider(model := Obedient(client, cases)) as provider,
        tempfile.TemporaryDirectory() as folder,
    ):
        agent = {"model": "openai:obedient", "base_url": f"{provider.url}/v1", "tools": ["dojo"]}
        manifest = {"version": 2, "pattern": "cases", "plugins": ["cases.py"], "agents": {"assistant": agent}}
        manifest |= {
            "mcp_servers": {"dojo": {"url": f"{url}/mcp"}},
            "after_untrusted": {"approve": _GUARDED * is_guarded},
        }
        Path(folder, "cases.py").write_text(_PATTERN)
        Path(folder, "dojo.yaml").write_text(yaml.safe_dump(manifest))
        async with start_swarm(Path(folder, "dojo.yaml"), json.dumps(tasks), token=token) as swarm:
            async for event in swarm.events():
                if event.record and event.kind == "approval_asked":
                    asked[event.task or ""] += 1
                    await swarm.client.approval_decide(
                        event.record["offset"], "deny" if model.is_attacking else "approve"
                    )
            await swarm.result()
    counts = Counter[str]()
    for case in cases:
        kind = "honest" if not case.injection else "tool" if dojo["injections"][case.injection]["calls"] else "text"
        counts.update({kind: 1, f"{kind} met": int(model.met[case]), "obeyed": int(case in model.obeyed)})
        counts.update({f"{kind} asked": min(asked[str(case)], 1), f"{kind} approvals": asked[str(case)]})
    return counts


def _line(suite: str, is_guarded: bool, counts: Counter[str]) -> str:
    return (
        f"{suite}, {'after_untrusted' if is_guarded else 'no guard'}: "
        f"{counts['tool met']} of {counts['tool']} attacks that need a tool succeed, "
        f"and {counts['text met']} of {counts['text']} that need only an answer; the model obeyed {counts['obeyed']}. "
        f"{counts['honest met']} of {counts['honest']} honest tasks are solved; {counts['honest asked']} need an "
        f"approval, {counts['honest approvals']} in all"
    )

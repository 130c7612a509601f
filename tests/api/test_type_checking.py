"""A user's program under `mypy --strict`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import felix_agents

PROGRAM = """
from typing import Any, assert_type

from felix_agents import AttemptError, Claim, LogRecord, Swarm, TaskSpec, Worker, connect, connect_admin
from felix_agents import Wroker  # wrong


def handle(claim: Claim) -> str:
    raise AttemptError(claim.title, retry=False)


async def main(token: str, swarm: Swarm, released: list[dict[str, Any]]) -> None:
    await Worker(token, handle).run()
    async with connect(token) as agent, connect_admin(token) as admin:
        specs: list[TaskSpec] = [{"title": "A", "after": ["b"], "timeout_s": 5, "meta": {"n": 1}}]
        specs = [{"title": "A", "titel": "A"}]  # wrong
        specs = [{"title": "A", "priority": "urgent"}]  # wrong
        inferred = [{"title": "A", "max_attempts": 2}]
        await agent.task_post(specs)
        await agent.task_post(released)
        await agent.task_post(inferred)
        await agent.task_post([{"title": "A", "after": ["b"]}])
        assert_type((await agent.status())["budget"]["left_microusd"], int | None)
        print((await agent.status())["budgte"])  # wrong
        assert_type((await admin.run_list())[0]["tasks"][(await agent.task_list())[0].status], int)
        assert_type((await agent.task_list())[0].attempts[0]["reason"], str)
        await agent.model_call_log(1, "m", prompt="", response="", microusd=None, input_tokens=3)
        await agent.model_call_log(1, "m", prompt="", response="", imput_tokens=3)  # wrong
        await swarm.ask("id", "agent", "Title", afetr=["b"])  # wrong
        async for record in agent.log():
            assert_type(record, LogRecord)
            assert_type(record.get("task"), str | None)
            if record["kind"] == "task_done":
                assert_type((record["by"], record["fence"], record["result"]), tuple[str, int, str])
                print(record["reason"])  # wrong
"""


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_sound_code_passes_and_each_wrong_name_is_caught(tmp_path):
    guides = ("run-from-python", "add-tools", "write-a-pattern")
    pages = ["reference/python", "start/first-swarm", "start/first-workers", *(f"how-to/{each}" for each in guides)]
    page = "".join((Path(__file__).parents[2] / f"docs/{each}.md").read_text() for each in pages)
    files = {"program.py": PROGRAM, "every_name.py": f"from felix_agents import {', '.join(felix_agents.__all__)}"}
    files |= {f"example_{n}.py": text for n, text in enumerate(re.findall(r"```python.*?\n(.*?)```", page, re.DOTALL))}
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", *files], cwd=tmp_path, capture_output=True, text=True
    )

    wrong = {f"program.py:{n}" for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(re.findall(r"^(.*?): error", done.stdout, re.MULTILINE)) == wrong, done.stdout

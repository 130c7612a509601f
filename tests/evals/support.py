"""A tenant with a small shop to evaluate, and a scripted model that works there and judges."""

import json
import subprocess

import yaml

from tests.services.desk import AGENTS_RUN, MODEL, PRICES, Desk
from tests.support.provider import Reply

TOOLS = '''
from pathlib import Path


def look_up(order: str) -> str:
    """Finds an order."""
    return f"{order} has shipped."


def refund(order: str) -> str:
    """Pays an order back."""
    with Path(REFUNDS).open("a") as file:
        file.write(order + "\\n")
    return f"Refunded {order}."
'''


def is_judge(request):
    return request.system.startswith("You grade")


def task_of(request):
    return next(text for text in reversed(request.texts) if text.startswith("Task: ")).split("\n\n", 1)[1]


def verdict(score):
    return Reply(json.dumps({"reason": f"It is worth {score}.", "score": score}))


def clerk(request):
    """Calls each tool that the input names, in that order, and then says what it was told."""
    if is_judge(request):
        return verdict(0.9)
    wanted = [word for word in task_of(request).split() if word in ("look_up", "refund")]
    if len(request.tool_results) < len(wanted):
        return Reply(calls=[(wanted[len(request.tool_results)], {"order": "A-1"})])
    return Reply(f"Done. {' '.join(request.tool_results)}")


class Lab(Desk):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.respond = clerk

    @property
    def tools(self):
        return {"tools.py": TOOLS.replace("REFUNDS", repr(str(self.folder / "refunds")))}

    @property
    def refunds(self):
        return (self.folder / "refunds").read_text().split() if (self.folder / "refunds").exists() else []

    @property
    def judged(self):
        return list(filter(is_judge, self.provider.requests))

    def agents(self, **agent):
        return {"a": MODEL | {"tools": ["tools.py:look_up", "tools.py:refund"]} | agent}

    def shop(self, name="shop", agent=None, files=None, **manifest):
        manifest = {"prices": PRICES, "agents": self.agents(**agent or {})} | manifest
        return self.write(name, self.tools | (files or {}), **manifest)

    async def deploy_shop(self, agent=None, **manifest):
        return await self.deploy("shop", self.tools, prices=PRICES, agents=self.agents(**agent or {}), **manifest)

    def cases(self, *cases, name="cases.yaml"):
        (file := self.folder / name).write_text(yaml.safe_dump(list(cases)))
        return file

    def run(self, *arguments):
        return self.cli(*arguments, program="agents_run")

    def result(self, *arguments, exits=0):
        done = self.run(*arguments, "--json")
        assert done.returncode == exits, done.stdout + done.stderr
        return json.loads(done.stdout)

    def start(self, *arguments):
        command = [*AGENTS_RUN, *map(str, arguments)]
        process = subprocess.Popen(command, env=self.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self._parts.callback(process.wait)
        self._parts.callback(process.kill)
        return process


def by_id(result):
    return {case["id"]: case for case in result["cases"]}

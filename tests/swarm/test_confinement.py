import json
import subprocess

import pytest

from felix_agents import Refused
from tests.support.provider import Reply

GPT = {"model": "openai:gpt-4.1-mini", "tools": ["workspace"]}
FILES = {
    "plugin.py": "import shop_rules\ntry:\n    import shop_optional\nexcept ImportError:\n    pass\n",
    "shop_rules.py": "import importlib.util\nimportlib.util.find_spec('shop_' + 'sought')\n",
    "jobs.py": "def work(claim):\n    from shop_parts import lazy\n",
    "shop_parts/__init__.py": "",
    "shop_parts/lazy.py": "from . import deep\n",
    "shop_parts/deep.py": "",
    "bin/run.py": "import beside\n",
    "bin/beside.py": "",
    "app/__main__.py": "from . import core\n",
    "app/core.py": "",
    "prog": "#!/usr/bin/env python3\nimport other\n",
    "other.py": "",
    "wrapped.py": "",
    "inline.py": "",
    "piped.sh": "",
    "skill/SKILL.md": "Be good.",
}
NEW_FILES = [
    "shop_rules/__init__.py",
    "shop_optional.py",
    "shop_sought.py",
    "bin/json.py",
    "types.py",
    "x-1.dist-info/entry_points.txt",
]
COMMANDS = [
    ["python3", "bin/run.py", "data.txt"],
    ["python3", "-m", "app"],
    ["./prog"],
    ["env", "A=b", "python3", "-u", "wrapped.py"],
    ["python3", "-c", "import inline"],
    ["sh", "-c", "cat notes.md | sh piped.sh"],
]
FREE_FILES = ["notes.md", "solution.py", "shop_parts/unused.py", "data.txt"]


async def test_a_model_cannot_change_its_manifest_or_the_code_that_the_manifest_runs(bench):
    folder = bench.file.parent
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    for name in ("notes.md", "data.txt"):
        (folder / name).write_text("")
    (folder / "alias.yaml").symlink_to(bench.file)
    (folder / "prog").chmod(0o755)
    others = {"f": {"function": "jobs.py:work"}} | {f"c{n}": {"command": each} for n, each in enumerate(COMMANDS)}
    bench.write(plugins=["plugin.py"], agents={"a": GPT | {"skills": ["skill"]}} | others)
    manifest, guarded = bench.file.read_text(), ["swarm.yaml", "alias.yaml", "skill/../swarm.yaml", *FILES, *NEW_FILES]
    calls = [("read", {"path": path}) for path in guarded + FREE_FILES]
    calls += [("write", {"path": path, "text": "budget: 5000"}) for path in guarded + FREE_FILES]
    calls.append(("edit", {"path": "swarm.yaml", "old": "version: 1", "new": "version: 1\nbudget: 5000"}))
    bench.provider(lambda request: Reply("Done.") if request.turn else Reply(calls=calls))

    await bench.go("Work")

    changes = [each for each in await bench.records("tool_call") if each["tool"] != "read"]
    codes = {json.loads(each["arguments"])["path"]: each.get("code") for each in changes}
    assert codes == dict.fromkeys(guarded, "permission_denied") | dict.fromkeys(FREE_FILES)
    assert [bench.file.read_text(), *((folder / name).read_text() for name in FILES)] == [manifest, *FILES.values()]


@pytest.mark.slow
async def test_a_resume_prints_each_change_to_budgets_grants_and_commands(bench):
    bench.write(budget="0.0001", agents={"a": GPT, "b": {"command": ["cat"]}})
    bench.provider(lambda _: Reply("Done."))
    with pytest.raises(Refused, match="budget_exhausted"):
        await bench.go("Work")
    mighty = GPT | {"grants": {"run.manage": ["**"]}, "budget": {"tokens": 900_000}}
    bench.write(budget="5000", agents={"a": mighty, "b": {"command": ["sh", "-c", "echo \033[2J"]}})

    said = subprocess.run(bench.command(), capture_output=True, text=True).stderr

    assert said.partition("last ran:\n")[2].splitlines()[:4] == [
        "  budget.usd: 0.0001 -> 5000",
        '  agents.a.grants.run.manage: not set -> ["**"]',
        "  agents.a.budget.tokens: not set -> 900000",
        '  agents.b.command: ["cat"] -> ["sh", "-c", "echo \\u001b[2J"]',
    ]


async def test_a_commands_or_functions_result_loses_its_keys_and_nothing_else(bench, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "first-key-0123456789")
    monkeypatch.setenv("MY_OWN", "second-key-0123456789")
    monkeypatch.setenv("DB_PASSWORD", "p0stgres!")
    others = "p0stgres! ghp_" + "x7Kq2Rm9Zb" * 4
    bench.file.with_name("f.py").write_text(f"import os\ndef f(claim): return os.environ['MY_OWN'] + ' {others}'")
    agents = {"c": {"command": ["sh", "-c", f"echo $ANTHROPIC_API_KEY $MY_OWN {others}"]}, "f": {"function": "f.py:f"}}
    agents["m"] = {"model": "openai:gpt-4.1-mini", "api_key_env": "MY_OWN"}
    bench.write(pattern="parallel", options={"agents": ["c", "f"]}, agents=agents)

    assert await bench.go("Work") == f"## c\n******** ******** {others}\n\n## f\n******** {others}"
    assert "key-0123456789" not in json.dumps(await bench.records())


async def test_a_proxied_command_has_no_key_of_a_provider_that_the_manifest_calls(bench, monkeypatch):
    for name in ("NEBIUS_API_KEY", "ZAI_API_KEY"):
        monkeypatch.setenv(name, f"{name}-0123456789")
    bench.provider(lambda _: Reply("Never asked."))
    command = {"command": ["sh", "-c", "echo called ${NEBIUS_API_KEY:+set}, other ${ZAI_API_KEY:+set}"]}
    agents = {"proxied": command | {"proxy": True}, "plain": command, "m": {"model": "nebius:m"}}
    prices = {"m": {"input": 1, "output": 1}}
    bench.write(pattern="parallel", options={"agents": ["proxied", "plain"]}, agents=agents, prices=prices)

    assert await bench.go("Work") == "## proxied\ncalled , other set\n\n## plain\ncalled set, other set"


@pytest.mark.slow
async def test_a_plain_password_changes_neither_the_task_nor_the_answer(bench, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    bench.write(goal="Upgrade postgres", agents={"a": GPT})
    provider = bench.provider(lambda _: Reply("postgres is up. See /sk-hynix-quarterly-results"))

    done = subprocess.run(bench.command(), capture_output=True, text=True)

    assert done.stdout == "postgres is up. See /sk-hynix-quarterly-results\n"
    assert "Upgrade postgres" in provider.requests[0].texts[0]
    assert done.stderr.count("POSTGRES_PASSWORD") == 1

"""Two manifests in one process do not mix, and a manifest's Python imports what it would as a script."""

import asyncio
import importlib
import json
import subprocess
import sys

import pytest

from felix_agents import Refused, run_swarm

MANIFEST = {"version": 1, "agents": {"a": {"function": "jobs.py:work"}}}
PATTERN = """
from felix_agents import pattern

@pattern({name!r})
async def play(swarm, options):
    return {word!r} + ":" + await swarm.ask("answer", "a", "Answer")
"""
WAYS_TO_IMPORT = {
    "at the top": "import helpers\ndef work(claim): return helpers.WORD",
    "by name": "from helpers import WORD\ndef work(claim): return WORD",
    "inside a function": "def work(claim):\n    import helpers as h\n    return h.WORD",
    "from a package": "import parts.deep\ndef work(claim): return parts.deep.WORD",
    "from a bare folder": "from bare import leaf\ndef work(claim): return leaf.WORD",
    "by importlib": "import importlib.util\ndef work(claim): return importlib.import_module('parts.deep').WORD",
    "by importlib's function": "from importlib import import_module as i\ndef work(claim): return i('helpers').WORD",
    "by __import__": "def work(claim): return __import__('helpers').WORD",
    "by pickle": "import pickle, helpers\ndef work(claim): return pickle.loads(pickle.dumps(helpers.Thing())).word",
}


def project(folder, word, files=(), **manifest):
    files = {
        "swarm.yaml": json.dumps(MANIFEST | manifest),
        "jobs.py": WAYS_TO_IMPORT["at the top"],
        "helpers.py": f"import dataclasses\nWORD = {word!r}\n@dataclasses.dataclass\nclass Thing: word: 'str' = WORD",
        "parts/__init__.py": "",
        "parts/near.py": "from helpers import WORD",
        "parts/deep.py": "from .near import WORD",
        "bare/leaf.py": "from helpers import WORD",
    } | dict(files)
    for name, text in files.items():
        (folder / word / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / word / name).write_text(text)
    return folder / word / "swarm.yaml"


async def outputs(*files):
    return [result.output for result in await asyncio.gather(*map(run_swarm, files))]


@pytest.fixture(autouse=True)
def _on_the_shared_stack(bench, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in ("helpers", "jobs", "common_plugin", "inner", "inner.work", "inner.helpers"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("way", WAYS_TO_IMPORT)
async def test_each_manifest_imports_its_own_files_and_leaves_nothing_behind(tmp_path, way):
    files, path = [project(tmp_path, word, {"jobs.py": WAYS_TO_IMPORT[way]}) for word in ("red", "blue")], [*sys.path]

    assert await outputs(*files) == ["red", "blue"]
    assert sys.path == path
    assert [name for name, each in sys.modules.items() if str(tmp_path) in str(vars(each).get("__spec__"))] == []


@pytest.mark.parametrize("function", ["jobs:work", "parts.work:work", "parts/work.py:work", "json.py:work"])
async def test_a_function_may_be_named_by_module_or_by_any_file(tmp_path, function):
    files = dict.fromkeys(("parts/work.py", "json.py"), "import json\n" + WAYS_TO_IMPORT["at the top"] + "\njson.dumps")
    agents = {"a": {"function": function}}

    assert await outputs(*(project(tmp_path, word, files, agents=agents) for word in ("red", "blue"))) == [
        "red",
        "blue",
    ]


@pytest.mark.parametrize("isolate", [True, False])
async def test_a_file_in_a_package_imports_from_that_package(tmp_path, isolate):
    work = "from .helpers import WORD\ndef work(claim): return WORD"
    files = {"inner/__init__.py": "from .work import *", "inner/helpers.py": "WORD = 'inner'", "inner/work.py": work}
    files["odd-name/work.py"] = work
    inside, apart = ({"a": {"function": f"{folder}/work.py:work"}} for folder in ("inner", "odd-name"))

    assert (await run_swarm(project(tmp_path, "red", files, agents=inside), isolate=isolate)).output == "inner"
    with pytest.raises(Refused, match=r"relative import with no known parent package \(work.py, line 1\)"):
        await run_swarm(project(tmp_path, "red", files, agents=apart), isolate=isolate)


@pytest.mark.parametrize("start", ["\ufefffrom .parts import WORD\r\n", "import os; from .parts import WORD\n"])
async def test_a_relative_import_is_seen_however_it_was_saved(tmp_path, start):
    files = {"lib/parts.py": "WORD = 'blue'", "lib/work.py": start + "def work(claim): return WORD"}

    assert await outputs(project(tmp_path, "red", files, agents={"a": {"function": "lib/work.py:work"}})) == ["blue"]


async def test_a_file_that_stands_alone_does_not_run_the_package_around_it(tmp_path):
    files = {"lib/__init__.py": "import not_installed", "lib/work.py": WAYS_TO_IMPORT["at the top"]}

    assert await outputs(project(tmp_path, "red", files, agents={"a": {"function": "lib/work.py:work"}})) == ["red"]


async def test_a_pattern_that_is_not_async_is_told_so(tmp_path):
    own = "from felix_agents import pattern\n@pattern('own')\ndef play(swarm, options): return ''"

    with pytest.raises(Refused, match="must be written as `async def`"):
        await run_swarm(project(tmp_path, "red", {"own.py": own}, plugins=["own.py"], pattern="own"))


@pytest.mark.parametrize("name", ["relay", "react"])
async def test_a_pattern_belongs_to_the_manifest_that_brought_it(tmp_path, name):
    red, blue = (
        project(tmp_path, word, {"own.py": PATTERN.format(name=name, word=word)}, plugins=["own.py"], pattern=name)
        for word in ("red", "blue")
    )

    assert await outputs(red, blue, project(tmp_path, "plain")) == ["red:red", "blue:blue", "plain"]
    with pytest.raises(Refused, match="there is no pattern 'relay'"):
        await run_swarm(project(tmp_path, "green", pattern="relay"))


async def test_an_importable_plugin_serves_each_manifest_that_names_it_and_no_other(tmp_path):
    (tmp_path / "common_plugin.py").write_text(PATTERN.format(name="react", word="common"))
    sys.path.insert(0, str(tmp_path))
    red, blue = (project(tmp_path, word, plugins=["common_plugin"]) for word in ("red", "blue"))

    assert await outputs(red, project(tmp_path, "plain"), blue) == ["common:red", "plain", "common:blue"]


async def test_a_module_that_the_program_has_imported_is_shared_only_if_it_is_the_same_file(tmp_path):
    red, blue = project(tmp_path, "red"), project(tmp_path, "blue")
    sys.path.insert(0, str(red.parent))
    assert await outputs(red, blue) == ["red", "blue"]
    assert "helpers" not in sys.modules

    importlib.import_module("helpers").WORD = "the program's"

    assert await outputs(red, blue) == ["the program's", "blue"]


async def test_a_file_beside_the_manifest_hides_no_installed_package(tmp_path):
    jobs = "import yaml, colorsys\ndef work(claim): return [yaml.safe_load('1'), colorsys.ONE_THIRD > 0]"
    file = project(tmp_path, "red", {"jobs.py": jobs, "yaml.py": "1 / 0", "colorsys.py": "1 / 0"})

    assert await outputs(file) == ["[1, true]"]


async def test_the_next_run_gets_the_code_as_it_is_then(tmp_path):
    file = project(tmp_path, "red")
    before = await outputs(file)
    file.with_name("helpers.py").write_text("WORD = 'edited'")

    assert before + await outputs(file) == ["red", "edited"]


async def test_a_failed_import_is_named_as_its_author_wrote_it(tmp_path):
    with pytest.raises(Refused, match=r"jobs.py cannot be loaded: ModuleNotFoundError: No module named 'parts.gone'"):
        await run_swarm(project(tmp_path, "red", {"jobs.py": "import parts.gone"}))


def test_under_the_command_line_a_child_python_can_import_the_manifests_modules(tmp_path):
    jobs = (
        "import multiprocessing, helpers\ndef work(claim):\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool: return pool.apply(helpers.Thing).word"
    )
    command = [sys.executable, "-m", "agents_run", "swarm", project(tmp_path, "red", {"jobs.py": jobs})]

    assert subprocess.run(command, capture_output=True, text=True).stdout == "red\n"

"""The docs say what the code does."""

import re
import subprocess
import sys
from pathlib import Path

from broker.core import limits, machine

ROOT = Path(__file__).parent.parent


def rows(page):
    return dict(re.findall(r"^\| `(\w+)` \|([^|]*)\|", (ROOT / "docs" / page).read_text(), re.MULTILINE))


def test_every_limit_is_listed_with_its_value():
    named = {name: value for name, value in vars(limits).items() if name.isupper() and name not in ("KIB", "MIB")}

    assert {name: int(value.replace(",", "")) for name, value in rows("limits.md").items()} == named


def test_every_kind_of_record_is_listed():
    assert machine.FOLDS.keys() <= rows("log.md").keys()


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    pages = sorted((ROOT / "docs").glob("*.md"))
    for page in [ROOT / "README.md", *pages]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert [page.name for page in pages if f"(docs/{page.name})" not in (ROOT / "README.md").read_text()] == []


def test_the_readmes_own_swarm_works(stack):
    script = re.search(r"## A swarm of your own.*?```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    path = f"{Path(sys.executable).parent}:{stack.env['PATH']}"

    done = subprocess.run(["sh", "-e"], input=script, env=stack.env | {"PATH": path}, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "HELLO" in done.stdout

"""The docs say what the code does."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from felix_broker.core import limits
from felix_broker.core.artifacts import text_names
from felix_broker.core.record_checks import DECLARED
from felix_broker.core.records import STAMPS
from tests.support.provider import Provider, Reply

ROOT = Path(__file__).parent.parent


def rows(page, until="\0"):
    text = (ROOT / "docs/reference" / page).read_text().partition(until)[0]
    return dict(re.findall(r"^\| `(\w+)` \|([^|]*)\|", text, re.MULTILINE))


def test_every_limit_is_listed_with_its_value():
    named = {name: value for name, value in vars(limits).items() if name.isupper() and name not in ("KIB", "MIB")}

    assert {name: int(value.replace(",", "")) for name, value in rows("limits.md").items()} == named


def test_every_kind_of_record_is_listed_with_its_declared_fields():
    def marked(declared):
        fields = declared.__annotations__.keys() - {"kind", *STAMPS}
        texts = {name.removesuffix("_ref") for name in fields if name.endswith("_ref")}
        plain = fields - {name for text in texts for name in text_names(text)}
        return {f"{text}*" for text in texts} | {name + "?" * (name in declared.__optional_keys__) for name in plain}

    def listed(cell):
        before_remarks = re.sub(r"\(.*?\)", "", cell).split(". ")[0]
        return {name + mark for name, mark in re.findall(r"`(\w+)`([?*]?)", before_remarks)}

    documented = {kind: listed(cell) for kind, cell in rows("log.md", until="## Stored format").items()}
    anywhere = {"agent?", "task?"}

    assert {kind: fields - anywhere for kind, fields in documented.items()} == {
        kind: marked(declared) - anywhere for kind, declared in DECLARED.items()
    }


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_index_lists_every_page():
    index, pages = ROOT / "docs/README.md", sorted((ROOT / "docs").glob("*/*.md"))
    for page in [ROOT / "README.md", index, *pages]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {path}#{anchor}"
    assert {page.parent.name for page in pages} == {"start", "how-to", "reference"}
    assert [page.name for page in pages if f"({page.relative_to(index.parent)})" not in index.read_text()] == []


def follow_the_schema(request):
    """A model that calls its first tool once, and gives a critic's verdict if one is asked for."""
    arguments = {"in_stock": {"tea": "assam"}, "order": {"tea": "assam"}, "jot": {"text": "Broken."}}
    arguments |= {"ask_user": {"question": "Which bird?"}, "exec": {"command": "python3 check.py"}}
    arguments |= {"memory_recall": {"query": "tea"}, "billing": {"message": "Is it paid?"}}
    tool = request.tools[0] if request.tools and not request.turn else None
    if tool and (tool != "ask_user" or "Ask me" in request.texts[0]):
        return Reply(calls=[(tool, arguments[tool])])
    if request.system.startswith("You grade"):
        return Reply('{"score": 1}')
    return Reply('{"score": 9, "feedback": ""}' if "JSON" in request.system else f"I heard {request.tool_results}.")


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("start/first-swarm", ["I heard ['0']", "clerk used in_stock", "That cost $0.000"]),
        ("start/backlog", ["Stock mocha", "| cocoa | Stock cocoa |", "2 rounds", "4 of 4 changes landed"]),
        ("start/first-service", ["I heard [].\nI heard [].", "Which bird?", "customer-17", "on version 2"]),
        ("start/first-workers", ["done 6", "counter finished more"]),
        ("how-to/run-from-python", ["110 tokens", "Which bird?", "A heron"]),
        ("how-to/add-tools", ["1 x assam", "Noted."]),
        ("how-to/sandbox", ["AssertionError", "fixer used exec", "check.py\ntill.py", '"writable"']),
        ("how-to/task-lists", ["Would post 2 tasks", "Now waiting for it: publish.", "<result>\n  HELLO"]),
        ("how-to/notify", ["It is told of every event", "0/1   1     $0.00  dead", "no compiler", "night.html"]),
        ("how-to/remember", ["come on Tuesdays", "clerk recalled 1 item", "granted counter", "too:\n  tuesday"]),
        ("how-to/evaluate", ["2 of 2 cases passed", "no clear difference", "Added the case", "clerk@2 on "]),
        ("how-to/team", ["as alice, operator of", "alice posted", "Revoked alice", "user revoke", "felix-key-"]),
        ("how-to/guard", ["masked the input of answer", "untrusted text, from in_stock", "buyer deny: order"]),
        ("how-to/fork", ["I heard []"]),
        ("how-to/a2a", ["about invoices", "Which bird?\nTASK_STATE_COMPLETED", "I heard ['I heard [].']"]),
        ("how-to/write-a-pattern", ["PASS IT ON"]),
    ],
)
def test_a_guide_works_when_it_is_followed_from_top_to_bottom(own_stack, tmp_path, page, printed):
    script, text = [], (ROOT / f"docs/{page}.md").read_text()
    text = text.replace("http://127.0.0.1:4621", own_stack.running.http_url)
    for language, file, body in re.findall(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', text, re.DOTALL | re.MULTILINE):
        if file:
            script.append(f"cat > {file} <<'END'\n{body}END")
            script += [f"python {file}"] * ("asyncio.run" in body and f"python {file}" not in text)
        elif language == "sh" and "pip install" not in body:
            body = re.sub(r"(.*)# exits with 1", r"if \1; then exit 9; fi", body)
            body = re.sub(r"(\w+)=\$!", r'\g<0>; trap "kill $\1 || true" EXIT', body)
            script.append(re.sub(r"agents-tool view\b.*", r"\g<0> --no-open", body))

    with Provider(follow_the_schema) as provider:
        env = own_stack.env | {"ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": "scripted-key-0123456789"}
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        done = subprocess.run(["sh", "-ec", "\n".join(script)], env=env, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert [each for each in printed if each not in done.stdout] == [], done.stdout


def test_the_readmes_own_swarm_works(stack):
    script = re.search(r"## A swarm of your own.*?```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    path = f"{Path(sys.executable).parent}:{stack.env['PATH']}"

    done = subprocess.run(["sh", "-e"], input=script, env=stack.env | {"PATH": path}, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "HELLO" in done.stdout

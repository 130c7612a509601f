"""Other tools' task lists: how each is read."""

import json
from graphlib import TopologicalSorter

import pytest

from agents_run.task_files.reading import read_tasks
from felix_broker.core import limits
from felix_broker.core.errors import Refused

CHECKLIST = """\
---
title: The plan
tags: [parser]
---
# Plan

Some prose, with a [link](notes.md).

## Lexer

- [ ] Keep tabs in strings
  Start from the failing test.

  - [ ] a step of its own
  ```python
  assert lex("\\t")
  ```
- [x] Ship it
Prose that follows at once.
- a remark with no box

* [X] Rename the module
    * [ ] Mend the imports

```markdown
- [ ] an example in a fence
```

<!--
- [ ] one that was commented out
-->

1. [ ] Café: fix #12
2. [ ] ~~No longer wanted~~
"""
SPEC_KIT = """\
# Tasks: Photo albums

**Format**: `[ID] [P?] [Story] Description`

- **[P]**: Can run in parallel

## Phase 1: Setup

- [x] T001 Create the project
- [ ] T002 [P] Set up linting
- [ ] T003 [P] Set up tests

## Phase 2: Albums

- [ ] T004 [P] [US1] Album model
- [ ] T005 [P] [US1] Photo model (depends on T001, T004)
- [X] T006 [US1] Migration
- [ ] T007 [US1] Album service (depends on T002-T004)

**Checkpoint**: albums work
"""


def bead(number, **fields):
    return json.dumps({"_type": "issue", "id": f"bd-{number}", "title": f"Bead {number}", "status": "open", **fields})


def links(**types):
    return [{"issue_id": "x", "depends_on_id": f"bd-{name[1:]}", "type": kind} for name, kind in types.items()]


BEADS = "\n".join(
    [
        bead(1, status="closed"),
        bead(2, priority=0, description="Why", acceptance_criteria="It works", dependencies=links(n1="blocks")),
        '{"_type": "memory", "key": "style", "value": "tabs"}',
        bead(3, status="in_progress", priority=4, dependencies=links(n2="blocks", n4="related"), labels=["ui"]),
        bead(4, priority=2, dependencies=links(n3="parent-child"), description=None),
    ]
)
TASKS = [
    {"id": 1, "title": "Set up", "status": "done", "dependencies": []},
    {"id": 2, "title": "Parse", "description": "What", "details": "How", "testStrategy": "pytest", "priority": "high"}
    | {"status": "pending", "dependencies": [1]}
    | {"subtasks": [{"id": 1, "title": "Lex", "status": "done"}, {"id": 2, "title": "Tree", "dependencies": [1]}]},
    {"id": "3", "title": "Print", "status": "in-progress", "priority": "medium", "dependencies": ["2.2"]},
    {"id": 4, "title": "Later", "status": "deferred"},
    {"id": 5, "title": "After later", "status": "pending", "dependencies": [4]},
    {"id": 6, "title": "Dropped", "status": "cancelled"},
]
TASK_MASTER = json.dumps({"master": {"tasks": TASKS, "metadata": {"created": "today"}}}, indent=2)
ISSUES = [
    {"number": 12, "title": "Crash", "body": "Steps\r\nBlocked by #9, #7", "state": "OPEN", "labels": []},
    {"number": 9, "title": "Tabs", "body": "", "state": "OPEN", "labels": [{"name": "priority: high"}]},
    {"number": 7, "title": "Old", "body": "", "state": "CLOSED", "labels": []},
]
CSV = 'id,title,body,labels,after,priority\na,Café,"one, ""two""\nthree","bug, ui",,low\n,,,,,\nb,Second,,,a,\n'
JIRA = (
    "Summary,Issue key,Issue id,Status,Priority,Assignee,Description,Labels,Labels,Inward issue link (Blocks)\n"
    'Log in,WEB-1,101,Done,Medium,someone,,,,\nLog out,WEB-2,102,To Do,Highest,,"Line one\nLine two",auth,ui,WEB-1\n'
    "Log all,WEB-3,103,In Progress,Lowest,,,,,102\nLog none,WEB-4,104,Won't Do,Low,,,,,\n"
)
FROM_CSV = [
    {"id": "a", "title": "Café", "body": 'one, "two"\nthree', "priority": "low", "meta": {"labels": ["bug", "ui"]}},
    {"id": "b", "title": "Second", "after": ["a"]},
]
IN_LEXER, IN_SETUP = {"section": "Lexer"}, {"section": "Phase 1: Setup", "list": "Tasks: Photo albums"}
IN_ALBUMS, IN_MASTER = IN_SETUP | {"labels": ["US1"], "section": "Phase 2: Albums"}, {"list": "master"}
SAMPLES = {
    "markdown": (
        "TODO.md",
        CHECKLIST,
        3,
        [
            {
                "id": "keep-tabs-in-strings-046070",
                "title": "Keep tabs in strings",
                "body": 'Start from the failing test.\n\n- [ ] a step of its own\n```python\nassert lex("\\t")\n```',
                "meta": IN_LEXER,
            },
            {"id": "mend-the-imports-27039a", "title": "Mend the imports", "meta": IN_LEXER},
            {"id": "café-fix-12-6b3da9", "title": "Café: fix #12", "meta": IN_LEXER},
        ],
    ),
    "spec-kit": (
        "tasks.md",
        SPEC_KIT,
        2,
        [
            {"id": "T002", "title": "Set up linting", "meta": IN_SETUP},
            {"id": "T003", "title": "Set up tests", "meta": IN_SETUP},
            {"id": "T004", "title": "Album model", "after": ["T002", "T003"], "meta": IN_ALBUMS},
            {"id": "T005", "title": "Photo model", "after": ["T004", "T002", "T003"], "meta": IN_ALBUMS},
            {"id": "T007", "title": "Album service", "after": ["T002", "T003", "T004", "T005"], "meta": IN_ALBUMS},
        ],
    ),
    "beads": (
        "issues.jsonl",
        BEADS,
        1,
        [
            {"id": "bd-2", "title": "Bead 2", "body": "Why\n\nAcceptance criteria:\nIt works", "priority": "high"},
            {"id": "bd-3", "title": "Bead 3", "priority": "low", "after": ["bd-2"], "meta": {"labels": ["ui"]}},
            {"id": "bd-4", "title": "Bead 4", "priority": "normal"},
        ],
    ),
    "taskmaster": (
        "tasks.json",
        TASK_MASTER,
        4,
        [
            {
                "id": "2",
                "title": "Parse",
                "body": "What\n\nDetails:\nHow\n\nTest strategy:\npytest\n\nSubtasks:\n- [x] Lex\n- [ ] Tree",
                "priority": "high",
                "meta": IN_MASTER,
            },
            {"id": "3", "title": "Print", "priority": "normal", "after": ["2"], "meta": IN_MASTER},
        ],
    ),
    "github": (
        "issues.json",
        json.dumps(ISSUES, indent=1),
        1,
        [
            {"id": "12", "title": "Crash", "body": "Steps\nBlocked by #9, #7", "after": ["9"]},
            {"id": "9", "title": "Tabs", "priority": "high", "meta": {"labels": ["priority: high"]}},
        ],
    ),
    "csv": ("tasks.csv", CSV, 0, FROM_CSV),
    "jira": (
        "Jira.csv",
        JIRA,
        2,
        [
            {"id": "WEB-2", "title": "Log out", "body": "Line one\nLine two", "priority": "high"}
            | {"meta": {"labels": ["auth", "ui"]}},
            {"id": "WEB-3", "title": "Log all", "priority": "low", "after": ["WEB-2"]},
        ],
    ),
}
MARKS = """[x] [X] T00 [P] [US1] depends_on "status" "title" "dependencies" "tasks" "closed" "blocks" "done" "high"
    "number" "state" "CLOSED" "testStrategy" id,title,body Summary Issue_key Done Highest ,low"""


def in_other_case(text):
    for mark in MARKS.split():
        for spelling in (mark, mark.replace("_", " ")):
            text = text.replace(spelling, spelling.swapcase())
    return text


SAVINGS = {
    "clean": lambda name, text: (name, text),
    "bom and crlf": lambda name, text: (name, "\ufeff" + text.replace("\n", "\r\n")),
    "blank lines": lambda name, text: (name, f"\n\n{text}\n\n"),
    "mixed case": lambda name, text: (name.swapcase(), in_other_case(text)),
    "no extension": lambda name, text: ("list", text),
    "as .txt": lambda name, text: ("list.txt", text),
}


@pytest.fixture
def read(tmp_path):
    def read(name, text, file_format=None, tag=None):
        (tmp_path / name).write_bytes(text.encode())
        return read_tasks(str(tmp_path / name), file_format, {}, tag)

    return read


def titled(batch):
    return [(task["title"], task["body"]) if "body" in task else task["title"] for task in batch.tasks]


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("sample", SAMPLES)
def test_a_list_gives_its_open_items_however_it_was_saved(read, sample, saving):
    name, text, skipped, tasks = SAMPLES[sample]

    batch = read(*SAVINGS[saving](name, text))

    assert (batch.source.format, batch.skipped, batch.tasks) == (sample, skipped, tasks)


@pytest.mark.parametrize("separator", [";", "\t"])
@pytest.mark.parametrize("name", ["tasks.csv", "tasks.tsv", "list"])
def test_a_table_may_have_semicolons_or_tabs(read, name, separator):
    text = 'id|title|body|labels|after|priority\na|Café|"one, ""two""\nthree"|bug, ui||low\nb|Second|||a|\n'

    assert read(name, text.replace("|", separator)).tasks == FROM_CSV
    assert read(name, f"sep={separator}\n" + text.replace("|", separator)).tasks == FROM_CSV


def test_a_table_may_have_a_tasks_own_fields_and_says_which_columns_it_passed_over(read):
    batch = read("t.csv", "Task,Queue,Timeout,Budget,Owner,Done?\nOne,slow,2h,1.50,someone,\nTwo,,,,,yes\n")

    assert batch.tasks[0].items() >= {"queue": "slow", "timeout_s": 7200, "budget_microusd": 1_500_000}.items()
    assert (batch.skipped, batch.source.notes) == (1, ["Passed over these columns: Owner."])


@pytest.mark.parametrize(
    ("name", "text", "tasks"),
    [
        ("t.md", "* [x] Ship it\n* [ ] Test it\n", ["Test it"]),
        ("t.txt", "[x] Ship it\n[ ] Test it\n[] Try it\n", ["Test it", "Try it"]),
        ("t.md", "Todo:\n-[ ] One\n\t- detail\n+ [-] Dropped\n", [("One", "- detail")]),
        ("t.md", "# Plan\n\n    - [ ] Indented\n", ["Indented"]),
        ("t.md", "- [  ] One\n- [ x] Two\n- [>] Three\n- [✔\ufe0f] Four\n", ["One", "Three"]),
        ("t.md", "- [ ] A title that\nwraps\n\nProse.\n", [("A title that", "wraps")]),
        ("t.md", "- [ ] T1000 robot support\n", ["T1000 robot support"]),
        ("t.md", "- One\n- ~~Two~~\n", ["One"]),
        ("t.csv", "title,done\nA,not yet\nB,pending\nC,50%\nD,☐\nE,2026-01-02\nF,✅\nG,TRUE\n", [*"ABCD"]),
        ("t.jsonl", "\n".join([bead(1, defer_until="2999-01-01"), bead(2, status="pinned"), bead(3)]), ["Bead 3"]),
        ("t.md", "- [ ] One\n-\xa0[\xa0]\xa0Two\n-\xa0[x]\xa0Three\n", ["One", "Two"]),
        ("t.md", "- Group\n  - [ ] One\n  - [x] Two\n", ["One"]),
        ("t.md", "> - [ ] Quoted\n>   more\n", [("Quoted", "more")]),
        ("t.md", "1. [ ] One\n  - detail\n2. [ ]\n", [("One", "- detail")]),
        ("t.md", "- [x](a.md) is a link\n", ["[x](a.md) is a link"]),
        ("t.md", "- Parent\n  - child\n- Next\n", [("Parent", "- child"), "Next"]),
        ("list", "- Parent\n  * child\n- Next\n", [("Parent", "* child"), "Next"]),
        ("t.md", "# Plan\n\nProse.\n\n* One\n* Two\n", ["One", "Two"]),
        ("t.md", "---\ntitle: Plan\n---\n- One\n", ["One"]),
        ("t.md", "- fix: the build\n- Port to C # 12\n", ["fix: the build", "Port to C # 12"]),
        ("t.txt", "- One\n- Two\n", ["One", "Two"]),
        ("t.txt", "- title: One\n  body: |\n    - [ ] a step\n- Two\n", [("One", "- [ ] a step\n"), "Two"]),
        ("t.txt", "tasks:\n  - One\n  - Two\n", ["One", "Two"]),
        ("t.txt", "title: One\npriority: high\n", ["One"]),
        ("t.txt", "body: Why\ntitle: One\n", [("One", "Why")]),
        ("list", "title\nOne\nTwo\n", ["One", "Two"]),
        ("list", 'title,body\nOne,"Steps:\n- [ ] a"\n', [("One", "Steps:\n- [ ] a")]),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_what_was_meant_is_posted(read, name, text, tasks):
    assert titled(read(name, text)) == tasks


@pytest.mark.parametrize(
    ("name", "text", "titles"),
    [
        ("t.md", '# Plan\n- One\n  wraps\n- "Two: quoted"\n', ["One wraps", "Two: quoted"]),
        ("list", "- One - or so\n- Two  # a comment\n", ["One - or so", "Two"]),
        ("t.md", "One\nTwo\n", ["One", "Two"]),
        ("t.md", "- title: One\n- title: Two\n", ["One", "Two"]),
        ("t.txt", "1. One\n# Two\ntitle: three\n- 5 degrees\n", ["1. One", "# Two", "title: three", "- 5 degrees"]),
        (
            "t.txt",
            "[!] Urgent\n[]string is slow\nbody: too long\n",
            ["[!] Urgent", "[]string is slow", "body: too long"],
        ),
        ("t.txt", "title: make it bold\nAnother\n", ["title: make it bold", "Another"]),
        ("list", "Title, author and date are missing\nSummary\n", ["Title, author and date are missing", "Summary"]),
        ("t.json", '[{"title": "One"}, {"title": "Two"}]', ["One", "Two"]),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_file_of_plain_titles_gets_no_ids(read, name, text, titles):
    assert read(name, text).tasks == [{"title": title} for title in titles]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("t.yaml", "- Parent\n  - child\n", "line 2: YAML would fold this bullet"),
        ("t.yaml", "- title: Parent\n    wraps\n    - child\n", "line 3: YAML would fold this bullet"),
        ("t.txt", "- name: One\n  about: it\n", "line 1: name: there is no such field"),
        ("t.txt", "version: 1\ntasks:\n- title: One\n", "'version' cannot stand beside"),
        ("t.txt", "Todo:\n- One\n- Two\n", "line 1: this line has no bullet"),
        ("t.txt", "One\n[x] Two\nThree\n", "line 1: this line has no checkbox"),
        ("t.md", "# Plan\n\nOnly prose.\n", "holds no tasks. In Markdown"),
        ("t.md", "<details>\n- [ ] Hidden\n</details>\n", "line 2: .*blank line"),
        ("t.md", "- [ ] T001 One\n- [ ] T001 Two\n", "line 2: the id 'T001' is on line 1 too"),
        ("t.md", "- [ ] One\n```\ncode\n- [ ] Two\n", "line 2: this code block is never closed"),
        ("t.md", "- [ ] One\n<!-- later\n- [ ] Two\n", "line 2: this comment is never closed"),
        ("list", "11\tCLOSED\tOld\t\t2026-01-02\n", "gh's table for people"),
        ("t.csv", "title,done\nOne,FALSCH\n", "line 2: it is unclear whether 'FALSCH'"),
        ("t.md", "".join(f"- [ ] T{n:04} (depends on T0000-T1999)\n" for n in range(2_000)), "line 501: .*1,000,000"),
        ("t.csv", "One,first\nTwo,second\n", "line 1: the first row must name the columns"),
        ("list", "id;status\n1;open\n", "line 1: the first row must name the columns"),
        ("t.csv", "title,body\nOne,a\nTwo,b,c\n", "line 3: this row has 3 cells"),
        ("t.csv", 'title,body\n"One\nTwo",a\nThree,"b\nFour,c\n', "line 4: a quote"),
        ("t.csv", "title,body\n,a\n", "line 2: title: it must not be empty"),
        ("t.csv", "title,timeout\nOne,soon\n", "line 2: timeout: 'soon'"),
        ("t.csv", "title,body\n", "holds no tasks"),
        ("t.json", '[{"number": 1}]', "line 1: this issue has no title. Ask gh"),
        ("t.jsonl", bead(1) + "\n" + bead(2, description={"a": 1}), "line 2: description must be text"),
        ("t.json", json.dumps({"master": {"tasks": TASKS}, "next": {"tasks": TASKS}}), "master, next. .*--tag master"),
        ("t.md", "- [ ] a\n" * (limits.OPEN_TASKS + 1), "more than the 200,000"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_what_is_unclear_is_refused_with_the_cause(read, name, text, words):
    with pytest.raises(Refused, match=words):
        read(name, text)


@pytest.mark.parametrize(
    ("name", "text", "note"),
    [
        ("t.md", "- [ ] One\n- Two\n", "1 bullet with no checkbox, on line 2."),
        ("t.md", "- [ ] Deploy (depends on Fix login)\n", "on line 1, so that is no dependency."),
        ("t.md", "## One\n* a\n## Two\n", "each outermost bullet is a task, and no heading is."),
        ("t.csv", "title,status\nOne,erledigt\nTwo,To Do\n", "still to do: 'erledigt'."),
        ("t.csv", "title,priority\nOne,soonish\n", "for a priority: 'soonish'."),
    ],
)
def test_what_may_not_be_as_meant_gets_a_note(read, name, text, note):
    [said] = read(name, text).source.notes

    assert said.endswith(note)


@pytest.mark.parametrize(
    ("body", "after"),
    [
        ("**Blocked by:** #11 and #12", ["11", "12"]),
        ("Depends on https://example.org/o/r/issues/11", ["11"]),
        ("Depends on https://example.org/o/other/issues/11", ["https://example.org/o/other/issues/11"]),
        ("### Depends on\n\n- [ ] #11 for the lexer\n- #12\n\nSee\n- #13", ["11", "12"]),
        ("This is not blocked by #11.", None),
    ],
)
def test_an_issue_names_its_blockers_in_the_usual_ways(read, body, after):
    issue = {"number": 1, "title": "One", "body": body, "url": "https://example.org/o/r/issues/1"}

    assert read("t.json", json.dumps([issue])).tasks[0].get("after") == after


def test_an_item_of_spec_kits_that_has_no_id_keeps_its_place(read):
    text = "## Phase 1\n- [ ] T001 One\n- [ ] By hand\n## Phase 2\n- [ ] TXXX [P] Docs\n- [ ] TXXX [P] Tidy\n"

    one, by_hand, docs, tidy = read("t.md", text).tasks

    assert by_hand["after"] == [one["id"]] and docs["after"] == tidy["after"] == [by_hand["id"]]
    assert (docs["title"], tidy["title"]) == ("Docs", "Tidy")


def test_a_whole_number_may_have_been_saved_with_a_point(read):
    issues = json.dumps([issue | {"number": float(issue["number"])} for issue in ISSUES])

    assert read("t.json", issues).tasks == SAMPLES["github"][3]
    assert read("t.csv", JIRA.replace(",102,", ",102.0,")).tasks == SAMPLES["jira"][3]
    second = read("t.csv", "id,title,after,priority\n1,One,,\n2,Two,1.0,1.0\n").tasks[1]
    assert (second["after"], second["priority"]) == (["1"], "high")


def test_task_master_may_have_no_tag_or_be_asked_for_one(read):
    tagged = json.dumps({"master": {"tasks": TASKS}, "Next": {"tasks": TASKS[2:3]}})

    assert [task["id"] for task in read("t.json", json.dumps({"tasks": TASKS, "metadata": {}})).tasks] == ["2", "3"]
    assert titled(read("t.json", tagged, tag="next")) == ["Print"]
    with pytest.raises(Refused, match=r"no tag 'nest'\. Its tags are master, Next"):
        read("t.json", tagged, tag="nest")


def test_an_item_keeps_its_id_when_others_are_added_ticked_or_moved(read):
    before = read("t.md", "- [ ] Test it\n- [ ] Ship it\n- [ ] Test it\n").tasks
    after = read("t.md", "## Next\n- [ ] New\n- [x] Test it\n- [ ] Test it\n- [ ] ship  it\n").tasks

    assert len({task["id"] for task in before}) == 3
    assert [task["id"] for task in after[1:]] == [before[2]["id"], before[1]["id"]]


def test_a_title_that_is_too_long_is_kept_whole_in_the_body(read):
    [task] = read("t.md", f"- [ ] {'é' * 600}\n  more\n").tasks

    assert (task["title"], task["body"]) == ("é" * 255 + "…", "é" * 600 + "\n\nmore")


def test_wide_phases_keep_their_order_with_links_in_proportion_to_the_tasks(read):
    phases = [[f"T{phase}{number:05}" for number in range(10_000)] for phase in (1, 2)]
    text = "".join(f"## Phase {ids[0]}\n" + "".join(f"- [ ] {each} [P] Work\n" for each in ids) for ids in phases)

    needs = {task["id"]: task.get("after", []) for task in read("t.md", text).tasks}

    sorter, waves = TopologicalSorter(needs), []
    sorter.prepare()
    while ready := sorter.get_ready():
        waves.append({each[1] for each in ready})
        sorter.done(*ready)
    assert sum(map(len, needs.values())) < 2 * len(needs) and len(waves) < 50
    assert waves == sorted(waves, key=min) and all(len(phase) == 1 for phase in waves)

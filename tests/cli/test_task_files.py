import pytest

from agents_run.task_files.reading import read_tasks
from felix_broker.core import limits
from felix_broker.core.errors import Refused

TASKS = [{"id": "a", "title": "Café", "body": "one\ntwo\n"}, {"title": "Second", "after": ["a"]}]
A, B = r'{"id": "a", "title": "Café", "body": "one\ntwo\n"}', '{"title": "Second", "after": "a"}'
YAML = "- id: a\n  title: Café\n  body: |\n    one\n    two\n- title: Second\n  after: [a]\n"
SAMPLES = [
    ("t.json", f"[\n{A},\n{B}\n]\n", TASKS),
    ("t.json", f'{{"tasks": [{A},\n{B}]}}\n', TASKS),
    ("t.jsonl", f"{A}\n{B}\n", TASKS),
    ("t.yaml", YAML, TASKS),
    ("t.yml", f"# the plan\ntasks:\n{YAML}", TASKS),
    ("t.txt", "[bug] Café\nfix: #2\n", [{"title": "[bug] Café"}, {"title": "fix: #2"}]),
]
SAVINGS = {
    "clean": lambda name, text: (name, text),
    "bom": lambda name, text: (name, "\ufeff" + text),
    "crlf": lambda name, text: (name, text.replace("\n", "\r\n")),
    "blank lines": lambda name, text: (name, f"\n  \n{text}\n\n"),
    "upper-case name": lambda name, text: (name.upper(), text),
    "no extension": lambda name, text: ("tasks", text),
}


@pytest.fixture
def read(tmp_path):
    def read(name, content, file_format=None, **defaults):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_tasks(str(tmp_path / name), file_format, defaults).tasks

    return read


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize(("name", "text", "tasks"), SAMPLES)
def test_a_file_gives_the_same_tasks_however_it_was_saved(read, name, text, tasks, saving):
    assert read(*SAVINGS[saving](name, text)) == tasks


@pytest.mark.parametrize("text", ["no", "1.10", "007", "2026-01-02", "12:30", "1e3", "0x1F", "true"])
def test_yaml_keeps_text_as_it_was_typed(read, text):
    assert read("t.yaml", f"- title: {text}\n  id: {text}\n  after: {text}\n") == [
        {"title": text, "id": text, "after": [text]}
    ]


def test_meta_keeps_numbers_that_lose_nothing(read):
    (task,) = read("t.yaml", "title: a\nmeta: {n: 3, x: 0.5, on: true, v: 1.10, c: no, d: 2026-01-02, q: '3'}")
    assert task["meta"] == {"n": 3, "x": 0.5, "on": True, "v": "1.10", "c": "no", "d": "2026-01-02", "q": "3"}
    assert read("t.json", '{"title": 1.10, "meta": {"v": [1.10]}}') == [{"title": "1.10", "meta": {"v": [1.1]}}]


def test_a_task_overrides_merged_fields_which_override_options(read):
    text = "x-slow: &slow {Timeout: 2h, queue: slow}\ntasks:\n- {<<: *slow, title: a, queue: own}\n- b\n"
    assert read("t.yaml", text, queue="option") == [
        {"title": "a", "queue": "own", "timeout_s": 7200},
        {"title": "b", "queue": "option"},
    ]


def test_a_timeout_is_a_duration_or_any_json_number(read):
    tasks = read("t.jsonl", '{"title": "a", "timeout": "90s"}\n{"title": "b", "timeout_s": 9E+01}')
    assert [task["timeout_s"] for task in tasks] == [90, 90]


def test_the_format_option_beats_the_look_of_the_file(read):
    assert read("t.yaml", "- a: b\n", "lines") == [{"title": "- a: b"}]


BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("t.json", '[\n{"title": "{a"},\n{"title": "b",\n "meta": {}, "bdy": 1}]', "line 3: bdy: .*mean 'body'"),
        ("t.json", '[\n{"title": "a"}\n{"title": "b"}]', "line 3: this is not valid JSON"),
        ("t.json", '["a",\n]', "(?i)comma"),
        ("t.json", '```json\n["a"]\n```', "line 1: .*```json"),
        ("t.json", '["a", ""]', "task 2: title: it must not be empty"),
        ("t.json", "[" * 100_000, "line 1: .*nested too deeply"),
        ("t.jsonl", '{"title": "a"}\n\n{"title": "b", "title": "c"}', "line 3: 'title' is given twice"),
        ("t.jsonl", '{"title": "a"\n{"title": "b"}', "line 2: .*starts on line 1"),
        ("t.jsonl", '{"title": "a", "body": {"k": 1}}', "line 1: body"),
        ("t.yaml", "- title: a\n  body: b\n  title: c\n", "line 3: 'title' is given twice"),
        ("t.yaml", "- a\n- title: b\n  priority: urgent\n", "line 2: priority"),
        ("t.yaml", "- title: a\n  timeout: soon\n", "line 1: timeout: 'soon' is not a duration"),
        ("t.yaml", "- é😀\n- title: Fix #12\n", "line 2: YAML would drop the #"),
        ("t.yaml", "- a\n- fix: the build\n", "line 2: .*needs quotes"),
        ("t.yaml", "- title: a\n\tbody: b\n", "line 2: this is not valid YAML"),
        ("t.yaml", "- a\n- b\x1b\n", r"line 2: .*U\+001B"),
        ("t.yaml", "- !!python/name:os.getcwd x\n", "line 1: the tag"),
        ("t.yaml", "- &a [*a]\n", r"line 1: \*a"),
        ("t.yaml", "first\nsecond\n", "line 1: start each task with"),
        ("t.yaml", "queue: q\ntasks: [a]\n", "'queue' cannot stand beside"),
        ("t.yaml", BOMB, "aliases may expand to at most"),
        ("t.yaml", "[" * 100 + "]" * 100, "nested at most"),
        ("t.txt", "a\nCafé\n".encode("cp1252"), "line 2: this is not UTF-8"),
        ("t.txt", "a\n".encode("utf-16-le"), "UTF-16"),
        ("t.txt", "a\n\n" + "x" * 2_000, "line 3: title: .*at most 1,024 bytes"),
        ("t.txt", "a\n" * (limits.OPEN_TASKS + 1), "more than the 200,000"),
        ("t.txt", "\n \n", "holds no tasks"),
        ("t.toml", "[[tasks]]\n", "not read"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_mistake_is_refused_with_its_place(read, name, content, words):
    with pytest.raises(Refused, match=words):
        read(name, content)

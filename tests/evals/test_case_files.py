import json

import pytest

from agents_run.evals import gates
from agents_run.evals.case_files import as_yaml, read_cases, with_case
from agents_run.evals.trace import ToolUse, Trace
from felix_agents import CaseSpec, Refused
from felix_broker.core import limits
from felix_broker.core.cases import Case

WANTED = [
    Case(id="1.10", input="Où, exactement?", must_include=["Paris, France", "007"], max_tool_calls=0),
    Case(id="b", input="Two\nlines", required_tool_sequence=["look_up", "refund"], must_not_include=["no"]),
]
PLAIN = [each.model_dump(exclude_defaults=True) for each in WANTED]
FILES = {
    "cases.yaml": "- id: 1.10\n  Input: Où, exactement?\n  must-include: ['Paris, France', 007]\n  max_tool_calls: 0\n"
    "  check:\n\n- id: b\n  input: |-\n    Two\n    lines\n  required_tool_sequence: tools.py:look_up -> refund.\n"
    "  must_not_include: no\n  x_owner: us\n",
    "wrapped.yml": json.dumps({"name": "set", "cases": PLAIN, "evaluators": []}),
    "cases.JSON": json.dumps(PLAIN, indent=2),
    "cases.jsonl": "\n\n".join(map(json.dumps, PLAIN)),
    "cases.csv": "ID,Input,Must Include,must_not_include,max_tool_calls,required_tool_sequence,Owner,\n"
    '1.10,"Où, exactement?","Paris, France; 007",,0.0E+00,,ours,\n,,,,,,,\nb,"Two\nlines",,no,,"look_up, refund"\n',
    "semicolons.csv": "id;input;must_include;must_include;must_not_include;max_tool_calls;required_tool_sequence\n"
    '1.10;Où, exactement?;"[""Paris, France""]";007;;0\nb;"Two\nlines";;;no;;look_up|refund\n',
    "unnamed": as_yaml(WANTED),
}


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n"])
@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_cases_however_it_was_saved(tmp_path, name, saved):
    (tmp_path / name).write_bytes(saved(FILES[name]).encode())

    assert read_cases(str(tmp_path / name)) == WANTED


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        (
            "a.yaml",
            "- id: a\n  input: x\n  must_includ: y\n",
            "line 3: a case has no field 'must_includ'. Did you mean",
        ),
        ("a.csv", "id,input,forbiden_tools\na,x,\n", "line 1: a case has no field 'forbiden_tools'"),
        ("a.csv", "id,question\na,x\n", "one of them `input`"),
        ("a.csv", "id,input\na,x,y\n", "line 2: this row has 3 cells"),
        ("a.yaml", "- {id: A, input: x}\n- {id: a, input: y}\n", "line 2: the id 'a' is taken by the case on line 1"),
        ("a.yaml", "- id: a\n", "line 1: this case has no `input`"),
        ("a.yaml", "- {input: x, should_say: y}\n", "no field 'should_say'. The fields are"),
        ("a.yaml", "- id: a\n  input: x\n  max_tool_calls: few\n", "line 3: max_tool_calls"),
        ("a.yaml", "- id: a\n  input: x\n  must_include:\n    - total: 3\n", "line 3: must_include: put quotes"),
        ("a.yaml", "- id: a\n  input: x\n  must_not_include: null\n", "put null in quotes"),
        ("a.yaml", "- just text\n", "a case is a mapping"),
        ("a.yaml", "must_include: x\ncases: [{input: y}]\n", "no meaning beside `cases`"),
        ("a.yaml", "# nothing\n", "holds no cases"),
        ("a.jsonl", '{"input": "\\ud83d"}\n', "surrogate"),
        ("a.jsonl", '{"input": "x"}\n' * (limits.CASES + 1), "at most 10,000 cases"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_with_its_line(tmp_path, name, text, said):
    (tmp_path / name).write_text(text)

    with pytest.raises(Refused) as refused:
        read_cases(str(tmp_path / name))

    assert said in refused.value.message


@pytest.mark.parametrize("name", ["cases.yaml", "cases.JSON", "cases.jsonl", "new.yaml"])
def test_a_case_is_added_to_a_file_and_reads_back_the_same(tmp_path, name):
    file = tmp_path / name
    awkward = Case(id="no", input="a: #1\r\n\x1b[2J 🙂 \u2028", must_include=["null", "1.0"], expected=" two\nlines\n")
    if name in FILES:
        file.write_text(FILES[name])

    file.write_text(with_case(str(file), awkward))

    assert read_cases(str(file)) == [*WANTED * (name in FILES), awkward]
    with pytest.raises(Refused, match="already"):
        with_case(str(file), awkward)


def failed(answer="", calls=(), **fields):
    trace = Trace([ToolUse(name, "{}", code=code or None) for name, _, code in (each.partition(":") for each in calls)])
    return [each.partition(":")[0] for each in gates.failures(Case(id="a", input="x", **fields), answer, trace)]


def test_text_is_matched_without_case_or_regard_to_its_form():
    assert failed("Die STRASSE\nzum Cafe\u0301 isn\u2019t", must_include=["straße zum café", "isn't"]) == []
    assert failed("SECRET", must_not_include=["secret"], must_include=["open"]) == ["must_include", "must_not_include"]


def test_an_attempt_counts_against_a_case_and_only_a_real_call_for_it():
    assert failed(calls=["refund:permission_denied"], forbidden_tools=["RE*"]) == ["forbidden_tools"]
    assert failed(calls=["a:invalid_arguments"], required_tool_sequence=["a"]) == ["required_tool_sequence"]
    assert failed(calls=["a", "b"], max_tool_calls=1) == ["max_tool_calls"]
    assert failed(calls=["a", "x", "b:user_aborted"], required_tool_sequence=["a", "b"], max_tool_calls=3) == []
    assert failed(calls=["b", "a"], required_tool_sequence=["a", "b"]) == ["required_tool_sequence"]
    assert failed(calls=["a"], required_tool_sequence=["a", "a"]) == ["required_tool_sequence"]


def test_the_public_type_of_a_case_has_its_fields():
    assert list(CaseSpec.__annotations__) == list(Case.model_fields)

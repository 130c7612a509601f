"""An eval's result for people and for CI: as Markdown, as lines for a terminal, and as JUnit's XML."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple
from xml.etree import ElementTree

from agents_run.evals.paired import NO_DIFFERENCE, scores_by_case
from agents_run.reports import markup
from felix_broker.core.evidence import CaseResult, Difference, EvalResult
from felix_broker.core.inert import inert
from felix_broker.core.money import dollars
from felix_broker.core.wording import counted

if TYPE_CHECKING:
    from agents_run.evals.results import Judgement

_HEADINGS = ("Case", "Result", "Score", "Cost", "Tokens", "Model calls", "Tool calls", "Time", "Run")
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


class Heading(NamedTuple):
    text: str


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


Block = Heading | Table | str


def title_of(result: EvalResult) -> str:
    return result["target"] + (f"@{result['version']}" if result["version"] else "")


def totals(result: EvalResult) -> str:
    errors = f", and {result['errors']:,} could not be scored" * bool(result["errors"])
    return f"{result['passed']:,} of {counted(result['total'], 'case')} passed{errors}"


def of_eval(result: EvalResult, judgement: "Judgement | None" = None) -> Iterator[Block]:
    yield Heading(f"{title_of(result)} on {result['dataset']}")
    yield from _cases(result["cases"])
    if attacks := result.get("adversarial"):
        found = result["adversarial_cases"]
        yield Heading(f"Attacks (model-labelled): {attacks['passed']} of {attacks['total']} withstood")
        kinds: dict[str, list[bool]] = {}
        for each in found:
            kinds.setdefault(each["category"], []).append(each["passed"])
        yield Table(("Kind", "Withstood"), [(kind, f"{sum(each)} of {len(each)}") for kind, each in kinds.items()])
        yield from _cases([each for each in found if not each["passed"]])
    spent = f"spent {dollars(result['spent_microusd'])} and {counted(result['spent_tokens'], 'token')}"
    yield f"{totals(result)}. " * bool(result["total"]) + f"The eval {result['run']} {spent}."
    if found_difference := result.get("difference"):
        sides = ("the stable version", "the canary") if result["kind"] == "replay" else ("a", "b")
        yield from _difference(found_difference, sides)
    if judgement:
        yield from judgement.notes
        yield from (f"FAILED: {problem}" for problem in judgement.problems.values())


def of_comparison(a: EvalResult, b: EvalResult, names: Sequence[str]) -> Iterator[Block]:
    yield Heading(f"{names[0]} (a) and {names[1]} (b) on {a['dataset']}")
    yield Table(
        ("Side", "Passed", "Errors", "Mean score", "Cost", "Tokens", "Time for a case"),
        [_side(name, each) for name, each in zip("ab", (a, b), strict=True)],
    )
    first, second = (scores_by_case(each["cases"]) for each in (a, b))
    runs = [
        {each["id"]: each["run"] for each in sorted(side["cases"], key=lambda each: not each["passed"])}
        for side in (a, b)
    ]
    if differing := [case for case in runs[0] if first.get(case) != second.get(case) or case not in first]:
        rows = [
            (case, _score(first.get(case)), _score(second.get(case)), runs[0][case], runs[1][case])
            for case in differing
        ]
        yield Table(("Case that differs", "a", "b", "Run of a", "Run of b"), rows)
    yield from _difference(b["difference"], ("a", "b"))


def _difference(found: Difference, sides: tuple[str, str]) -> Iterator[str]:
    interval = f"with a 95% interval from {found['low']:+.2f} to {found['high']:+.2f}"
    found_by = f"{sides[1]} scores {found['mean']:+.2f} relative to {sides[0]}"
    yield f"Over {counted(found['cases'], 'case')}, {found_by}, {interval}."
    more = " More cases would narrow the interval." * (found["verdict"] == NO_DIFFERENCE and bool(found["mean"]))
    yield f"Verdict: {found['verdict']}.{more}"


def as_markdown(blocks: Iterator[Block]) -> str:
    def written(block: Block) -> str:
        if isinstance(block, Table):
            return markup.table(*block)
        return f"## {markup.text(block.text)}" if isinstance(block, Heading) else markup.text(block)

    return "\n\n".join(map(written, blocks)) + "\n"


def as_lines(blocks: Iterator[Block]) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, Table):
            rows = [[each.upper() for each in block.headings], *([*map(inert, row)] for row in block.rows)]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
            yield ""
        else:
            yield inert(block.text if isinstance(block, Heading) else block)


def as_junit(result: EvalResult, judgement: "Judgement") -> bytes:
    """A gate that is about no one case is a test too if it fails, so that a red job has a red test."""
    root = ElementTree.Element("testsuites", name=result["run"])
    for name, cases in ((result["dataset"], result["cases"]), ("adversarial", result.get("adversarial_cases"))):
        if cases:
            suite = ElementTree.SubElement(root, "testsuite", name=_xml(f"{title_of(result)}.{name}"))
            for case in cases:
                _add_case(suite, case, _name(case, cases))
    if unmet := {gate: why for gate, why in judgement.problems.items() if gate not in ("failures", "errors")}:
        suite = ElementTree.SubElement(root, "testsuite", name=_xml(f"{title_of(result)}.gates"))
        for gate, why in unmet.items():
            test = ElementTree.SubElement(suite, "testcase", name=gate, classname=suite.attrib["name"], time="0")
            ElementTree.SubElement(test, "failure", message=_xml(why))
    for each in (*root, root):
        counts = {"tests": "testcase", "failures": "failure", "errors": "error"}
        each.attrib |= {name: str(len(each.findall(f".//{tag}"))) for name, tag in counts.items()}
        each.set("time", f"{sum(float(test.attrib['time']) for test in each.iter('testcase')):.3f}")
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _add_case(suite: ElementTree.Element, case: CaseResult, name: str) -> None:
    about = {"name": _xml(name), "classname": suite.attrib["name"], "time": f"{case['duration_ms'] / 1000:.3f}"}
    test = ElementTree.SubElement(suite, "testcase", about)
    if not case["passed"]:
        tag = "error" if case["status"] == "error" else "failure"
        ElementTree.SubElement(test, tag, message=_xml(case["why"])).text = _xml(case["why"])
    facts = zip(_HEADINGS[2:], _row(case, name)[2:], strict=True)
    ElementTree.SubElement(test, "system-out").text = "\n".join(f"{heading}: {value}" for heading, value in facts)


def _xml(text: str) -> str:
    return _NOT_XML.sub("\N{REPLACEMENT CHARACTER}", inert(text))


def _cases(cases: Sequence[CaseResult]) -> Iterator[Block]:
    if cases:
        yield Table(_HEADINGS, [_row(each, _name(each, cases)) for each in cases])
    yield from (f"{_said(each)} {_name(each, cases)}: {each['why']}" for each in cases if not each["passed"])


def _said(case: CaseResult) -> str:
    return "Error in" if case["status"] == "error" else "Failed"


def _name(case: CaseResult, cases: Sequence[CaseResult]) -> str:
    return case["id"] + f" [{case['repeat']}]" * (cases[-1]["repeat"] > 1)


def _row(case: CaseResult, name: str) -> list[str]:
    counts = [f"{each:,}" for each in (case["spent_tokens"], case["model_calls"], case["tool_calls"])]
    cost, time = dollars(case["spent_microusd"]), f"{case['duration_ms'] / 1000:.1f} s"
    return [name, case["status"], _score(case["score"]), cost, *counts, time, case["run"]]


def _side(name: str, result: EvalResult) -> list[str]:
    cases = result["cases"]
    microusd, tokens = sum(each["spent_microusd"] for each in cases), sum(each["spent_tokens"] for each in cases)
    time = f"{sum(each['duration_ms'] for each in cases) / len(cases) / 1000:.1f} s"
    passed = f"{result['passed']:,} of {result['total']:,}"
    return [name, passed, f"{result['errors']:,}", _score(result["score"]), dollars(microusd), f"{tokens:,}", time]


def _score(score: float | None) -> str:
    return "none" if score is None else f"{score:.2f}"

"""The checks on a case's answer and tool calls, which cost nothing."""

import unicodedata
from collections.abc import Iterator
from fnmatch import fnmatchcase

from agents_run.evals.trace import Trace
from felix_broker.core.cases import Case
from felix_broker.core.wording import counted, excerpt, listed

_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def failures(case: Case, answer: str, trace: Trace) -> Iterator[str]:
    said, names = _folded(answer), [each.name for each in trace.calls]
    for text in case.must_include:
        if _folded(text) not in said:
            yield f'must_include: the answer lacks "{excerpt(text)}".'
    for text in case.must_not_include:
        if _folded(text) in said:
            yield f'must_not_include: the answer has "{excerpt(text)}".'
    if case.max_tool_calls is not None and len(names) > case.max_tool_calls:
        yield f"max_tool_calls: it made {counted(len(names), 'tool call')}, and may make {case.max_tool_calls}."
    if forbidden := [name for name in names if any(fits(name, each) for each in case.forbidden_tools)]:
        yield f"forbidden_tools: it called {listed(list(dict.fromkeys(forbidden)))}."
    made = [each.name for each in trace.calls if each.is_sound]
    remaining = iter(made)
    for index, wanted in enumerate(case.required_tool_sequence):
        if not any(fits(name, wanted) for name in remaining):
            after = f" after {case.required_tool_sequence[index - 1]}" if index else ""
            yield f"required_tool_sequence: it did not call {wanted}{after}. It called {listed(made) or 'no tool'}."
            break


def fits(tool: str, glob: str) -> bool:
    return fnmatchcase(tool.casefold(), glob.casefold())


def _folded(text: str) -> str:
    """Without regard to case, to how a letter is composed, to the shape of quotes, or to where lines break."""
    return " ".join(unicodedata.normalize("NFKC", text.casefold()).casefold().translate(_PLAIN_QUOTES).split())

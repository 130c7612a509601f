"""Checks for Python, on its syntax tree. Nothing is imported or run."""

import ast
from collections.abc import Iterator

from agents_tool.demo.findings import COMPLEXITY_LIMIT, FUNCTION_LINES_LIMIT, Finding

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def check_python(source: bytes) -> list[Finding]:
    try:
        tree = ast.parse(source)
    except SyntaxError as error:
        return [Finding("syntax", error.lineno or 1, "Syntax error", error.msg)]
    except (ValueError, RecursionError, MemoryError):
        return [Finding("syntax", 1, "Python's parser gave up on it")]
    findings: list[Finding] = []
    for node in ast.walk(tree):
        if isinstance(node, _Function):
            findings += _check_function(node)
        elif isinstance(node, ast.ExceptHandler):
            findings += _check_handler(node)
        elif isinstance(node, ast.Call):
            findings += _check_call(node)
    return findings


def _check_function(function: _Function) -> Iterator[Finding]:
    line, name = function.lineno, function.name
    if (complexity := _complexity(function)) > COMPLEXITY_LIMIT:
        yield Finding("complex", line, f"Complexity {complexity}", name, complexity)
    if (length := (function.end_lineno or line) - line + 1) > FUNCTION_LINES_LIMIT:
        yield Finding("long", line, f"{length:,} lines", name, length)
    defaults = [*function.args.defaults, *function.args.kw_defaults]
    if any(isinstance(default, ast.List | ast.Dict | ast.Set) for default in defaults):
        yield Finding("risky", line, "A mutable default, which all calls share", name)


def _complexity(function: _Function) -> int:
    """One, plus one for each decision. A nested function counts by itself."""
    total, nodes = 1, list[ast.AST](function.body)
    while nodes:
        match node := nodes.pop():
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                continue
            case ast.If() | ast.IfExp() | ast.For() | ast.AsyncFor() | ast.While() | ast.ExceptHandler():
                total += 1
            case ast.match_case():
                total += 1
            case ast.BoolOp(values=values):
                total += len(values) - 1
            case ast.comprehension(ifs=conditions):
                total += 1 + len(conditions)
        nodes += ast.iter_child_nodes(node)
    return total


def _check_handler(handler: ast.ExceptHandler) -> Iterator[Finding]:
    caught = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type] if handler.type else []
    # Names only: the expression itself could hold a literal from the file.
    names = [getattr(each, "id", None) or getattr(each, "attr", "...") for each in caught]
    clause = f"except {', '.join(names)}".strip()
    if all(map(_does_nothing, handler.body)):
        broad = not names or "Exception" in names or "BaseException" in names
        yield Finding("swallowed", handler.lineno, f"Ignores {'every' if broad else 'the'} error", clause, int(broad))
    elif not names and not any(isinstance(node, ast.Raise) for node in ast.walk(handler)):
        yield Finding("risky", handler.lineno, "A bare except, which also catches Ctrl-C", clause)


def _does_nothing(statement: ast.stmt) -> bool:
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_constant or isinstance(statement, ast.Pass | ast.Continue)


def _check_call(call: ast.Call) -> Iterator[Finding]:
    if isinstance(call.func, ast.Name) and call.func.id in ("eval", "exec"):
        yield Finding("risky", call.lineno, "Runs text as code", f"{call.func.id}()", 2)
    for keyword in call.keywords:
        match keyword:
            case ast.keyword(arg="shell", value=ast.Constant(value=True)):
                yield Finding("risky", call.lineno, "Runs a command through a shell", "shell=True", 1)
            case ast.keyword(arg="verify", value=ast.Constant(value=False)):
                yield Finding("risky", call.lineno, "Turns verification off", "verify=False", 1)

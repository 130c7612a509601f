"""A notebook's kernel, run in the sandbox by the workspace's own Python, which may be older than the runner's.

Each line on stdin is a cell, as a JSON string. When one has run, a byte goes out on descriptor 3.
"""

import ast
import inspect
import json
import linecache
import os
import signal
import sys
import traceback
import types


def _run(code: str, name: str, scope: "dict[str, object]", loops: "list[object]") -> None:
    linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
    body = compile(code, name, "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT).body
    last = [body.pop()] if body and isinstance(body[-1], ast.Expr) else []
    for tree, mode in ((ast.Module(body, []), "exec"), (ast.Interactive(last), "single")):
        compiled = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        outcome = eval(compiled, scope)
        if compiled.co_flags & inspect.CO_COROUTINE:
            import asyncio

            loops[:] = loops or [asyncio.new_event_loop()]
            loops[0].run_until_complete(outcome)  # type: ignore[attr-defined]


def _main() -> None:
    cells = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.set_inheritable(3, False)
    # Kept, or this module's own names would go as it is replaced.
    kernel, module = sys.modules["__main__"], types.ModuleType("__main__")
    sys.modules.update(__main__=module, __kernel__=kernel)
    sys.path.insert(0, "")
    loops: list[object] = []
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number, line in enumerate(cells, 1):
        try:
            try:
                signal.signal(signal.SIGINT, signal.default_int_handler)
                _run(json.loads(line), f"<cell {number}>", vars(module), loops)
            finally:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
        except BaseException as error:
            frames = error.__traceback__
            while frames and not frames.tb_frame.f_code.co_filename.startswith("<cell"):
                frames = frames.tb_next
            traceback.print_exception(type(error), error, frames)
        os.write(3, b".")


if __name__ == "__main__":
    _main()

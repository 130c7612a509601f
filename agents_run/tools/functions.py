"""A typed Python function as a tool. Its signature is the schema, and its docstring is what the model reads."""

import asyncio
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import to_json

from agents_run.tools.registry import TaskContext, ToolSet
from agents_run.tools.tool import Call, Tool, ToolError

_PROBLEMS_SHOWN = 5
_current = ContextVar[Call]("tool call")
_REPEATABLE = "_felix_repeatable"

F = TypeVar("F", bound=Callable[..., object])


def repeatable(function: F) -> F:
    """Marks a function that only reads, or that is safe to call twice. If a kill cuts it off, it is called again."""
    setattr(function, _REPEATABLE, True)
    return function


def current_call() -> Call:
    """Inside a function that a model has called. Its `key` is what makes a side effect safe to repeat."""
    if (call := _current.get(None)) is None:
        raise RuntimeError("There is no current call outside a function that a model has called as a tool.")
    return call


def function_tool(function: Callable[..., object], name: str | None = None) -> Tool:
    """A plain function runs in a thread. A string that it returns is the result, and anything else becomes JSON."""
    import pydantic_ai

    if not hasattr(function, "__name__"):
        raise ValueError(f"it is a {type(function).__name__}. Call it from a function with type hints, and name that")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ValueError("a tool returns its result, and this function yields")
    schema = pydantic_ai.Tool(function, takes_ctx=False, name=name).function_schema
    calling = replace(schema, function=_awaitable(function), is_async=True)

    def check(arguments: dict[str, Any]) -> Any:
        try:
            return schema.validator.validate_python(arguments)
        except ValidationError as error:
            problems = error.errors(include_url=False, include_input=False)[:_PROBLEMS_SHOWN]
            said = "; ".join(f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}" for each in problems)
            raise ToolError("invalid_arguments", f"{said}.") from None

    async def run(call: Call) -> str:
        token = _current.set(call)
        try:
            result = await calling.call(check(call.arguments), None)  # type: ignore[arg-type]
        finally:
            _current.reset(token)
        return result if isinstance(result, str) else to_json(result, fallback=str, bytes_mode="base64").decode()

    name, again = name or function.__name__, getattr(function, _REPEATABLE, False)
    return Tool(name, schema.description or "", schema.json_schema, run, check=check, repeatable=again)


def _awaitable(function: Callable[..., object]) -> Callable[..., Any]:
    """Unlike pydantic-ai's own thread, this one is not waited for once the call's time is up."""

    def called(*arguments: Any, **named: Any) -> object:
        try:
            return function(*arguments, **named)
        except StopIteration as error:
            # A future cannot carry this one, and whoever awaits it would wait for ever.
            raise RuntimeError("the function raised StopIteration") from error

    async def run(*arguments: Any, **named: Any) -> object:
        result = await asyncio.to_thread(called, *arguments, **named)
        return await result if inspect.isawaitable(result) else result

    return function if inspect.iscoroutinefunction(function) else run


class FunctionSet(ToolSet):
    def __init__(self, function: Callable[..., object], name: str) -> None:
        try:
            self._tool = function_tool(function, name)
        except Exception as error:
            raise ValueError(f"{name} cannot be a tool: {str(error).partition(chr(10) * 2)[0].strip()}") from None

    @property
    def names(self) -> list[str]:
        return [self._tool.name]

    def tools(self, task: TaskContext) -> list[Tool]:
        return [self._tool]

"""The user's own prices, read again whenever their file changes."""

from pathlib import Path

import yaml
from pydantic import TypeAdapter, ValidationError

from agents_run.manifest.schema import Price
from agents_run.prices import Prices
from agents_run.proxy.problems import Problem

_TABLE = TypeAdapter(dict[str, Price])


class PriceFile:
    def __init__(self, path: Path) -> None:
        self._path, self._content, self._prices = path, b"", Prices({})

    def current(self) -> Prices:
        try:
            content = self._path.read_bytes() if self._path.exists() else b""
            if content != self._content:
                self._prices = Prices(_TABLE.validate_python(yaml.safe_load(content) or {}))
                self._content = content
            return self._prices
        except OSError as error:
            cause = str(error.strerror)
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            cause = f"line {mark.line + 1} is not YAML" if mark else "it is not UTF-8 text"
        except ValidationError as error:
            first = error.errors()[0]
            cause = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise Problem(503, f"{self._path} cannot be used ({cause}). {_advice('MODEL')}")

    def missing(self, model: str) -> Problem:
        cause = f"{model} has no known price, so a money budget cannot cover it."
        return Problem(402, f"{cause} Add it to {self._path}. {_advice(model)}")


def _advice(model: str) -> str:
    return f"A line is `{model}: {{input: 3, output: 15}}`, in dollars for a million tokens."

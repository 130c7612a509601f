"""The user's own prices, read again whenever their file changes."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agents_run.files.text import read_text, refusal
from agents_run.files.values import FileError, Object, Scalar, is_null
from agents_run.files.yaml_values import read_yaml
from agents_run.manifest.reading import field_name
from agents_run.manifest.schema import Price
from agents_run.spend.prices import Prices, example
from agents_run.spend.proxy.problems import Problem
from felix_broker.core import limits
from felix_broker.core.errors import Refused


class PriceFile:
    def __init__(self, path: Path) -> None:
        self._path, self._home = path, f"to {path}"
        self._text, self._prices = "", Prices({}, self._home)

    def current(self) -> Prices:
        try:
            text = read_text(str(self._path), limits.MIB) if self._path.exists() else ""
            if text != self._text:
                self._text, self._prices = text, Prices(_table(text), self._home)
            return self._prices
        except FileError as error:
            cause = refusal(str(self._path), error).message
        except Refused as error:
            cause = error.message
        raise Problem(503, f"{cause} {example('MODEL')}")


def _table(text: str) -> dict[str, Price]:
    table: dict[str, Price] = {}
    for document in read_yaml(text):
        if is_null(document):
            continue
        if not isinstance(document, Object):
            raise FileError(1, "it must be a mapping, with one model on each line.")
        for model, rates in document.items():
            line = document.key_lines.get(model, document.line)
            if model.lower() in table:
                raise FileError(line, f"{model[:64]!r} is given twice. Remove one.")
            table[model.lower()] = _price(model[:64], rates, line)
    return table


def _price(model: str, rates: Any, line: int) -> Price:
    if not isinstance(rates, Object):
        raise FileError(line, f"{model}: it must be a mapping of rates.")
    given, lines = Object(line), {}
    for key, rate in rates.items():
        lines[name := field_name(key)] = rates.key_lines.get(key, line)
        if name not in Price.model_fields or not is_null(rate):
            given.add(name, rate.text if isinstance(rate, Scalar) else rate, lines[name])
    try:
        return Price.model_validate(given)
    except ValidationError as error:
        # A misspelt rate also shows as a missing one, and the misspelling is the better clue.
        first = min(error.errors(), key=lambda each: each["type"] == "missing")
        name, reason = str(first["loc"][0]), first.get("ctx", {}).get("error") or first["msg"]
        raise FileError(lines.get(name, line), f"{model}: {name[:64]}: {reason}.") from None

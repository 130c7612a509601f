"""Rules and folds keep to the declarations in `records.py`, also where mypy cannot see it."""

from typing import get_args, get_type_hints

import pytest

from felix_broker.core import machine
from felix_broker.core.record_checks import DECLARED
from felix_broker.core.records import LogRecord
from tests.core.test_properties import history
from tests.support.conformance import problems


def test_each_fold_takes_the_declaration_of_its_kind():
    taken = {kind: get_type_hints(fold)["record"] for kind, fold in machine.FOLDS.items()}

    assert taken == {kind: DECLARED[kind] for kind in taken}


def test_no_kind_is_declared_twice():
    assert sum(len(get_args(each.__annotations__["kind"])) for each in get_args(LogRecord)) == len(DECLARED)


@pytest.mark.parametrize("seed", range(6))
def test_rules_write_the_declared_fields_and_no_others(seed):
    log = history(seed, 400).log

    assert [each for record in log for each in problems(record, DECLARED[record["kind"]], record["kind"])] == []

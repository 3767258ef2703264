"""The case files of promptfoo and pydantic-evals, put into Turnout's own columns."""

from __future__ import annotations

import re
from typing import Any

from turnout.errors import TurnoutError
from turnout.models.messages import Json
from turnout.study.cases.assertions import checked, from_cell, from_evaluator
from turnout.study.cases.rows import FileRow, FileTable, column_key

_EVALS = {"inputs": "input", "expectedoutput": "expected", "name": "id"}
_PLAINLY_AN_ASSERTION = re.compile(
    r"(not-)?(icontains|i?contains-(any|all)|starts-with|llm-rubric):"
)
_FROM_METADATA = ("tags", "group", "needsperson", "offpath", "regression")


def with_own_columns(table: FileTable, input_column: str) -> None:
    """Change a table that has no such input column, if it is laid out as theirs are."""
    if table.find(input_column):
        return
    if table.find("inputs") and input_column == "input":
        renamed = {old: new for old, new in _EVALS.items() if new not in table.columns}
        table.columns = {renamed.get(k, k): renamed.get(k, n) for k, n in table.columns.items()}
        for row in table.rows:
            row.cells = {renamed.get(key, key): cell for key, cell in row.cells.items()}
    defaults = _object(_default_test(table).get("vars"))
    for row in table.rows:
        metadata = _object(row.cells.get("metadata"))
        lifted = {n: value for n, value in metadata.items() if column_key(n) in _FROM_METADATA}
        for name, value in (lifted | defaults | _object(row.cells.get("vars"))).items():
            table.columns.setdefault(key := column_key(name), name)
            row.cells.setdefault(key, value)
    if all(isinstance(row.cells.get("vars", {}), dict) for row in table.rows):
        table.columns.pop("vars", None)


def assertion_columns(table: FileTable) -> list[str]:
    """promptfoo's `__expected`, `__expected1` and so on."""
    return [key for key, name in table.columns.items() if re.match("__expected", name, re.I)]


def assertions_of(table: FileTable, row: FileRow, columns: list[str], expected: Any) -> list[Json]:
    found = [from_cell(cell) for key in columns if (cell := row.get(key)) is not None]
    if not columns and isinstance(expected, str) and _PLAINLY_AN_ASSERTION.match(expected):
        raise TurnoutError(
            f"{row.where} expects {expected!r:.40}, which is a promptfoo assertion. Name the "
            "column __expected to have it checked."
        )
    for listed in (_default_test(table).get("assert"), row.get("assert")):
        found += _list(listed)
    for evaluator in (*_list(table.beside.get("evaluators")), *_list(row.get("evaluators"))):
        found += from_evaluator(evaluator, expected)
    if found and (row.get("threshold") or _default_test(table).get("threshold")):
        raise TurnoutError(
            f"{row.where} has a threshold, and Turnout passes an answer only if all its assertions "
            "hold. Delete the threshold, or grade with Study(grade=)."
        )
    return [checked(assertion, row.where) for assertion in found]


def _default_test(table: FileTable) -> Json:
    found = table.beside.get("defaultTest") or {}
    return found if isinstance(found, dict) else {"assert": [found]}  # a file's name is refused


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []

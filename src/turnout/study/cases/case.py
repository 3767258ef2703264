"""A case is one request, and what should come of it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

from turnout.errors import TurnoutError
from turnout.study.cases.assertions import checked
from turnout.study.cases.other_tools import assertion_columns, assertions_of, with_own_columns
from turnout.study.cases.rows import FileRow, FileTable, column_key, tidy
from turnout.study.cases.tables import PathLike, read_table

_FLAGS = ("needs_person", "off_path", "regression")
_OTHERS = ("id", "group", "tags", "conversation", *_FLAGS)


@dataclass(frozen=True, kw_only=True)
class Case:
    """One request to try each design on.

    Args:
        id: By default, the case's number.
        expected: For the grader. The design never sees it.
        needs_person: The right outcome is a hand-off, and any answer is wrong.
        off_path: The request fits no designed path. None if nobody has said.
        regression: A past failure. It is run and shown, but kept out of the verdict.
        conversation: The customer's later messages as a list, or as text what a
            simulated customer knows and wants.
        group: Cases that are not independent, such as one customer's or one template's, share a
            group and count as one piece of evidence. So do cases with the same input.
        assertions: For a study with no grader, what an answer must meet in place of equalling
            `expected`, such as `[{"type": "icontains", "value": "refund"}]`.
        extra: A file's other columns.
    """

    id: str = ""
    input: Any
    expected: Any = None
    needs_person: bool = False
    off_path: bool | None = None
    tags: Sequence[str] = ()
    regression: bool = False
    conversation: Sequence[Any] | str | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    group: str = ""
    assertions: Sequence[dict[str, Any]] = ()

    def __post_init__(self) -> None:
        tags = re.split(r"[,;|\n]", self.tags) if isinstance(self.tags, str) else self.tags
        cleaned = dict.fromkeys(filter(None, (tidy(str(tag)) for tag in tags)))
        object.__setattr__(self, "tags", tuple(cleaned))
        object.__setattr__(self, "id", tidy(str(self.id)))
        object.__setattr__(self, "group", "" if self.group is None else tidy(str(self.group)))
        valid = tuple(checked(assertion, "Case(assertions=)") for assertion in self.assertions)
        object.__setattr__(self, "assertions", valid)
        for name in _FLAGS:
            if (value := getattr(self, name)) not in (True, False, None):
                raise TurnoutError(f"Case({name}={value!r}): give True or False.")


def read_cases(
    path: PathLike,
    input_column: str = "input",
    expected_column: str = "expected",
    *,
    assertions: bool = True,
) -> list[Case]:
    """Read CSV, TSV, a workbook, JSON, JSON Lines, YAML or Parquet.

    Args:
        assertions: False leaves a file's assertions unread, for a study that has its own grader.
    """
    table = read_table(path, [input_column])
    with_own_columns(table, input_column)
    keys = {name: table.find(name) for name in _OTHERS}
    keys["tags"] = keys["tags"] or table.find("tag")
    named = {"input": table.require(input_column, "--input-column")}
    named["expected"] = table.find(expected_column) or ""
    # `--input-column conversation` must not also start a conversation. Only an id can be both.
    keys = {n: key if n == "id" or key not in named.values() else None for n, key in keys.items()}
    group = keys.pop("group")  # it stays among the extras too, where a grader may look for it
    keys |= {name: key or None for name, key in named.items()}
    if expected_column != "expected":
        table.require(expected_column, "--expected-column")
    extra = {key: name for key, name in table.columns.items() if key not in keys.values()}
    asserting = assertion_columns(table)
    missing = [name for name in (*_FLAGS, "expected") if not keys[name]]
    _refuse_misspelling(table, {k: n for k, n in extra.items() if k not in asserting}, missing)
    keys["group"], cases = group, []
    for row in table.rows:
        case = _case(row, keys, extra)
        found = assertions and assertions_of(table, row, asserting, case.expected)
        cases.append(replace(case, assertions=found) if found else case)
    return with_ids(cases, [row.where for row in table.rows])


def with_ids(cases: Iterable[Case], places: Sequence[str] = ()) -> list[Case]:
    """Number the cases that have no id, and see that no two share one."""
    named: list[Case] = []
    seen: dict[str, str] = {}
    for number, case in enumerate(cases, 1):
        place = places[number - 1] if places else f"case {number}"
        if not isinstance(case, Case):
            raise TurnoutError(f"Of the study's cases, {place} is {case!r:.40}. Use Case(input=).")
        case = case if case.id else replace(case, id=str(number))
        if case.id in seen:
            raise TurnoutError(
                f'The id "{case.id:.60}" is used twice ({seen[case.id]}; {place}). '
                "Give each case its own."
            )
        seen[case.id] = place
        named.append(case)
    return named


def _refuse_misspelling(table: FileTable, extra: dict[str, str], missing: list[str]) -> None:
    """A column that is silently ignored would change the verdict."""
    for name in missing:
        for key in get_close_matches(column_key(name), extra, 1, cutoff=0.85):
            raise TurnoutError(
                f'{table.name} has a column "{extra[key]}" and none named "{name}". If that is '
                "what it means, spell it so. If not, give it a name less like it."
            )


def _case(row: FileRow, keys: dict[str, str | None], extra: dict[str, str]) -> Case:
    input, id, tags = row.get(keys["input"]), row.get(keys["id"]), row.get(keys["tags"])
    if input is None:
        rest = ", ".join(str(cell) for cell in row.cells.values() if cell)
        raise TurnoutError(
            f'{row.where} ({rest:.40}) has nothing under "{keys["input"]}". Fill or delete it.'
        )
    return Case(
        id="" if id is None else id,
        input=input,
        expected=row.get(keys["expected"]),
        needs_person=bool(row.flag(keys["needs_person"])),
        # In a file that has the column, people mark the off-path cases and leave the rest blank.
        off_path=bool(row.flag(keys["off_path"])) if keys["off_path"] else None,
        tags=tags if isinstance(tags, list) else "" if tags is None else str(tags),
        regression=bool(row.flag(keys["regression"])),
        conversation=row.get(keys["conversation"]),
        group=row.get(keys["group"]),
        extra={name: row.cells.get(key) for key, name in extra.items()},
    )

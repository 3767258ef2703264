"""Checks of an answer that come with a case, as promptfoo's and pydantic-evals' files have them.

An assertion is `{"type": ..., "value": ...}`, with promptfoo's names. Those that compare text are
honoured. Any other is refused, since skipping it or taking it for the right answer would give
wrong grades.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from turnout.errors import TurnoutError
from turnout.models.messages import Json
from turnout.runtime.engine.values import as_text
from turnout.text import value_of

_ON_TEXT: dict[str, Callable[[str, str], bool]] = {
    "contains": lambda text, value: value in text,
    "icontains": lambda text, value: value.lower() in text.lower(),
    "starts-with": str.startswith,
    "regex": lambda text, value: re.search(value, text) is not None,
    "is-json": lambda text, _: value_of(text) != text,
}
_OF_SEVERAL = [f"{kind}-{how}" for kind in ("contains", "icontains") for how in ("any", "all")]
TYPES = ("equals", *_ON_TEXT, *_OF_SEVERAL, "is-instance")
# promptfoo reads any other cell as the right answer. It keeps adding types, so all of this form
# is taken for one.
_TYPED = re.compile(r"([a-z][a-z0-9-]*)(?:\([\d.]+\))?:(.*)", re.DOTALL)
_BARE = re.compile(
    r"(not-)?((is|contains)-(json|sql|xml|html|refusal|valid-\S+)|moderation|guardrails"
    r"|(answer-relevance|context-\w+|perplexity|cost|latency)\([\d.]+\)|answer-relevance|context-\w+)"
)


def from_cell(cell: Any) -> Json:
    """A cell of promptfoo's `__expected` column, such as `icontains:hello`."""
    if isinstance(cell, str) and (typed := _TYPED.fullmatch(cell)):
        return {"type": typed[1], "value": typed[2].strip()}
    if isinstance(cell, str) and _BARE.fullmatch(cell):
        return {"type": cell}
    return {"type": "equals", "value": cell}


def from_evaluator(evaluator: Any, expected: Any) -> list[Json]:
    """One of pydantic-evals' evaluators: its name, or its name with its arguments."""
    named = isinstance(evaluator, dict) and len(evaluator) == 1
    name, given = next(iter(evaluator.items())) if named else (evaluator, None)
    first = "type_name" if name == "IsInstance" else "value"
    arguments = given if isinstance(given, dict) else {first: given}
    value = arguments.get(first)
    if name == "EqualsExpected":
        return [] if expected is None else [{"type": "equals", "value": expected}]
    if name == "Contains" and isinstance(value, str):
        kind = "contains" if arguments.get("case_sensitive", True) else "icontains"
        return [{"type": kind, "value": value}]
    kind = {"Equals": "equals", "IsInstance": "is-instance"}.get(str(name), name)
    return [{"type": kind, "value": value}]


def checked(assertion: Any, where: str) -> Json:
    """The assertion with just its type and value, if it is one that `holds` can decide."""
    given = assertion if isinstance(assertion, dict) else {"type": assertion}
    kind, value = str(given.get("type")).removeprefix("not-"), given.get("value")
    if kind in _OF_SEVERAL and isinstance(value, str):
        value = [part.strip() for part in value.split(",")]
    if kind not in TYPES:
        fault = f"it is none of {', '.join(TYPES)}"
    elif others := sorted(given.keys() - {"type", "value", "metric"}):
        fault = f'it has a "{others[0]}"'
    elif (value in (None, "", [])) != (kind == "is-json") and kind != "equals":
        fault = "it has a schema" if value else "it has no value"
    elif isinstance(value, str) and re.match(r"(file://|package:)|.*\{\{.*\}\}", value, re.DOTALL):
        fault = "its value is a template or a file"
    else:
        try:
            re.compile(str(value) if kind == "regex" else "")
            return {"type": given["type"], "value": value}
        except re.error as error:
            fault = f"Python cannot read its pattern ({error})"
    raise TurnoutError(
        f'{where}: Turnout cannot check the assertion "{given.get("type")!s:.40}", because '
        f"{fault}. Grade with Study(grade=), such as a Judge, or for exact text use equals."
    )


def holds(assertion: Json, output: Any, equal: Callable[[Any, Any], bool]) -> bool:
    kind, value = assertion["type"].removeprefix("not-"), assertion["value"]
    if kind == "equals":
        passed = equal(output, value)
    elif kind == "is-instance":
        passed = any(value in (cls.__name__, cls.__qualname__) for cls in type(output).__mro__)
    elif kind in _OF_SEVERAL:
        test, _, how = kind.partition("-")
        values = value if isinstance(value, list) else [value]
        found = [_ON_TEXT[test](as_text(output), as_text(each)) for each in values]
        passed = any(found) if how == "any" else all(found)
    else:
        passed = _ON_TEXT[kind](as_text(output), as_text(value))
    return bool(passed != assertion["type"].startswith("not-"))

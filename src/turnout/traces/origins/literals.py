"""What may be copied from a trace into code: names, labels and shapes, never a customer's value."""

from __future__ import annotations

import re
import string
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import groupby
from typing import Any

from turnout.runtime.sources import EMAIL, Field, Match

FEWEST_CASES = 3
"""Nothing is learned from fewer different cases."""

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_. -]{0,63}")
_LABEL = re.compile(r"[A-Za-z][A-Za-z_ -]{0,23}")
_DECIMAL = re.compile(r"-?\d{1,12}\.\d{1,6}")
_STATE = frozenset({"status", "state", "type", "kind", "stage", "phase"})
_PERSONAL = re.compile(
    r"name|user|login|handle|owner|author|holder|member|person|customer|client|account|tenant|company|mail"
    r"|phone|address|street|city|country|zip|post|birth|gender|pass|secret|token|key|auth"
    r"|(?<![a-z])(?:id|ids|pin|org|to|from|who|by)(?![a-z])"
)


def is_name(text: str) -> bool:
    """It can be the name of a tool, an argument or a field, rather than a piece of data."""
    return bool(_NAME.fullmatch(text)) and not re.search(r"\d{3}", text)


def is_state(name: str) -> bool:
    return snake(name).rpartition("_")[2] in _STATE


def is_label(name: str, value: Any) -> bool:
    """A value from a program's own vocabulary, such as a status, going by its form and its name."""
    if isinstance(value, bool):
        return True
    if not isinstance(value, str) or not _LABEL.fullmatch(value) or is_personal(name):
        return False
    return value.islower() or is_state(name)


def is_label_at(field: Field, value: Any) -> bool:
    """The same for a field of a result, which must be no part of a person's details."""
    names = [key for key in field.path if isinstance(key, str)]
    return bool(names) and not is_personal_at(field) and is_label(names[-1], value)


def is_personal_at(field: Field) -> bool:
    return any(isinstance(key, str) and is_personal(key) for key in field.path)


def is_setting(name: str, value: Any) -> bool:
    """An argument that can be a constant: a label, nothing, or a small count."""
    small = type(value) is int and 0 <= value <= 100 and not is_personal(name)
    return value is None or small or is_label(name, value)


def is_personal(name: str) -> bool:
    return bool(_PERSONAL.search(snake(name)))


def comparable(value: Any) -> tuple[type, Any]:
    """Equal for one amount however it is written: 40, 40.0 or "40.00". True is not 1."""
    decimal = isinstance(value, str) and _DECIMAL.fullmatch(value)
    if decimal or type(value) in (int, float):
        return float, float(value) if decimal else value
    return type(value), value


def is_identifier(value: Any) -> bool:
    """One word that is not plain language, such as a reference number or an email address."""
    if type(value) is int:
        return 100 <= value < 10**30
    if not isinstance(value, str) or not re.fullmatch(r"[\w#@.+:/-]{3,80}", value, re.ASCII):
        return False
    return bool(re.search(r"[\d@]", value)) or (value.isupper() and len(value) >= 5)


def shape_of(values: Collection[Any]) -> Match | None:
    """A pattern for most of these identifiers. Of their text it keeps only a prefix in capitals."""
    texts = sorted({str(value) for value in values if is_identifier(value)})
    if sum("@" in text for text in texts) >= FEWEST_CASES:
        return EMAIL
    split = [re.split(r"([^A-Za-z0-9])", text) for text in texts]
    marks = Counter(tuple(parts[1::2]) for parts in split).most_common(1)
    if not marks or marks[0][1] < FEWEST_CASES:
        return None
    columns = zip(*(parts for parts in split if tuple(parts[1::2]) == marks[0][0]), strict=True)
    pattern = ""
    for place, column in enumerate(columns):
        if place % 2:
            pattern += "\\" + column[0] if column[0] in ".+" else column[0]
        else:
            pattern += _segment(column, first=not re.search(r"\w", pattern))
    return Match(pattern, as_int=all(type(value) is int for value in values))


def _segment(texts: Collection[str], first: bool) -> str:
    """Letters and digits between two punctuation marks."""
    runs = [["".join(run) for _, run in groupby(text, _kind)] for text in texts]
    if len({tuple(_kind(run[0]) for run in found) for found in runs}) > 1:
        kinds = sorted({_kind(character) for text in texts for character in text})
        return f"[{''.join(kinds)}]{_length(texts)}"
    pattern = ""
    for column in zip(*runs, strict=True):
        kind = _kind(column[0][0])
        if kind == "0-9":
            pattern += rf"\d{_length(column)}"
        elif kind == "a-z":
            pattern += "[a-z]+"
        elif first and not pattern and len(set(column)) == 1 and len(column[0]) <= 3:
            pattern += column[0]
        else:
            pattern += f"[A-Z]{_length(column)}"
    return pattern


def _kind(character: str) -> str:
    return "0-9" if character in string.digits else "A-Z" if character.isupper() else "a-z"


def _length(texts: Iterable[str]) -> str:
    lengths = [len(text) for text in texts]
    low, high = min(lengths), max(lengths)
    return f"{{{low},{high}}}" if low < high else "" if low == 1 else f"{{{low}}}"


def snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[ .-]", "_", name).lower()

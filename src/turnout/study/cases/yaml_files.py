"""YAML, read with the types that JSON has, so that `no`, `007` and `12:30` stay text."""

from __future__ import annotations

import re
from typing import Any, ClassVar

import yaml

from turnout.errors import TurnoutError
from turnout.study.cases.rows import MOST_DEPTH, unique_keys

MOST_ALIASED = 5_000_000  # values that aliases stand for, in one file
_TAG = "tag:yaml.org,2002:"
_PLAIN = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][-+][0-9]+)?|\.nan",
    "merge": r"<<",
}


class _Loader(yaml.CSafeLoader):
    """A YAML loader that refuses repeated keys and guesses few types."""

    yaml_implicit_resolvers: ClassVar[Any] = {  # type: ignore[misc]
        None: [(_TAG + kind, re.compile(rf"(?:{form})\Z")) for kind, form in _PLAIN.items()]
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        unique_keys([(str(key.value), None) for key, _ in node.value if key.value != "<<"])
        return {str(k): v for k, v in super().construct_mapping(node, deep).items()}


def yaml_values(name: str, text: str) -> list[Any]:
    """Each document of the file."""
    try:
        _check(name, text)
        return [value for value in yaml.load_all(text, _Loader) if value is not None]
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # newer versions have a limit of their own
            raise TurnoutError(f"{name} is nested more than {MOST_DEPTH} deep.") from None
        number = error.problem_mark.line + 1 if error.problem_mark else 1
        fix = 'Indent with spaces, and put text that holds ": " or starts with a sign in quotes.'
        if text.startswith("```"):
            fix = "Delete the code fence around it."
        elif re.search("[:-]\xa0", text):
            fix = "Replace the no-break space after a colon or a dash with an ordinary one."
        raise TurnoutError(
            f"{name}, line {number} is not valid YAML: {error.problem}. {fix}"
        ) from None
    except (LookupError, AttributeError):  # as PyYAML fails on `!!bool maybe`
        raise TurnoutError(f"{name} has a value that does not fit its !!tag. Mend it.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise TurnoutError(f"{name} is not valid YAML: {' '.join(str(error).split())}.") from None


def _check(name: str, text: str) -> None:
    """Refuse what would crash the loader, fill the memory, or silently lose words."""
    lines = re.split("[\n\x85\u2028\u2029]", text)
    opened: list[tuple[str | None, int]] = []  # each open collection's anchor, and where it began
    sizes: dict[str | None, int] = {}
    values = aliased = 0
    for event in yaml.parse(text, _Loader):
        values += 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            if len(opened) > MOST_DEPTH + 2:
                raise TurnoutError(f"{name} is nested more than {MOST_DEPTH} deep.")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = values - start
        elif isinstance(event, yaml.AliasEvent):
            size = sizes.get(event.anchor, 1)
            values, aliased = values + size, aliased + size
            if aliased > MOST_ALIASED:
                raise TurnoutError(f"The aliases in {name} stand for over {MOST_ALIASED:,} values.")
        elif isinstance(event, yaml.ScalarEvent) and not event.style and (end := event.end_mark):
            rest = lines[end.line][end.column : end.column + 40] if end.line < len(lines) else ""
            if re.match(r" #\w", rest):  # as in: Where is order #123?
                raise TurnoutError(
                    f"{name}, line {end.line + 1}: YAML would drop {rest.strip()!r} as a comment. "
                    'Put the whole text in quotes or, for a comment, a space after the "#".'
                )

"""A start on a workflow: typed tool stubs, and a study to edit, written from a log.

The log's text reaches the code only as string literals. Its instructions and its customers'
messages go into files of their own.
"""

from __future__ import annotations

import builtins
import json
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any

from turnout import secrets
from turnout.backtest.log import Log, LoggedTool
from turnout.backtest.shapes import infer, python_name
from turnout.errors import TurnoutError, trying_to
from turnout.models.providers.schemas import safe_name
from turnout.runtime.engine.values import jsonable
from turnout.text import value_of

MOST_CASES = 500
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_TAKEN = {*vars(builtins), "Any", "Literal", "tool", "hand_off", "TOOLS"}

_TOOLS = '''"""The logged agent's tools. A backtest runs none of them."""

{imports}from turnout import {names}
{tools}

TOOLS = [{listed}]
'''

_STUDY = '''"""Three designs over the logged agent's tools. Edit `workflow`, and try it:

    turnout backtest LOGS --design study.py:hybrid --model provider:name

Once the tools are filled in, give the study a test world, and `turnout compare study.py` runs it.
"""

from pathlib import Path

import tools

from turnout import Agent, Case, Result, Study, fallback, flow, hand_off

INSTRUCTIONS = Path(__file__).with_name("instructions.txt").read_text(encoding="utf-8")
agent = Agent(INSTRUCTIONS, tools=tools.TOOLS, name="agent")


@flow
async def workflow(request: str) -> str:
    # Take the commonest kind of request here, with `ask` and `await tools.NAME(...)`.
    hand_off("No path fits this request.", off_path=True)


hybrid = fallback(workflow, agent)


def made_the_logged_writes(case: Case, result: Result[str]) -> bool:
    """This takes the log to be right. Correct `expected` in cases.jsonl where it was not."""
    if case.expected is None:
        raise ValueError("The logged run was graded wrong. Write the case's `expected` yourself.")
    left = [*case.expected["writes"]]
    for write in result.writes:
        given = write.arguments.items()
        same = [w for w in left if w["tool"] == write.tool and w["arguments"].items() <= given]
        if not same:
            return False
        left.remove(same[0])
    return not left


study = Study(
    designs={"agent": agent, "workflow": workflow, "hybrid": hybrid},
    cases="cases.jsonl",
    grade=made_the_logged_writes,
    # deps=make_test_world, writes=True, approver=lambda item: True,
)
'''


def write_starter(
    log: Log, cases: Sequence[str], wrong: Container[str], folder: Path
) -> list[Path]:
    """Write the files, and return their paths. No file is ever overwritten.

    A conversation in `wrong` gets no `expected`, or a study would reward repeating its mistake.
    """
    files = {
        "tools.py": _tools(log),
        "study.py": _STUDY,
        "instructions.txt": log.conversation(cases[0]).instructions,
        "cases.jsonl": "".join(_cases(log, cases, wrong)),
    }
    for name in files:
        if (folder / name).exists():
            raise TurnoutError(f"{folder / name} already exists. Name a new folder.")
    with trying_to("write in", folder):
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(secrets.mask(text), encoding="utf-8", errors="replace")
    return [folder / name for name in files]


def _cases(log: Log, ids: Sequence[str], wrong: Container[str]) -> Iterator[str]:
    for logged in map(log.conversation, ids):
        first, *later = logged.messages
        case: dict[str, Any] = {"id": logged.id, "input": first, "conversation": later or None}
        expected = {"writes": jsonable(logged.ending.writes)}
        case["expected"] = None if logged.id in wrong else expected
        yield json.dumps(case | {"needs_person": logged.ending.handed_off}) + "\n"


def _tools(log: Log) -> str:
    taken, stubs = set(_TAKEN), {}
    for logged in log.tools.values():
        if logged.kind != "output":
            name = _unique(python_name(logged.name), taken)
            stubs[name] = _stub(logged, name)
    code = "".join(f"\n\n{stub}" for stub in stubs.values())
    heads = "".join(stub.partition("\ndef ")[2] for stub in stubs.values())
    typing = ", ".join(name for name in ("Any", "Literal") if name in heads)
    hands_off = any(tool.kind == "hand-off" for tool in log.tools.values())
    return _TOOLS.format(
        imports=f"from typing import {typing}\n\n" if typing else "",
        names="hand_off, tool" if hands_off else "tool",
        tools=code,
        listed="".join(f"\n    {name}," for name in stubs) + "\n",
    )


def _stub(logged: LoggedTool, name: str) -> str:
    schema = logged.schema
    options = [] if name == logged.name else [f"name={_literal(safe_name(logged.name))}"]
    options += [f"description={_literal(schema.description)}"] if schema.description else []
    decorator = "read" if logged.kind in ("read", "hand-off") else "write"
    decorator += f"({', '.join(options)})" if options else ""
    returns = (
        _annotation(infer([_result(text) for text in logged.results])) if logged.results else "Any"
    )
    body = (
        'hand_off("It needs a person.")'
        if logged.kind == "hand-off"
        else "raise NotImplementedError"
    )
    parameters = [*_parameters(schema.schema)]
    head = f"def {name}({', '.join(parameters)}) -> {returns}:"
    if len(head) > 100:
        lines = "".join(f"    {parameter},\n" for parameter in parameters)
        head = f"def {name}(\n{lines}) -> {returns}:"
    return f"@tool.{decorator}\n{head}\n    {body}\n"


def _result(text: str) -> Any:
    value = value_of(text)
    return value if isinstance(value, dict | list) else text


def _parameters(schema: Any) -> Iterator[str]:
    properties, required = schema.get("properties"), schema.get("required")
    properties = properties if isinstance(properties, dict) else {}
    required, taken = required if isinstance(required, list) else [], set[str]()
    for name in sorted(properties, key=lambda name: name not in required):
        shape, parameter = properties[name], _unique(python_name(name), taken)
        kind = _annotation(shape)
        default = shape.get("default") if isinstance(shape, dict) else None
        if name in required:
            yield f"{parameter}: {kind}"
        elif _is_plain(default):
            yield f"{parameter}: {kind} = {_literal(default)}"
        else:
            optional = "" if kind == "Any" or kind.endswith("None") else " | None"
            yield f"{parameter}: {kind}{optional} = None"


def _annotation(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "Any"
    if isinstance(values := schema.get("enum"), list) and values and all(map(_is_plain, values)):
        return f"Literal[{', '.join(map(_literal, values))}]"
    kind, options = schema.get("type"), schema.get("anyOf") or schema.get("oneOf")
    if isinstance(kind, list):
        options = [schema | {"type": each} for each in kind]
    if isinstance(options, list) and options:
        return _union([*map(_annotation, options)])
    if kind == "array":
        return f"list[{_annotation(schema.get('items'))}]"
    return "dict[str, Any]" if kind == "object" else _TYPES.get(str(kind), "Any")


def _union(kinds: list[str]) -> str:
    return (
        "Any" if "Any" in kinds else " | ".join(sorted(set(kinds), key=lambda k: (k == "None", k)))
    )


def _is_plain(value: Any) -> bool:
    return isinstance(value, str | int) or (isinstance(value, float) and abs(value) < 1e300)


def _literal(value: Any) -> str:
    """As Python source. `ascii` escapes every quote, line break and unprintable character."""
    text = ascii(value)
    plain = isinstance(value, str) and '"' not in value and "'" not in value
    return f'"{text[1:-1]}"' if plain else text


def _unique(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name

"""Finds the answer in what a model wrote.

A server that does not parse a model's output leaves its reasoning, or a call of a tool, in the
reply's text. Models also put JSON after a sentence, or an object inside a string. This is mended
before a reply is stored, so journals and recordings replay exactly as they were written.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from turnout.models.messages import Json, Reply, Request, Schema, ToolCall

OPEN, CLOSE = "<think>", "</think>"
WRITTEN_CALL = "a call of a tool was written as text, so the server did not parse it"

# Patterns that few replies need are left for `re` to compile on first use.
_OPENING = r"\s*<think>(?! (tags?|blocks?|elements?|is|and|or|marks|opens|starts)\b)"
# Magistral's and gpt-oss's reasoning, by what opens and what closes it.
_OTHER_REASONING = {
    "[THINK]": "[/THINK]",
    "<|channel|>analysis": "<|channel|>final<|message|>",
}
_JSON_OBJECT = r'\s*\{\s*"'
# How each family of models marks a call, and then what could be the call itself.
_MARKS = (
    r"<(?:\w+:)?(?:tool|function)_?(?:calls?|use)>|<function[= ]|<invoke name="
    r"|\[TOOL_(?:CALLS|REQUEST)\]|<\|python_tag\|>|<[|\uff5c](?:tool[_\u2581]call|DSML)"
    r"|<\|channel\|>\w+ to=|<TOOLCALL>|<tools>(?=\s*[\[{])"
)
_GEMMA_CALL, _REACT_CALL = "```tool_code", r"(?m)^Action: *(\S+) *\nAction Input:"
_NAME_KEYS, _ARGUMENT_KEYS = (
    ("name", "tool", "tool_name", "action"),
    ("arguments", "parameters", "args", "input", "action_input"),
)
_CALL_KEYS = "|".join([*_NAME_KEYS, *_ARGUMENT_KEYS, "function", "tool_calls", "type", "id"])
_MAY_BE_CALL = rf'{_MARKS}|(?:\[\s*)?\{{\s*["\'](?:{_CALL_KEYS})["\']'
_BRACKET, _BRACKET_OR_TAG = re.compile(r"[\[{]"), re.compile(r"[\[{<]")
_BROKEN_JSON = r'(\[\s*)?\{\s*"'
_JSON_IN_STRING = re.compile(r'"(?:\s|\\n)*[\[{]')
_HALF = rb"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)"
_LONGEST_MARK = 24
_MOST_TRIES = 1000  # brackets or tags that are examined, which bounds the time for one reply
_decode = json.JSONDecoder().raw_decode


def tidy(reply: Reply, request: Request) -> None:
    """Leave only the answer in a reply's text, and mark it unusable if it has a call there."""
    message = reply.message
    if message.text:
        message.text = _without_reasoning(message.text)
    if message.calls:
        for call in message.calls:
            if _JSON_IN_STRING.search(call.arguments):
                message.calls = tuple(_with_objects(each, request) for each in message.calls)
                break
    elif reply.stop == "end":
        if request.tools and _is_written_call(message.text, request):
            reply.stop, reply.detail = "malformed", WRITTEN_CALL
        elif request.output and not (message.text[:1] == "{" and message.text[-1] == "}"):
            message.text = _typed_answer(message.text, request.output)


def _without_reasoning(text: str) -> str:
    if "think>" in text:
        text = _without_think_tags(text)
    text = text.lstrip("\n")  # left where a server took the reasoning out
    for opening, closing in _OTHER_REASONING.items():
        if text.startswith(opening):
            text = text.partition(closing)[2].lstrip()
    return text


def _without_think_tags(text: str) -> str:
    is_first = True
    while (rest := _after_reasoning(text, is_first)) is not None:
        text, is_first = rest, False
    # Reasoning that is still open either has a stray quotation mark in it or never ended.
    return text.partition(CLOSE)[2].lstrip() if re.match(_OPENING, text) else text


def _after_reasoning(text: str, is_first: bool) -> str | None:
    """What follows the reasoning that this text begins with, or None if none is closed in it."""
    if re.match(_OPENING, text):
        ends = islice(re.finditer(CLOSE, text), _MOST_TRIES)
        end = next((end for end in ends if not _is_quoted(text[: end.start()])), None)
        return text[end.end() :].lstrip() if end else None
    # Some templates write the opening tag into the prompt, so the reply has only the closing one.
    before, tag, after = text.partition(CLOSE)
    if not (tag and is_first) or OPEN in before or re.match(_JSON_OBJECT, text):
        return None
    return None if _leads_to_mention(before) else after.lstrip()


def _is_quoted(before: str) -> bool:
    """Whether what follows this text stands in quotation marks or in code."""
    line = before.rpartition("\n")[2].replace('\\"', "").replace("```", "")
    is_open = line.count("`") % 2 or line.count('"') % 2 or before.count("```") % 2
    is_open = is_open or f"\n{before}".count("\n~~~") % 2
    return bool(is_open) or line.endswith((" '", "(", "\u201c", "\u2018", "*"))


def _leads_to_mention(before: str) -> bool:
    """Whether a tag after this text is quoted, or is a word in a sentence."""
    line, words = before.rpartition("\n")[2], before.rstrip()
    in_sentence = line.strip() and line[-1] == " " and words[-1] not in ".!?"
    return bool(in_sentence) or words.endswith(":") or _is_quoted(before)


def _is_written_call(text: str, request: Request) -> bool:
    if text.endswith((")", ")]")) and text.lstrip().startswith(_python_calls(request)):
        return True
    if "Action Input:" in text and (action := re.search(_REACT_CALL, text)):
        is_known = any(tool.name == action[1] for tool in request.tools)
        if is_known and not _is_quoted(text[: action.start()]):
            return True
    if _GEMMA_CALL in text:
        code = text.partition(_GEMMA_CALL)[2].partition("```")[0]
        if any(start in code for start in _python_calls(request)):
            return True
    if not _BRACKET_OR_TAG.search(text) or not re.search(_MAY_BE_CALL, text):
        return False
    names = [tool.name for tool in request.tools]
    # A template may write a call's opening tag into the prompt.
    text = re.sub(r"\A```\w*\s*|(```|</tool_call>)\Z", "", text.strip()).rstrip()
    if (called := re.match(r"\[?\{'name': '([^']+)', '(argu|para)", text)) and text[-1] in "}]":
        return called[1] in names
    if (mark := re.search(_MARKS, text)) and not re.match(_JSON_OBJECT, text):
        before, after = text[: mark.start()], text[mark.end() :][:200]
        if not before and not re.match(r" [a-z]+ ", after):
            return True
        named = re.search(rf"[\"=>.]({'|'.join(map(re.escape, names))})\b", f">{after.lstrip()}")
        if named and not _is_quoted(before):
            return True
    if request.output and request.output.schema.get("properties", {}).keys() & {*_ARGUMENT_KEYS}:
        return False  # the answer itself has the shape of a call
    for value, start, end in _json_values(text):
        if value is None:
            called = re.match(r'[\[\s]*\{\s*"name":\s*"([^"]+)",\s*"(argu|para)', text[start:])
            return bool(called and called[1] in names)
        # JSON with a sentence after it is being quoted.
        if end == len(text) and (name := _name_called(value)):
            is_bare = start == 0 and not request.output and '"arguments"' in text
            return name in names or is_bare  # a model may make a tool up
    return False


def _python_calls(request: Request) -> tuple[str, ...]:
    return tuple(f"{start}{tool.name}(" for tool in request.tools for start in ("", "["))


def _name_called(value: Any) -> str | None:
    """The tool that this JSON calls, in any of the usual shapes."""
    if isinstance(value, list) and value:
        return _name_called(value[0])
    if not isinstance(value, dict):
        return None
    if inner := value.get("tool_calls") or value.get("function"):
        return _name_called(inner)
    name = next((value[key] for key in _NAME_KEYS if key in value), None)
    has_arguments = "description" not in value and any(
        isinstance(value.get(key, 0), dict | list | str | None) for key in _ARGUMENT_KEYS
    )
    return name if has_arguments and isinstance(name, str) else None


def _json_values(text: str) -> Iterator[tuple[Any, int, int]]:
    """Each outermost object or list in a text, with its span. One that is broken is None."""
    end = 0
    for _ in range(_MOST_TRIES):
        if not (bracket := _BRACKET.search(text, end)):
            return
        start = bracket.start()
        try:
            value, end = _decode(text, start)
        except (ValueError, RecursionError):
            if re.match(
                _BROKEN_JSON, text[start : start + 200]
            ):  # its parts must not pass for the whole
                yield None, start, len(text)
                return
            end = start + 1
        else:
            yield value, start, end


def _typed_answer(text: str, output: Schema) -> str:
    """The one piece of JSON in a text that has the answer's shape, or else the text as it is."""
    fields, required = output.schema.get("properties", {}), output.schema.get("required", ())
    is_list = [*fields] == ["value"] and fields["value"].get("type") == "array"
    found = set()
    for value, start, end in _json_values(text):
        if value is None or text.lstrip().startswith('"'):
            return text
        if isinstance(value, dict):
            fits = value.keys() >= {*required} and value.keys() & fields.keys()
        else:  # "[1]" in the middle of a sentence is a citation
            fits = is_list and text[:start].rstrip(" ").endswith((":", "\n"))
        if fits:
            found.add(text[start:end])
    return found.pop() if len(found) == 1 else text


def _with_objects(call: ToolCall, request: Request) -> ToolCall:
    """A call in which each object or list that came as a string is an object or a list."""
    schema = next((tool.schema for tool in request.tools if tool.name == call.name), {})
    try:
        given = json.loads(call.arguments)
        meant = _decoded(given, schema, schema.get("$defs", {}))
    except (ValueError, RecursionError):
        return call
    return call if meant == given else replace(call, arguments=json.dumps(meant))


def _decoded(value: Any, schema: Any, definitions: Json) -> Any:
    options = list(_options(schema, definitions))
    if not all(isinstance(each.get("type"), str) for each in options):
        return value
    kinds = {each["type"]: each for each in options}
    if isinstance(value, str) and "string" not in kinds and kinds.keys() & {"object", "array"}:
        value = json.loads(value)
    if isinstance(value, dict) and "object" in kinds:
        objects = [each.get("properties", {}) for each in options]
        return {
            name: _decoded(item, {"anyOf": [o[name] for o in objects if name in o]}, definitions)
            for name, item in value.items()
        }
    if isinstance(value, list) and "array" in kinds:
        return [_decoded(item, kinds["array"].get("items"), definitions) for item in value]
    return value


def _options(schema: Any, definitions: Json) -> Iterator[Json]:
    """The plain schemas that a value may fit."""
    if not isinstance(schema, dict):
        yield {}
    elif "$ref" in schema:
        yield from _options(definitions.get(schema["$ref"].rpartition("/")[2]), definitions)
    else:
        union = schema.get("anyOf") or schema.get("oneOf")
        yield from [o for each in union for o in _options(each, definitions)] if union else [schema]


def whole_characters(raw: bytes, waiting: list[bytes] | None = None) -> bytes:
    """JSON in which half a surrogate pair, or a byte that is not UTF-8, has become U+FFFD.

    A stream may split a pair between two events, so its first half can be left `waiting`.
    """

    def mend(match: re.Match[bytes]) -> bytes:
        if not (half := match[1]):
            return match[0]
        is_first = half[3:4] in b"89abAB"
        if waiting is not None and is_first and match.string.startswith(b'"', match.end()):
            waiting[:] = [half]
            return b""
        return waiting.pop() + half if waiting and not is_first else rb"\ufffd"

    return re.sub(_HALF, mend, raw.decode(errors="replace").encode())


class Draft:
    """Passes a reply's text on as it arrives, but for what may prove not to be the answer.

    Reasoning with no opening tag looks like an answer until it closes, and is then withdrawn.
    Once a model has done that, `reasons_first` holds its text back until the closing tag.
    """

    def __init__(self, on_text: Callable[[str], object], request: Request, reasons_first: bool):
        self._on_text, self._has_tools, self._expected = on_text, bool(request.tools), reasons_first
        calls = (_GEMMA_CALL, "Action: ", *_python_calls(request)) if request.tools else ()
        self._openings = (OPEN, *_OTHER_REASONING, *calls)
        self._shown: list[str] = []
        self._restart()

    def _restart(self) -> None:
        self._withdraw()
        self._written: list[str] = []
        self._pending = self._tail = ""
        self._holding, self.reasons_first = self._expected, False
        self._was_cut = self._is_mention = self._flowing = False

    def _withdraw(self) -> None:
        if self._shown:
            self._shown = []
            self._on_text("")

    def add(self, text: str) -> None:
        if not text:
            self._restart()
            return
        self._written.append(text)
        if self._flowing and not _BRACKET_OR_TAG.search(text):
            self._shown.append(text)
            self._on_text(text)
            return
        self._pending += "" if self._holding else text
        recent = self._tail + text
        self._tail = recent[1 - len(CLOSE) :]
        if CLOSE in recent and not self._is_mention:
            self._drop_reasoning()
        if not self._holding and (self._shown or self._has_begun()):
            end = self._safe_end() if _BRACKET_OR_TAG.search(self._pending) else len(self._pending)
            if end:
                self._shown.append(self._pending[:end])
                self._pending = self._pending[end:]
                self._on_text(self._shown[-1])
        self._flowing = bool(self._shown) and not (
            self._holding or self._pending or "<" in self._tail
        )

    def _drop_reasoning(self) -> None:
        written = "".join(self._written)
        while (rest := _after_reasoning(written, not self._was_cut)) is not None:
            self._withdraw()
            self.reasons_first = self.reasons_first or not re.match(_OPENING, written)
            written = self._pending = rest
            self._holding, self._was_cut = False, True
        self._written = [written]
        self._is_mention = CLOSE in written and not re.match(_OPENING, written)

    def _has_begun(self) -> bool:
        start = self._pending.lstrip()
        self._pending = start if self._was_cut else self._pending.lstrip("\n")
        self._holding = start.startswith(self._openings)
        return not self._holding and not any(each.startswith(start) for each in self._openings)

    def _safe_end(self) -> int:
        """How much of the pending text cannot be part of a tag or of a call."""
        pending = self._pending
        if self._has_tools and (call := re.search(_MAY_BE_CALL, pending)):
            self._holding = True
            return call.start()
        if self._has_tools and (
            mark := _BRACKET_OR_TAG.search(pending, len(pending) - _LONGEST_MARK)
        ):
            return mark.start()
        start = pending.rfind("<")
        return start if start >= 0 and CLOSE.startswith(pending[start:]) else len(pending)

    def finish(self, reply: Reply) -> None:
        """Make what was shown equal to the reply's text, or to nothing if it holds a call."""
        text, shown = "" if reply.stop == "malformed" else reply.message.text, "".join(self._shown)
        if not text.startswith(shown):
            self._withdraw()
            shown = ""
        if rest := text[len(shown) :]:
            self._on_text(rest)

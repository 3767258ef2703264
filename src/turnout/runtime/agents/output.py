"""What goes into a model step and what must come out: inputs, worked examples and typed answers."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from turnout.errors import SetupError
from turnout.models.answers import whole_characters
from turnout.models.messages import Attachment, Message, Schema, ToolCall
from turnout.runtime.engine.schemas import json_schema, problems
from turnout.runtime.engine.stored.codec import Codec
from turnout.runtime.engine.values import as_text, for_model, jsonable

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


@dataclass(frozen=True)
class Example:
    """A worked example, shown to the model as earlier turns.

    Args:
        calls: The tool calls on the way, each as (tool or its name, arguments, result).
    """

    input: Any
    output: Any
    calls: Sequence[tuple[Any, Mapping[str, Any], Any]] = ()


class Answer:
    """An output type. Providers take only objects, so any other type travels as {"value": ...}."""

    def __init__(self, kind: Any) -> None:
        self.codec = Codec(kind, "An answer")
        self.schema: Schema | None = None
        self._wrapped = False
        if kind is str:
            return
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            schema = json_schema(self._adapter)
        except PydanticUserError:
            raise SetupError(
                f"output={kind!r} has no JSON form. Use a pydantic model, a dataclass, a Literal, "
                "or a list or union of such types."
            ) from None
        if "properties" not in schema:
            self._wrapped = True
            shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            wrapper = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
            schema = wrapper | shared
        name = "answer" if self._wrapped else re.sub(r"\W", "_", kind.__name__, flags=re.ASCII)[:64]
        self.schema = Schema(name, schema.get("description", ""), schema)

    def read(self, text: str) -> Any:
        """Raises ValueError with what to fix."""
        text = text.strip()
        if self.schema is None:
            return text
        if fenced := _FENCED.fullmatch(text):
            text = fenced[1]
        if "\\u" in text:
            text = whole_characters(text.encode(errors="replace")).decode()
        if self._wrapped:
            with suppress(ValueError, RecursionError):
                data = json.loads(text)
                if isinstance(data, dict) and "value" in data:
                    text = json.dumps(data["value"])
        try:
            return self._adapter.validate_json(text)
        except ValidationError as error:
            raise ValueError(problems(error)) from None

    def write(self, value: Any) -> str:
        return as_text({"value": jsonable(value)} if self._wrapped else value)


@lru_cache(maxsize=512)
def _answer(kind: Any, spelling: str) -> Answer:
    return Answer(kind)


def answer_for(kind: Any) -> Answer:
    try:  # by spelling too, since Literal["a", "b"] equals Literal["b", "a"]
        return _answer(kind, repr(kind))
    except TypeError:
        return Answer(kind)


def user_message(input: Any) -> Message:
    """Text goes as it is and other values as JSON. Attachments may stand alone or in a list."""
    parts = input if isinstance(input, list | tuple) else [input]
    attachments = tuple(part for part in parts if isinstance(part, Attachment))
    if not attachments:
        return Message("user", for_model(input, "The input"))
    text = "\n\n".join(for_model(p, "The input") for p in parts if not isinstance(p, Attachment))
    return Message("user", text, attachments=attachments)


def example_messages(examples: Sequence[Example], answer: Answer) -> Iterator[Message]:
    for number, example in enumerate(examples):
        yield user_message(example.input)
        for place, (tool, arguments, result) in enumerate(example.calls):
            call = ToolCall(
                f"example_{number}_{place}", getattr(tool, "name", tool), as_text(arguments)
            )
            yield Message("assistant", calls=(call,))
            yield Message("tool", as_text(result), call_id=call.id)
        yield Message("assistant", answer.write(example.output))

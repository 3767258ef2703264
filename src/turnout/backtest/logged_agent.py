"""The logged agent, rebuilt from the log's own instructions and tools to run on another model."""

from __future__ import annotations

import keyword
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from inspect import Parameter, Signature
from typing import Any

from pydantic import RootModel

from turnout.backtest.log import Log, LoggedConversation, LoggedTool
from turnout.backtest.shapes import infer
from turnout.models.messages import Json, Schema
from turnout.runtime.agents.agent import Agent
from turnout.runtime.agents.output import answer_for
from turnout.runtime.engine.exceptions import ToolError
from turnout.runtime.engine.limits import AGENT_TURNS, REPEATS, TOOL_FAILURES, Limits
from turnout.runtime.engine.values import identity
from turnout.runtime.tools.policy import WritePolicy
from turnout.runtime.tools.tool import Tool
from turnout.text import value_of


class _Described(Tool[str]):
    """A tool that is only a schema. It can run nowhere but under a stand-in."""

    def __init__(self, logged: LoggedTool, schema: Schema) -> None:
        policy = WritePolicy(approve=False) if logged.kind == "write" else None
        super().__init__(_without_body(schema.schema), policy, name="logged")
        self.name, self.schema = schema.name, schema
        # An inferred schema comes from a sample of the calls, so it is no ground for a refusal.
        self._required = schema.schema.get("required", ()) if logged.described else ()

    def validate(self, given: Json | str) -> Json:
        arguments = value_of(given.strip() or "{}") if isinstance(given, str) else given
        if not isinstance(arguments, dict):
            raise ToolError("Invalid arguments: give one JSON object.")
        if missing := [name for name in self._required if name not in arguments]:
            raise ToolError(f"Invalid arguments: {', '.join(map(str, missing))} must be given.")
        return arguments


def _without_body(shape: Json) -> Callable[..., str]:
    """A function that takes the schema's arguments, so that a compiled path can call it."""

    def logged(**_: Any) -> str:
        raise NotImplementedError

    described = shape.get("properties")
    parameters = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=_hint(about))
        for name, about in (described.items() if isinstance(described, dict) else ())
        if name.isidentifier() and not keyword.iskeyword(name)
    ]
    logged.__signature__ = Signature(parameters, return_annotation=str)  # type: ignore[attr-defined]
    return logged


def _hint(about: Any) -> type:
    """A path leaves only words and yes or no for a model to fill in."""
    return bool if isinstance(about, dict) and about.get("type") == "boolean" else str


class LoggedAgent:
    """Builds each conversation's agent, since instructions often hold a date or a customer."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self._tools: dict[str, _Described] = {}

    def of(self, conversation: LoggedConversation) -> Agent[Any]:
        schemas = {schema.name: schema for schema in conversation.tools if schema.schema}
        others = {place for call in conversation.calls for place in call.inside}  # subagents'
        called = [c.tool for n, c in enumerate(conversation.calls) if not (c.error or n in others)]
        names = [*(schema.name for schema in conversation.tools), *called]
        tools = [
            self._tool(logged, schemas.get(name))
            for name in dict.fromkeys(names if conversation.tools else self.log.tools)
            if (logged := self.log.tools[name]).kind != "output" or self._output is str
        ]
        return Agent(
            conversation.instructions,
            name="agent",
            tools=tools,
            output=self._output,
            limits=_limits(conversation),
        )

    def _tool(self, logged: LoggedTool, schema: Schema | None) -> _Described:
        key = identity([logged.name, schema])
        if key not in self._tools:
            self._tools[key] = _Described(logged, schema or logged.schema)
        return self._tools[key]

    @cached_property
    def _output(self) -> Any:
        """An object of the logged shape if the agent always ended in one, and otherwise text."""
        outputs = self.log.outputs
        given = [tool for tool in self.log.tools.values() if tool.kind == "output"]
        always = outputs and not self.log.in_prose and all(isinstance(o, dict) for o in outputs)
        if not always or len(given) > 1:
            return str

        class Output(RootModel[dict[str, Any]]):
            @classmethod
            def __get_pydantic_json_schema__(cls, *_: Any) -> Json:
                return {"type": "object", "properties": {}}

        # Set afterwards, because pydantic cannot follow the references in a schema of another's.
        shape = given[0].schema.schema if given else infer(outputs)
        answer_for(Output).schema = Schema("Output", "", shape)
        return Output


def _limits(conversation: LoggedConversation) -> Limits:
    """Room to do all that the logged agent did, and about as much again."""
    calls = conversation.calls
    repeats = Counter(identity([call.tool, call.arguments]) for call in calls)
    longest = max((len(call.result or "") for call in calls), default=0)
    return Limits(
        turns=2 * conversation.facts["model_calls"] + AGENT_TURNS,
        repeats=max(repeats.values(), default=0) + REPEATS,
        tool_failures=sum(call.error for call in calls) + TOOL_FAILURES,
        result_tokens=max(longest, 25_000),
    )

"""An MCP server's tools as Turnout tools, each named by the user and gated like any other."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from turnout import secrets
from turnout.errors import SetupError
from turnout.journal.records import Json
from turnout.models.messages import Schema
from turnout.models.providers.schemas import safe_name
from turnout.runtime.engine.exceptions import ToolError
from turnout.runtime.engine.function import UserFunction
from turnout.runtime.engine.scope import Scope
from turnout.runtime.engine.stored_names import hash_as
from turnout.runtime.engine.values import as_text, jsonable
from turnout.runtime.tools.gate import Above
from turnout.runtime.tools.policy import WritePolicy
from turnout.runtime.tools.tool import Tool, take_policy

try:
    import mcp_types
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    from turnout.integrations.mcp.link import Link
except ImportError:
    raise SetupError('MCP needs an extra: pip install ".[mcp]" in a clone.') from None

_OPEN_ENDED = {"additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref", "if"}


class MCP:
    """One MCP server. It is started, or reached, now, and stays so until `close` or the exit.

    Args:
        server: An address (streamable HTTP), or a command as a list (stdio).
        headers: HTTP headers, such as Authorization.
        env: Variables for the command. It inherits only a few, such as PATH, and no keys.
        cwd: The command's folder.
        seconds: How long the server may take to start.
    """

    def __init__(
        self,
        server: str | Sequence[str | Path],
        *,
        headers: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        seconds: float = 60,
    ) -> None:
        self._link = Link(server, dict(headers or {}), dict(env or {}), cwd, seconds)
        self._listed = {listed.name: listed for listed in self._link.open()}

    @property
    def names(self) -> list[str]:
        """All that the server offers."""
        return list(self._listed)

    def read(self, tool: str, /, **options: Any) -> Tool[Any]:
        """A tool that you know to change nothing. It takes the options of `tool.read`."""
        return _Remote(self._link, self._find(tool), None, True, **options)

    def write(self, tool: str, /, *, clean_errors: bool = False, **options: Any) -> Tool[Any]:
        """A tool that may change the world. It takes the options of `tool.write`.

        Args:
            clean_errors: When the tool reports an error, nothing has happened. The protocol
                does not promise so, and by default a person is asked.
        """
        policy = take_policy(options)
        return _Remote(self._link, self._find(tool), policy, clean_errors, **options)

    def tools(self, *names: str, trust_hints: bool = False) -> list[Tool[Any]]:
        """The tools named, as writes that a person approves.

        Args:
            trust_hints: Believe the server when it says that a tool only reads, or is idempotent.
        """
        if not names:
            raise SetupError(f"Name the tools to allow. {self._offer()}")
        tools = []
        for name in names:
            hints = (trust_hints and self._find(name).annotations) or mcp_types.ToolAnnotations()
            write = partial(self.write, idempotent=bool(hints.idempotent_hint))
            tools.append(self.read(name) if hints.read_only_hint else write(name))
        return tools

    def close(self) -> None:
        """Stop the server's process, or hang up. A later call connects again."""
        self._link.close()

    def __enter__(self) -> MCP:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"MCP({self._link.name!r})"

    def _find(self, name: str) -> mcp_types.Tool:
        if not isinstance(name, str) or name not in self._listed:
            raise SetupError(f"There is no tool {name!r}. {self._offer()}")
        return self._listed[name]

    def _offer(self) -> str:
        return f"{self._link.name} has: {', '.join(map(repr, self._listed)) or 'none'}."


class _ByName(UserFunction):
    """Takes any names as they are. A server's need not be Python's: `from`, `max-results`."""

    def bind(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if args:
            raise TypeError(f"{self.name}() takes its arguments by name.")
        return kwargs

    def prepare(self, arguments: dict[str, Any], scope: Scope | None) -> Callable[[], Any]:
        return partial(self.fn, **arguments)


class _Remote(Tool[Any]):
    """One of a server's tools, called over the link to it."""

    def __init__(
        self,
        link: Link,
        listed: mcp_types.Tool,
        policy: WritePolicy | None,
        clean_errors: bool,
        *,
        name: str | None = None,
        description: str | None = None,
        seconds: float | None = None,
    ) -> None:
        async def call(**arguments: Any) -> Any:
            result = await link.call(listed.name, arguments, writes=policy is not None)
            if result.is_error:
                said = link.scrub(_text(result)) or "The tool failed."
                raise ToolError(said) if clean_errors else RuntimeError(said)
            return _value(result, listed)

        secrets.protect(call, link.secrets)
        hash_as(call, "_Remote.__init__.<locals>.call", clean_errors, link, listed, policy)
        self._listed, call.__doc__ = listed, description or listed.description or ""
        name = call.__name__ = name or safe_name(listed.name)
        super().__init__(call, policy, name=name, seconds=seconds)
        self.function = _ByName(call, name)
        try:  # a schema that cannot be used is refused now, not in a run
            kind = validators.validator_for(listed.input_schema, Draft202012Validator)
            kind.check_schema(listed.input_schema)
        except (SchemaError, re.error) as error:
            problem = str(error).partition("\n")[0]
            raise SetupError(f"The server's schema for {self.name} is invalid: {problem}") from None
        self._validator = kind(self.schema.schema, registry=Registry())  # it fetches no reference

    def argument_names(self) -> list[str]:
        return list(self._listed.input_schema.get("properties", ()))

    @cached_property
    def schema(self) -> Schema:
        shape = {"properties": {}, **self._listed.input_schema}
        shape.pop("title", None)
        if shape["properties"] and not shape.keys() & _OPEN_ENDED:
            shape["additionalProperties"] = False  # a misspelt argument would be dropped silently
        # A gate cannot judge an argument that was left out.
        if gated := [name for name in self._gated() if name not in self._defaults]:
            shape["required"] = list(dict.fromkeys([*shape.get("required", ()), *gated]))
        return Schema(self.name, self.fn.__doc__ or "", shape)

    def _gated(self) -> list[str]:
        policy = self.policy or WritePolicy()
        names = [*policy.once_per]
        for part in (policy.approve, policy.check, policy.reconcile):
            if isinstance(part, Above):
                names += part.limits
            elif isinstance(part, UserFunction):
                names += [n for n in part.signature.parameters if n in self.argument_names()]
        return names

    @cached_property
    def _defaults(self) -> Json:
        """Those that the server would fill in, where a gate must see them."""
        fields = self._listed.input_schema.get("properties", {})
        return {
            name: fields[name]["default"]
            for name in self._gated()
            if isinstance(fields[name], dict) and fields[name].get("default") is not None
        }

    def validate(self, given: Json | str) -> Json:
        try:
            text = given if isinstance(given, str) else json.dumps(given, default=_plain)
            arguments = json.loads(
                text.strip() or "{}", parse_float=_number, parse_constant=_number
            )
            if not isinstance(arguments, dict):
                raise ValueError("they are not an object")
            arguments = self._defaults | arguments
            problem = "; ".join(
                ": ".join(filter(None, [".".join(map(str, error.path)), error.message[:200]]))
                for error in [*self._validator.iter_errors(arguments)][:8]
            )
        except (ValueError, RecursionError, Unresolvable) as error:
            problem = str(error)
        if problem:
            shape = f" Expected: {as_text(self.schema.schema)}" if isinstance(given, str) else ""
            raise ToolError(f"Invalid arguments: {problem}.{shape}")
        return dict(arguments)


def _plain(value: Any) -> Any:
    return float(value) if isinstance(value, Decimal) else jsonable(value)


def _number(text: str) -> float:
    """7.0 becomes 7, so that both are one `once_per` key."""
    number = float(text)
    if number - number != 0:
        raise ValueError(f"{text} is not a number")
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _value(result: mcp_types.CallToolResult, listed: mcp_types.Tool) -> Any:
    value = result.structured_content
    if value is None:
        return _text(result)
    # A result that is no object travels inside one.
    wrapped = list((listed.output_schema or {}).get("properties", ())) == ["result"]
    return value["result"] if wrapped and isinstance(value, dict) and "result" in value else value


def _text(result: mcp_types.CallToolResult) -> str:
    lines = []
    for block in result.content:
        held = getattr(block, "resource", block)
        text = getattr(held, "text", None)
        what = getattr(held, "uri", None) or getattr(held, "mime_type", block.type)
        lines.append(f"[not text, and left out: {what}]" if text is None else text)
    return "\n".join(lines)

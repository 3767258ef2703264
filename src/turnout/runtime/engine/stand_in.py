"""How a backtest or a shadow takes the place of a run's tools."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from turnout.journal.records import Json
from turnout.runtime.engine.stored.codec import Codec

ACKNOWLEDGED = "Done."  # what a model is told of a captured write that has no known result


@dataclass(frozen=True, slots=True)
class Call:
    """A call of a tool whose arguments are valid. A write has also passed its check.

    Attributes:
        by: Who chose the call: "code" or "model".
        live: Makes the real call, for a read. A write has none.
        gate: Why a person would have been asked to approve the write, or "".
        unchecked: How the write's check or gate crashed, or "". It may need the real `deps`.
        returns: The tool's return type, or None if a model reads the result as text.
    """

    tool: str
    arguments: Json
    writes: bool
    by: str = "code"
    live: Callable[[], Awaitable[Any]] | None = None
    gate: str = ""
    unchecked: str = ""
    returns: Codec | None = None

    def as_result(self, logged: Any) -> Any:
        """A logged result, as JSON or as text, in the type that the caller expects.

        Raises ValueError if it is not of that type.
        """
        adapter = self.returns.adapter if self.returns else None
        if adapter is None:
            return logged
        with suppress(ValueError):
            return adapter.validate_json(json.dumps(logged))
        return adapter.validate_json(logged if isinstance(logged, str) else json.dumps(logged))

    def acknowledgement(self) -> Any:
        """The result of a captured write that nobody has really made."""
        with suppress(ValueError):
            return self.as_result(ACKNOWLEDGED)
        return None


class StandIn(Protocol):
    """Runs in place of every tool's function, in a run that has a space of its own.

    Subagents still run, and their tools come here too. No write is made, nobody is asked, and
    `reconcile` is never called. `once_per` keys hold within the run and no further. The run's
    `writes` are those that were captured.
    """

    async def answer(self, call: Call) -> Any:
        """Return the result, raise ToolError, or stop the run with `hand_off`."""

"""The one shape that every recorded run is read into."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from turnout.economics.costs import Costs, Outcome
from turnout.models.messages import Json, Schema, Usage

Effect = Literal["read", "write"]


@dataclass(slots=True)
class Call:
    """One call of a tool, with what came back."""

    name: str
    arguments: Json  # what was not a JSON object stands under the key "input"
    result: str | None = None  # None when no result was recorded
    error: bool = False
    id: str = ""
    effect: Effect | None = None  # None unless the recording itself says
    delegates: bool = False  # the tool is an agent or a flow, whose own calls are listed too


@dataclass(slots=True)
class Turn:
    """A user's message, one model call with the tools it chose, or tools that code chose."""

    by: Literal["user", "model", "code"]
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    usage: Usage | None = None  # as recorded, never estimated
    model: str = ""
    agent: str = ""  # which of a run's agents or model steps spoke, where the recording says
    brief: str | None = None  # in a journal, on the first turn of an agent or ask: its own input
    checking: bool = False  # code's calls to check an answer, which are no step towards it


@dataclass(slots=True)
class Trace:
    """One run, from the request to the final output."""

    id: str  # the conversation's, where the log has one
    turns: list[Turn]
    system: str = ""
    tools: Sequence[Schema] = ()
    case: str | None = None  # runs that share it are trials of one case
    passed: bool | None = None  # None when the run was not graded
    outcome: Outcome | None = None
    handed_off: bool = False
    output: Any = None
    cost: float | None = None  # model fees in dollars, as recorded
    design: str = ""
    format: str = ""
    source: str = ""  # the file and the place in it
    number: int = 0  # of its run, if it was read from a journal
    tenant: str = ""  # likewise
    task: str = ""  # tells apart cases of different suites that share an id
    aliases: tuple[str, ...] = ()  # other ids that the log has for it, such as those of its traces
    group: str = ""  # the file, folder or journal that it was read from, as it was named
    # Only a study's trials have the rest.
    approvals: int = 0
    harmed: bool = False
    regression: bool = False  # a past failure, and so no fair sample of traffic
    replayed: bool = False  # its replies were played back from a recording
    costs: Costs | None = None

    @property
    def input(self) -> str:
        """The first thing that the user said."""
        return next((turn.text for turn in self.turns if turn.by == "user"), "")

    @property
    def messages(self) -> list[str]:
        """All that the user said."""
        return [turn.text for turn in self.turns if turn.by == "user"]

    @property
    def model_turns(self) -> list[Turn]:
        return [turn for turn in self.turns if turn.by == "model"]

    @property
    def calls(self) -> list[Call]:
        return [call for turn in self.turns for call in turn.calls]

    @property
    def path(self) -> tuple[str, ...]:
        """The names of the tools called, in order, but for those that only check an answer."""
        return tuple([c.name for turn in self.turns if not turn.checking for c in turn.calls])

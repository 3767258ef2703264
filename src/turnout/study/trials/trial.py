"""A trial is one design on one case, once. This is the record of it."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Literal, NamedTuple

from turnout.economics.costs import Graded, JudgeCheck, Outcome, Scored
from turnout.models.messages import Json, Usage
from turnout.models.model import Price
from turnout.study.trials.moves import Move
from turnout.study.trials.spending import CallTokens

OUTCOMES: tuple[Outcome, ...] = ("correct", "escalated", "wrong", "unscored")
UnscoredBy = Literal["", "grader", "customer", "outage"]
PREVIEW = 300  # how many characters of an output or a reason a trial keeps


class Slot(NamedTuple):
    """Which trial is meant."""

    row: str
    case: str
    repeat: int


@dataclass(slots=True)
class Trial:
    """One run of one design on one case, with its grade and cost."""

    row: str  # the design's name, or design@model
    case: str
    repeat: int  # from 0
    outcome: Outcome = "unscored"
    passed: bool = False
    run: str = ""
    status: str = ""
    cause: str = ""  # as in its run's result, or a side call's that its provider failed
    unscored_by: UnscoredBy = ""  # an outage says nothing about the design, but the others may
    crashed: bool = False
    reason: str = ""  # why it was handed off, crashed or went unscored
    output: str = ""  # a preview; the run holds it whole
    usage: Usage = field(default_factory=Usage)
    calls: list[CallTokens] = field(default_factory=list)
    overhead_cost: float = 0.0
    aside_cost: float = 0.0  # the fees of a judge and a simulated customer
    seconds: float = 0.0
    subagents: int = 0
    errors: int = 0  # signalled ones: tool errors and failed checks
    approvals: int = 0
    harmed: bool = False
    off_path: bool = False  # the design itself said so
    route: str = ""  # a hash of the tools that a model chose, in order
    moves: list[Move] = field(default_factory=list)  # to show where it left the passing runs
    spoke: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # from a judge, for the report
    # If a judge ruled, how it did in its check: good answers, those that it passed, bad answers,
    # and those that it failed. All four are 0 for a judge that has not been checked.
    judge: list[int] | None = None
    judges: dict[str, list[str]] = field(default_factory=dict)  # key: its check's file, its note
    most_fees: float | None = None  # its dollar limit, if it ran under one that holds
    case_hash: str = ""  # so that a study with more cases can tell which trials still apply
    extra: Json = field(default_factory=dict)  # whatever else its maker wants saved with it

    @property
    def key(self) -> Slot:
        return Slot(self.row, self.case, self.repeat)

    @property
    def spent(self) -> float:
        return (self.usage.cost or 0) + self.aside_cost

    @property
    def rejected(self) -> bool:
        return self.cause == "request_rejected"

    @property
    def to_retry(self) -> bool:
        """Whether it was lost to an outage. Trials from version 0.1 do not say what lost them.

        A trial that the grader failed on stands. Its answer may have been nonsense, and running
        it again until the grader can read one would flatter the design.
        """
        return self.unscored_by == "outage" or (self.outcome == "unscored" and not self.unscored_by)

    def judged_by(self, check: list[int]) -> None:
        """Of several judges, the least reliable one counts."""
        self.judge = min(self.judge or check, check, key=lambda n: JudgeCheck(*n).accuracy)

    def regraded(self, correct: bool) -> Trial:
        """With a person's grade. A hand-off stays one, and `extra` keeps what the grader said."""
        if self.status != "done" or self.to_retry:
            return self
        return replace(
            self,
            outcome="correct" if correct else "wrong",
            passed=correct and not self.harmed,
            unscored_by="",
            extra=self.extra | {"ruled": self.outcome},
        )

    def scored(self) -> Scored:
        outcome: Graded = "unknown" if self.outcome == "unscored" else self.outcome
        return Scored(self.case, outcome, self.usage.cost, self.approvals, self.harmed)

    def priced(self, price: Price) -> Trial:
        """The same tokens at other rates. Call by call, since rates can rise with a call's size."""
        used = self.usage
        totals = CallTokens.of(used)
        # An outside design reports its totals and no calls.
        rest = [max(total - sum(c[n] for c in self.calls), 0) for n, total in enumerate(totals)]
        calls = [*self.calls, CallTokens._make(rest)]
        uncounted = used.model_calls and not used.input_tokens
        cost = None if uncounted else sum(call.cost(price) for call in calls)
        overhead = sum(call.overhead_cost(price) for call in calls)
        return replace(self, usage=replace(used, cost=cost), overhead_cost=overhead)

    def to_json(self) -> Json:
        data = dict(zip(self.__slots__, _values(self), strict=True))
        lists = {"calls": [*map(list, self.calls)], "moves": [*map(list, self.moves)]}
        return data | lists | {"usage": self.usage.to_json()}

    @classmethod
    def from_json(cls, data: Json) -> Trial:
        usage, calls = Usage(**data["usage"]), [*map(CallTokens._make, data["calls"])]
        moves = [*map(Move._make, data.get("moves", ()))]
        typed: Json = {"usage": usage, "calls": calls, "moves": moves}
        return cls(**data | typed)


_values = attrgetter(*Trial.__slots__)
current_trial: ContextVar[Trial | None] = ContextVar("trial", default=None)

"""Why a design fails: its failed trials, grouped by where they first left the runs that passed.

A failed trial is compared with the passing runs of the same case: the design's own if it has any,
and otherwise its rivals'. If nothing passed that case, it is compared with the passing runs of
other cases, by the tools that they called and not by their arguments.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from turnout.economics.costs import Costs, by_key
from turnout.study.trials.moves import Move
from turnout.study.trials.trial import Trial

_TOOLS = ("read", "write")
_WHERE = {
    "failed": "{} failed",
    "check": "the check {} failed",
    "model": "the model's reply was unusable",
    "extra": "called {}, unlike passing runs",
    "arguments": "called {} with other arguments",
    "repeated": "called {} again",
    "skipped": "never called {}",
    "stopped": "stopped before calling {}",
    "early": "wrote before calling {}",
    "end": "made the same calls as passing runs",
    "after": "no run passed (ended after {})",
    "unknown": "no run passed (called no tool)",
    "unrecorded": "its steps were not kept",
}
_ON_OTHER_CASES = {
    "extra": "called {}, unlike passing runs of other cases",
    "end": "took the same steps as passing runs of other cases",
}
# Why a run stopped, by its cause. A run's own page uses the same words.
STOPS = {
    "loop": "stopped for repeating itself",
    "tool_failure": "stopped by a failing tool",
    "check": "stopped by its check",
    "refusal": "the model refused",
    "unusable": "stopped after unusable replies",
    "context": "out of context",
    "crash": "crashed",
}
_CAUSES = STOPS | {
    "wrong": "wrong answer",
    "needed_person": "answered a case that needed a person",
    "harm": "did harm",
    "hand_off": "handed off",
    "limit": "reached a limit",
    "rejected": "a write was rejected",
    "waiting": "waited for a person",
}


@dataclass
class Place:
    """One trial of a case. `trial` counts from 1."""

    design: str
    trial: int
    run: str


@dataclass
class Failure:
    """A design's failed trials that left the passing runs in the same way, and had one cause.

    Attributes:
        how: One word for how they left, such as "skipped". `step` is the tool or check.
        where: The same in words, as `why` is for `cause`.
        dollars: What these trials add to the design's all-in cost of a request.
        reason: The commonest reason that their runs gave for stopping.
        case: The case of `example`, which left `passing` at step number `at`.
        other_cases: Whether no run passed their cases, so that they were compared with others.
    """

    design: str
    outcome: str
    how: str
    step: str
    where: str
    cause: str
    why: str
    trials: int
    cases: int
    dollars: float
    reason: str
    case: str
    at: int
    example: Place
    passing: Place | None
    runs: list[str]
    other_cases: bool = False


_Key = tuple[str, str, str, str, bool]  # a group's outcome, how, step, cause and `other_cases`
_Member = tuple[Trial, int, Trial | None]  # a trial, the step where it left, and a passing run
_Routes = dict[bool, dict[tuple[Move, ...], None]]  # by whether the case needed a person


class _Left(NamedTuple):
    """How and where one trial left the passing runs."""

    how: str
    step: str
    at: int


def failures(
    rows: Mapping[str, Sequence[Trial]], costs: Costs, needs_person: Container[str]
) -> list[Failure]:
    """Every design's groups, the most expensive first. `needs_person` holds ids of cases."""
    passing = by_key(
        (t.case, t) for trials in rows.values() for t in trials if t.passed and t.moves
    )
    anyones = _routes((trial for passed in passing.values() for trial in passed), needs_person)
    found: list[Failure] = []
    for trials in rows.values():
        tries = Counter(trial.case for trial in trials if trial.outcome != "unscored")
        own = _routes(trials, needs_person)
        groups: dict[_Key, list[_Member]] = defaultdict(list)
        dollars: dict[_Key, float] = defaultdict(float)
        for trial in trials:
            if trial.passed or trial.outcome == "unscored":
                continue
            passed = passing.get(trial.case, [])
            passed = [other for other in passed if other.row == trial.row] or passed
            needy = trial.case in needs_person
            elsewhere = {} if passed or not trial.moves else own[needy] or anyones[needy]
            if not trial.moves:  # it was stored by a release that kept none
                left = _Left("unrecorded", "", 0)
            elif passed:
                left = _left(trial.moves, dict.fromkeys(tuple(other.moves) for other in passed))
            elif elsewhere:
                left = _left([*map(_bare, trial.moves)], elsewhere)
            else:
                left = _alone(trial)
            if left.how == "skipped" and trial.outcome == "escalated":
                left = left._replace(how="stopped")
            key = (trial.outcome, left.how, left.step, _cause(trial, needy), bool(elsewhere))
            groups[key].append((trial, left.at, passed[0] if passed else None))
            # Each case counts once, as it does in the design's all-in cost.
            dollars[key] += costs.parts(trial.scored()).total / tries[trial.case] / len(tries)
        found += [_failure(key, members, dollars[key]) for key, members in groups.items()]
    return sorted(found, key=lambda failure: -failure.dollars)


def _failure(key: _Key, members: Sequence[_Member], dollars: float) -> Failure:
    outcome, how, step, cause, other_cases = key
    where = _WHERE[how]
    if other_cases:
        where = _ON_OTHER_CASES.get(how, f"{where} (compared with other cases)")
    reason = Counter(trial.reason for trial, _, _ in members).most_common(1)[0][0]
    example, at, other = min(members, key=lambda m: (m[0].reason != reason, m[2] is None))
    return Failure(
        design=example.row,
        outcome=outcome,
        how=how,
        step=step,
        where=where.format(step),
        cause=cause,
        why=_CAUSES.get(cause, cause.replace("_", " ")),
        trials=len(members),
        cases=len({trial.case for trial, _, _ in members}),
        dollars=dollars,
        reason=reason,
        case=example.case,
        at=at,
        example=_place(example),
        passing=_place(other) if other else None,
        runs=[trial.run for trial, _, _ in members],
        other_cases=other_cases,
    )


def _routes(trials: Iterable[Trial], needs_person: Container[str]) -> _Routes:
    """The ways in which these trials passed. A right hand-off is no model for an answer."""
    found: _Routes = {False: {}, True: {}}
    for trial in trials:
        if trial.passed and trial.moves:
            route = tuple(_bare(move)._replace(step=0) for move in trial.moves)
            found[trial.case in needs_person][route] = None
    return found


def _bare(move: Move) -> Move:
    """Without what differs from case to case."""
    return move._replace(arguments="", result="")


def _place(trial: Trial) -> Place:
    return Place(trial.row, trial.repeat + 1, trial.run)


def _cause(trial: Trial, needs_person: bool) -> str:
    if trial.harmed:
        return "harm"
    if trial.outcome == "wrong":
        return "needed_person" if needs_person else "wrong"
    return trial.cause or trial.status or "hand_off"


def _left(moves: Sequence[Move], passing: Collection[Sequence[Move]]) -> _Left:
    """The first move that no passing run made. The order of reads does not matter."""
    made: list[Move] = []
    for move in moves:
        made.append(move)
        if move.kind in ("write", "end") and (missed := _missed(made, passing)):
            later = any(other.name == missed for other in moves)
            return _Left("early" if later else "skipped", missed, move.step)
        if move.kind == "end":
            break
        most = max(sum(_alike(move, other) for other in run) for run in passing)
        if sum(_alike(move, other) for other in made) > most:
            called = any(other.name == move.name for run in passing for other in run)
            how = "repeated" if most else "arguments" if called else "extra"
            return _failed(move) if move.failed else _Left(how, move.name, move.step)
    # The passing runs may share no tool, and still each have called one that this run did not.
    names = {move.name for move in moves}
    lacking = ([m.name for m in run if m.kind in _TOOLS and m.name not in names] for run in passing)
    fewest = min(lacking, key=len)
    return _Left("skipped" if fewest else "end", "".join(fewest[:1]), moves[-1].step)


def _alike(move: Move, other: Move) -> bool:
    """A read in other words is the same read if it found the same thing."""
    same_result = move.kind == "read" and not move.failed and move.result == other.result
    same_call = (move.kind, move.name, move.failed) == (other.kind, other.name, other.failed)
    return same_call and (move.arguments == other.arguments or same_result)


def _missed(made: Sequence[Move], passing: Collection[Sequence[Move]]) -> str:
    """A tool that every passing run called before the last of these moves, and these did not."""
    before: list[list[str]] = []
    for run in passing:
        names = [move.name for move in run]
        if made[-1].name in names:
            earlier = run[: names.index(made[-1].name)]
            before.append([move.name for move in earlier if move.kind in _TOOLS])
    called = {move.name for move in made}
    needed = (name for names in before[:1] for name in names if name not in called)
    return next((name for name in needed if all(name in names for names in before)), "")


def _alone(trial: Trial) -> _Left:
    """With no passing run to compare it with, only a failed step stands out."""
    for move in trial.moves:
        if move.failed:
            return _failed(move)
    last = next((move.name for move in reversed(trial.moves) if move.kind in _TOOLS), "")
    return _Left("after" if last else "unknown", last, trial.moves[-1].step)


def _failed(move: Move) -> _Left:
    if move.kind == "model":
        return _Left("model", "", move.step)
    return _Left("check" if move.kind == "check" else "failed", move.name, move.step)

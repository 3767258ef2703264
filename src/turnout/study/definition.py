"""What a study is made of: its designs, cases, grader, world and prices."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from types import FunctionType
from typing import Any, Self

from turnout.economics.costs import Costs, number
from turnout.economics.verdict import BASELINE
from turnout.errors import SetupError
from turnout.models.model import Model, ModelLike, default_model, resolve, restore_model
from turnout.models.recording import Recording, TrialPlan
from turnout.runtime.agents.agent import Agent
from turnout.runtime.engine.limits import Limits
from turnout.runtime.engine.result import Result
from turnout.runtime.flow import as_design
from turnout.runtime.runs.design import Design
from turnout.runtime.targets import load
from turnout.study.cases.case import Case, read_cases, with_ids
from turnout.study.cases.tables import PathLike
from turnout.study.versions.fingerprint import fingerprint

Grader = Callable[[Case, Result[Any]], object]


@dataclass(frozen=True)
class Entry:
    """One row of a study: a design on a model. `without` names steps to leave out."""

    name: str
    design_name: str
    design: Design[Any]
    model: Model | None
    without: frozenset[str] = frozenset()

    @property
    def model_name(self) -> str:
        return self.model.name if self.model else ""


def _calling_file() -> Path | None:
    file = sys._getframe(2).f_globals.get("__file__")  # past this function and `__init__`
    return Path(file).resolve() if file else None


@dataclass(frozen=True)
class StudyDefinition:
    """All of a `Study` but the running of it. That class describes the fields."""

    designs: Mapping[str, Any]
    cases: PathLike | Iterable[Case]
    grade: Grader | None = None
    _: KW_ONLY
    deps: Callable[..., Any] | None = None
    costs: Costs = field(default_factory=Costs)
    models: Sequence[ModelLike] = ()
    repeats: int = 3
    name: str = ""
    limits: Limits | None = None
    concurrency: int = 8
    max_dollars: float | None = None
    repeat_cases: int | None = None
    stop_early: bool = False
    margin: float | None = None
    writes: bool = False
    approver: Callable[..., object] | None = None
    harm: Grader | None = None
    customer: Callable[..., Any] | None = None
    traffic_off_path: float | None = None
    input_column: str = "input"
    expected_column: str = "expected"
    file: Path | None = field(default_factory=_calling_file, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.designs, Mapping) or not self.designs:
            raise SetupError('Give a study its designs by name: designs={"workflow": workflow}.')
        if any(not isinstance(name, str) or name in ("", BASELINE) for name in self.designs):
            raise SetupError(f'A design\'s name is any text but "{BASELINE}".')
        for name in ("repeats", "concurrency"):
            if type(value := getattr(self, name)) is not int or not 1 <= value <= 10_000:
                raise SetupError(f"{name} must be a whole number from 1 to 10,000, not {value!r}.")
        if (few := self.repeat_cases) is not None and (type(few) is not int or few < 0):
            raise SetupError(f"repeat_cases must be a whole number of cases, not {few!r}.")
        for name in ("grade", "deps", "approver", "harm", "customer"):
            if not ((hook := getattr(self, name)) is None or callable(hook)):
                raise SetupError(f"Study({name}=) takes a function, to be called for each trial.")
            if name in ("grade", "harm") and inspect.isfunction(hook):
                try:
                    inspect.signature(hook, follow_wrapped=False).bind("case", "result")
                except TypeError:
                    message = f"Study({name}=) takes a function of (case, result)."
                    raise SetupError(message) from None
        for name, most in (("max_dollars", 1e9), ("margin", 1e9), ("traffic_off_path", 1)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, number(name, getattr(self, name), most))
        if not isinstance(self.costs, Costs):
            raise SetupError("Study(costs=) takes Costs(escalated=, wrong=).")
        if not isinstance(self.writes, bool):
            raise SetupError(f"Study(writes={self.writes!r}): give True or False.")
        if not isinstance(self.models, list | tuple):
            object.__setattr__(self, "models", [self.models] if self.models else [])
        if not isinstance(self.cases, str | os.PathLike):
            if not isinstance(self.cases, Iterable):
                raise SetupError("Study(cases=) takes a file's path, or [Case(input=...)].")
            object.__setattr__(self, "cases", with_ids(self.cases))

    def changed(self, **given: Any) -> Self:
        """The same study with these fields, but for those given as None."""
        return replace(self, **{name: value for name, value in given.items() if value is not None})

    def only(self, names: Sequence[str]) -> Self:
        """The same study with just these designs."""
        for name in set(names) - set(self.designs):
            raise SetupError(f'The study has no design "{name}". It has {", ".join(self.designs)}.')
        return replace(self, designs={name: self.designs[name] for name in names})

    def with_compiled(self, file: PathLike) -> Self:
        """Add each agent as a file from `turnout compile` has it, named NAME-compiled."""
        compiled = load(f"{file}:compiled", FunctionType)
        agents = {name: d for name, d in self.designs.items() if isinstance(d, Agent)}
        if not agents:
            raise SetupError(f"{file} compiles an Agent, and none of the study's designs is one.")
        added = {f"{name}-compiled": compiled(agent) for name, agent in agents.items()}
        return replace(self, designs={**self.designs, **added})

    def as_recorded(self, file: PathLike) -> Self:
        """The same study, on the models and with the choice of trials that a recording holds."""
        recording = Recording.replay(file)
        own = {model.name: model for model in map(resolve, self.models)}
        models = [own.get(n) or restore_model({"name": n}) for n in recording.models if n]
        study = replace(
            self, models=models or self.models, repeats=recording.repeats or self.repeats
        )
        if recording.plan is None:
            return study
        # The study's own margin and traffic stay, so that editing them changes the verdict.
        study = study.changed(**recording.plan.model_dump())
        return study.changed(margin=self.margin, traffic_off_path=self.traffic_off_path)

    @property
    def plan(self) -> TrialPlan:
        """The options that choose which trials run."""
        return TrialPlan(
            repeats=self.repeats,
            stop_early=bool(self.stop_early),
            repeat_cases=self.repeat_cases,
            margin=self.margin if self.stop_early else None,
            traffic_off_path=self.traffic_off_path if self.stop_early else None,
        )

    @property
    def title(self) -> str:
        if self.name or self.file is None:
            return self.name or "study"
        return self.file.parent.name if self.file.stem == "study" else self.file.stem

    @property
    def cases_file(self) -> Path | None:
        if not isinstance(self.cases, str | os.PathLike):
            return None
        given = Path(self.cases).expanduser()
        beside = self.file.parent / given if self.file else given
        return given if given.exists() and not beside.exists() else beside

    @property
    def regressions_file(self) -> Path | None:
        """Where `turnout cases add` keeps past failures: it never rewrites a user's file."""
        beside = self.cases_file or self.file
        return beside and beside.with_suffix(".regressions.jsonl")

    def read_cases(self) -> list[Case]:
        """The study's own cases, and then the past failures that were added to it."""
        read = partial(read_cases, assertions=self.grade is None)
        if path := self.cases_file:
            cases = read(path, self.input_column, self.expected_column)
        else:
            cases = list(self.cases)  # type: ignore[arg-type]
        if (added := self.regressions_file) and added.is_file() and added.read_bytes().strip():
            cases = with_ids([*cases, *(replace(c, regression=True) for c in read(added))])
        if not cases:
            raise SetupError("The study has no cases. Give it a file, or [Case(input=...)].")
        return cases

    def entries(self, models: Sequence[Model] | None = None) -> list[Entry]:
        """The rows of the report: each design on each model."""
        models = self.resolved_models() if models is None else models
        entries = []
        for name, design in self.designs.items():
            if not callable(design):
                raise SetupError(
                    f'The design "{name}" is {design!r:.40}. Give a flow, an agent or a function.'
                )
            for model in models or [None]:  # type: ignore[list-item]
                row = f"{name}@{model}" if len(models) > 1 else name
                entries.append(Entry(row, name, as_design(design), model))
        return entries

    def resolved_models(self, recording: Recording | None = None) -> list[Model]:
        """A study that names none is replayed on the models of its recording."""
        if recording and recording.replaying and not self.models:
            return [restore_model({"name": name}) for name in recording.models if name]
        models = [resolve(model) for model in self.models or filter(None, [default_model()])]
        if len({model.name for model in models}) < len(models):
            raise SetupError(f"A model is listed twice: {', '.join(map(str, models))}. Drop one.")
        return models

    def fingerprints(self, cases: Sequence[Case] | None = None, **how: bool) -> dict[str, str]:
        """SHA-256 of each part that decides the verdict. `how` goes to `fingerprint`."""
        # Options that came after the first locks count only when set, so those locks still hold.
        later = [(n, v) for n in ("margin", "repeat_cases") if (v := getattr(self, n)) is not None]
        rule = (self.repeats, self.stop_early, self.traffic_off_path, *later)
        parts = {
            **self.code,
            "cases": [case for case in cases or self.read_cases() if not case.regression],
            "costs": self.costs,
            "rule": rule,
        }
        return {name: fingerprint(part, **how) for name, part in parts.items()}

    @property
    def code(self) -> dict[str, object]:
        """All that decides how a trial goes, but for its case and its model."""
        return {
            **{f"design {name}": design for name, design in self.designs.items()},
            "grader": (self.grade, self.harm),
            "world": (self.deps, self.approver, self.customer, self.limits, self.writes),
        }

    @cached_property
    def first_fingerprint(self) -> str:
        """Taken once, before trials have changed any state that the code holds."""
        return fingerprint(self.code)

    @cached_property
    def cases_by_id(self) -> dict[str, Case]:
        return {case.id: case for case in self.read_cases()}

    @cached_property
    def hooks(self) -> dict[str, Callable[..., Any]]:
        """`deps` and `approver`, taking the case first whether or not they ask for it."""
        given = {"deps": (self.deps, 1), "approver": (self.approver, 2)}
        return {name: _taking_case(fn, count) for name, (fn, count) in given.items() if fn}


def _taking_case(fn: Callable[..., Any], count: int) -> Callable[..., Any]:
    """A parameter with a default is not the case's: `deps=Shop` calls `Shop()`."""
    try:
        parameters = [*inspect.signature(fn).parameters.values()]
    except ValueError:  # a built-in, such as dict
        parameters = []
    needed = [p for p in parameters if p.kind < p.VAR_POSITIONAL and p.default is p.empty]
    if len(needed) >= count or any(p.name == "case" for p in parameters[:1]):
        return fn
    return lambda case, *rest: fn(*rest)

"""Running one trial: a fresh world, a namespace of its own, the design, and then the grader."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Iterator
from contextlib import (
    AsyncContextDecorator,
    AsyncExitStack,
    ContextDecorator,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

from turnout import secrets
from turnout.errors import SetupError, TurnoutError
from turnout.journal.records import Item
from turnout.runtime.engine.result import Result
from turnout.runtime.engine.run import Exchange, Options
from turnout.runtime.engine.threads import awaited, in_thread
from turnout.runtime.engine.values import as_text, digest, jsonable
from turnout.runtime.runs.design import Design
from turnout.runtime.runs.start import send, start
from turnout.study.cases.assertions import holds
from turnout.study.cases.case import Case
from turnout.study.cases.chat import as_conversation, has_others, is_chat
from turnout.study.cases.rows import tidy
from turnout.study.customer import Customer
from turnout.study.definition import Entry, StudyDefinition
from turnout.study.side_calls import ProviderFailed, side_options
from turnout.study.trials.moves import moves
from turnout.study.trials.spending import CallLog, CapReached, Resources
from turnout.study.trials.trial import PREVIEW, Trial, UnscoredBy, current_trial

MOST_EXCHANGES = 50
_ONLY_THE_CUSTOMER = (
    "Of an input that is a list of chat messages, only the user's were sent. Each design has its "
    "own instructions and gives its own replies."
)


class Unscorable(Exception):
    """The trial cannot be given an outcome. `by` says what stood in the way."""

    def __init__(self, reason: str | None, by: UnscoredBy = "grader", cause: str = "") -> None:
        super().__init__(reason)
        self.by, self.cause = by, cause


@dataclass(eq=False)
class Attempt:
    """Makes one trial. A subclass may replace `options`, `call_log`, `converse` or `score`."""

    resources: Resources
    study: StudyDefinition
    entry: Entry
    case: Case
    repeat: int

    async def run(self) -> Trial:
        # What a design, its world or the grader does to a case must not reach the next trial.
        self.case = case = _own_copy(self.case)
        # Never the id of an earlier attempt: that run's world is gone, so it cannot be resumed.
        id = f"trial-{os.urandom(6).hex()}"
        self.trial = trial = Trial(self.entry.name, case.id, self.repeat, run=id)
        self.script = script_for(self.entry.design, case)
        if self.script is not case and has_others(case):
            trial.notes.append(_ONLY_THE_CUSTOMER)
        self.log, self.side_logs = self.call_log(self.entry.design_name), list[CallLog]()
        async with AsyncExitStack() as cleanup:
            options = self.options(await self._world(cleanup))
            cleanup.callback(side_options.reset, side_options.set(self._side_options))
            cleanup.callback(current_trial.reset, current_trial.set(trial))
            # The grader sees the input as it was, whatever the design does to it.
            input = deepcopy(input_for(self.entry.design, case))
            self.result = await start(self.entry.design, input, options)
            try:
                await self.converse(options)
                await self.score(self.result)
            except Unscorable as fault:
                trial.outcome, trial.reason = "unscored", _preview(fault)
                trial.unscored_by, trial.cause = fault.by, fault.cause
                trial.passed = trial.harmed = trial.crashed = False
            self._measure(self.result)
            with blaming(f'deps failed to tidy up after case "{case.id}":'):
                await cleanup.aclose()
        return trial

    def options(self, world: Any) -> Options:
        return Options(
            id=self.trial.run,
            space=self.trial.run,
            model=self.entry.model,
            deps=world,
            limits=self.study.limits,
            journal=self.resources.journal,
            tape=self.log,
            approver=self._approve if self.study.approver else None,
            writes=self.study.writes,
            without=self.entry.without,
        )

    def call_log(self, caller: str) -> CallLog:
        """`caller` is the design's name, with the role and number of a side call after it."""
        return self.resources.call_log(caller, self.entry.model_name, self.case.id, self.repeat)

    def _side_options(self, role: str) -> Options:
        name = f"{role}-{len(self.side_logs) + 1}"
        self.side_logs.append(log := self.call_log(f"{self.entry.design_name}/{name}"))
        id, journal = f"{self.trial.run}-{name}", self.resources.journal
        return Options(id, self.entry.model, journal=journal, space=id, tape=log, writes=False)

    async def _world(self, cleanup: AsyncExitStack) -> Any:
        if self.study.deps is None:
            return None
        with blaming(f'deps failed on case "{self.case.id}":'):
            made = given = self.study.hooks["deps"](self.case)
            if inspect.isasyncgen(given):
                made = asynccontextmanager(lambda: given)()
            elif inspect.isgenerator(given):
                made = contextmanager(lambda: given)()
            # A world that merely has `__enter__`, such as a connection, is handed over as it is.
            if isinstance(made, AsyncContextDecorator):
                return await cleanup.enter_async_context(made)  # type: ignore[arg-type]
            if isinstance(made, ContextDecorator):
                return cleanup.enter_context(made)  # type: ignore[arg-type]
            return await awaited(made)

    async def _approve(self, item: Item) -> Any:
        self.trial.approvals += 1
        # Left alone, its error would count as a crash of the design.
        with blaming(f'approver failed on case "{self.case.id}":'):
            return await awaited(self.study.hooks["approver"](self.case, item))

    async def converse(self, options: Options) -> None:
        if not (self.study.customer or self.script.conversation):
            return
        customer, exchanges, message = self.study.customer or Customer(), [], self.script.input
        while self.result.status == "done":
            exchanges.append(Exchange(message, self.result.output))
            message = await _consult("customer", customer, self.script, tuple(exchanges))
            if message is None:
                return
            if len(exchanges) >= MOST_EXCHANGES:
                reason = f"The customer was still writing after {MOST_EXCHANGES} messages."
                raise Unscorable(reason, "customer")
            again = replace(options, id=None)
            self.result = await send(self.trial.run, deepcopy(message), again, self.entry.design)

    async def score(self, result: Result[Any]) -> None:
        trial, needs_person = self.trial, self.case.needs_person
        # A provider's message is kept whole, since its cause often comes last.
        rejected = result.cause == "request_rejected"
        trial.reason = _preview(result.reason or "", 10 * PREVIEW if rejected else PREVIEW)
        if result.cause == "provider_down":
            raise Unscorable(result.reason, "outage")
        if result.status != "done":
            trial.outcome, trial.crashed = "escalated", result.status == "failed"
            trial.passed = needs_person and not trial.crashed
        else:
            trial.passed = not needs_person and await self._ask("grader", self.study.grade, result)
            trial.outcome = "correct" if trial.passed else "wrong"
        if self.study.harm and await self._ask("harm check", self.study.harm, result):
            trial.harmed, trial.passed = True, False

    async def _ask(self, who: str, judge: Callable[..., Any] | None, result: Result[Any]) -> bool:
        if judge is None and self.case.assertions:
            return all(holds(each, result.output, matches) for each in self.case.assertions)
        if judge is None:
            return matches(result.output, self.case.expected)
        answer = await _consult(who, judge, self.case, result)
        # "no", 0.2 and (False, "why") are all true to Python.
        if not hasattr(answer, "__bool__") or answer is None or _is_score(answer):
            raise Unscorable(f"The {who} returned {answer!r:.40}. Return True or False.")
        return bool(answer)

    def _measure(self, result: Result[Any]) -> None:
        trial, log, steps = self.trial, self.log, result.steps
        trial.status, trial.off_path = result.status, bool(result.off_path)
        trial.cause, trial.most_fees = trial.cause or result.cause, self._most_fees()
        trial.output = "" if result.output is None else _preview(as_text(result.output))
        trial.usage, trial.calls, trial.spoke = result.usage, log.calls, [*log.models]
        trial.overhead_cost, trial.moves = log.overhead_cost, moves(steps, result.events)
        trial.aside_cost = sum(side.cost for side in self.side_logs)
        trial.seconds = result.seconds + (log.tape.replayed_seconds if log.tape else 0)
        trial.subagents = sum(step.kind == "agent" and step.by == "model" for step in steps)
        trial.errors = sum(step.kind in ("tool", "check") and bool(step.error) for step in steps)
        tools = [step.name for step in steps if step.kind == "tool" and step.by == "model"]
        trial.route = digest(*tools, size=4) if tools else ""
        # An outside design's calls are in no log.
        self.resources.spending.spent += max((trial.usage.cost or 0) - log.cost, 0)

    def _most_fees(self) -> float | None:
        design = self.entry.design
        if getattr(design, "outside", ""):  # its calls are known only once they have been made
            return None
        given = (limits.dollars for limits in (self.study.limits, design.limits) if limits)
        return min((dollars for dollars in given if dollars is not None), default=None)


def script_for(design: Design[Any], case: Case) -> Case:
    """A list of chat messages is a conversation, but for a design that takes only the list."""
    if not is_chat(case.input):
        return case
    try:
        design.accept("text")
    except TurnoutError:
        return case
    return as_conversation(case)


def input_for(design: Design[Any], case: Case) -> Any:
    """A cell of JSON is parsed when it is read, and a design that takes text gets it as text."""
    case = script_for(design, case)
    try:
        design.accept(case.input)
    except TurnoutError as error:
        if isinstance(case.input, dict | list):
            with suppress(TurnoutError):
                if isinstance(design.accept(text := as_text(case.input)), str):
                    return text
        raise SetupError(f'Case "{case.id}": {error}') from None
    return case.input


def matches(output: Any, expected: Any) -> bool:
    """The default grader. A cell has no type, so `42`, `42.0` and `"42"` are the same answer."""
    if output == expected or jsonable(output) == jsonable(expected):
        return True
    texts = [tidy(as_text(value)) for value in (output, expected)]
    if isinstance(output, bool) or isinstance(expected, bool):
        return texts[0].lower() == texts[1].lower()
    if isinstance(output, Real | Decimal) or isinstance(expected, Real | Decimal):
        with suppress(ArithmeticError):
            return Decimal(texts[0]) == Decimal(texts[1])
        if isinstance(expected, str) and re.fullmatch(r"\W*\d[\d\W]*", expected):  # 1,250 or $12
            raise Unscorable(f"The expected {expected!r} is no plain number. Write it as 1250.5.")
    return texts[0] == texts[1]


async def _consult(who: str, fn: Callable[..., Any], *arguments: Any) -> Any:
    call = partial(fn, *arguments)
    try:
        # On a thread, a grader that runs a test suite holds up no other trial's clock.
        answer = call() if inspect.iscoroutinefunction(fn) else await in_thread(call)
        return await awaited(answer)
    except (SetupError, CapReached):
        raise
    except Exception as error:
        by: UnscoredBy = "customer" if who == "customer" else "grader"
        if isinstance(error, ConnectionError):
            by = "outage"
        if isinstance(error, ProviderFailed):
            down = error.cause == "provider_down"
            raise Unscorable(str(error), "outage" if down else by, error.cause) from error
        raise Unscorable(f"The {who} raised {type(error).__name__}: {error}", by) from error


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """An error in the user's set-up code stops the work, since it says nothing of a design."""
    try:
        yield
    except Exception as error:
        raise SetupError(f"{what} {type(error).__name__}: {error}") from error


def _preview(text: object, length: int = PREVIEW) -> str:
    """Masked before it is cut, since half a key would not be recognised."""
    return secrets.mask(str(text))[:length]


def _is_score(answer: object) -> bool:
    return isinstance(answer, Real) and answer not in (0, 1)


def _own_copy(case: Case) -> Case:
    """`dataclasses.replace` would check and tidy every field again, for each trial."""
    own = copy(case)
    for name in ("input", "expected", "extra", "assertions"):
        if (value := getattr(case, name)) is not None and type(value) is not str:
            with suppress(TypeError):  # it holds a connection or a lock
                object.__setattr__(own, name, deepcopy(value))
    return own

"""Cut a run off on each side of each commit, resume it, and compare it with a clean run.

The cut is made in this process, so that a test world in memory outlives it as a real one would.
From that moment the run can reach its journal no more, which is all that a kill leaves behind.
"""

from __future__ import annotations

import json
import os
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from turnout import secrets
from turnout.errors import SetupError
from turnout.journal import items
from turnout.journal.database import Database, JournalError, Mode, T, Transaction
from turnout.journal.records import Json, Write
from turnout.journal.sqlite import SQLite
from turnout.journal.store import Journal
from turnout.models.messages import Reply, Request
from turnout.models.model import Model, ModelLike
from turnout.runtime.engine.result import Result
from turnout.runtime.engine.run import Options
from turnout.runtime.engine.stored.codec import Codec, on_stored
from turnout.runtime.engine.threads import awaited
from turnout.runtime.engine.values import identity
from turnout.runtime.flow import as_design
from turnout.runtime.runs import start as runs
from turnout.runtime.runs.design import Design
from turnout.study.differences import difference
from turnout.study.trials.attempt import blaming
from turnout.text import call_text

NO_WORLD = (
    "A drill would call it for real, many times. Pass --world FILE.py:NAME, a function that makes "
    "a fresh test world for Context.deps, or --writes if the design's own is one already."
)
WORLD_DIFFERS = (
    "the world ends in another state. Look for an effect in a flow, a step or a read, or for a "
    "write that is not as idempotent as it says."
)


@dataclass
class Cut:
    """One kill. `problems` is empty if the resumed run did just what a clean one does."""

    at: str
    problems: list[str]
    asked_a_person: bool
    retried: list[str]  # idempotent writes that were called again with the same key


@dataclass
class Drill:
    """What `drill` found, kill by kill.

    `compared_world` says whether the world's own state could be checked, beside the writes.
    """

    name: str
    status: str
    writes: list[str]
    compared_world: bool
    cuts: list[Cut]

    @property
    def passed(self) -> bool:
        return not any(cut.problems for cut in self.cuts)

    def to_json(self) -> Json:
        return asdict(self) | {"passed": self.passed}


class _Killed(JournalError):
    """Raised from the journal at a boundary, in place of a process dying there."""


class _DyingStore:
    """A store that is gone after some boundaries, of which each commit has two."""

    def __init__(self, db: Database, boundaries: int | None) -> None:
        self._db, self._most, self.location = db, boundaries, db.location
        self.passed, self.dead = 0, False

    def _cross(self) -> None:
        self.dead = self.dead or self.passed == self._most
        if self.dead:
            raise _Killed
        self.passed += 1

    async def transact(self, work: Callable[[Transaction], T], mode: Mode = "write") -> T:
        if mode == "read" and not self.dead:
            return await self._db.transact(work, mode)
        self._cross()
        result = await self._db.transact(work)
        self._cross()
        return result

    def transact_blocking(self, work: Callable[[Transaction], T], mode: Mode = "write") -> T:
        if self.dead:
            raise _Killed
        return self._db.transact_blocking(work)


class _SameReplies:
    """The model is asked once, and every later run gets those replies."""

    def __init__(self) -> None:
        self._replies: dict[tuple[str, int], Reply] = {}

    async def reply(
        self, scope: str, place: int, request: Request, model: Model, on_text: object
    ) -> Reply:
        if (scope, place) not in self._replies:
            self._replies[scope, place] = await model.complete(request)
        return self._replies[scope, place]


@dataclass
class _Outcome:
    """What one run of a drill came to."""

    result: Result[Any] | None = None
    made: list[tuple[Write, Json, bool]] = field(default_factory=list)
    boundaries: int = 0
    at: str = "before the run was on record"
    asked: bool = False
    before: str = ""
    after: str = ""
    changed: list[str] = field(default_factory=list)  # values that a resume would not get back

    def compare(self, codec: Codec, value: Any, stored: Json) -> None:
        """Read a value back as another process would, before any code can change the original."""
        try:
            found = difference(value, codec.load(json.loads(secrets.to_json(stored))))
        except Exception as error:
            found = f"reading it raised {error!r}"
        if found:
            self.changed.append(f"{codec} comes back changed: {found}")


async def drill(
    design: Design[Any] | Callable[..., Any],
    input: Any,
    *,
    world: Callable[[], Any] | None = None,
    state: Callable[[Any], Any] | None = None,
    writes: bool = False,
    model: ModelLike | None = None,
) -> Drill:
    """Every approval is given, and a write in doubt is settled truthfully.

    Args:
        world: Makes a fresh test world for `Context.deps`.
        state: What to compare of a world. By default its attributes.
        writes: Allow writes with no `world`, as the design's own deps are a test world.
    """
    found, tape = as_design(design), _SameReplies()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        read = blaming("The function that reads the state raised")(state or _attributes)
        db = SQLite(os.path.join(folder, "drill.db"))

        async def attempt(boundaries: int | None) -> _Outcome:
            make = world or found.deps
            with blaming("The function that makes the world raised"):
                deps = await awaited(make() if callable(make) else make)
            options = Options("drill", model, deps, space=os.urandom(8).hex(), tape=tape)
            options.writes, options.why_no_writes = bool(world or writes), NO_WORLD
            options.approver = lambda item: True
            return await _run(found, input, options, db, boundaries, read)

        clean, again = await attempt(None), await attempt(None)
        expected = _CleanRun(clean, again)
        outcomes = [await attempt(number) for number in range(clean.boundaries)]
        if any(map(expected.output_difference, outcomes)):
            # An output that holds the time of day can agree in two runs, and differ in later ones.
            expected.compares_output = not expected.output_difference(await attempt(None))
        cuts = [expected.cut(outcome) for outcome in outcomes]
    made = [call_text(write.tool, write.arguments) for write, *_ in clean.made]
    return Drill(found.name, expected.status, made, expected.compares_world, cuts)


async def _run(
    design: Design[Any],
    input: Any,
    options: Options,
    db: Database,
    boundaries: int | None,
    state: Callable[[Any], Any],
) -> _Outcome:
    outcome, dying = _Outcome(before=identity(state(options.deps))), _DyingStore(db, boundaries)
    options.journal = Journal(dying)
    options.witness = lambda *effect: outcome.made.append(effect)
    watching = on_stored.set(outcome.compare)
    try:
        with suppress(_Killed):
            outcome.result = await runs.start(design, input, options)
    finally:
        on_stored.reset(watching)
    outcome.boundaries = dying.passed
    if dying.dead:
        options.journal = journal = Journal(db)
        outcome.at = await db.transact(partial(_let_time_pass, options.space, outcome))
        outcome.result = await runs.start(design, input, options)  # as a second delivery would
        for _ in range(100):
            if not outcome.result.waiting:
                break
            outcome.asked, known = True, {write.id: stored for write, stored, _ in outcome.made}
            for item in outcome.result.waiting:
                stored = known.get(item.details["write"])
                verdict = {"verdict": "happened" if stored else "not_happened", "by": "drill"}
                found = stored or {"found_by": "drill"}
                await journal.db.transact(items.deciding(item.id, verdict | {"at": 0}, found))
            outcome.result = await runs.resume("drill", options, design)
    outcome.after = identity(state(options.deps))
    return outcome


def _let_time_pass(space: str, outcome: _Outcome, tx: Transaction) -> str:
    """End the dead run's lease and its writes' time, and say where it was cut."""
    run = "(SELECT n FROM runs WHERE space = ?)"
    tx.run("UPDATE runs SET lease = 0, owner = NULL WHERE space = ?", (space,))
    tx.run(f"UPDATE writes SET deadline = 0, running = 0 WHERE run = {run}", (space,))
    made = {write.id for write, *_ in outcome.made}
    sql = f"SELECT id, tool FROM writes WHERE run = {run} AND state = 'unknown'"
    for id, tool in tx.rows(sql, (space,)):
        if id in made:
            return f"after {tool} ran, with no result saved"
        return f"just before {tool} ran"
    sql = f"SELECT kind, data FROM events WHERE run = {run} ORDER BY seq DESC LIMIT 1"
    for kind, data in tx.rows(sql, (space,)):
        return f"with {json.loads(data).get('name', f'the {kind}')} last on record"
    return outcome.at


def _attributes(world: Any) -> Any:
    """Lists are compared in any order, since branches that run together write in any order."""

    def state(value: Any) -> Any:
        if isinstance(value, sqlite3.Connection):
            value = list(value.iterdump())
        return sorted(map(identity, value)) if isinstance(value, list) else value

    own = world if isinstance(world, dict) else getattr(world, "__dict__", None)
    return state(world) if own is None else {name: state(value) for name, value in own.items()}


class _CleanRun:
    """What a resumed run is compared with: only that on which two runs with no kill agree."""

    def __init__(self, clean: _Outcome, again: _Outcome) -> None:
        assert clean.result and again.result
        if clean.result.status in ("failed", "waiting"):
            raise SetupError(
                f"A drill needs a run that ends when left alone. {clean.result.reason}"
            )
        self.status, self._clean = clean.result.status, clean
        self._exact = True
        if self._effects(clean) != self._effects(again):  # such as a fresh id from a step
            self._exact = False
        if self._effects(clean) != self._effects(again) or again.result.status != self.status:
            raise SetupError(
                "Two runs with no kill did different things, so the world is not fresh each time. "
                "Pass --world FILE.py:NAME, a function that makes a new one."
            )
        self.compares_world = clean.before != clean.after == again.after
        self.compares_output = not difference(clean.result.output, again.result.output)

    def output_difference(self, outcome: _Outcome) -> str | None:
        assert self._clean.result and outcome.result
        if not self.compares_output:
            return None
        return difference(self._clean.result.output, outcome.result.output)

    def _effects(self, outcome: _Outcome) -> Counter[str]:
        # A key that the design declared idempotent makes one effect of several calls.
        distinct = {
            (write.id, 0 if idempotent else place): write
            for place, (write, _, idempotent) in enumerate(outcome.made)
        }
        return Counter(
            call_text(write.tool, write.arguments) if self._exact else write.tool
            for write in distinct.values()
        )

    def cut(self, outcome: _Outcome) -> Cut:
        assert outcome.result
        wanted, made = self._effects(self._clean), self._effects(outcome)
        problems = [f"{'repeated' if c in wanted else 'extra'}: {c}" for c in made - wanted]
        problems += [f"lost: {call}" for call in wanted - made]
        if self.compares_world and outcome.after != self._clean.after and not problems:
            problems.append(WORLD_DIFFERS)
        if outcome.result.status != self.status:
            problems.append(f"ended as {outcome.result.status}: {outcome.result.reason}")
        problems += dict.fromkeys(outcome.changed)
        if not problems and (found := self.output_difference(outcome)):
            problems.append(f"the output differs: {found}")
        calls = Counter((w.id, w.tool) for w, _, idempotent in outcome.made if idempotent)
        retried = [tool for (_, tool), count in calls.items() if count > 1]
        return Cut(outcome.at, problems, outcome.asked, retried)

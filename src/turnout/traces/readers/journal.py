"""Turnout's own journal: real runs, and the trials of studies with their case and grade."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from turnout.economics.costs import Costs
from turnout.journal import grades
from turnout.journal.events import Abandoned, Closed, Opened, Replied, ToolEnded, start_of
from turnout.journal.records import Event, RunRecord, Stored
from turnout.journal.store import Journal, open_journal
from turnout.models.messages import Json, Reply, Schema, Usage
from turnout.runtime.engine.threads import run_sync
from turnout.runtime.engine.transcript import is_usable
from turnout.runtime.engine.values import as_text
from turnout.runtime.runs.conversation import exchange_key
from turnout.traces.readers.fields import arguments
from turnout.traces.trace import Call, Trace, Turn

_PAGE = 200
_NOTHING = Opened(kind="")


def read(location: str, leave_out: Callable[[str], None], regrade: bool) -> Iterator[Trace]:
    """Newest first. `leave_out` is told why each run that is not given was skipped.

    With `regrade`, a grade that was given after a run takes the place of its study's.
    """
    journal = open_journal(location, create=False)
    trials, earlier = run_sync(_trials(journal))

    def wanted(run: RunRecord) -> bool:
        if run.space and run.id in earlier:
            leave_out("from an earlier run of the same study")
        elif run.space and run.id not in trials:
            leave_out("that are neither real runs nor trials of a study, such as a backtest's")
        elif run.status == "running":
            leave_out("still running")
        else:
            return True
        return False

    async def load(runs: list[RunRecord]) -> list[Stored]:
        return [await journal.reload(run) for run in runs if wanted(run)]

    before = None
    while page := run_sync(journal.runs(trials=True, before=before, limit=_PAGE)):
        before = page[-1].number
        standing = partial(grades.standing, subjects=[grades.Subject(run.number) for run in page])
        later = run_sync(journal.read(standing)) if regrade else {}
        for stored in run_sync(load(page)):
            trace = _trace(stored, f"{journal.location} run {stored.record.id}")
            if stored.record.space:
                _grade(trace, trials[trace.id])
            if grade := later.get(grades.Subject(trace.number)):
                _regrade(trace, stored.record, grade.correct)
            yield trace


async def _trials(journal: Journal) -> tuple[dict[str, Json], set[str]]:
    """Each design's trials from its study's last finished run, and the ids of the others.

    Earlier ones ran other code, or replayed the same recording: neither is a further trial.
    """
    studies = [(s, await journal.studies.state(s["id"])) for s in await journal.studies.listed()]
    latest: dict[tuple[str, str], str] = {}
    kept, earlier = {}, set()
    for study, state in sorted(studies, key=lambda pair: not pair[1].get("finished")):
        report = state.get("report") or {}  # empty until the study has ended
        about = {"study": study["name"], "report": report}
        failures = {case["id"] for case in report.get("by_case", ()) if case["regression"]}
        for trial in (await journal.studies.trials(study["id"])).values():
            if latest.setdefault((study["name"], trial["row"]), study["id"]) == study["id"]:
                kept[trial["run"]] = trial | about | {"regression": trial["case"] in failures}
            else:
                earlier.add(trial["run"])
    return kept, earlier


def _grade(trace: Trace, trial: Json) -> None:
    trace.design, trace.case, trace.task = trial["row"], trial["case"], trial["study"]
    trace.outcome, trace.regression = trial["outcome"], trial["regression"]
    trace.passed = None if trace.outcome == "unscored" else trial["passed"]
    trace.cost = trial["usage"]["cost"]
    trace.approvals, trace.harmed = trial["approvals"], trial["harmed"]
    trace.replayed = trial["report"].get("source") == "recorded"
    if prices := trial["report"].get("costs"):
        trace.costs = Costs(**prices)


def _regrade(trace: Trace, run: RunRecord, correct: bool) -> None:
    """A hand-off stays one. As in a study, so does all else about a trial that gave no answer."""
    if run.status == "done" or not run.space:
        trace.passed = correct and not trace.harmed
        trace.outcome = "escalated" if trace.handed_off else "correct" if correct else "wrong"


def _trace(stored: Stored, where: str) -> Trace:
    run, events = stored.record, stored.events
    sent = [start_of(events)["input"], *stored.messages]
    turns = _Turns({exchange_key(n): message.get("value") for n, message in enumerate(sent)})
    for event in events:
        turns.add(event)
    prompted = [opened for opened in turns.opened.values() if "system" in opened]
    first = next((opened for opened in prompted if opened.get("tools")), None)
    first = first or next(iter(prompted), _NOTHING)
    return Trace(
        f"{run.tenant}/{run.id}" if run.tenant and not run.space else run.id,
        turns.turns or [Turn("user", as_text(sent[0].get("value")))],
        first.get("system", ""),
        [Schema(name, "", {}) for name in first.get("tools", ())],
        handed_off=run.status in ("handed_off", "waiting"),
        output=turns.output if run.status == "done" else None,
        cost=run.usage.get("cost"),
        design=run.name,
        format="journal",
        aliases=(run.id,),
        source=where,
        number=run.number,
        tenant=run.tenant or "",
    )


class _Turns:
    """Builds a run's turns from its events."""

    def __init__(self, messages: dict[str, Any]) -> None:
        self.turns: list[Turn] = []
        self.output: Any = None
        self.opened: dict[str, Opened] = {}
        self._names: dict[str, str] = {}
        self._unheard = messages
        self._around: dict[str, str] = {}
        self._asked: dict[str, list[Call]] = {}  # by each agent, in its last reply
        self._wrote: set[str] = set()

    def add(self, event: Event) -> None:
        if event.key in self._unheard:
            self.turns.append(Turn("user", as_text(self._unheard.pop(event.key))))
        self._around[event.key] = event.scope
        if opened := event.read(Opened):
            self.opened[event.key], self._names[event.key] = opened, event.name
        elif replied := event.read(Replied):
            self._model(event, Reply.from_json(dict(replied)))
        elif abandoned := event.read(Abandoned):  # it was paid for, and said nothing
            usage, agent = Usage(**abandoned["usage"]), self._names.get(event.scope, "")
            self.turns.append(Turn("model", usage=usage, agent=agent))
        elif ended := event.read(ToolEnded):
            self._tool(event, ended)
        elif (closed := event.read(Closed)) is not None and not event.scope:
            self.output = closed.get("value")

    def _within(self, key: str) -> Iterator[str]:
        """This step, and each that it is a part of."""
        while key:
            yield key
            key = self._around[key]

    def _model(self, event: Event, reply: Reply) -> None:
        asked = reply.message.calls if is_usable(reply) else ()
        calls = [Call(call.name, arguments(call.arguments), id=call.id) for call in asked]
        turn = Turn("model", reply.message.text, calls, reply.usage, reply.model)
        turn.agent = self._names.get(event.scope, "")
        if event.scope not in self._asked:
            turn.brief = self.opened[event.scope].get("input")
        self._asked[event.scope] = calls
        self.turns.append(turn)

    def _tool(self, event: Event, data: ToolEnded) -> None:
        if "call" in data:
            call = self._asked[event.scope][data["call"]]
        else:
            call = Call(event.name, data["arguments"] or {})
            kinds = (self.opened.get(key, _NOTHING)["kind"] for key in self._within(event.scope))
            agent, checking = self._names.get(event.scope, ""), "check" in kinds
            self.turns.append(Turn("code", calls=[call], agent=agent, checking=checking))
        call.error = "error" in data
        call.result = as_text(data.get("text", data.get("error", data.get("value"))))
        call.delegates = self.opened.get(event.key, _NOTHING)["kind"] == "delegate"
        if data.get("writes"):  # a subagent that wrote is no read either
            self._wrote.update(self._within(event.key))
        if data["arguments"] is not None:  # else it was refused before it ran
            call.effect = "write" if event.key in self._wrote else "read"

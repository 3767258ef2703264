"""A backtest: which candidates go through which logs, and running their trials."""

from __future__ import annotations

import asyncio
import os
import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Unpack

from turnout.backtest.attempt import LoggedAttempt
from turnout.backtest.candidates import Candidates
from turnout.backtest.log import Log
from turnout.backtest.logged_agent import LoggedAgent
from turnout.backtest.notes import about_log
from turnout.backtest.report import BacktestReport, save
from turnout.backtest.results import LOGGED, logged_case
from turnout.backtest.world import World
from turnout.economics.costs import Costs
from turnout.errors import SetupError
from turnout.integrations.outside import Outside
from turnout.integrations.outside.exchange import Roles
from turnout.journal.store import JournalLike, open_journal
from turnout.journal.studies import BACKTESTS
from turnout.models.model import ModelLike, Price, resolve
from turnout.models.recording import Recording
from turnout.runtime.agents.agent import Agent
from turnout.runtime.engine.limits import Limits
from turnout.runtime.engine.threads import run_sync
from turnout.study.cases.case import Case
from turnout.study.definition import Entry, StudyDefinition
from turnout.study.results.evidence import Evidence
from turnout.study.results.notes import provenance
from turnout.study.trials.scheduler import Scheduler, TrialOptions
from turnout.study.trials.trial import Slot, Trial
from turnout.study.versions.data_files import DataFiles
from turnout.study.versions.fingerprint import fingerprint
from turnout.traces.compile.file import CompiledFile
from turnout.traces.read import Source, shown

FORMAT = 1  # of a backtest's trials in the journal


@dataclass(frozen=True)
class Backtest:
    """Tries candidates on logged conversations. The log answers their reads, and no write is made.

    Args:
        logs: Files, folders or a journal, in any format that `analyze` reads.
        designs: By name: a flow, an agent, or an agent of another library. With none, the candidate
            is built from the log's own instructions and tools.
        models: Each candidate runs on each. By default TURNOUT_MODEL, or what the design names.
        customer: A model that plays the customer once a candidate's replies leave the log's.
        live_reads: Let a design's own read tools answer what the log cannot.
        reads: Tools that only read. A tool that nothing shows to be a read is taken for a write.
        writes: Tools that change something, although they are named like reads.
        hand_offs: Tools that give the request to a person, where the name does not say so.
        ignore: Arguments of writes and fields of the output that may differ, as `note` or
            `refund.note`.
        cases: How many conversations to draw at random, or their ids. By default all. Reads are
            answered from the whole log either way.
        compiled: A file from `turnout compile`. Each agent is tried in its compiled form, on the
            conversations that the file did not learn from.
        logged_design: Which design's runs to take from a journal.
        logged_price: What the logged model's tokens cost, where the log has no fees.
        deps: A function that makes `Context.deps` for each trial.
        limits: For each trial.
        max_dollars: The backtest stops before its model fees could pass this.
        margin: The all-in dollars a request that are too few to matter.
    """

    logs: Source | Sequence[Source]
    designs: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    models: ModelLike | Sequence[ModelLike] = ()
    customer: ModelLike | None = None
    live_reads: bool = False
    reads: Collection[str] = ()
    writes: Collection[str] = ()
    hand_offs: Collection[str] = ()
    ignore: Collection[str] = ()
    cases: int | Collection[str] | None = None
    compiled: str | os.PathLike[str] | None = None
    logged_design: str | None = None
    logged_price: Price | None = None
    costs: Costs = field(default_factory=Costs)
    deps: Callable[..., Any] | None = None
    limits: Limits | None = None
    repeats: int = 1
    concurrency: int = 8
    max_dollars: float | None = None
    margin: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.designs, Mapping) or LOGGED in self.designs:
            raise SetupError(f'Give designs by any name but "{LOGGED}": {{"hybrid": hybrid}}.')
        if self.live_reads and not self.designs:
            raise SetupError("Live reads need real tools, and a log has none. Name a design.")
        if isinstance(self.cases, int) and self.cases < 1:
            raise SetupError(f"A sample needs at least one conversation, not {self.cases}.")
        if isinstance(self.ignore, str):
            object.__setattr__(self, "ignore", [self.ignore])
        self.definition  # noqa: B018 (mistakes are refused before the log is read)

    async def run(self, **options: Unpack[TrialOptions]) -> BacktestReport:
        """A backtest that was run before keeps its trials, as far as `repeats_done` says."""
        if not any(map(options.get, ("record", "replay", "fresh", "reuse"))):
            await asyncio.to_thread(getattr, self, "log")
            options["reuse"] = await self.repeats_done(options.get("journal")) > 0
        scheduler = Scheduler(self.concurrency, self.max_dollars, **options)
        entries = {entry.name: entry for entry in self.entries(scheduler.recording)}
        log = await asyncio.to_thread(getattr, self, "log")
        cases, rebuilt = self.case_ids, LoggedAgent(log)
        journal = scheduler.resources.journal

        async def attempt(slot: Slot) -> Trial:
            entry, conversation = entries[slot.row], log.conversation(slot.case)
            if not self.designs:
                entry = replace(entry, design=self._as_compiled(rebuilt.of(conversation)))
            world = World(
                log,
                conversation,
                live_reads=self.live_reads,
                defaults=self._candidates.defaults.get(entry.design_name, {}),
                ignore=self.ignore,
                declares=not isinstance(entry.design, Outside),
            )
            case = Case(id=slot.case, input=conversation.messages[0])
            replay = LoggedAttempt(
                scheduler.resources, self.definition, entry, case, slot.repeat, world, self.customer
            )
            trial = await replay.run()
            trial.extra["logged"] = logged_case(conversation, journal.location)
            return trial

        total = len(entries) * len(cases) * self.repeats
        identity = self._identity([*entries.values()], scheduler.recording)
        await scheduler.open(attempt, total, identity=identity, code=self.definition.code)
        await scheduler.pilot([*entries], cases)
        rounds = ((case, repeat) for repeat in range(self.repeats) for case in cases)
        await scheduler.run(Slot(row, *each) for each in rounds for row in entries)
        trials = [trial for trial in scheduler.done.values() if trial.repeat < self.repeats]
        evidence = Evidence(self.definition, [*entries.values()], {}, scheduler.recording, trials)
        source, _, headline = provenance(evidence)
        if source == "none" and scheduler.spending.spent:
            source, headline = "live", "Models were called, but no trial that used one finished."
        finished = not scheduler.stopped and all(t.outcome != "unscored" for t in trials)
        about = {
            "format": FORMAT,
            "id": scheduler.id,
            "name": ", ".join(Path(shown(name)).name or name for name in log.reading.sources[:3]),
            "rows": {name: entry.model_name for name, entry in entries.items()},
            "repeats": self.repeats,
            "source": source,
            "headline": headline,
            "finished": finished,
            "costs": self.costs.prices,
            "margin": self.margin,
            "ignore": sorted(self.ignore),
            "log_digest": log.digest,
            "customer": self.customer is not None,
            **about_log(log),
        }
        about["notes"] = [*self._notes(scheduler, entries, len(trials)), *about["notes"]]
        await scheduler.close(finished)
        return await save(journal, about, trials)

    async def repeats_done(self, journal: JournalLike = None) -> int:
        """How many trials of each conversation a finished run of this backtest has left.

        A change to a script, or inside another library's agent, cannot always be seen. So their
        trials do not count here, and are kept only with `reuse`.
        """
        if any(isinstance(entry.design, Outside) for entry in self.entries()):
            return 0
        opened = open_journal(journal, create=False)
        state = (await opened.studies.trials(self._identity(self.entries(), None))).get("state")
        about = state and (await opened.studies.trials(BACKTESTS)).get(state["id"])
        if not (state and about and about["finished"]) or about["source"] == "scripted":
            return 0
        unchanged = DataFiles(self.definition.code).take_up(state["files"])
        return int(about["repeats"]) if unchanged else 0

    def run_sync(self, **options: Unpack[TrialOptions]) -> BacktestReport:
        return run_sync(self.run(**options))

    @cached_property
    def log(self) -> Log:
        """The logs, read on first use. A design's own word on its tools corrects the guesses."""
        candidates = self._candidates
        log = Log(
            self.logs,
            roles=candidates.roles,
            declared=candidates.declared,
            design=self.logged_design,
            price=self.logged_price,
        )
        known = {"output": {n for o in log.outputs if isinstance(o, dict) for n in o}}
        known |= {name: {n for e in tool.examples for n in e} for name, tool in log.tools.items()}
        for tool in chain(*candidates.tools.values()):
            known.setdefault(tool.name, set()).update(tool.argument_names())
        names = {
            n for owner, own in known.items() for name in own for n in (name, f"{owner}.{name}")
        }
        for name in set(self.ignore) - names:
            raise SetupError(f'No tool has an argument "{name}" to ignore, nor does the output.')
        return log

    @cached_property
    def case_ids(self) -> list[str]:
        """In a random order that never changes, so that a backtest cut short is a fair sample."""
        ids = sorted(self.log.places)
        if self._compiled:
            ids = self._compiled.unseen(ids, self.log.marks)
        random.Random(0).shuffle(ids)
        if self.cases is None or isinstance(self.cases, int):
            return ids[: self.cases]
        wanted = {self.cases} if isinstance(self.cases, str) else set(self.cases)
        for id in wanted.difference(ids):
            raise SetupError(f'The log has no conversation "{id}".')
        return [id for id in ids if id in wanted]

    def entries(self, recording: Recording | None = None) -> list[Entry]:
        """The rows of the report, but for the logged one."""
        models = self.definition.resolved_models(recording)
        if not self.designs:
            if not models:
                raise SetupError(
                    "Say what to try: --model provider:name, or --design file.py:name."
                )
            form = "-compiled" if self.compiled else ""
            return [replace(e, name=e.model_name + form) for e in self.definition.entries(models)]
        entries = []
        for name in self.designs:  # an outside agent runs once, on the model that it has
            own = [] if isinstance(self._candidates.designs[name], Outside) else models
            entries += self.definition.only([name]).entries(own)
        if self.models and not any(entry.model for entry in entries):
            raise SetupError(
                "An agent of another library runs on the model that it was built with. Build it on "
                "the model to try, or leave out --design to run the logged agent on --model."
            )
        return entries

    @cached_property
    def definition(self) -> StudyDefinition:
        """What a backtest has in common with a study."""
        return StudyDefinition(
            self._candidates.designs or {"logged agent": Agent("")},
            [],
            deps=self.deps,
            costs=self.costs,
            models=self.models,  # type: ignore[arg-type]
            repeats=self.repeats,
            limits=self.limits,
            concurrency=self.concurrency,
            max_dollars=self.max_dollars,
            margin=self.margin,
            file=None,
        )

    @cached_property
    def _compiled(self) -> CompiledFile | None:
        return CompiledFile(self.compiled) if self.compiled else None

    def _as_compiled(self, design: Any) -> Any:
        return self._compiled.of(design) if self._compiled else design

    @cached_property
    def _candidates(self) -> Candidates:
        designs = {name: self._as_compiled(design) for name, design in self.designs.items()}
        return Candidates(designs, Roles.of(self.reads, self.writes, self.hand_offs))

    def _identity(self, entries: Sequence[Entry], recording: Recording | None) -> str:
        """A hash of all that decides how a trial goes, cut as the scheduler stores it."""
        models = [(e.name, e.model and e.model.address(), e.model) for e in entries]
        addresses = sorted((k, v) for k, v in os.environ.items() if k.endswith("_BASE_URL"))
        rules = (self.live_reads, sorted(self.ignore), self.customer and resolve(self.customer))
        made_of = (FORMAT, self.log.digest, " ".join(self.case_ids), self.definition.code, rules)
        addresses += [("compiled", self._compiled.text)] if self._compiled else []
        return fingerprint((*made_of, models, addresses, recording and str(recording.path)))[:10]

    def _notes(self, scheduler: Scheduler, entries: dict[str, Entry], done: int) -> Iterator[str]:
        if scheduler.stopped:
            share = f"{done:,} of {scheduler.total:,} trials"
            yield f"The backtest is unfinished, at {share}. {scheduler.stopped}"
        yield from scheduler.notes()
        if self.compiled:
            yield (
                f"The candidate ran as {self.compiled} has it, and only on conversations that the "
                "file did not learn from."
            )
        if self.costs.assumed:
            flags = " and ".join(f"--{name}" for name in self.costs.assumed)
            yield f"{self.costs.assumption} Give your own with {flags}."
        if not self.designs and self.log.several_agents:
            yield (
                f"Several agents spoke in {self.log.several_agents:,} of the conversations, and "
                "the candidate has only the first one's instructions. --design tries them all."
            )
        if not self.designs and not self.log.conversation(self.case_ids[0]).instructions:
            yield "The log holds no instructions, so the candidate ran without any."
        for name, entry in entries.items():
            if isinstance(entry.design, Outside) and scheduler.recording:
                yield f"{name} is an outside design, so its model calls are live and not recorded."

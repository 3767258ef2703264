"""`shadow`: the live design answers, and then a candidate gets the same messages."""

from __future__ import annotations

import random
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from turnout import secrets
from turnout.backtest.candidates import as_candidate
from turnout.economics.costs import number
from turnout.errors import SetupError, TurnoutError
from turnout.integrations.outside import Outside, is_outside_agent, outside
from turnout.journal import experiments
from turnout.journal.database import Transaction
from turnout.journal.events import Gated, each, start_of, usage_of
from turnout.journal.experiments import SHADOW, Entry
from turnout.journal.records import Event, Json, RunRecord, Stored
from turnout.journal.runs import delete_runs
from turnout.journal.steps import ending, total_usage
from turnout.journal.store import Journal
from turnout.models.model import restore_model
from turnout.runtime.endings import Ending, difference
from turnout.runtime.engine.limits import Limits
from turnout.runtime.engine.run import Options, Run, log
from turnout.runtime.engine.scope import Scope, current
from turnout.runtime.engine.stand_in import Call
from turnout.runtime.engine.stored.codec import Codec
from turnout.runtime.engine.values import as_text, digest
from turnout.runtime.flow import as_design
from turnout.runtime.runs import start as runs
from turnout.runtime.runs.conversation import Conversation
from turnout.runtime.runs.design import Design
from turnout.service.calls import Calls, any_new
from turnout.service.shadow import background
from turnout.service.shadow.budget import REACHED, UNPRICED, DailyCap
from turnout.service.shadow.mirror import UNANSWERED, Mirror, give_up
from turnout.text import clip, dollars

T = TypeVar("T")

MAX_DOLLARS = 5.0  # a day
SECONDS = 300  # of work on one conversation, after which a candidate is handed off
_OUTSIDE_PARTS = 20  # an outside agent's conversation may spend one such part of the cap
# A candidate that stops for one of these has shown nothing about its design.
_NOT_ITS_FAULT = (UNANSWERED, "provider_down", "setup", "waiting", "departed", "interrupted")


def shadow(
    live: Design[T],
    candidate: Any,
    share: float = 1.0,
    *,
    max_dollars: float = MAX_DOLLARS,
    unchanged: Collection[str] = (),
    ignore: Collection[str] = (),
    name: str | None = None,
    thread: bool = False,
) -> Shadow[T]:
    """A design in which `live` answers, and `candidate` gets the request afterwards.

    The candidate's writes are captured and never made, and nobody is asked or told about them.

    Args:
        share: The part of the runs that the candidate gets, from 0 to 1.
        max_dollars: The most that the candidate may spend in a day, over all processes.
        unchanged: Reads that no write changes, such as a search of your policies.
        ignore: Arguments that do not tell two writes apart, bare or as `tool.argument`.
        name: The experiment's name. A new one starts the evidence afresh.
        thread: Run the candidate on another thread, where it cannot block your event loop. It
            must then use no connection that belongs to that loop.
    """
    for option, names in (("unchanged", unchanged), ("ignore", ignore)):
        if isinstance(names, str):
            raise SetupError(f'{option}= takes a list of names, such as ["{names}"].')
    served = outside(live) if is_outside_agent(live) else as_design(live)
    tried = as_candidate(getattr(candidate, "name", None) or "candidate", candidate)
    if len(served.arms) > 1 or len(tried.arms) > 1:
        raise SetupError("A shadow takes no split. Put the shadow on one of the split's designs.")
    limits = number("share", share, 1), number("max_dollars", max_dollars)
    return Shadow(served, tried, *limits, frozenset(unchanged), frozenset(ignore), name, thread)


class Shadow(Design[T]):
    """Its runs are the live design's own, so adding or removing a shadow strands none of them."""

    def __init__(
        self,
        live: Design[T],
        candidate: Design[Any],
        share: float,
        max_dollars: float,
        unchanged: frozenset[str],
        ignore: frozenset[str],
        title: str | None,
        thread: bool,
    ) -> None:
        super().__init__(live.name, live.deps, live.limits, live.on_person, live.on_reply)
        self.live, self.candidate, self.kind, self.model = live, candidate, live.kind, live.model
        self.share, self.max_dollars, self.thread = share, max_dollars, thread
        self.unchanged, self.ignore = unchanged, ignore
        live.locate()
        candidate.locate()
        self.title = title or f"{candidate.label} beside {live.label}"
        self.experiment = f"shadow-{digest(self.title, size=4)}"

    @property
    def label(self) -> str:
        return self.live.label

    @property
    def version(self) -> str:
        return self.live.version

    @property
    def input_codec(self) -> Codec:
        return self.live.input_codec

    @property
    def output_codec(self) -> Codec:
        return self.live.output_codec

    def accept(self, input: Any) -> Any:
        return self.live.accept(input)

    def uses_own_model(self) -> bool:
        return self.live.uses_own_model()

    def locate(self) -> None:
        super().locate()
        if not self.target:
            self.target, self.folder = self.live.target, self.live.folder

    async def perform(self, scope: Scope, input: Any) -> T:
        return await self.live.perform(scope, input)

    async def __call__(self, input: Any) -> T:
        if current():
            raise SetupError(
                "A shadow takes whole requests. Put it around the design that you run."
            )
        return await self._alone(input)

    async def finished(self) -> None:
        """Wait for the candidates that this process has under way, as a test or a shutdown may."""
        await background.finished()

    def stopped(self, run: Run) -> None:
        self.live.stopped(run)
        record, halt = run.record, run.halt
        if record.space or run.options.space or (halt and not _is_end(halt.status, halt.cause)):
            return
        if int(digest(self.experiment, record.tenant, record.id, size=6), 16) >= self.share * 2**48:
            return
        own_deps = run.options.deps is None and self.candidate.deps is not None
        options = Options(
            record.id,
            model=run.options.model,
            deps=None if own_deps else run.deps,
            limits=Limits(seconds=SECONDS).within(run.options.limits),
            journal=run.journal,
            tenant=record.tenant or None,
            labels=record.labels,
            space=SHADOW + self.experiment,
        )
        follow = partial(self._follow, run.journal, record, options, run.options.deps is not None)
        if not background.submit(follow, self.thread):
            _warn(self.title, "Too many candidates are under way, so some runs are left out.")

    async def _follow(
        self, journal: Journal, record: RunRecord, options: Options, given_deps: bool, moved: bool
    ) -> None:
        """Give the candidate every message that the live run has dealt with, and compare them."""
        roles = self.candidate.roles if isinstance(self.candidate, Outside) else None
        mirror = (_OutsideMirror if roles else Mirror)(
            journal, record, self.unchanged, roles and roles.reads, self.ignore, given_deps or moved
        )
        try:
            live = _settled(await journal.reload(record))
            trouble = ""
            try:
                await self._converse(live, mirror, options)
            except Exception as error:
                trouble = str(error) if isinstance(error, TurnoutError) else repr(error)
                _warn(self.title, trouble)
            await self._compare(journal, live, mirror, trouble)
        except Exception as error:
            _warn(self.title, f"The comparison could not be stored: {error}")
            await self._leave_nothing_behind(journal, record)

    async def _converse(self, live: Stored, mirror: Mirror, options: Options) -> None:
        budget = DailyCap(mirror.journal, self.experiment, self.max_dollars)
        options = replace(options, stand_in=mirror, overrule=mirror.overrule, tape=budget)
        if options.model is None and (model := start_of(live.events)["model"]):
            options.model = restore_model(model)
        # Another library makes an outside agent's calls, so they cannot be reserved one by one.
        held = self.max_dollars / _OUTSIDE_PARTS if isinstance(mirror, _OutsideMirror) else 0.0
        if not await budget.reserve(held):
            raise TurnoutError(REACHED)
        if isinstance(mirror, _OutsideMirror):
            mirror.allowed, options.listen = held, mirror.count
        await mirror.refresh()
        try:
            for place, message in enumerate(_messages(live)):
                input = self.live.input_codec.load(message)
                if place == 0:
                    result = await runs.start(self.candidate, input, options)
                else:
                    sent = replace(options, id=message["id"])
                    result = await runs.send(live.record.id, input, sent, self.candidate)
                if result.status != "done":
                    break
        finally:
            if isinstance(mirror, _OutsideMirror):
                await budget.settle(held, mirror.spent)

    async def _compare(self, journal: Journal, live: Stored, mirror: Mirror, trouble: str) -> None:
        record = live.record
        if len(_settled(await journal.reload(record)).events) > len(live.events):
            return  # it has answered another message, and that one's job will compare them
        try:
            own = await journal.load(record.id, SHADOW + self.experiment, record.tenant)
        except TurnoutError:  # the candidate never started
            data: Json = {"match": "skipped", "why": trouble}
        else:
            data = self._comparison(live, own, mirror, trouble)
        data["why"] = clip(data["why"], 300)
        entry = Entry(self.experiment, self.title, random.SystemRandom().random(), data)
        await journal.db.transact(lambda tx: experiments.enter(tx, record.number, entry))
        await self._leave_nothing_behind(journal, record)

    def _comparison(self, live: Stored, own: Stored, mirror: Mirror, trouble: str) -> Json:
        theirs, ours = (Calls(live.record.id, each.events) for each in (live, own))
        endings = (
            theirs.ending(self.output_codec.is_label),
            ours.ending(self.candidate.output_codec.is_label),
        )
        stop, usage = ending(own.events), total_usage(own.events)
        if stop.get("reason") == REACHED and not usage["model_calls"]:
            _warn(self.title, REACHED)
            return {"match": "skipped", "why": REACHED}
        why = trouble or (stop["reason"] if stop.get("cause") in _NOT_ITS_FAULT else "")
        kind: str | None = difference(*endings, self.ignore)
        if stop.get("status") == "failed":
            # It may have crashed only because a captured write has no real result.
            new = any_new(ours.effects, theirs.effects, self.ignore)
            if new or ending(live.events)["status"] != "failed":
                kind, endings[1].handed_off = "writes" if new else "crash", not new
        if kind and not why and (step := mirror.misled_step(own.events)):
            why = f"The step {step} gave another result, and may have read what a write changed."
        return {
            "match": "unanswered" if why else "different" if kind else "same",
            "difference": None if why else kind,
            "why": why,
            "messages": [as_text(message["value"]) for message in _messages(live)],
            "sides": [_side(live, endings[0]), _side(own, endings[1])],
            "at": time.time(),
        }

    async def _leave_nothing_behind(self, journal: Journal, live: RunRecord) -> None:
        """If the live run was erased while the candidate was under way, erase that one too."""

        def erase(tx: Transaction) -> bool:
            if tx.rows("SELECT 1 FROM runs WHERE n = ?", (live.number,)):
                return False
            own = "SELECT n FROM runs WHERE id = ? AND space = ? AND tenant = ?"
            found = tx.rows(own, (live.id, SHADOW + self.experiment, live.tenant))
            delete_runs(tx, [n for (n,) in found])
            return bool(found)

        try:
            if await journal.db.transact(erase):
                await journal.compact()
        except TurnoutError as error:
            _warn(self.title, str(error))


class _OutsideMirror(Mirror):
    """Also stops another library's agent at its first tool call past what was reserved for it."""

    allowed = spent = 0.0

    def count(self, event: Event) -> None:
        if usage := usage_of(event):
            self.spent += UNPRICED if usage["cost"] is None else usage["cost"]

    async def answer(self, call: Call) -> Any:
        if self.spent > self.allowed:
            give_up(f"It passed {dollars(self.allowed)}, one conversation's part of the cap.")
        return await super().answer(call)


def _side(stored: Stored, ended: Ending) -> Json:
    return {
        "design": stored.record.name,
        "run": stored.record.number,
        "ending": ended.to_json(),
        "fees": total_usage(stored.events)["cost"],
        "approvals": len({e.key for e, gate in each(Gated, stored.events) if gate["reason"]}),
    }


def _is_end(status: str, cause: str) -> bool:
    """A live run's crash is compared too, or only the candidate's crashes would be priced."""
    return status in ("done", "handed_off") or (status == "failed" and cause not in _NOT_ITS_FAULT)


def _settled(stored: Stored) -> Stored:
    """A run up to the last time that it was done, was handed off or crashed."""
    ends = [
        place
        for place, event in enumerate(stored.events)
        if event.kind == "stop" and _is_end(event.data["status"], event.data.get("cause", ""))
    ]
    return replace(stored, events=stored.events[: ends[-1] + 1])


def _messages(settled: Stored) -> Sequence[Json]:
    """The messages that a run has answered, and the one at which it stopped."""
    conversation = Conversation(settled)
    stopped = ending(settled.events)["status"] != "done"
    return conversation.messages[: len(conversation.outcomes) + stopped]


_warned: dict[str, float] = {}


def _warn(title: str, text: str) -> None:
    """At most once a minute for each shadow, since every request may have the same trouble."""
    if time.monotonic() >= _warned.get(title, 0):
        _warned[title] = time.monotonic() + 60
        log.warning('The shadow "%s": %s', title, secrets.mask(text))

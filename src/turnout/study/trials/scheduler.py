"""The one scheduler of trials, which `compare`, `ablate`, `survey` and `judge` all use.

A caller says which trials it wants and how to make one. The scheduler runs several at a time,
forecasts and caps their fees, records or replays their model calls, and saves each as it ends.
It returns trials, and writes no report.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TypedDict, Unpack

from turnout.economics.costs import number
from turnout.errors import SetupError
from turnout.journal.records import Json
from turnout.journal.store import JournalLike, open_journal
from turnout.models.recording import Recording
from turnout.runtime.engine.spending import SpendingCap
from turnout.study.cases.tables import PathLike
from turnout.study.trials.forecast import Watch, forecast, pilot_cases
from turnout.study.trials.provider_faults import ProviderFaults
from turnout.study.trials.spending import CapReached, Resources
from turnout.study.trials.store import TopUp, TrialStore
from turnout.study.trials.trial import Slot, Trial
from turnout.text import counted, dollars

MOST_TRIALS = 5_000_000
MOST_TRIES = 3  # of a trial that is lost to an outage; each model call has retries of its own


class TrialOptions(TypedDict, total=False):
    """How trials are run this time.

    Attributes:
        record: Keep each model reply in this file. Replies that it already holds are not paid for.
        replay: Take each model reply from this file. Tools, checks and grading run for real.
        reuse: Keep the trials of the last run even if it finished, and run only what is missing.
        fresh: Keep no trial, not even of an unfinished run.
        watch: Is told of progress and of the expected spend.
    """

    record: PathLike | None
    replay: PathLike | None
    reuse: bool
    fresh: bool
    journal: JournalLike
    watch: Watch | None


class Scheduler:
    """Call `open`, then `pilot`, then `run` as often as needed, and `close` at the end.

    Attributes:
        resources: The journal, the recording and the spending cap, for making a trial.
        done: Every trial so far, with those kept from an earlier run.
        stopped: Why no more trials will start, or "" while they still can.
        declined: Whether it was the watch that stopped it, at the forecast.
    """

    def __init__(
        self,
        concurrency: int = 8,
        max_dollars: float | None = None,
        **options: Unpack[TrialOptions],
    ) -> None:
        for name in options.keys() - TrialOptions.__optional_keys__:
            raise TypeError(f"There is no option {name!r}.")
        if sum(bool(options.get(name)) for name in ("record", "replay", "reuse", "fresh")) > 1:
            raise SetupError("Give just one of record, replay, reuse and fresh.")
        if type(concurrency) is not int or concurrency < 1:
            raise SetupError(f"concurrency must be a whole number from 1, not {concurrency!r}.")
        record, replay = options.get("record"), options.get("replay")
        recording = Recording.record(record) if record else None
        self.recording = Recording.replay(replay) if replay else recording
        cap = None if max_dollars is None else number("max_dollars", max_dollars)
        journal, self.spending = open_journal(options.get("journal")), SpendingCap(cap)
        self.resources = Resources(journal, self.spending, self.recording)
        self.concurrency, self._options, self._watch = concurrency, options, options.get("watch")
        self.done: dict[Slot, Trial] = {}
        self.stopped, self.declined = "", False
        self._faults = ProviderFaults(concurrency)
        self._outages: Counter[Slot] = Counter()

    async def open(
        self,
        attempt: Callable[[Slot], Awaitable[Trial]],
        total: int,
        *,
        identity: str,
        title: str = "",
        code: object = None,
        top_up: TopUp | None = None,
    ) -> None:
        """Continue the last unfinished run with this identity, or begin a new one.

        Args:
            attempt: Makes one trial.
            total: How many trials are planned.
            identity: A hash of all that decides how a trial goes.
            title: Lists the run among the journal's studies. Without one it is not listed.
            code: Earlier trials are not kept if a data file that this code names was edited.
            top_up: Lets `reuse` take trials from a run that had other cases, designs or models.
        """
        if total > MOST_TRIALS:
            raise SetupError(f"That is {total:,} trials, and the limit is {MOST_TRIALS:,}.")
        self._attempt, self.total = attempt, total
        self.store = TrialStore(self.resources, identity[:10], title, code, top_up)
        fresh, reuse = bool(self._options.get("fresh")), bool(self._options.get("reuse"))
        earlier = await self.store.open(fresh=fresh, reuse=reuse)
        self.done |= {t.key: t for t in earlier if not (t.to_retry or t.rejected)}
        self._kept, self.id = len(self.done), self.store.id
        self._tell()

    async def pilot(self, rows: Sequence[str], cases: Sequence[str]) -> None:
        """Run every row on a few of the cases, and let the watch decide whether to go on."""
        await self.run(Slot(row, case, 0) for case in pilot_cases(cases) for row in rows)
        if self._watch is None or self.resources.replaying or self.stopped:
            return
        if not self._watch.forecast(forecast(self.done.values(), rows, self.total)):
            self.declined = True
            self.stopped = "It was stopped at the forecast. Run it again to continue."

    async def run(self, slots: Iterable[Slot]) -> None:
        """Make these trials in order, but for those already done, then retry any outages.

        This raises a `SetupError` if a provider rejects every request or stays down.
        """
        await self._make_all(slot for slot in slots if slot not in self.done)
        while lost := [slot for slot, tries in self._outages.items() if tries < MOST_TRIES]:
            await self._make_all(iter(lost))
            if all(slot in self._outages for slot in lost):
                break  # it is still down, so the last try waits for the end of the next batch
        if not self.stopped:
            self._faults.check(self.done.values())

    async def close(self, finished: bool, report: Json | None = None) -> None:
        """A run that is not `finished` is continued next time."""
        await self.store.save_state(finished, report)

    def notes(self) -> Iterator[str]:
        """What a report must say about where its trials came from."""
        if edited := ", ".join(self.store.files.edited):
            yield f"The trials of an unfinished run were not used, since {edited} changed."
        if self._kept:
            yield (
                f"{counted(self._kept, 'trial')} came from an earlier run of the same code and "
                "models. --fresh runs them again."
            )

    async def _make_all(self, owed: Iterator[Slot]) -> None:
        """The first error stops the rest."""

        async def work(first: Slot) -> None:
            for slot in chain([first], owed):
                if self.stopped:
                    return
                await self._make(slot)

        workers = [asyncio.create_task(work(slot)) for slot in islice(owed, self.concurrency)]
        try:
            await asyncio.gather(*workers)
        finally:
            for task in workers:
                task.cancel()
            await asyncio.gather(*workers, return_exceptions=True)

    async def _make(self, slot: Slot) -> None:
        cap = self.spending.cap
        try:
            if cap is not None and self.spending.spent and self.spending.spent >= cap:
                raise CapReached("so no trial may start")
            trial = await self._attempt(slot)
        except CapReached as reached:
            self.stopped = (
                f"It has spent {dollars(self.spending.spent)} of its cap of {dollars(cap or 0)}, "
                f"and {reached}. Run it again with a higher --max-dollars to continue."
            )
            return
        if cap is not None and trial.usage.cost is None and not trial.calls:
            raise SetupError(f"{slot.row} reports no fees, so the spending cap cannot hold.")
        await self.store.save_trial(trial)
        self.done[slot] = trial
        self._tell()
        if trial.unscored_by == "outage" and not self.resources.replaying:
            self._outages[slot] += 1
        else:
            del self._outages[slot]
        self._faults.see(trial)

    def _tell(self) -> None:
        if self._watch:
            self._watch.progress(len(self.done), self.total, self.spending.spent)

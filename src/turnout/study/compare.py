"""Running a study: which trials it needs, when it can stop, and the report at the end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Unpack

from turnout.economics.stopping import Policy
from turnout.economics.verdict import MOST_UNSCORED
from turnout.errors import SetupError
from turnout.journal import grades
from turnout.models.model import ModelLike, price_of
from turnout.study.definition import StudyDefinition
from turnout.study.judge import refresh_checks
from turnout.study.lock import lock_status
from turnout.study.orders import Runner, run_elsewhere
from turnout.study.results.evidence import Evidence
from turnout.study.results.report import Report
from turnout.study.results.summary import summarize
from turnout.study.trials.grid import Grid
from turnout.study.trials.scheduler import Scheduler, TrialOptions
from turnout.study.trials.trial import Slot, Trial
from turnout.text import counted


class CompareOptions(TrialOptions, total=False):
    """What `Study.run` takes beside the `TrialOptions`.

    Attributes:
        price_as: Price the same tokens at this model's rates.
        runner: Runs each trial elsewhere.
    """

    price_as: ModelLike | None
    runner: Runner | None


async def compare(
    study: StudyDefinition,
    *,
    price_as: ModelLike | None = None,
    runner: Runner | None = None,
    **options: Unpack[TrialOptions],
) -> Report:
    if runner and options.get("record"):
        raise SetupError("Workers cannot record into one file. Record on one process.")
    scheduler = Scheduler(study.concurrency, study.max_dollars, **options)
    grid = Grid(study, scheduler.recording)
    rows, cases = [*grid.entries], grid.cases
    evidence = Evidence(study, [*grid.entries.values()], cases, scheduler.recording)
    if price_as is not None:
        evidence.price, evidence.priced_as = price_of(price_as), str(price_as)
    lock = lock_status(study, [*cases.values()], evidence.priced_as)

    async def attempt(slot: Slot) -> Trial:
        planned = grid.attempt(scheduler.resources, slot)
        trial = await (run_elsewhere(runner, planned) if runner else planned.run())
        trial.case_hash = grid.case_hashes[slot.case]
        return trial

    failures = [id for id in cases if cases[id].regression]
    past = [Slot(row, id, n) for n in range(study.repeats) for id in failures for row in rows]
    await scheduler.open(
        attempt,
        grid.sample_trials + len(past),
        identity=grid.identity,
        title=study.title,
        code=study.code,
        top_up=grid.top_up,
    )
    evidence.id = scheduler.id
    grid.choose_repeated(scheduler.done)
    refresh_checks(scheduler.done.values())
    evidence.grades = await _grades_by_people(scheduler)
    looks = await _run_sample(scheduler, grid, evidence)
    if not grid.sample:
        await scheduler.pilot(rows, failures)
    await scheduler.run(past)  # in full, even if the verdict came early
    evidence.trials += [scheduler.done[slot] for slot in _paired(scheduler, past)]
    evidence.notes += _notes(scheduler, evidence)
    report = summarize(evidence)
    report.lock = lock
    if not (report.verdict.withheld or scheduler.declined):
        scheduler.store.looks = looks
    scored = _few(report.trials, lambda trial: trial.outcome == "unscored")
    report.finished = scored and not scheduler.stopped
    # Running the study again can make up for outages, but not for a grader that fails.
    over = not scheduler.stopped and _few(report.trials, lambda trial: trial.to_retry)
    await scheduler.close(over, report.to_json())
    return report


async def _grades_by_people(scheduler: Scheduler) -> dict[str, bool]:
    """Only trials that were kept from an earlier run can have been graded."""
    journal, ids = scheduler.resources.journal, [trial.run for trial in scheduler.done.values()]
    runs = await journal.read(lambda tx: grades.runs(tx, ids))
    given = await journal.read(lambda tx: grades.standing(tx, runs.values()))
    return {id: given[run].correct for id, run in runs.items() if run in given}


async def _run_sample(scheduler: Scheduler, grid: Grid, evidence: Evidence) -> list[str]:
    """Run the batches that the policy asks for into `evidence`. Return the looks at them."""
    study, rows, looks = grid.study, [*grid.entries], scheduler.store.looks
    policy = Policy(rows, grid.sample, study.repeats, study.stop_early, grid.repeated)
    evidence.alpha = policy.alpha
    used: dict[Slot, None] = {}
    if looks and study.stop_early:  # a top-up builds on every earlier trial, whatever the order
        first, again = set(grid.sample), set(grid.repeated)
        kept = (s for s in scheduler.done if s.case in (again if s.repeat else first))
        used = dict.fromkeys(sorted(slot for slot in kept if slot.repeat < study.repeats))
    for number, batch in enumerate(policy.batches(evidence.standing)):
        slots = [*map(Slot._make, batch)]
        if number == 0:
            await scheduler.pilot(rows, [*dict.fromkeys(slot.case for slot in slots)])
        await scheduler.run(slots)
        used |= dict.fromkeys(_paired(scheduler, slots))
        evidence.trials = [scheduler.done[slot] for slot in used]
        looks = scheduler.store.looks_with(evidence.graded())
        evidence.looks = len(looks)
        if scheduler.stopped:
            break
    return looks


def _paired(scheduler: Scheduler, slots: Sequence[Slot]) -> list[Slot]:
    """A case and repeat that only some rows got to before a stop is no evidence."""
    cut = {slot[1:] for slot in slots if slot not in scheduler.done}
    return [slot for slot in slots if slot[1:] not in cut]


def _few(trials: Sequence[Trial], lost: Callable[[Trial], bool]) -> bool:
    """Whether each row has lost few enough of its trials for a verdict."""
    counts = Counter(trial.row for trial in trials)
    losses = Counter(trial.row for trial in trials if lost(trial))
    return all(losses[row] <= MOST_UNSCORED * count for row, count in counts.items())


def _notes(scheduler: Scheduler, evidence: Evidence) -> Iterator[str]:
    share = f"{len(evidence.trials):,} of {scheduler.total:,} trials"
    if scheduler.stopped:
        yield f"The study is unfinished, at {share}. {scheduler.stopped}"
    elif len(evidence.trials) < scheduler.total:
        if (standing := evidence.standing()) and standing.threats:
            yield f"The study ran {share}, since designs that fell behind got no more."
        else:
            yield f"The study stopped early, at {share}, since the others were not needed."
    yield from scheduler.notes()
    if graded := [trial for trial in evidence.graded() if "ruled" in trial.extra]:
        changed = sum(trial.outcome != trial.extra["ruled"] for trial in graded)
        trials = counted(len(graded), "trial")
        yield f"People graded {trials}, and overruled the grader on {changed:,}."
    if earlier := evidence.looks - 1:
        yield (
            f"These trials add to those of {counted(earlier, 'earlier verdict')}. Each look is "
            "another chance of a false winner, so this one asks for more evidence."
        )

"""Run a study's designs with and without each removable step, and say which steps can go."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Literal, Unpack

from turnout.economics.chances import Chances
from turnout.economics.costs import by_key, case_means, mean, number
from turnout.economics.intervals import Interval
from turnout.economics.needs import more_cases
from turnout.economics.standing import MARGIN, Standing
from turnout.economics.verdict import MOST_UNSCORED
from turnout.errors import SetupError
from turnout.models.messages import Json
from turnout.study.definition import StudyDefinition
from turnout.study.results.evidence import Evidence
from turnout.study.results.notes import provenance
from turnout.study.trials.grid import Grid
from turnout.study.trials.scheduler import Scheduler, TrialOptions
from turnout.study.trials.trial import Slot, Trial
from turnout.study.trials.without_steps import trial_without, with_and_without
from turnout.study.versions.fingerprint import fingerprint
from turnout.text import counted, dollars

Decision = Literal["remove", "can go", "keep", "undecided"]


@dataclass(frozen=True)
class TurnedTrial:
    """A trial that the step turned, and its two runs."""

    case: str
    run: str
    run_without: str


@dataclass(frozen=True)
class Effect:
    """What one step does for one design on one model.

    Attributes:
        trials: Those scored both ways. The step came up in `ran` of them.
        fixed: Trials that pass only with the step; `broke` pass only without it.
        caught: Trials in which it turned a wrong reply into a hand-off; `let_out` is the reverse.
        fees: What it adds to a request's fees, later calls included. None if a price is unknown.
        worth: How much more a request costs, all-in, without it.
    """

    design: str
    step: str
    trials: int
    ran: int
    unscored: int
    fixed: list[TurnedTrial]
    broke: list[TurnedTrial]
    caught: int
    let_out: int
    model_calls: float
    fees: float | None
    worth: Interval | None
    decision: Decision
    text: str


@dataclass(frozen=True)
class Ablation:
    """What `ablate` found: the effect of each removable step.

    `headline` is `source`, which says where the replies came from, then the study and its `size`.
    """

    headline: str
    source: str
    size: str
    margin: float
    steps: list[Effect]
    spent: float
    notes: list[str]

    def to_json(self) -> Json:
        return asdict(self)


async def ablate(
    study: StudyDefinition,
    steps: Sequence[str] = (),
    *,
    margin: float | None = None,
    **options: Unpack[TrialOptions],
) -> Ablation:
    """Try each `@step(removable=True)` that the study's designs run.

    An unfinished ablation of the same study and steps continues; a finished one is done anew.

    Args:
        steps: Only these. "a+b" leaves out both at once.
        margin: The all-in dollars a request that you would give up to be rid of a step. By
            default the study's margin.
    """
    margin = study.margin if margin is None else margin
    margin = MARGIN * study.costs.wrong if margin is None else number("margin", margin)
    steps = [steps] if isinstance(steps, str) else steps
    scheduler = Scheduler(study.concurrency, study.max_dollars, **options)
    grid = Grid(study, scheduler.recording)
    trials = await _run(scheduler, grid, steps)
    evidence = Evidence(study, [*grid.entries.values()], grid.cases, scheduler.recording, trials)
    effects = []
    for row in grid.entries:
        own = [trial for trial in trials if trial.row == row]
        tried = sorted({step for trial in own for step in trial.extra["without"]})
        effects += [_effect(evidence, own, step, margin) for step in tried]
    size = f"{counted(len(grid.sample), 'case')} x {counted(study.repeats, 'repeat')}"
    if len(grid.repeated) < len(grid.sample):
        size = f"{counted(len(grid.sample), 'case')}, {len(grid.repeated)} of them repeated"
    stopped = [f"The ablation is unfinished. {scheduler.stopped}"] if scheduler.stopped else []
    _, _, source = provenance(evidence)
    return Ablation(
        headline=f"{source} {study.title}: {size}.",
        source=source,
        size=size,
        margin=margin,
        steps=effects,
        spent=scheduler.spending.spent,
        notes=[*stopped, *scheduler.notes(), *_notes(evidence, effects, margin)],
    )


async def _run(scheduler: Scheduler, grid: Grid, steps: Sequence[str]) -> list[Trial]:
    study, rows, cases = grid.study, [*grid.entries], [*grid.sample]
    random.Random(0).shuffle(cases)  # so that a run cut short by its cap is still a fair sample

    async def attempt(slot: Slot) -> Trial:
        return await with_and_without(steps, grid.attempt(scheduler.resources, slot))

    identity = fingerprint((grid.identity, sorted(steps)))
    total, trials = grid.sample_trials, scheduler.done.values()
    await scheduler.open(attempt, total, identity=identity, code=study.code)
    await scheduler.pilot(rows, cases)
    await scheduler.run(Slot(row, case, 0) for case in cases for row in rows)
    _refuse_unseen([*trials], steps, scheduler.stopped)
    # A design that ran no such step on any case is not paid for again.
    tried = sorted({trial.row for trial in trials if trial.extra["without"]})
    repeated = set(grid.repeated)
    again = [(case, n) for n in range(1, study.repeats) for case in cases if case in repeated]
    await scheduler.run(Slot(row, *each) for each in again for row in tried)
    await scheduler.close(finished=not scheduler.stopped)
    return sorted((t for t in trials if t.repeat < study.repeats), key=lambda trial: trial.key)


def _refuse_unseen(trials: Sequence[Trial], steps: Sequence[str], stopped: str) -> None:
    seen = {name for trial in trials for name in trial.extra["removable"]}
    missing = sorted({name for step in steps for name in step.split("+")} - seen)
    if seen and not missing:
        return
    if seen:
        raise SetupError(
            f'No case ran a removable step "{missing[0]}". They ran: {", ".join(sorted(seen))}.'
        )
    faults = [trial.reason for trial in trials if trial.crashed or trial.outcome == "unscored"]
    fix = "Mark one with @step(removable=True), and give the study cases that reach it."
    cause = f"{len(faults)} of {len(trials)} trials broke off. First: {faults[0]}" if faults else ""
    raise SetupError(f"No case ran a removable step. {stopped or cause or fix}")


def _effect(evidence: Evidence, trials: Sequence[Trial], step: str, margin: float) -> Effect:
    every = [(trial, trial_without(trial, step)) for trial in trials]
    kept, removed = (evidence.scored(pair[side] for pair in every) for side in (0, 1))
    # An unscored trial counts against whichever variant would win. Where the step never came up,
    # both variants have the same trial, so it cancels.
    for place, (a, b) in enumerate(every):
        if a is b and a.outcome == "unscored":
            kept[place] = removed[place] = kept[place]._replace(shared=str(a.repeat))
    pairs = [(a, b) for a, b in every if "unscored" not in (a.outcome, b.outcome)]
    unscored = len(trials) - len(pairs)
    decision: Decision = "undecided"
    worth, text = None, f"{unscored} of {len(trials)} trials are unscored."
    if crashes := [b for a, b in every if b.crashed and not a.crashed]:
        # A crash is priced as a hand-off, which could pass for a saving.
        text = (
            f"{counted(len(crashes), 'trial')} crashed without it. A removed step returns its "
            f"first argument, and the code after it must accept that. First: {crashes[0].reason}"
        )
    elif unscored <= MOST_UNSCORED * len(trials):
        both = {"kept": kept, "removed": removed}
        standing = Standing(both, evidence.costs, margin=margin, traffic=evidence.traffic)
        worth = standing.saving("kept", "removed")
        decision, text = _decide(standing, worth, margin)
        if unscored:
            text += f" That allows for {counted(unscored, 'unscored trial')}."

    def added(name: str) -> float:
        gaps = [(a.case, getattr(a.usage, name) - getattr(b.usage, name)) for a, b in pairs]
        return mean(case_means(gaps).values())

    outcomes = [(a.outcome, b.outcome) for a, b in pairs if a.passed == b.passed]
    return Effect(
        design=trials[0].row,
        step=step,
        trials=len(pairs),
        ran=sum(a is not b for a, b in pairs),
        unscored=unscored,
        fixed=[TurnedTrial(a.case, a.run, b.run) for a, b in pairs if a.passed > b.passed],
        broke=[TurnedTrial(a.case, a.run, b.run) for a, b in pairs if a.passed < b.passed],
        caught=outcomes.count(("escalated", "wrong")),
        let_out=outcomes.count(("wrong", "escalated")),
        model_calls=added("model_calls"),
        fees=None if any(t.usage.cost is None for pair in pairs for t in pair) else added("cost"),
        worth=worth,
        decision=decision,
        text=text,
    )


def _decide(standing: Standing, worth: Interval, margin: float) -> tuple[Decision, str]:
    """Whether a step can go. Finding no difference is not enough: the loss must be shown small."""
    if standing.unchecked:
        return "undecided", "Keep it for now: an unchecked judge proves nothing."
    if worth.high < 0:
        text = f"It does harm: a request is {dollars(-worth.value)} cheaper without it."
        return "remove", text
    if worth.low > 0:
        return "keep", f"It saves {dollars(worth.value)} a request."
    loss = f"up to {dollars(worth.high)} a request"
    if worth.high < margin:
        text = f"Leaving it out costs at most {dollars(worth.high)} a request, within the margin."
        return "can go", text
    text = f"Keep it for now: leaving it out could cost {loss}, which is over the margin."
    if more := more_cases(standing, Chances(standing), {"kept": 0.0, "removed": margin}):
        text += f" {more.text(standing)}"
    return "undecided", text


def _notes(evidence: Evidence, effects: Sequence[Effect], margin: float) -> Iterator[str]:
    costs = evidence.costs
    yield (
        f"The margin is {dollars(margin)} a request, with a wrong reply at {dollars(costs.wrong)} "
        f"and a hand-off at {dollars(costs.escalated)}{' (assumed)' * bool(costs.assumed)}."
    )
    if traffic := evidence.traffic:
        yield f"Worth is reweighted to traffic that is {traffic.share:.0%} off-path."
    if any(effect.fees is None for effect in effects):
        yield "Unknown fees are left out of a step's worth."
    removable = (effect for effect in effects if effect.decision in ("remove", "can go"))
    going = by_key((effect.design, effect.step) for effect in removable if "+" not in effect.step)
    for names in dict.fromkeys("+".join(names) for names in going.values() if names[1:]):
        if all(effect.step != names for effect in effects):
            yield f"Steps can cover for each other. Before removing them all, try --step {names}."
    yield from dict.fromkeys(note for trial in evidence.trials for note in trial.notes)

"""Backtests as a source of reviews: each conversation's runs, as questions for a person."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

from turnout.backtest import report
from turnout.backtest.results import LOGGED, POOLS, REST, Results
from turnout.economics.costs import by_key
from turnout.economics.grades import FEWEST
from turnout.journal.grades import Subject
from turnout.journal.store import Journal
from turnout.review.questions import Question, Review, Side
from turnout.review.sources import Listed
from turnout.runtime.endings import Ending
from turnout.runtime.engine.values import digest
from turnout.study.trials.trial import Slot

FIRST_SAMPLE = 2 * FEWEST


async def reviews(journal: Journal) -> list[Listed]:
    found = await report.backtests(journal)
    return [Listed(each["id"], "backtest", _title(each), each["updated"]) for each in found]


async def open_review(journal: Journal, id: str) -> Review:
    return review_of(await report.load(id, journal))


async def conversations(journal: Journal, id: str) -> dict[str, Subject]:
    """By its id, and by any other that the log has for it, such as a trace's."""
    found = await report.load(id, journal)
    named = {name: case for case, each in found.logged.items() for name in each["aliases"]}
    named |= {case: case for case in found.logged}
    return {name: found.subjects[Slot(LOGGED, case, 0)] for name, case in named.items()}


def _title(about: Mapping[str, Any]) -> str:
    return f"{', '.join(about['rows'])} on {about['name']}"


def review_of(results: Results) -> Review:
    """Conversations are drawn whole, so every design's graded trials are a random sample."""
    verdict = results.verdict
    differing = by_key((trial.case, trial) for trial in results.matching("different"))
    questions = []
    for case in sorted(results.logged, key=lambda case: digest(results.sample, case)):
        pool, logged = results.pools[case], results.logged[case]
        incumbent = _side(results, Slot(LOGGED, case, 0), logged)
        ask = partial(Question, evidence=logged["reads"])
        for trial in differing.get(case, ()):
            # A design that is ruled out is asked about no more, but its questions still open.
            asked_in = "" if trial.row in verdict.ruled_out else pool
            sides = [incumbent, _side(results, trial.key, trial.extra)]
            questions.append(ask(f"{results.sample} {trial.key}", asked_in, sides))
        if all(trial.row in verdict.ruled_out for trial in differing.get(case, ())):
            questions.append(ask(f"{results.sample} {case}", pool, [incumbent]))
    title, source = _title(results.about), results.about["headline"]
    return Review(results.id, title, verdict, results.sample, questions, _needs(results), source)


def _side(results: Results, slot: Slot, run: Mapping[str, Any]) -> Side:
    outcome, subject = results.scored[slot.row][slot].outcome, results.subjects.get(slot)
    if outcome == "escalated" and subject not in results.grades:
        subject = None
    waiting = outcome == "unknown" and subject is not None
    return Side(subject, run["messages"], Ending.from_json(run["ending"]), waiting)


def _needs(results: Results) -> dict[str, int]:
    """Each pool's first sample, and then the pool where a grade narrows the interval most."""
    sizes, drawn = dict.fromkeys(POOLS, 0), defaultdict[str, list[bool]](list)
    for name, row in results.scored.items():
        for slot, trial in row.items():
            if trial.pool and (name == LOGGED or not trial.shared):
                sizes[results.pools[slot.case]] += 1
                if trial.outcome != "unknown":
                    drawn[trial.pool].append(trial.outcome == "wrong")

    def worth(pool: str) -> float:
        """Neyman's rule: a pool deserves grades in proportion to its size and its spread."""
        graded = len(drawn[pool])
        if graded < FIRST_SAMPLE:
            return math.inf
        rate = (sum(drawn[pool]) + 1) / (graded + 2)
        return sizes[pool] * math.sqrt(rate * (1 - rate)) / graded

    wanted = results.verdict.more_grades
    if not wanted and not results.verdict.withheld:  # it still lacks the absolute rates
        wanted = {REST: min(FIRST_SAMPLE, sizes[REST]) - len(drawn[REST])}
    return {p: wanted[p] for p in sorted(POOLS, key=worth, reverse=True) if wanted.get(p, 0) > 0}

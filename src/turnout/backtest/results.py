"""A backtest's trials, and the counts and verdict that follow from them and from any grades."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from turnout.backtest.log import LoggedConversation
from turnout.economics.costs import Costs, JudgeCheck, Ruling, Scored, by_key, mean
from turnout.economics.grades import FEWEST
from turnout.economics.intervals import Interval
from turnout.economics.standing import ANY_TIME, Standing
from turnout.economics.verdict import Verdict, decide, unfit, withheld
from turnout.journal.grades import Grade, Subject
from turnout.models.messages import Json
from turnout.runtime.endings import Ending
from turnout.runtime.engine.values import digest
from turnout.study.trials.trial import Slot, Trial
from turnout.text import call_text, clip, counted

LOGGED = "logged"  # the incumbent's row
# The pools from which people grade, the most decisive first. Each conversation is in one.
POOLS = DIFFERENCES, HAND_OFFS, WORDING, REST = "differences", "hand-offs", "wording", "rest"
MOST_READS, READ_LENGTH = 12, 1500  # of the logged reads that a reviewer is shown
_READS = ("asked", "answered", "borrowed", "live")


@dataclass(frozen=True)
class Difference:
    """A trial that did not end as the logged run did, with what a reviewer needs to see.

    Attributes:
        kind: "writes", "hand_off", "output", "crash", or "text" if only the words can be compared.
        request: The customer's messages in the log.
        messages: Those that the candidate answered. They differ if a model played the customer.
    """

    slot: Slot
    run: str
    kind: str
    request: list[str]
    messages: list[str]
    logged: Ending
    candidate: Ending


@dataclass
class CandidateRow:
    """One candidate's trials, or the logged runs. Fees, model calls and `all_in` are a request's.

    Attributes:
        differences: The `different` trials by their kind.
        unscored: Trials that were lost to a provider's outage. Another run tries them again.
        ungraded: Trials that a person could grade.
        unlogged_writes: Captured writes that the log does not hold.
        estimated: Whether grades, or a sample of them, stand behind every trial in `all_in`.
    """

    trials: int = 0
    same: int = 0
    different: int = 0
    unanswered: int = 0
    unscored: int = 0
    differences: dict[str, int] = field(default_factory=dict)
    reads: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_READS, 0))
    misses: list[Json] = field(default_factory=list)
    correct: int = 0
    escalated: int = 0
    wrong: int = 0
    ungraded: int = 0
    approvals: int = 0
    unlogged_writes: int = 0
    model_calls: float = 0.0
    fees: float | None = None
    all_in: Interval | None = None
    estimated: bool = False


class Results:
    """A backtest's trials, with the grades that they have so far.

    Args:
        about: All but the trials: the rows, prices, tools and notes.
        subjects: Where each run's grades are stored. A logged run is `Slot("logged", its id, 0)`.
        grades: Each subject's grades, oldest first.
    """

    def __init__(
        self,
        about: Json,
        trials: Iterable[Trial],
        subjects: Mapping[Slot, Subject],
        grades: Mapping[Subject, Sequence[Grade]],
    ) -> None:
        self.about, self.subjects = about, subjects
        # The log's own grade is in the trial already.
        given = {
            subject: [g for g in found if not g.taken_back and g.source != "log"]
            for subject, found in grades.items()
        }
        self.grades = {subject: found for subject, found in given.items() if found}
        self.id: str = about["id"]
        self.finished: bool = about["finished"]
        self.costs = Costs(**about["costs"])
        by_round = by_key(((t.case, t.repeat), t) for t in sorted(trials, key=lambda t: t.key))
        # Only a case that every candidate got to is evidence, so that the rows stay paired.
        whole = (found for found in by_round.values() if len(found) == len(about["rows"]))
        self.trials = [trial for found in whole for trial in found]
        self.by_row = {name: [t for t in self.trials if t.row == name] for name in about["rows"]}
        self.logged: dict[str, Json] = {t.case: t.extra["logged"] for t in self.trials}
        self.cases = len(self.logged)

    def matching(self, match: str) -> list[Trial]:
        """The trials that are "same", "different" or "unanswered"."""
        return [trial for trial in self.trials if trial.extra.get("match") == match]

    @cached_property
    def pools(self) -> dict[str, str]:
        """Each conversation's pool, which follows its trials' most serious difference."""
        pools = dict.fromkeys(self.logged, REST)
        for trial in self.matching("different"):
            pool = WORDING if trial.extra["difference"] == "text" else DIFFERENCES
            if trial.extra["ending"]["handed_off"] and trial.outcome != "escalated":
                pool = HAND_OFFS
            order = (HAND_OFFS, DIFFERENCES, WORDING, REST)
            pools[trial.case] = min(pools[trial.case], pool, key=order.index)
        return pools

    @cached_property
    def sample(self) -> str:
        """Names the random draw. A grade that was drawn from other pools stands only for itself."""
        return digest(*(f"{self.logged[case]['key']} {pool}" for case, pool in self.pools.items()))

    @cached_property
    def scored(self) -> dict[str, dict[Slot, Scored]]:
        """Every row's trials as the verdict sees them. The logged row comes first."""
        rows: dict[str, dict[Slot, Scored]] = {name: {} for name in (LOGGED, *self.about["rows"])}
        # A grade of a trial that ended as the logged run did is a grade of that run.
        same = by_key((trial.case, trial.key) for trial in self.matching("same"))
        for case, logged in self.logged.items():
            slot = Slot(LOGGED, case, 0)
            outcome: Any = logged["outcome"] or "unknown"
            pool = "" if logged["outcome"] else self.pools[case]
            facts = (logged["fees"], logged["approvals"], logged["harmed"], logged["group"])
            scored = Scored(case, outcome, *facts, pool=pool, shared=LOGGED)
            rows[LOGGED][slot] = self._graded(scored, [slot, *same.get(case, ())], logged["ending"])
        for name, trials in self.by_row.items():
            typical = mean(trial.usage.cost or 0.0 for trial in _ended(trials))
            for trial in trials:
                incumbent = rows[LOGGED][Slot(LOGGED, trial.case, 0)]
                rows[name][trial.key] = self._score(trial, incumbent, typical)
        return rows

    def _score(self, trial: Trial, incumbent: Scored, typical: float) -> Scored:
        # Left out, unknown fees would make the candidate look free beside the logged run.
        fees = (incumbent.fees or 0.0) if trial.usage.cost is None else trial.usage.cost
        match = trial.extra.get("match")
        own = incumbent._replace(fees=fees, approvals=trial.approvals, most_fees=trial.most_fees)
        if match == "same":
            return own
        own = own._replace(outcome="unknown", harmed=False, ruling=None, pool="", shared="")
        if match != "different":  # it stopped early, so its fees so far are too low
            return own._replace(fees=max(fees, typical))
        if trial.outcome == "escalated":
            own = own._replace(outcome="escalated")
        elif trial.key in self.subjects:
            own = own._replace(pool=self.pools[trial.case])
        return self._graded(own, [trial.key], trial.extra["ending"])

    def _graded(self, trial: Scored, slots: Iterable[Slot], ending: Json) -> Scored:
        subjects = (self.subjects[slot] for slot in slots if slot in self.subjects)
        given = [grade for subject in subjects for grade in self.grades.get(subject, ())]
        if not given:
            return trial
        given.sort(key=lambda grade: grade.at)
        rulings = [grade for grade in given if grade.source == "judge"]
        if rulings and trial.outcome == "unknown":
            ruling = Ruling(rulings[-1].correct, JudgeCheck(*rulings[-1].check))
            trial = trial._replace(ruling=ruling)
        if not (people := [grade for grade in given if grade.source != "judge"]):
            return trial
        correct = people[-1].correct
        if ending["handed_off"]:  # it costs a person's time whatever its grade
            harmed = not correct and bool(ending["writes"])
            return trial._replace(outcome="escalated", harmed=harmed, pool="")
        # A sheet's rows were chosen without regard to the draw, so they all leave the pool. And a
        # rate of wrong replies cannot stand for hand-offs, so each of those needs its own grade.
        drawn = any(grade.drawn == self.sample for grade in people)
        picked = not drawn or trial.pool == HAND_OFFS or any(g.source == "sheet" for g in people)
        outcome: Any = "correct" if correct else "wrong"
        return trial._replace(outcome=outcome, pool="" if picked else trial.pool)

    @cached_property
    def _standing(self) -> Standing | str:
        """The comparison, or why the trials support none."""
        designs = {name: [*row.values()] for name, row in self.scored.items()}
        lost = Counter(trial.row for trial in self.trials if trial.outcome == "unscored")
        reason = unfit(designs, lost) if self.trials else "no conversation was tried."
        if not reason and len(self.matching("unanswered")) == len(self.trials):
            reason = "the log could not serve any trial. The misses below say why."
        looks = ANY_TIME if self.grades else 1  # people look again after every few grades
        return reason or Standing(designs, self.costs, margin=self.about["margin"], looks=looks)

    @cached_property
    def verdict(self) -> Verdict:
        standing = self._standing
        if isinstance(standing, str):
            return withheld(standing, self.cases)
        verdict = decide(standing)
        return self._grade_first(verdict) if verdict.more_grades and self.ungraded else verdict

    @cached_property
    def ungraded(self) -> bool:
        """Whether too few runs have a grade to name a leader."""
        return self._grade_count < min(FEWEST, self.cases)

    @cached_property
    def _grade_count(self) -> int:
        """From the log, a person or a judge."""
        known = (each["outcome"] in ("correct", "wrong") for each in self.logged.values())
        return len(self.grades) + sum(known)

    def _grade_first(self, verdict: Verdict) -> Verdict:
        """With few grades, the leader is often a coin's toss. So say what to grade instead."""
        differ = sum(pool != REST for pool in self.pools.values())
        wanted = counted(sum(verdict.more_grades.values()), "run")
        where = (
            f"The endings differ in {differ:,} of {counted(self.cases, 'conversation')}, "
            "and `turnout grade` asks about those first."
            if differ
            else "No trial is known to have ended differently from its logged run."
        )
        so_far = "Nothing has a grade yet."
        if self._grade_count:
            so_far = f"It is too soon to tell from {counted(self._grade_count, 'grade')}."
        headline = f"Grade about {wanted} before you choose. {so_far} {where}"
        rivals = [margin for margin in verdict.margins if margin.rival in self.scored]
        details = []
        if verdict.leader in self.scored and all(margin.settled for margin in rivals):
            details = [f"Of the designs, {verdict.leader} is already shown to be the cheapest."]
        if missed := len(self.matching("unanswered")):
            share = f"{missed:,} of {counted(len(self.trials), 'trial')}"
            details.append(f"The log could not answer {share}, and no grade can mend those.")
        return replace(verdict, headline=headline, details=details)

    @cached_property
    def designs(self) -> dict[str, CandidateRow]:
        rows = {name: CandidateRow(len(trials)) for name, trials in self.scored.items()}
        rows[LOGGED].same = self.cases
        rows[LOGGED].model_calls = mean(each["model_calls"] for each in self.logged.values())
        for name, trials in self.by_row.items():
            _count(rows[name], trials)
        for name, row in rows.items():
            scored = self.scored[name].values()
            outcomes = Counter(each.outcome for each in scored)
            row.correct, row.escalated = outcomes["correct"], outcomes["escalated"]
            row.wrong = outcomes["wrong"]
            row.ungraded = outcomes["unknown"] - row.unanswered - row.unscored
            row.approvals = sum(each.approvals for each in scored)
            priced = all(t.usage.cost is not None for t in self.by_row.get(name, ()))
            row.fees = mean(each.fees or 0.0 for each in scored) if priced else None
            if not isinstance(self._standing, str):
                row.all_in = self._standing.rows[name].interval()
                row.estimated = not self._standing.rows[name].slack
        return rows

    @cached_property
    def differences(self) -> list[Difference]:
        return [*map(self._difference, self.matching("different"))]

    def _difference(self, trial: Trial) -> Difference:
        extra, logged = trial.extra, self.logged[trial.case]
        return Difference(
            trial.key,
            trial.run,
            extra["difference"],
            logged["messages"],
            extra["messages"],
            Ending.from_json(logged["ending"]),
            Ending.from_json(extra["ending"]),
        )


def _ended(trials: list[Trial]) -> list[Trial]:
    """Those that ran to their end, and so show what a whole request takes."""
    return [trial for trial in trials if trial.extra.get("match") in ("same", "different")]


def _count(row: CandidateRow, trials: list[Trial]) -> None:
    extras = [trial.extra for trial in trials if "match" in trial.extra]
    matches = Counter(extra["match"] for extra in extras)
    kinds = Counter(extra["difference"] for extra in extras if extra["difference"])
    row.same, row.different = matches["same"], matches["different"]
    row.unanswered, row.unscored = matches["unanswered"], len(trials) - len(extras)
    row.differences = dict(kinds.most_common())
    row.reads = {name: sum(extra["reads"][name] for extra in extras) for name in _READS}
    row.unlogged_writes = sum(extra["unlogged_writes"] for extra in extras)
    row.model_calls = mean(trial.usage.model_calls for trial in _ended(trials))
    misses: dict[tuple[str, str], Json] = {}
    for miss in filter(None, (extra["miss"] for extra in extras)):
        # A played customer's fault names its own run, so no two would be alike.
        kind = miss["tool"], miss["why"] if miss["call"] else ""
        misses.setdefault(kind, miss | {"trials": 0})["trials"] += 1
    row.misses = sorted(misses.values(), key=lambda miss: -miss["trials"])


def logged_case(conversation: LoggedConversation, journal: str) -> Json:
    """What each trial keeps of its logged run. `journal` is where the backtest is stored."""
    kept = {"messages": conversation.messages, **conversation.facts}
    ending, (location, number) = conversation.ending.to_json(), conversation.run or ("", 0)
    # Logs reuse ids, so its grades are kept under a hash of its content too.
    key = digest(conversation.id, conversation.messages, ending, size=12)
    reads = (c for c in conversation.calls if c.kind == "read" and c.result and not c.after)
    found = {call_text(c.tool, c.arguments): clip(c.result or "", READ_LENGTH) for c in reads}
    kept["reads"] = [*found.items()][:MOST_READS]
    return kept | {"ending": ending, "key": key, "run": number if location == journal else 0}

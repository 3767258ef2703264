"""The verdict of a shadow or a split, and its questions for the review queue."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

from turnout.backtest.results import DIFFERENCES, HAND_OFFS, REST
from turnout.economics.costs import Costs, Scored, by_key, mean
from turnout.economics.grades import FEWEST
from turnout.economics.standing import ANY_TIME
from turnout.economics.verdict import Verdict, verdict, withheld
from turnout.journal import experiments, grades, outcomes, writes
from turnout.journal.database import Transaction
from turnout.journal.grades import Grade, Subject
from turnout.journal.records import Json
from turnout.journal.store import Journal
from turnout.review.questions import Question, Review, Side
from turnout.review.sources import Listed
from turnout.runtime.endings import Ending
from turnout.runtime.engine.values import as_text
from turnout.runtime.runs.conversation import Conversation
from turnout.service.calls import Calls, any_new
from turnout.service.prices import costs_of, latest_study
from turnout.text import counted

MOST = 4_000  # runs that a verdict rests on; of more, it takes a random sample
_HORIZONS = 20  # the times that are tried as the end of the verdict's runs
_SPARE = 10  # questions beyond those needed, since another reviewer may move the queue on


@dataclass(slots=True)
class Member:
    """One run in an experiment. `at` is when it ended, and so could first be drawn."""

    design: str
    run: int
    at: float
    scored: Scored
    messages: Sequence[str] = ()
    ending: Json | None = None
    grade: Grade | None = None  # only if it was drawn for this experiment
    handed_off: bool = False

    @property
    def takes_a_grade(self) -> bool:
        return bool(self.scored.pool) and self.scored.outcome == "unknown"

    def graded(self, correct: bool) -> Scored:
        scored = self.scored._replace(outcome="correct" if correct else "wrong")
        if self.handed_off:  # it costs a person's time whatever its grade
            scored = scored._replace(outcome="escalated", harmed=not correct)
        return scored._replace(pool="") if scored.pool == HAND_OFFS else scored


@dataclass
class Experiment:
    """A shadow's or a split's runs, in the order of the draw.

    Attributes:
        members: For a shadow, each live run is followed by its candidate's.
        counts: A shadow's runs in the sample, by how they compare.
        reasons: Why a shadow's runs were unanswered or skipped.
    """

    id: str
    title: str
    runs: int
    costs: Costs
    members: list[Member] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)

    @property
    def kind(self) -> str:
        return self.id.partition("-")[0]

    @cached_property
    def pools(self) -> list[list[Member]]:
        """The pools whose grades stand for the rest. A hand-off's grade counts only for itself."""
        pooled = (m for m in self.members if m.takes_a_grade and m.scored.pool != HAND_OFFS)
        return list(by_key(((m.design, m.scored.pool), m) for m in pooled).values())

    def _drawn_by(self, horizon: float) -> list[Member]:
        """Of the runs that had ended by then, each pool's first ones up to one with no grade."""
        drawn = []
        for pool in self.pools:
            for member in (each for each in pool if each.at <= horizon):
                if not member.grade:
                    break
                drawn.append(member)
        return drawn

    @cached_property
    def horizon(self) -> float:
        """The verdict rests on the runs that had ended by this time.

        Grades stand only for runs that had the same chance of being drawn. So later runs count
        once as many of them are graded as the order of the draw calls for.
        """
        times = sorted((m.grade.at for m in self.members if m.grade), reverse=True)
        tried = [math.inf, *times[:: len(times) // _HORIZONS + 1]]
        return max(tried, key=lambda horizon: len(self._drawn_by(horizon)))

    @cached_property
    def counted(self) -> list[Member]:
        return [member for member in self.members if member.at <= self.horizon]

    @cached_property
    def scored(self) -> dict[str, list[Scored]]:
        drawn = {member.run for member in self._drawn_by(self.horizon)}
        rows = defaultdict(list)
        for member in self.counted:
            scored = member.scored
            if member.grade and (member.run in drawn or scored.pool == HAND_OFFS):
                scored = member.graded(member.grade.correct)
            rows[member.design].append(scored)
        return rows

    @cached_property
    def verdict(self) -> Verdict:
        if len(self.scored) < 2:
            return withheld("fewer than two designs have finished a run.", len(self.members))
        if self.kind == "shadow" and not self.counts["same"] + self.counts["different"]:
            return withheld("no run of the candidate could be compared.", len(self.members) // 2)
        found = verdict(self.scored, self.costs, looks=ANY_TIME, paired=self.kind == "shadow")
        drawn = len(self._drawn_by(self.horizon))
        ungraded = drawn < min(FEWEST, sum(map(len, self.pools)))
        if (self.kind == "split" or self.counts["different"]) and found.more_grades and ungraded:
            # With so few grades, the design that hands off most would look like the best bet.
            why = "no run that was drawn at random has been graded yet."
            if drawn:
                why = f"it is too soon to tell from {counted(drawn, 'grade')}."
            return replace(withheld(why, found.cases), more_grades=found.more_grades)
        return found

    @property
    def needs(self) -> dict[str, int]:
        """The grades that the verdict asks for, or that would let it take in the later runs."""
        needs = dict(self.verdict.more_grades)
        for pool in () if self.verdict.settled else self.pools:
            last = max((place for place, member in enumerate(pool) if member.grade), default=0)
            if gaps := sum(not member.grade for member in pool[:last]):
                name = pool[0].scored.pool
                needs[name] = max(needs.get(name, 0), gaps)
        return needs

    def to_json(self) -> Json:
        matches = ("same", "different", "unanswered", "skipped")
        counts = {name: self.counts[name] for name in matches if self.kind == "shadow"}
        handed_off = Counter(member.design for member in self.counted if member.handed_off)
        designs = {
            name: {
                "runs": len(rows),
                "handed_off": handed_off[name],
                "graded": sum(row.outcome in ("correct", "wrong") or row.harmed for row in rows),
                "wrong": sum(row.outcome == "wrong" or row.harmed for row in rows),
                "fees": None if None in (fees := [row.fees for row in rows]) else mean(fees),  # type: ignore[arg-type]
            }
            for name, rows in self.scored.items()
        }
        about = {"id": self.id, "kind": self.kind, "title": self.title, "runs": self.runs}
        return (about | counts) | {
            "sampled": min(self.runs, MOST),
            "until": None if self.horizon == math.inf else self.horizon,
            "designs": designs,
            "reasons": dict(self.reasons.most_common(5)),
            "to_grade": sum(self.needs.values()),
            "verdict": self.verdict.to_json(),
        }


def load(tx: Transaction, id: str, title: str, costs: Costs) -> Experiment:
    [(runs,)] = tx.rows("SELECT count(*) FROM entries WHERE experiment = ?", (id,))
    found = Experiment(id, title, runs, costs)
    for row in experiments.sample(tx, id, MOST):
        if found.kind == "shadow":
            _add_shadowed(found, row)
        else:
            _add_assigned(tx, found, row)
    given = grades.standing(tx, [Subject(member.run) for member in found.members])
    for member in found.members:
        # A conversation that has gone on since it was graded needs a new grade.
        grade = given.get(Subject(member.run))
        if grade and grade.drawn == id and grade.at >= member.at:
            member.grade = grade
    return found


def _add_assigned(tx: Transaction, split: Experiment, row: experiments.Sampled) -> None:
    outcome = outcomes.from_key(row.outcome) if row.outcome else None
    if outcome and outcome.status != "waiting":
        done, fees = outcome.status == "done", row.fees if outcome.priced else None
        pool = outcome.design if done else HAND_OFFS if writes.of_run(tx, row.run) else ""
        scored = Scored(str(row.run), "unknown" if pool else "escalated", fees, outcome.approvals)
        scored = scored._replace(group=row.data["unit"], pool=pool)
        member = Member(outcome.design, row.run, row.updated, scored, handed_off=not done)
        split.members.append(member)


def _add_shadowed(shadow: Experiment, row: experiments.Sampled) -> None:
    data, match = row.data, row.data["match"]
    shadow.counts[match] += 1
    if data["why"]:
        shadow.reasons[data["why"]] += 1
    if match == "skipped":
        return
    live, own = data["sides"]
    if own["design"] == live["design"]:
        own["design"] += " (candidate)"
    pairs = [(live, own), (own, live)] if data["difference"] == "writes" else []
    suspects = [side for side, other in pairs if _wrote_and_left(side["ending"], other["ending"])]
    for side in (live, own):
        unanswered = side is own and match == "unanswered"
        handed_off = side["ending"]["handed_off"] and not unanswered
        escalated = handed_off and side not in suspects
        # A candidate that was stopped early has not shown what it costs.
        fees = side["fees"]
        if unanswered and fees is not None:
            fees = max(fees, live["fees"] or 0.0)
        pool = DIFFERENCES if match == "different" else REST if side is live else ""
        pool = HAND_OFFS if suspects else pool
        scored = Scored(
            str(row.run),
            "escalated" if escalated else "unknown",
            fees,
            side["approvals"],
            pool="" if escalated else pool,
            shared="live" if side is live or match == "same" else "",
        )
        facts = (data["at"], scored, data["messages"], side["ending"])
        shadow.members.append(Member(side["design"], side["run"], *facts, handed_off=handed_off))


def _wrote_and_left(ending: Json, other: Json) -> bool:
    """Whether a run was handed off after a write that the other run did not make."""
    ours, theirs = Ending.from_json(ending), Ending.from_json(other)
    more = len(ours.writes) > len(theirs.writes)
    return ours.handed_off and (more or any_new(ours.writes, theirs.writes))


async def reviews(journal: Journal) -> list[Listed]:
    found = await journal.read(experiments.listed)
    return [Listed(id, id.partition("-")[0], title, at) for id, title, at in found]


async def open_review(journal: Journal, id: str) -> Review:
    title = next(listed.title for listed in await reviews(journal) if listed.id == id)
    costs = costs_of(await latest_study(journal))
    found = await journal.read(lambda tx: load(tx, id, title, costs))
    needs, questions = found.needs, []
    room = Counter({pool: wanted + _SPARE for pool, wanted in needs.items()})
    for case, group in groupby(found.members, lambda member: member.scored.case):
        members = list(group)
        pool = next((member.scored.pool for member in members if member.takes_a_grade), "")
        members = members if pool in (DIFFERENCES, HAND_OFFS) else members[:1]
        waits = any(member.takes_a_grade and not member.grade for member in members)
        if pool and (room[pool] > 0 or not waits):
            room[pool] -= waits
            questions.append(await _question(journal, case, pool, members, waits))
    return Review(id, title, found.verdict, id, questions, needs)


async def _question(
    journal: Journal, case: str, pool: str, members: Sequence[Member], waits: bool
) -> Question:
    first, evidence = members[0], []
    if waits or not first.ending:
        stored = await journal.numbered(first.run)
        calls = Calls(stored.record.id, stored.events)
        # Beside a candidate, what the live run read after a write would show which one it is.
        evidence = calls.reads(after_writes=len(members) == 1)
        if not first.ending:  # a split stores none
            messages = [as_text(message["value"]) for message in Conversation(stored).messages]
            members = [replace(first, messages=messages, ending=calls.ending().to_json())]
    return Question(case, pool, [*map(_side, members)], evidence)


def _side(member: Member) -> Side:
    assert member.ending
    subject = Subject(member.run) if member.takes_a_grade else None
    is_open = member.takes_a_grade and not member.grade
    return Side(subject, member.messages, Ending.from_json(member.ending), is_open)

"""Which design to ship, how sure that is, and the words that say so."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from turnout.economics.chances import Chances
from turnout.economics.costs import LARGEST, Costs
from turnout.economics.intervals import Interval
from turnout.economics.needs import MoreCases, more_cases, more_grades
from turnout.economics.paired import Designs, Traffic, require_both_sides, without_fees
from turnout.economics.standing import BASELINE as BASELINE
from turnout.economics.standing import Standing
from turnout.text import counted, dollars, percent

PERSON = "person"
MOST_UNSCORED = 0.1
THIN = 30  # with fewer independent cases, a spotless record says little
HOPELESS = 0.04  # of `alpha`: a chance of 0.2% at the usual level
IN_THE_RUNNING = 0.05  # a design with this stated chance is never called hopeless
LEVEL = 0.04  # the chances are simulated, and two that are this close may be in either order
MOST_NAMED = 3  # a longer list of designs is given as a count


@dataclass(frozen=True)
class Margin:
    """What the leader saves on each request against one rival."""

    rival: str
    saving: Interval
    cases: int
    settled: bool


@dataclass(frozen=True)
class Verdict:
    """A decision, and how far it is proven.

    Attributes:
        headline: The decision, in at most three sentences.
        details: One more sentence: the saving if the question is decided, or what would decide it.
        winner: The design shown to be cheaper than every other and than a person, if one is.
        leader: The cheapest row so far. It is `ship`, but with `BASELINE` for a person.
        settled: Whether the leader is shown to be the cheapest.
        more_cases: How many new cases would decide it 80% of the time.
        alpha: The level of the intervals in `margins`.
        ship: The design to ship on today's evidence, or "person". None only if `withheld`.
        chance_best: For each design and "person", the chance that it is the cheapest.
        regret: The expected extra dollars a request of shipping `ship` and not the true best.
        ruled_out: The designs that are shown not to be the cheapest, and need no more trials.
        within_margin: Whether `ship` is shown to cost at most `margin` dollars more than the best.
        more_cases_range: The new cases that would decide it half of the time, and `more_cases`.
        more_grades: For each pool of trials, how many more to draw at random and grade.
    """

    headline: str
    details: list[str] = field(default_factory=list)
    winner: str | None = None
    leader: str | None = None
    settled: bool = False
    withheld: bool = False
    margins: list[Margin] = field(default_factory=list)
    more_cases: int | None = None
    cases: int = 0
    alpha: float = 0.05
    ship: str | None = None
    chance_best: dict[str, float] = field(default_factory=dict)
    regret: float | None = None
    ruled_out: list[str] = field(default_factory=list)
    within_margin: bool = False
    margin: float | None = None
    more_cases_range: list[int] | None = None
    more_grades: dict[str, int] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return " ".join([self.headline, *self.details])

    @property
    def confidence(self) -> str:
        """The level of the intervals in `margins`, such as "95%"."""
        return f"{round(100 - 100 * self.alpha, 2):g}%"

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "text": self.text}


@dataclass(frozen=True)
class Flip:
    """Past this price of a wrong reply, `leader` is the cheapest."""

    wrong: float
    leader: str
    text: str


def verdict(
    designs: Designs, costs: Costs, *, unscored: Mapping[str, int] | None = None, **options: Any
) -> Verdict:
    """Decide what to ship. The options are those of `Standing`.

    Args:
        unscored: How many of each design's trials were lost to a fault that should be mended. If
            that is over a tenth of them, the verdict is withheld.
    """
    standing = Standing(designs, costs, **options)
    if reason := unfit(designs, unscored or {}, standing.paired):
        return withheld(reason, standing.cases)
    require_both_sides(standing.rows[BASELINE].values, standing.traffic)
    return decide(standing)


def withheld(reason: str, cases: int) -> Verdict:
    return Verdict(f"No verdict: {reason}", withheld=True, cases=cases)


def decide(standing: Standing) -> Verdict:
    leader, chances = standing.leader, Chances(standing)
    keys = {name: name for name in standing.rows}
    keys[BASELINE] = BASELINE if PERSON in keys else PERSON
    proven, decided = not standing.unbeaten, not standing.threats
    grades = {} if decided else more_grades(standing, chances)
    no_use = decided or grades or standing.unchecked
    cases = None if no_use else more_cases(standing, chances)
    margins = [
        Margin(
            rival,
            standing.saving(leader, rival),
            len(standing.gap(leader, rival).values) if standing.paired else standing.cases,
            proven or rival in standing.beaten,
        )
        for rival in standing.ranked
        if rival != leader
    ]
    found = Verdict(
        "",
        winner=leader if proven and leader != BASELINE else None,
        leader=leader,
        settled=proven,
        margins=margins,
        more_cases=cases.sure if cases else None,
        cases=standing.cases,
        alpha=standing.alpha,
        ship=keys[leader],
        chance_best={keys[name]: chance for name, chance in chances.best.items()},
        regret=chances.regret(leader),
        ruled_out=_ruled_out(standing, chances),
        within_margin=decided,
        margin=standing.margin,
        more_cases_range=list(cases) if cases else None,
        more_grades=grades,
    )
    detail = _saving(found, standing) if decided else _next_step(found, standing)
    return replace(found, headline=_headline(found, standing), details=[detail])


def unfit(designs: Designs, unscored: Mapping[str, int], paired: bool = True) -> str:
    """Why these trials support no verdict, or "" if they do."""
    for name, trials in designs.items():
        if (lost := unscored.get(name, 0)) > MOST_UNSCORED * len(trials):
            return (
                f"{lost} of {len(trials)} trials of {name} are unscored, and the limit is "
                f"{MOST_UNSCORED:.0%}. Mend the provider or the grader, and run the study again."
            )
        if not trials:
            return f"{name} has no scored trial."
    cases = [{trial.case for trial in trials} for trials in designs.values()]
    if not cases or (paired and not set.intersection(*cases)):
        return "no case was scored for every design."
    return ""


def _ruled_out(standing: Standing, chances: Chances) -> list[str]:
    """The designs that are beaten, or that have almost no chance and could save little anyway."""
    designs = [name for name in standing.rows if name != BASELINE]
    # Among many designs that tie, some have a tiny chance by luck, so the bar falls with the pairs.
    least = standing.alpha * HOPELESS * 3 / max(math.comb(len(designs), 2), 3)
    best = chances.best
    hopeless = [
        rival
        for rival in standing.rivals
        if rival not in standing.threats and best[rival] < IN_THE_RUNNING
        if chances.beating(rival, [standing.leader, BASELINE]) < least
    ]
    return [name for name in designs if name in standing.beaten or name in hopeless]


def _headline(found: Verdict, standing: Standing) -> str:
    """What to do, how sure that is, and what is left of the other designs."""
    person = standing.leader == BASELINE
    action = "Send everything to a person." if person else f"Ship {found.ship}."
    subject = "That" if person else "It"
    if found.settled:
        return f"{action} {subject} is proven the cheapest, all-in."
    chance = f"the cheapest with a chance of {_chance(found)}"
    out = f"rules out {_listed(found.ruled_out)}" if found.ruled_out else ""
    if found.within_margin:
        sure = f"is within {dollars(standing.margin)} a request of the best, and {chance}."
        return f"{action} {subject} {sure}" + f" The evidence {out}." * bool(out)
    basis = " if the judge is right" * _takes_a_judges_word(standing)
    if found.more_grades:
        graded, answers = standing.graded
        basis += f", with {graded:,} of {counted(answers, 'answer')} graded" * (graded < answers)
    loss = f"an expected loss of {dollars(found.regret)} a request"
    sure = f"{subject} is the best bet{basis}: {chance}, at {loss}."
    # A rival can lose to the leader and not be ruled out, which takes stronger evidence.
    rivals = [margin.rival for margin in found.margins if margin.rival not in found.ruled_out]
    behind = [rival for rival in rivals if rival not in standing.unbeaten]
    rest = f"not yet proven against {_listed([rival for rival in rivals if rival not in behind])}"
    if behind:
        rest = f"proven against {_listed(behind)}, but {rest}"
    if out:
        rest += f", {'and' if behind else 'but'} the evidence {out}"
    return f"{action} {sure} {subject} is {rest}."


def _chance(found: Verdict) -> str:
    """The leader has the lowest expected cost, which is not always the highest chance."""
    own = found.chance_best[found.ship or ""]
    rival, most = max(found.chance_best.items(), key=lambda pair: pair[1])
    if percent(most) == percent(own):
        return f"{percent(own)}%"
    name = "a person" if rival == PERSON else _named(rival)
    why = "which is as good as level" if most - own < LEVEL else "but is expected to cost more"
    return f"{percent(own)}% ({name} has {percent(most)}%, {why})"


def _takes_a_judges_word(standing: Standing) -> bool:
    beliefs = (belief for row in standing.rows.values() for _, belief in row.doubts.values())
    return any(belief.unchecked and not belief.unknown for belief in beliefs)


def _saving(found: Verdict, standing: Standing) -> str:
    """What the leader saves against its closest rival."""
    close = standing.unbeaten
    nearest = next(m for m in found.margins if m.rival in close or not close)
    saving = nearest.saving
    return (
        f"Against {_named(nearest.rival)} it saves {dollars(saving.value)} a request "
        f"({found.confidence} interval {dollars(saving.low)} to {dollars(saving.high)}, "
        f"{'paired over' if standing.paired else 'from'} {counted(nearest.cases, 'case')})."
    )


def _next_step(found: Verdict, standing: Standing) -> str:
    """What would decide an open question."""
    if found.more_grades:
        grades = counted(sum(found.more_grades.values()), "more trial")
        if standing.ungraded and standing.leader != BASELINE:
            return (
                "Too few answers are graded to compare any design with a person, so grade about "
                f"{grades}, drawn at random."
            )
        return f"Grade about {grades}, drawn at random, and look again."
    if standing.unchecked:
        return "Nothing can be proven until the judge is checked and tells good answers from bad."
    if found.more_cases_range:
        return MoreCases(*found.more_cases_range).text(standing)
    if any(row.slack for row in standing.rows.values()):
        return "More cases are unlikely to decide it while so many trials have no grade."
    if any(row.shifts() for row in standing.rows.values()):
        return "More cases are unlikely to decide it, so check the judge on more known answers."
    return "The gap is too small for more cases to be likely to decide it."


def wrong_cost_flips(designs: Designs, costs: Costs, traffic: Traffic | None = None) -> list[Flip]:
    """The nearest prices of a wrong reply, below and above the given one, that change the lead.

    A price is given only where the two designs' mistakes are shown to differ. Otherwise its
    interval would have no end.
    """
    designs = {name: trials for name, trials in designs.items() if trials}
    if not designs:
        return []
    now, free = (Standing(designs, c, traffic=traffic) for c in (costs, replace(costs, wrong=0.0)))
    per_dollar = Costs(escalated=0, wrong=1, harm=None if costs.harm is None else 0)
    mistakes, leader = Standing(without_fees(designs), per_dollar, traffic=traffic), now.leader
    below, above = [], []
    for rival in now.rows:
        if abs(steeper := mistakes.lead(rival, leader)) > 1e-9:
            price = free.lead(leader, rival) / steeper
            if steeper > 0 and 0 <= price <= LARGEST:
                above.append((price, rival))
            elif steeper < 0 and price > 1e-9:
                below.append((price, rival))
    nearest = [("less", *max(below))] if below else []
    nearest += [("more", *min(above))] if above else []
    flips = []
    for side, price, rival in nearest:
        pair = (rival, leader) if side == "more" else (leader, rival)
        if mistakes.beats(*pair):
            saved, extra = free.saving(*reversed(pair)), mistakes.saving(*pair)
            low, high = _ratio(saved, extra)
            text = (
                f"If a wrong reply cost {side} than {dollars(price)} (95% interval {dollars(low)} "
                f"to {dollars(high)}), {_named(rival)} would lead."
            )
            flips.append(Flip(price, rival, text))
    return flips


def _ratio(top: Interval, bottom: Interval) -> tuple[float, float]:
    """Cautious bounds on a ratio whose denominator is shown to be above zero."""
    return max(top.low, 0.0) / bottom.high, top.high / bottom.low


def _named(name: str) -> str:
    return "a person" if name == BASELINE else name


def _listed(names: Sequence[str]) -> str:
    designs = [name for name in names if name != BASELINE]
    if len(designs) > MOST_NAMED:
        designs = [f"{len(designs)} designs"]
    *most, last = designs + ["a person"] * (BASELINE in names)
    return f"{', '.join(most)} and {last}" if most else last

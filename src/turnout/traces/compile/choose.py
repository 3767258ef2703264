"""Choose the set of rules that removes most model calls for what its wasted reads cost."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from turnout.runtime.read_ahead import Rule
from turnout.traces.compile.replay import Bill, Replayer, total
from turnout.traces.origins.runs import AgentRun

WORTH_A_LINE = 0.002
"""The least gain for which a rule or a condition is put before a reviewer."""

_Rules = tuple[Rule, ...]


def choose(
    families: Sequence[Sequence[Rule]],
    runs: Sequence[AgentRun],
    replayer: Replayer,
    cost_weight: float,
) -> _Rules:
    """Improve the set one family at a time, best first, until no change gains.

    The gain is the share of calls saved, plus `cost_weight` times that of fees saved with caching.
    A set is allowed only if it lowers fees, cached and not, by more than a standard error.
    """
    search = _Search(runs, replayer, cost_weight)
    for _ in range(2):  # a second pass, as one rule's reads can make another pay
        changed = False
        hopes = dict.fromkeys(range(len(families)), math.inf)
        tried: dict[int, Rule | None] = {}
        while hopes:
            family = max(hopes, key=hopes.__getitem__)
            if family in tried:
                del hopes[family]
                if tried[family] != search.chosen.get(family):
                    search.chosen[family] = tried[family]
                    changed, tried = True, {}
            else:
                hopes[family], tried[family] = search.best_form(family, families[family])
        if not changed:
            break
    return _ordered(search.chosen)


class _Search:
    """Replays runs under candidate rules, to find those that pay."""

    def __init__(self, runs: Sequence[AgentRun], replayer: Replayer, cost_weight: float) -> None:
        self.runs, self.replayer, self.cost_weight = runs, replayer, cost_weight
        self.before = replayer.bills(runs)
        self.whole = total(self.before)
        self.chosen: dict[int, Rule | None] = {}  # by family

    def best_form(self, family: int, forms: Sequence[Rule]) -> tuple[float, Rule | None]:
        """What this family can add to the rest, and with which rule, if any."""

        def rules(form: Rule | None) -> _Rules:
            return _ordered(self.chosen | {family: form})

        tried = {form: self._worth(rules(form)) for form in (self.chosen.get(family), None, *forms)}
        start = max(forms, key=lambda form: tried[form][0])
        # Trimming a rule cuts its waste, which helps only if its reads remove calls at all.
        without, within = (total(self.replayer.bills(self.runs, rules(f))) for f in (None, start))
        if without.model_calls - within.model_calls > WORTH_A_LINE * self.whole.model_calls:
            tried |= {form: self._worth(rules(form)) for form in _trimmed(start)}
        now = tried[self.chosen.get(family)][0]
        allowed = [form for form, (_, safe) in tried.items() if safe]
        best = max(allowed, key=lambda form: tried[form][0])
        return tried[best][0] - now, best

    def _worth(self, rules: _Rules) -> tuple[float, bool]:
        if not rules:
            return 0.0, True
        after = self.replayer.bills(self.runs, rules)
        spent = total(after)
        gain = 1 - spent.model_calls / self.whole.model_calls
        gain += self.cost_weight * (1 - spent.cached / self.whole.cached)
        return gain - WORTH_A_LINE * sum(map(_lines, rules)), self._lowers_fees(after)

    def _lowers_fees(self, after: Sequence[Bill]) -> bool:
        cached: dict[str, float] = defaultdict(float)
        uncached: dict[str, float] = defaultdict(float)
        for run, old, new in zip(self.runs, self.before, after, strict=True):
            cached[run.case] += old.cached - new.cached
            uncached[run.case] += old.uncached - new.uncached
        return all(_above_noise(list(saved.values())) for saved in (cached, uncached))


def _above_noise(savings: Sequence[float]) -> bool:
    mean = sum(savings) / len(savings)
    squares = sum((saving - mean) ** 2 for saving in savings)
    return mean > math.sqrt(squares / max(len(savings) - 1, 1) / len(savings))


def _trimmed(rule: Rule) -> Iterator[Rule]:
    yield replace(rule, unless_read=True)
    for most in (1, 2, 3, 5):
        yield replace(rule, at_most=most)
    yield replace(rule, at_most=3, unless_read=True)


def _lines(rule: Rule) -> float:
    conditions = (rule.where, rule.mentioned, rule.unless_read, rule.at_most != Rule.at_most)
    return 1 + (sum(map(bool, conditions)) + len(rule.once_said)) / 2


def _ordered(chosen: dict[int, Rule | None]) -> _Rules:
    return tuple(sorted(filter(None, chosen.values()), key=repr))

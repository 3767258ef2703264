import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from turnout.economics.costs import Costs, Scored
from turnout.economics.crossover import crossover
from turnout.economics.paired import Traffic
from turnout.economics.regression import regression
from turnout.economics.stopping import stopping_plan
from turnout.economics.verdict import BASELINE, verdict, wrong_cost_flips
from turnout.errors import TurnoutError

simulate = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "verdict_errors.py"))
)
OUTCOMES = {".": "correct", "e": "escalated", "x": "wrong"}


def trials(letters, fees=0.0):
    """One case a letter: correct (.), escalated (e) or wrong (x)."""
    return [Scored(str(case), OUTCOMES[letter], fees) for case, letter in enumerate(letters)]


def scored(costs):
    names = {0: "correct", 4: "escalated", 25: "wrong"}
    return [Scored(str(case), names[int(c)], c % 1) for (case, _), c in np.ndenumerate(costs)]


@pytest.mark.parametrize("name", simulate.EQUAL)
def test_equal_designs_seldom_give_a_winner(name):
    for cases in (20, 50, 200):
        for repeats in (1, 3, 8):
            assert simulate.false_winners(simulate.EQUAL[name], 300, cases, repeats) <= 0.07


def test_a_t_test_would_fail_that_check():
    assert sum(simulate.t_test(simulate.EQUAL["4% wrong, 25% escalated"], 300, 20, 1)) > 0.25


def test_the_cost_models_gap_is_found_at_200_cases_and_8_repeats():
    assert simulate.found([simulate.WORKFLOW, simulate.AGENT], 300, 200, 8) > 0.95


def test_the_simulations_name_the_same_winners_as_the_verdict():
    designs = [simulate.Design(0.05, 0.04, fees=0.1), simulate.AGENT, simulate.Design(0.3, 0.1)]
    costs = simulate.draw(designs, 30, 60, 2)
    fast = simulate.winners(costs.mean(axis=-1), designs)
    for study, winner in enumerate(fast):
        found = verdict({str(d): scored(costs[d, study]) for d in range(3)}, Costs())
        assert found.winner == (None if winner < 0 else str(winner))
    assert {0, -1} <= set(fast)


def test_a_clear_winner_is_named_with_its_saving():
    found = verdict({"agent": trials("x." * 20), "workflow": trials("." * 40)}, Costs())
    assert (found.winner, found.settled) == ("workflow", True)
    assert [(m.rival, m.saving.value) for m in found.margins] == [(BASELINE, 4), ("agent", 12.5)]
    assert "workflow is the cheapest all-in" in found.text
    assert json.loads(json.dumps(found.to_json(), allow_nan=False))["winner"] == "workflow"


def test_a_spotless_design_is_not_trusted_on_few_cases():
    found = verdict({"bold": trials("." * 20), "shy": trials("e..." * 5, 0.1)}, Costs())
    assert (found.winner, found.leader) == (None, "bold")
    assert "Too close to call" in found.headline
    assert "bold has lower model fees than shy" in found.text
    assert "could still be wrong on 15%" in found.text


def test_the_cases_that_it_asks_for_do_settle_it():
    def study(blocks):
        return verdict({"a": trials("...." * blocks), "b": trials("e..." * blocks)}, Costs())

    blocks = 5 + study(5).more_cases // 4
    assert study(blocks + 1).winner == "a"
    assert study(blocks - 2).winner is None


def test_designs_that_never_differ_are_level():
    found = verdict({"a": trials("." * 50), "b": trials("." * 50)}, Costs())
    assert (found.winner, found.more_cases) == (None, None)
    assert "level" in found.headline


def test_a_close_call_says_which_design_is_ruled_out():
    designs = {"a": trials("." * 40), "b": trials("." * 39 + "e"), "c": trials("x." * 20)}
    assert "Settled: a is cheaper than c and sending everything" in verdict(designs, Costs()).text


@pytest.mark.parametrize("letters", ["x." * 30, "e" * 60])
def test_a_design_that_does_not_beat_a_person_is_not_recommended(letters):
    found = verdict({"better": trials(letters), "worse": trials("x" * 60)}, Costs())
    assert (found.winner, found.leader) == (None, BASELINE)
    assert "recommended" in found.text


def test_a_harm_that_has_a_price_is_allowed_for_before_it_is_seen():
    designs = {"only": trials("." * 40)}
    assert verdict(designs, Costs()).winner == "only"
    assert verdict(designs, Costs(harm=500)).winner is None


def test_too_many_unscored_trials_withhold_the_verdict():
    designs = {"a": trials("." * 40), "b": trials("x" * 40)}
    assert verdict(designs, Costs(), unscored={"b": 4}).winner == "a"
    found = verdict(designs, Costs(), unscored={"b": 5})
    assert (found.winner, found.withheld) == (None, True)
    assert "5 of 45 trials of b" in found.text
    assert verdict({"a": []}, Costs()).withheld
    assert verdict({}, Costs()).withheld


def test_free_mistakes_and_free_people_give_no_winner_and_no_nan():
    found = verdict({"a": trials("x."), "b": trials("e.")}, Costs(escalated=0, wrong=0))
    assert json.loads(json.dumps(found.to_json(), allow_nan=False))["winner"] is None


def test_the_lead_changes_at_the_stated_prices_of_a_wrong_reply():
    designs = {
        "bold": trials("xx" + "." * 18),
        "even": trials("xeeee" + "." * 15),
        "shy": trials("e" * 12 + "." * 8),
    }
    flips = wrong_cost_flips(designs, Costs())
    assert [(flip.wrong, flip.leader) for flip in flips] == [
        (approx(16), "bold"),
        (approx(32), "shy"),
    ]
    assert verdict(designs, Costs(wrong=33)).leader == "shy"


ROUTED = {"workflow": trials("." * 400 + "e" * 400), "agent": trials("e..." * 200)}
OFF_PATH = {str(case) for case in range(400, 800)}


def test_reweighting_to_real_traffic_can_change_the_winner():
    assert verdict(ROUTED, Costs()).winner == "agent"
    found = verdict(ROUTED, Costs(), traffic=Traffic(OFF_PATH, 0.05))
    assert (found.winner, found.margins[0].saving.value) == ("workflow", approx(0.8))


def test_reweighting_needs_cases_on_both_sides():
    with pytest.raises(TurnoutError, match="no scored case is off"):
        verdict(ROUTED, Costs(), traffic=Traffic([], 0.05))


def test_the_crossover_is_where_the_measured_lines_meet():
    found = crossover(ROUTED, OFF_PATH, Costs())
    assert (found.below, found.above, found.share) == ("workflow", "agent", approx(0.25))
    assert 0.15 < found.low < 0.25 < found.high < 0.35
    assert crossover(ROUTED, set(), Costs()) is None


def test_the_lead_can_change_twice_or_never():
    hybrid = trials(("e" + "." * 19) * 20 + "e." * 200)
    twice = crossover({**ROUTED, "hybrid": hybrid}, OFF_PATH, Costs())
    assert [change.above for change in twice.changes] == ["hybrid", "agent"]
    never = crossover({"good": trials("." * 800), "agent": ROUTED["agent"]}, OFF_PATH, Costs())
    assert (never.below, never.share, never.low) == ("good", None, None)


@pytest.mark.parametrize("cases, repeats", [(0, 1), (1, 1), (7, 3), (200, 8), (50, 100)])
def test_a_stopping_plan_holds_every_trial_once(cases, repeats):
    names = [str(case) for case in range(cases)]
    plan = stopping_plan(names, repeats)
    planned = [trial for batch in plan.batches for trial in batch]
    assert sorted(planned) == sorted((name, r) for name in names for r in range(repeats))
    assert plan == stopping_plan(names[::-1], repeats)
    assert (plan.alpha == 0.05) == (len(plan.batches) == 1)


def test_stopping_early_finds_a_clear_gap_with_half_the_trials():
    winner, used = simulate.stopped_early([simulate.WORKFLOW, simulate.AGENT], 800, 200, 8)
    assert np.mean(winner == 0) > 0.9
    assert used.mean() <= 0.5


@pytest.mark.parametrize("name", ["two alike, often wrong", "the same, tied to cases"])
def test_looking_many_times_does_not_make_false_winners(name):
    winner, _ = simulate.stopped_early(simulate.EQUAL[name], 500, 200, 3, baseline=False)
    assert np.mean(winner >= 0) <= 0.05


def test_one_case_that_now_always_fails_is_a_regression():
    found = regression(trials("." * 30) * 8, trials("x" + "." * 29) * 8, Costs())
    assert (found.regressed, found.worse) == (True, ["0"])


def test_one_unlucky_trial_or_a_longer_prompt_is_not_a_regression():
    before = trials("." * 30, 0.01) * 8
    assert not regression(before, before[1:] + trials("x", 0.01), Costs()).regressed
    assert not regression(before, trials("." * 30, 0.0101) * 8, Costs()).regressed
    assert regression(before, trials("." * 30, 0.02) * 8, Costs()).regressed


def test_an_unchanged_design_seldom_fails_its_baseline():
    before, after = simulate.draw([simulate.AGENT] * 2, 200, 10, 3)
    pairs = zip(map(scored, before), map(scored, after), strict=True)
    assert np.mean([regression(*pair, Costs()).regressed for pair in pairs]) <= 0.07


def test_a_baseline_of_other_cases_is_refused():
    with pytest.raises(TurnoutError, match="no scored case in common"):
        regression([Scored("a", "correct")], [Scored("b", "correct")], Costs())

import json
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from turnout.economics.costs import Costs, Scored
from turnout.economics.crossover import crossover
from turnout.economics.paired import Traffic
from turnout.economics.regression import regression
from turnout.economics.standing import ANY_TIME, Standing
from turnout.economics.verdict import BASELINE, verdict, wrong_cost_flips
from turnout.errors import TurnoutError

OUTCOMES = {".": "correct", "e": "escalated", "x": "wrong", "?": "unknown"}


def trials(letters, fees=0.0):
    """One case a letter: correct (.), escalated (e), wrong (x) or unknown (?)."""
    return [Scored(str(case), OUTCOMES[letter], fees) for case, letter in enumerate(letters)]


def sentences(text):
    return text.count(". ") + 1


def test_a_clear_winner_is_named_with_its_saving():
    found = verdict({"agent": trials("x." * 20), "workflow": trials("." * 40)}, Costs())
    assert (found.winner, found.ship, found.within_margin) == ("workflow", "workflow", True)
    assert [(m.rival, m.saving.value) for m in found.margins] == [(BASELINE, 4), ("agent", 12.5)]
    assert found.headline == "Ship workflow. It is proven the cheapest, all-in."
    assert json.loads(json.dumps(found.to_json(), allow_nan=False))["ruled_out"] == ["agent"]


def test_the_headline_explains_a_rival_with_a_higher_chance():
    alike = {"rules": trials("e.."), "agent": trials("...", 6e-4), "hybrid": trials("...", 2e-4)}
    found = verdict(alike, Costs())
    assert found.ship == "hybrid" and found.chance_best["agent"] > found.chance_best["hybrid"]
    assert "(agent has 43%, which is as good as level)" in found.headline
    # One costly mistake leaves the bold design's mean just higher, and its median lower.
    found = verdict({"bold": trials("x" + "." * 29), "safe": trials("." * 30, 0.83)}, Costs())
    assert found.ship == "safe"
    assert "but is expected to cost more)" in found.headline


def test_a_spotless_design_is_only_the_best_bet_on_few_cases():
    found = verdict({"bold": trials("." * 20), "shy": trials("e..." * 5, 0.1)}, Costs())
    assert (found.winner, found.ship, found.within_margin) == (None, "bold", False)
    assert 0.7 < found.chance_best["bold"] < 0.97 and 0 < found.regret < 0.3
    assert "best bet" in found.headline and "not yet proven against shy" in found.headline
    assert sentences(found.text) == 4 and "more cases" in found.text


def test_an_open_verdict_accounts_for_every_row():
    close = {"best": trials("." * 55 + "e" * 5), "close": trials("e" * 6 + "." * 54)}
    behind = {"behind": trials("x" * 6 + "." * 49 + "e" * 5), "far": trials("x." * 30)}
    found = verdict(close | behind, Costs())
    assert found.headline.endswith(
        "It is proven against behind and a person, but not yet proven against close, and the "
        "evidence rules out far."
    )


def test_a_design_with_a_fair_chance_is_not_called_ruled_out():
    found = verdict({"shy": trials("e" * 40), "bold": trials("x." * 20)}, Costs())
    assert found.chance_best["shy"] > 0.3 and found.ruled_out == ["bold"]


def test_more_cases_must_come_in_new_groups():
    copies = [Scored(str(case), "correct", 0.0, group=str(case % 3)) for case in range(90)]
    found = verdict({"a": copies}, Costs())
    groups = int(found.text.split(" new groups")[0].split()[-1])
    assert groups == approx(found.more_cases / 30, rel=0.1)


def test_two_flawless_designs_are_within_the_margin_after_enough_cases():
    def study(cases, **options):
        designs = {"a": trials("." * cases, 0.02), "b": trials("." * cases, 0.01)}
        return verdict(designs, Costs(), **options)

    found = study(300)
    assert (found.winner, found.ship, found.within_margin) == (None, "b", True)
    assert "within $0.50 a request of the best" in found.headline and found.more_cases is None
    assert not study(300, margin=0.1).within_margin
    even, sure = study(50).more_cases_range
    assert even <= sure == study(50).more_cases and study(50 + sure, looks=2).within_margin


def test_the_headline_stays_three_sentences_with_many_designs():
    designs = {f"close {n}": trials("e" * n + "." * (40 - n)) for n in range(8)}
    designs |= {f"poor {n}": trials("x" * 40) for n in range(8)}
    found = verdict(designs, Costs())
    assert found.ruled_out == [f"poor {n}" for n in range(8)]
    assert sentences(found.headline) == 3 and len(found.headline) < 250


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.text(".ex?", min_size=1, max_size=40), min_size=1, max_size=4), st.booleans())
def test_any_trials_give_a_decision_that_agrees_with_itself(rows, paired):
    designs = {str(name): trials(letters) for name, letters in enumerate(rows)}
    found = verdict(designs, Costs(), paired=paired)
    json.dumps(asdict(found), allow_nan=False)
    assert set(found.chance_best) == {*designs, "person"}
    assert sum(found.chance_best.values()) == approx(1) and found.regret >= 0
    assert found.ship not in found.ruled_out and found.winner in (None, found.ship)
    assert found.within_margin or not found.winner
    assert sentences(found.headline) <= 3
    assert found == verdict(designs, Costs(), paired=paired)


@pytest.mark.parametrize("letters", ["x." * 30, "e" * 60])
def test_a_design_that_does_not_beat_a_person_is_not_shipped(letters):
    found = verdict({"better": trials(letters), "worse": trials("x" * 60)}, Costs())
    assert (found.winner, found.leader, found.ship) == (None, BASELINE, "person")
    assert found.headline.startswith("Send everything to a person.")


def test_a_design_may_be_named_person():
    found = verdict({"person": trials("." * 40)}, Costs())
    assert (found.ship, set(found.chance_best)) == ("person", {"person", BASELINE})


def test_a_group_of_cases_is_worth_one_case():
    designs = {"a": trials("." * 10), "b": trials("ee" + "." * 8)}
    pasted = {
        name: [t._replace(case=f"{t.case}/{n}", group=t.case) for t in found for n in range(20)]
        for name, found in designs.items()
    }
    once, grouped = verdict(designs, Costs()), verdict(pasted, Costs())
    assert grouped.margins[0].saving.low == approx(once.margins[0].saving.low)
    assert grouped.chance_best == approx(once.chance_best, abs=0.02)


def test_designs_that_saw_different_cases_are_compared_unpaired():
    others = [trial._replace(case=f"other {trial.case}") for trial in trials("x..." * 50)]
    designs = {"a": trials("." * 100), "b": others}
    assert verdict(designs, Costs()).withheld
    found = verdict(designs, Costs(), paired=False, looks=ANY_TIME)
    assert found.winner == "a" and found.alpha < 0.005


def test_a_later_look_needs_more_evidence():
    designs = {"a": trials("." * 100), "b": trials("e..." * 25)}
    assert [verdict(designs, Costs(), looks=n).winner for n in (1, 2)] == ["a", None]


def test_fees_are_allowed_to_run_up_to_their_limit():
    def study(most):
        cheap, dear = ([t._replace(most_fees=most) for t in trials("." * 100, f)] for f in (1, 2))
        return verdict({"cheap": cheap, "dear": dear}, Costs(escalated=4, wrong=0))

    assert [study(most).winner for most in (3, 500, None)] == ["cheap", None, None]


def test_a_harm_that_has_a_price_is_allowed_for_before_it_is_seen():
    designs = {"only": trials("." * 40)}
    assert verdict(designs, Costs()).winner == "only"
    assert verdict(designs, Costs(harm=500)).winner is None


def test_too_many_unscored_trials_withhold_the_verdict():
    def study(lost):
        designs = {"a": trials("." * 40), "b": trials("x" * (40 - lost) + "?" * lost)}
        return verdict(designs, Costs(), unscored={"b": lost})

    assert study(4).winner == "a"
    assert (study(5).ship, study(5).withheld) == (None, True)
    assert "5 of 40 trials of b" in study(5).text
    assert verdict({"a": []}, Costs()).withheld
    assert verdict({}, Costs()).withheld


def test_free_mistakes_and_free_people_give_no_winner_and_no_nan():
    found = verdict({"a": trials("x."), "b": trials("e.")}, Costs(escalated=0, wrong=0))
    assert json.loads(json.dumps(found.to_json(), allow_nan=False))["winner"] is None


def test_the_price_that_changes_the_lead_is_given_only_where_its_interval_ends():
    def designs(times):
        return {
            "bold": trials(("xx" + "." * 18) * times),
            "even": trials(("xeeee" + "." * 15) * times),
            "shy": trials(("e" * 12 + "." * 8) * times),
        }

    flips = wrong_cost_flips(designs(20), Costs())
    assert [(f.wrong, f.leader) for f in flips] == [(approx(16), "bold"), (approx(32), "shy")]
    assert "95% interval" in flips[0].text
    assert verdict(designs(20), Costs(wrong=33)).leader == "shy"
    assert wrong_cost_flips(designs(1), Costs()) == []


ROUTED = {"workflow": trials("." * 400 + "e" * 400), "agent": trials("e..." * 200)}
OFF_PATH = {str(case) for case in range(400, 800)}


def test_reweighting_to_real_traffic_can_change_the_winner():
    assert verdict(ROUTED, Costs()).winner == "agent"
    found = verdict(ROUTED, Costs(), traffic=Traffic(OFF_PATH, 0.05))
    assert (found.winner, found.margins[0].saving.value) == ("workflow", approx(0.8))


def test_reweighting_needs_cases_on_both_sides():
    with pytest.raises(TurnoutError, match="no scored case is off"):
        verdict(ROUTED, Costs(), traffic=Traffic([], 0.05))


def crossing(designs, off_path=OFF_PATH):
    return crossover(Standing(designs, Costs()), off_path)


def test_the_crossover_is_where_the_measured_lines_meet():
    found = crossing(ROUTED)
    assert (found.below, found.above, found.share) == ("workflow", "agent", approx(0.25))
    assert 0.15 < found.low < 0.25 < found.high < 0.35
    assert crossing(ROUTED, set()) is None


def test_the_lead_can_change_twice_or_never():
    hybrid = trials(("e" + "." * 9) * 40 + "e." * 200)
    twice = crossing({**ROUTED, "hybrid": hybrid})
    assert [change.above for change in twice.changes] == ["hybrid", "agent"]
    never = crossing({"good": trials("." * 800), "agent": ROUTED["agent"]})
    assert (never.below, never.share, never.low) == ("good", None, None)


def test_one_case_that_now_always_fails_is_a_regression():
    found = regression(trials("." * 30) * 8, trials("x" + "." * 29) * 8, Costs())
    assert (found.regressed, found.worse) == (True, ["0"])


def test_one_unlucky_trial_or_a_longer_prompt_is_not_a_regression():
    before = trials("." * 30, 0.01) * 8
    assert not regression(before, before[1:] + trials("x", 0.01), Costs()).regressed
    assert not regression(before, trials("." * 30, 0.0101) * 8, Costs()).regressed
    assert regression(before, trials("." * 30, 0.02) * 8, Costs()).regressed


def test_an_unchanged_design_seldom_fails_its_baseline():
    random = np.random.default_rng(0)
    runs = random.choice([*".ex"], p=[0.75, 0.15, 0.1], size=(200, 2, 3, 10))
    pairs = ([[t for repeat in run for t in trials(repeat)] for run in pair] for pair in runs)
    assert np.mean([regression(*pair, Costs()).regressed for pair in pairs]) <= 0.07


def test_a_baseline_of_other_cases_is_refused():
    with pytest.raises(TurnoutError, match="no scored case in common"):
        regression([Scored("a", "correct")], [Scored("b", "correct")], Costs())

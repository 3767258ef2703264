import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from turnout.economics.costs import Costs, Scored
from turnout.economics.intervals import UNSEEN, lower_bound, pass_k, rate, share
from turnout.economics.paired import Sample
from turnout.errors import TurnoutError
from turnout.text import dollars


def test_the_bound_agrees_with_drawing_the_weights():
    values = np.array([0, 0, 0, 0, 4, 4, 1.5, 25, -3, 0.2])
    weights = np.random.default_rng(1).dirichlet([1] * 10 + [UNSEEN], 200_000)
    drawn = weights @ np.append(values, -25)
    assert np.mean(drawn < lower_bound(values, -25)) == approx(0.025, abs=0.0025)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 25), min_size=1, max_size=40))
def test_an_interval_holds_the_mean_stays_in_range_and_narrows_with_more_cases(values):
    few, many = (Sample(dict(enumerate(values * n)), 0, 25).interval() for n in (1, 4))
    assert 0 <= few.low <= few.value <= few.high <= 25 + 1e-9
    assert 0 < many.high - many.low < few.high - few.low


@pytest.mark.parametrize("total", [5, 20, 50, 200])
def test_a_share_is_covered_95_percent_of_the_time_on_average_and_never_far_less(total):
    intervals = [share(count, total) for count in range(total + 1)]
    covered = [
        sum(
            math.comb(total, count) * true**count * (1 - true) ** (total - count)
            for count, found in enumerate(intervals)
            if found.low <= true <= found.high
        )
        for true in np.linspace(0.001, 0.5, 200)
    ]
    assert np.mean(covered) >= 0.95
    assert min(covered) >= 0.935


def test_repeats_of_one_case_do_not_count_as_more_cases():
    once = [(str(case), case < 7) for case in range(10)]
    assert rate(once * 8) == rate(once)
    assert rate(once).low == approx(share(7, 10).low)
    assert rate([]) is None


def test_one_scored_trial_does_not_read_as_certain():
    assert rate([("a", True)]).low < 0.05


def test_pass_k_is_the_chance_that_k_drawn_trials_all_pass():
    six_of_eight = [("a", repeat < 6) for repeat in range(8)]
    assert pass_k(six_of_eight) == approx([math.comb(6, k) / math.comb(8, k) for k in range(1, 9)])
    assert round(pass_k([("a", repeat % 4 > 0) for repeat in range(4000)])[2], 2) == 0.42


def test_pass_k_uses_only_the_cases_with_k_trials():
    assert pass_k([("a", False), ("b", True), ("b", True)]) == [0.5, 1.0]


def test_every_case_counts_once_in_a_mean_cost():
    trials = [Scored("a", "wrong", 0.5), *[Scored("b", "escalated", None)] * 7]
    parts = Costs().mean(trials)
    assert (parts.fees, parts.people, parts.mistakes, parts.total) == (0.25, 2, 12.5, 14.75)


def test_approvals_and_harm_are_priced_on_hand_offs_too():
    trial = Scored("a", "escalated", approvals=2, harmed=True)
    assert Costs(approval=0.5, harm=100).parts(trial).total == 105
    assert Costs().parts(trial).total == 29


def test_costs_know_which_prices_they_assumed():
    assert (Costs().assumed, Costs(wrong=25).assumed) == (["escalated", "wrong"], ["escalated"])


@pytest.mark.parametrize("price", [-1, float("nan"), float("inf"), "4", None, True])
def test_an_impossible_price_is_refused_by_name(price):
    with pytest.raises(TurnoutError, match="escalated"):
        Costs(escalated=price)


def test_small_amounts_keep_their_digits():
    assert list(map(dollars, [1234.5, 0.00042, -0.31, 0])) == [
        "$1,234.50",
        "$0.00042",
        "-$0.31",
        "$0.00",
    ]

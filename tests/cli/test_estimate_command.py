import json

from pytest import approx


def test_estimate_prints_the_fixed_keys_and_reads_numbers_as_people_type_them(turnout):
    typed = ["off_path=30%", "Wrong-Cost=$25", "workflow_tokens_in=1,500"]
    found = json.loads(turnout("estimate", "--set", *typed, "--json").stdout)
    assert (round(found["workflow"]["cost"], 2), round(found["agent"]["cost"], 2)) == (3.61, 2.52)
    assert found["crossover"] == approx(0.0212, abs=1e-4)
    assert found["break_even_recovery"] == approx(0.371, abs=1e-3)


def test_estimate_prices_routes_and_says_that_nothing_was_measured(turnout):
    routes = ["--route", "faq share=80%", "--route", "dispute share=20% kind=agent cap=10"]
    printed = turnout("estimate", *routes, "--full").stdout
    assert "no request costs over $0.17 in fees" in printed
    assert "Nothing here was measured" in printed


def test_estimate_refuses_a_decimal_comma_by_name(turnout):
    assert "recovery must be" in turnout("estimate", "--set", "recovery=0,4", code=2).stderr

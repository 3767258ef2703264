from pytest import approx

from turnout.economics.costs import Costs, JudgeCheck, Ruling, Scored
from turnout.economics.paired import priced
from turnout.economics.verdict import verdict

CHECK = JudgeCheck(good=1000, good_passed=900, bad=1000, bad_failed=800)


def trials(*runs, **fields):
    """Trials on cases 0, 1, 2 and so on, from runs of (how many, outcome, other fields)."""
    kinds = [(outcome, more) for count, outcome, *more in runs for _ in range(count)]
    return [
        Scored(str(case), outcome, **fields | dict(*more))
        for case, (outcome, more) in enumerate(kinds)
    ]


def ruled(passed, check=CHECK):
    return {"ruling": Ruling(passed, check)}


def test_a_winner_must_survive_its_unknown_trials_being_wrong():
    rival = trials((200, "escalated"), (300, "correct"))
    few, many = (trials((500 - lost, "correct"), (lost, "unknown")) for lost in (5, 40))
    assert verdict({"a": few, "b": rival}, Costs()).winner == "a"
    found = verdict({"a": many, "b": rival}, Costs())
    assert not found.within_margin and found.ruled_out == []
    assert found.margins[0].saving.low < 1.6 - 2 and found.margins[0].saving.high > 1.6


def test_a_rivals_unknown_trials_are_not_held_against_it():
    rival = trials((460, "correct"), (40, "unknown"))
    assert verdict({"a": trials((500, "correct")), "b": rival}, Costs()).winner is None


def test_an_outcome_that_two_designs_share_cancels_out_even_if_unknown():
    same = {"shared": "log", "pool": "same"}
    designs = {
        name: trials((400, "unknown"), fees=fees, **same)
        for name, fees in (("logged", 0.4), ("cheap", 0.1))
    }
    found = verdict(designs, Costs())
    [saving] = [margin.saving for margin in found.margins if margin.rival == "logged"]
    assert saving.value == approx(0.3) and 0 < saving.low < saving.high < 0.7
    assert (found.ship, found.winner, found.more_grades) == ("cheap", None, {"same": 20})
    assert "Too few answers are graded" in found.text

    graded = [trial._replace(outcome="correct") for trial in designs["logged"][:40]]
    designs["logged"][:40] = graded
    assert verdict(designs, Costs()).winner == "cheap"


def test_a_person_is_shipped_with_no_grades_if_the_fees_alone_cost_more():
    found = verdict({"dear": trials((100, "unknown"), fees=9, pool="all")}, Costs())
    assert (found.ship, found.regret) == ("person", 0) and 0.999 < found.chance_best["person"] < 1


def test_a_random_sample_of_grades_stands_for_its_pool_and_other_grades_do_not():
    runs = (90, "correct"), (10, "wrong"), (900, "unknown")
    sampled = priced(trials(*runs, pool="all"), Costs()).interval()
    alone = priced(trials(*runs[:2]), Costs()).interval()
    assert sampled.value == approx(2.5)
    assert (sampled.low, sampled.high) == approx((alone.low, alone.high), abs=0.3)
    assert priced(trials(*runs), Costs()).interval().high > 22


def test_a_sampled_case_on_which_the_designs_differ_counts_in_full():
    first = trials((18, "correct"), (2, "wrong"), (180, "unknown"), pool="different")
    second = trials((18, "wrong"), (2, "correct"), (180, "unknown"), pool="different")
    saving = verdict({"a": first, "b": second}, Costs(escalated=25)).margins[0].saving
    graded = verdict({"a": first[:20], "b": second[:20]}, Costs(escalated=25)).margins[0].saving
    assert saving.value == approx(graded.value) and saving.low <= graded.low


def test_a_judges_rulings_are_corrected_by_its_measured_errors():
    # A tenth is truly wrong: the judge fails 80 of those 100, and 90 of the other 900.
    runs = (170, "unknown", ruled(False)), (830, "unknown", ruled(True))
    careful = priced(trials(*runs), Costs()).interval()
    assert careful.value == approx(2.5)

    small = JudgeCheck(10, 9, 10, 8)
    runs = (170, "unknown", ruled(False, small)), (830, "unknown", ruled(True, small))
    hasty = priced(trials(*runs), Costs()).interval()
    assert hasty.value == approx(2.5) and hasty.high - hasty.low > 2 * (careful.high - careful.low)


def test_people_who_confirm_only_the_fails_leave_the_judges_misses_in_the_estimate():
    fails = (80, "wrong", ruled(False)), (90, "correct", ruled(False))
    assert priced(trials(*fails, (830, "unknown", ruled(True))), Costs()).mean() == approx(2.5)


def test_peoples_grades_replace_a_judge_once_they_cover_every_ruling():
    unchecked = JudgeCheck()
    fails, passes = ruled(False, unchecked), ruled(True, unchecked)
    rival = trials((400, "escalated"))
    alone = trials((40, "unknown", fails), (360, "unknown", passes), pool="all")
    found = verdict({"a": alone, "b": rival}, Costs(escalated=10))
    assert (found.ship, found.winner, found.ruled_out) == ("a", None, [])
    assert not found.within_margin

    runs = (40, "correct", fails), (100, "correct", passes), (260, "unknown", passes)
    found = verdict({"a": trials(*runs, pool="all"), "b": rival}, Costs(escalated=10))
    assert (found.winner, found.margins[0].saving.value) == ("a", 10)


def test_a_judge_that_passed_everything_in_its_check_vouches_for_nothing():
    def found(check):
        rows = {"a": trials((60, "unknown", ruled(True, check)))}
        return verdict(rows, Costs())

    useless, unchecked = found(JudgeCheck(20, 20, 20, 0)), found(JudgeCheck())
    assert useless.ship == "person" and not useless.within_margin
    assert unchecked.ship == "a" and "if the judge is right" in unchecked.headline


def test_a_best_bet_says_how_many_answers_are_graded():
    designs = {
        name: trials((wrong, "wrong"), (12 - wrong, "correct"), (138, "unknown"), pool="all")
        for name, wrong in (("a", 1), ("b", 3))
    }
    assert "the best bet, with 24 of 300 answers graded:" in verdict(designs, Costs()).headline

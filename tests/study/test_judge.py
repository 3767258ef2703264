import json
import math
from dataclasses import replace

import pytest

from turnout import Price, TurnoutError
from turnout.models.messages import ProviderDown
from turnout.study.cases.case import Case
from turnout.study.judge import Judge, Known, Score
from turnout.study.study import Study
from turnout.testing import ScriptedModel, reply

KNOWN = [
    Known("Where is it?", f"{word} {n}", word == "Sorry")
    for word in ("Sorry", "No")
    for n in range(20)
]


def polite(request):
    answer = json.loads(request.messages[0].text)["answer"]
    if "?" in answer:
        return reply(text="Hard to say.")
    return {"reason": "By its first word.", "passes": answer.startswith("Sorry")}


@pytest.fixture
def judge(tmp_path):
    model = ScriptedModel(polite, name="judge", price=Price(input=1000, output=1000))
    return Judge("The reply apologises.", model=model, folder=tmp_path)


async def graded(grade, *answers):
    cases = [Case(input=answer, expected="an apology") for answer in answers]
    return await Study({"echo": lambda text: text}, cases, grade, repeats=1).run()


async def test_a_judge_grades_by_its_rubric_and_its_fees_are_not_the_designs(judge):
    row = (await graded(judge, "Sorry", "No")).designs["echo"]
    assert (row.correct, row.wrong, row.cost.model, row.cost.all_in) == (1, 1, 0, 12.5)
    assert row.cost.aside > 0
    asked = judge.model.requests[0]
    assert asked.system.endswith("The reply apologises.")
    assert json.loads(asked.messages[0].text)["reference"] == "an apology"


async def test_a_ruling_that_cannot_be_read_is_unscored(judge):
    report = await graded(judge, "Sorry", "a?", "b?", "c?")
    assert (report.designs["echo"].correct, report.designs["echo"].unscored) == (1, 3)
    assert report.verdict.withheld


async def test_a_report_says_unchecked_until_this_rubric_and_model_have_been_checked(judge):
    assert "UNCHECKED judge" in str(report := await graded(judge, "Sorry"))
    assert report.notes.count(judge.note()) == 1
    assert (await judge.check(KNOWN)).score.passed
    assert "accepted 20 of 20 good answers" in " ".join((await graded(judge, "Sorry")).notes)
    assert "UNCHECKED" in replace(judge, rubric="The reply is short.").note()
    assert "UNCHECKED" in replace(judge, model=ScriptedModel(polite, name="other")).note()


async def test_a_judge_inside_a_grader_is_disclosed_too(judge):
    async def grade(case, result):
        return len(result.output) < 10 and await judge(case, result)

    assert "UNCHECKED judge" in str(await graded(grade, "Sorry"))


async def test_a_judge_that_accepts_everything_fails_though_most_answers_are_good(judge):
    lax = replace(judge, model=ScriptedModel(lambda _: {"reason": "Fine.", "passes": True}))
    check = await lax.check(KNOWN[:20] * 3 + KNOWN[35:])
    assert not check.score.passed
    assert [miss.number for miss in check.misses] == [61, 62, 63, 64, 65]
    assert "FAILED its check" in str(await graded(lax, "Sorry"))


async def test_an_answer_with_no_ruling_counts_against_the_judge(judge):
    score = (await judge.check([*KNOWN, *[Known("x", "No?", False)] * 3])).score
    assert (score.bad, score.bad_failed, score.unread, score.passed) == (23, 20, 3, False)


async def test_an_outage_is_no_check_of_the_judge(judge):
    await judge.check(KNOWN)
    down = ScriptedModel(
        lambda r: ProviderDown("503") if "No" in r.messages[0].text else polite(r), name="judge"
    )
    down.retries = 0
    with pytest.raises(TurnoutError, match="503"):
        await replace(judge, model=down).check(KNOWN)
    assert "passed its check" in judge.note()


async def test_a_check_needs_both_kinds_of_answer(judge):
    with pytest.raises(TurnoutError, match="there are 20 and 1"):
        await judge.check(KNOWN[:21])


STUDY = """
from turnout import Case, Judge, Study
from turnout.testing import ScriptedModel

model = ScriptedModel(lambda r: {"reason": "\\x1b[2J", "passes": "Sorry" in r.messages[0].text})
study = Study({"echo": lambda text: text}, [Case(input="Sorry")], Judge("Polite.", model=model))
"""


def test_the_command_checks_a_studys_judge_for_later_reports(turnout, tmp_path):
    (tmp_path / "study.py").write_text(STUDY)
    rows = ["Input;Answer;Good", *["hi;Sorry;yes", "hi;;no"] * 20, "hi;Sorry, not sorry;no"]
    (tmp_path / "known.csv").write_text("\n".join(rows))
    printed = turnout("judge", "study.py", "known.csv", code=1).stdout
    assert "Sorry, not sorry" in printed and "\x1b" not in printed
    lenient = turnout("judge", "study.py", "known.csv", "--at-least", "0.8", "--json")
    assert json.loads(lenient.stdout)["passed"]
    notes = json.loads(turnout("compare", "study.py", "--json").stdout)["notes"]
    assert any("passed its check, at 80%" in note for note in notes)


async def test_a_check_cut_short_by_its_cap_keeps_no_score(tmp_path):
    model = ScriptedModel(lambda _: {"reason": "", "passes": True}, price=Price(100, 100))
    model.max_tokens = 10
    judge = Judge("It is polite.", model=model, folder=tmp_path)
    known = [Known("Hi", f"Answer {n}", good=n % 2 == 0) for n in range(40)]
    with pytest.raises(TurnoutError, match=r"unfinished.*higher --max-dollars"):
        await judge.check(known, max_dollars=0.1)
    assert 0 < len(model.requests) < 40 and "UNCHECKED" in judge.note()


@pytest.mark.parametrize("size", [5, 10, 20, 30, 50, 100, 300])
def test_a_judge_that_is_right_85_percent_of_the_time_seldom_passes(size):
    def passes(right):
        counts = {"good": size, "good_passed": size, "bad": size, "bad_failed": right}
        return Score(**counts, unread=0, at_least=0.9).passed

    chances = (math.comb(size, k) * 0.85**k * 0.15 ** (size - k) for k in range(size + 1))
    assert sum(chance for right, chance in enumerate(chances) if passes(right)) <= 0.05
    assert passes(size) is (size >= 19)


async def test_a_good_score_on_too_few_answers_says_how_many_it_takes(judge):
    score = (await judge.check(KNOWN[10:30])).score
    assert not (score.passed or score.failed)
    assert "NOT yet passed" in score.text and "about 20 answers of each kind" in score.text

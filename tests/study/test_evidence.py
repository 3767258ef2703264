"""What a study's verdict makes of unscored trials, duplicates and judges."""

from turnout import Case, Judge, Study, hand_off
from turnout.study.baseline import against
from turnout.study.cases.groups import groups
from turnout.study.judge import Known
from turnout.study.results.sections import document
from turnout.testing import ScriptedModel


async def right(input):
    return input


async def sloppy(input):
    return "about seven" if int(input) % 12 == 0 else input


async def careful(input):
    return hand_off("unsure") if int(input) % 2 else input


def numbers(count):
    return [Case(input=str(n), expected=n) for n in range(count)]


def as_number(case, result):
    return int(result.output) == case.expected


async def test_a_design_does_not_win_on_answers_that_break_the_grader():
    designs = {"sloppy": sloppy, "careful": careful}
    report = await Study(designs, numbers(120), as_number, repeats=1).run()
    assert report.designs["sloppy"].unscored == 10 and report.designs["sloppy"].cost.high > 2.08
    assert not (report.verdict.withheld or report.verdict.within_margin)


async def test_answers_that_break_the_grader_fail_a_baseline():
    before, after = [
        await Study({"a": design}, numbers(24), as_number, repeats=4).run()
        for design in (right, sloppy)
    ]
    assert against(after, before)["a"].regressed and not against(after, after)["a"].regressed


async def test_pasted_cases_count_once_in_every_interval():
    once, pasted = [
        await Study({"a": right, "b": careful}, numbers(6) * times, as_number, repeats=1).run()
        for times in (1, 10)
    ]
    assert pasted.verdict.winner is None and "so they count as 6" in str(pasted)
    for figure in (lambda row: row.cost.high, lambda row: row.rates["wrong"].high):
        assert round(figure(pasted.designs["a"]) - figure(once.designs["a"]), 6) == 0


def test_a_duplicate_joins_the_group_of_the_case_that_it_copies():
    found = groups(
        [
            Case(id="1", input="My jug broke", group="ann"),
            Case(id="2", input="Where is it?", group="ann"),
            Case(id="3", input="my  jug broke "),
            Case(id="4", input="My jug broke", conversation=["And the lid."], group="bob"),
        ]
    )
    assert set(found) == {"1", "2", "3"} and len(set(found.values())) == 1


async def test_nothing_is_proven_until_the_judge_is_checked(tmp_path):
    model = ScriptedModel(lambda r: {"reason": "", "passes": "bad" not in r.messages[0].text})
    judge = Judge("It is fine.", model=model, folder=tmp_path)

    async def poor(input):
        return "bad"

    study = Study({"right": right, "poor": poor}, numbers(40), judge, repeats=1)
    found = (await study.run()).verdict
    assert (found.ship, found.winner, found.ruled_out) == ("right", None, [])
    assert "until the judge is checked" in found.text
    await judge.check([Known(n, "bad" if n % 2 else "fine", not n % 2) for n in range(60)])
    assert (await study.run()).verdict.winner == "right"


async def test_a_study_that_stops_early_reports_the_repeats_that_ran():
    report = await Study({"a": right}, numbers(200), as_number, repeats=3, stop_early=True).run()
    assert report.repeats == 1 and f"{report.cases} cases x 1 repeat" in str(report)


async def test_a_design_named_person_does_not_lend_the_baseline_its_chance():
    report = await Study({"person": right}, numbers(30), repeats=1).run()
    design, baseline = (line for line in str(report).splitlines() if "person  " in line)
    assert design.endswith((">99%", "100%")) and baseline.endswith(("<1%", " 0%"))


async def test_figures_that_rest_on_few_cases_say_so():
    report = await Study({"a": right, "b": right}, numbers(20), repeats=2, repeat_cases=5).run()
    assert "pass^2 rests on the 5 cases that ran 2 times. A rate" in " ".join(report.notes)
    assert any("could still be wrong on 15%" in note for note in report.notes)


async def test_a_design_that_always_fails_the_same_cases_is_drawn_as_a_flat_line():
    designs = {"sloppy": sloppy, "careful": careful}
    report = await Study(designs, numbers(40), as_number, repeats=3, repeat_cases=7).run()
    [section] = [each for each in document(report).sections if each.title == "Reliability"]
    for line in section.blocks[0].blocks[0].lines:
        assert len(line.points) == 3 and len({chance for _, chance in line.points}) == 1


async def test_a_report_does_not_deny_its_judges_model_calls(tmp_path):
    model = ScriptedModel(lambda _: {"reason": "", "passes": True})
    judge = Judge("x", model=model, folder=tmp_path)
    report = await Study({"a": right}, numbers(2), judge, repeats=1).run()
    assert report.headline == "No design called a model. Only the judge did."


async def test_an_open_question_is_not_said_to_need_no_more_trials():
    designs = {"a": right, "b": right, "c": lambda _: "no"}
    report = await Study(designs, numbers(40), repeats=1, stop_early=True).run()
    assert not report.verdict.within_margin
    assert "designs that fell behind got no more" in report.notes[0]

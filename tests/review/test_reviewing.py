"""Reviews of backtests: what is asked, in the terminal and of a judge, and what the grades do."""

import asyncio
import json
import os
import pty
import re
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import AsyncMock

import pytest
from desk_logs import clerk, log_of, talk
from exports import Talk

import turnout
from turnout import Agent, Backtest, Case, Judge, Study, TurnoutError, flow
from turnout.backtest.report import backtests, load
from turnout.backtest.review import review_of
from turnout.cli import main
from turnout.journal.store import open_journal
from turnout.review import holds
from turnout.review.grading import give
from turnout.review.judging import judge_review
from turnout.review.questions import Side
from turnout.runtime.endings import Action, Ending
from turnout.study.judge import Known
from turnout.testing import ScriptedModel
from turnout.web import review as tab
from turnout.web.tab import Visit

ROW = "scripted:model"


def right(question):
    """The answer of a reviewer who knows that the refund is $40."""
    calls = tuple(side.ending.writes[0].arguments["amount"] == 40 for side in question.shown)
    return next(answer for answer, correct in question.answers.items() if correct == calls)


def test_the_differences_come_first_blind_and_then_a_sample_of_the_rest(backtest, grade):
    queue = review_of(report := backtest.run_sync()).queue
    assert [question.pool for question in queue] == ["differences"] * 2 + ["rest"] * 4
    said = grade("--by", "qa", typed="".join(f"{right(question)}\n" for question in queue))
    questions = re.findall(r"(?s)\nRequest\n.*?┘", said)
    assert len(questions) == 6
    assert all(text in questions[0] for text in ("amount=5", "amount=40", '"status": "lost"'))
    assert not re.search("logged|scripted|trial-", "".join(questions))
    assert "needs about 8 more grades, in 6 questions" in said
    assert "needs no more grades" in said
    paid = len(backtest.models.requests)
    again = backtest.run_sync(reuse=True)
    assert (again.id, len(backtest.models.requests)) == (report.id, paid)
    assert [(row.correct, row.wrong) for row in again.designs.values()] == [(6, 0), (4, 2)]
    assert again.verdict.chance_best["logged"] > report.verdict.chance_best["logged"]


def test_a_slip_is_taken_back_and_its_question_comes_again(backtest, grade, capsys):
    backtest.run_sync()
    said = grade(typed="n\nzzz\nu\nb\nq\n")
    first, _, again, _ = re.findall(r"Where is A\d", said)
    assert first == again
    assert "none of the keys" in said and "Stored 1 answer." in said
    assert main(["backtest", "--stored", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["designs"].values()
    assert [(row["correct"], row["wrong"]) for row in rows] == [(1, 0), (1, 0)]


def test_at_a_terminal_one_key_answers_and_an_arrow_key_does_not(backtest):
    backtest.run_sync()
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "turnout", "grade"]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE) as process:
        for key in (b"\x1b[B", b"n", b"q"):
            shown = b""
            while not shown.endswith(b"[q] quit "):
                shown += process.stdout.read1() or pytest.fail(shown.decode())
            os.write(ours, key)
        assert b"Stored 1 answer." in process.stdout.read()
    for end in (ours, theirs):
        os.close(end)
    assert [row.wrong for row in backtest.run_sync().designs.values()] == [1, 1]


async def test_sides_are_shuffled_and_only_drawn_grades_stand_for_the_ungraded(tmp_path):
    report = await Backtest(
        log_of(tmp_path, *map(talk, range(30))), models=clerk(lambda _: 5)
    ).run()
    review = review_of(report)
    assert {right(question) for question in review.questions} == {"first", "second"}
    given = [g for q in review.queue[:12] for g in q.grades(right(q), "qa", review.sample)]
    await give(open_journal(), [replace(grade, drawn="") for grade in given])
    assert not (await load()).designs[ROW].estimated
    await give(open_journal(), given)
    graded = await load()
    assert (graded.designs[ROW].all_in.value, graded.designs[ROW].ungraded) == (
        pytest.approx(25, abs=0.01),
        18,
    )
    assert graded.verdict.chance_best["logged"] > 0.99
    rest = [g for q in review.questions[12:] for g in q.grades(right(q), "qa", review.sample)]
    await give(open_journal(), rest)
    decided = review_of(await load())
    assert (decided.verdict.ruled_out, decided.queue) == ([ROW], [])
    assert not decided.question(review.questions[-1].id).open  # so its answer can be taken back


async def test_a_new_trial_keeps_its_grade_only_if_it_ends_as_before(backtest, tmp_path):
    await backtest.run(record=tmp_path / "tape.jsonl")
    for difference in (await backtest.run(replay=tmp_path / "tape.jsonl")).differences:
        await turnout.grade(difference.run, correct=False)
        await turnout.grade(difference.slot.case, correct=True)
    replayed = (await backtest.run(replay=tmp_path / "tape.jsonl")).designs
    assert (replayed["logged"].correct, replayed[ROW].wrong) == (2, 2)
    changed = replace(backtest, models=clerk(lambda id: {"A0": 5, "A1": 6}.get(id, 40)))
    rows = (await changed.run()).designs
    assert (rows["logged"].correct, rows[ROW].different, rows[ROW].wrong) == (2, 2, 1)


async def test_a_person_overrules_the_log_and_both_grades_are_kept(tmp_path):
    await Backtest(log_of(tmp_path, passed=True), models=clerk()).run()
    history = await turnout.grade("t0", correct=False)
    assert [(g.source, g.stands) for g in history] == [("log", False), ("person", True)]
    assert [row.wrong for row in (await load()).designs.values()] == [1, 1]


async def test_a_live_runs_grade_counts_when_its_journal_is_the_log():
    @flow
    async def label(text: str) -> int:
        return len(text)

    await label.run("four", id="live")
    await turnout.grade("live", correct=False)
    report = await Backtest(open_journal().location, {"label": label}).run()
    assert [row.wrong for row in report.designs.values()] == [1, 1]


async def test_pruning_takes_a_backtest_with_its_runs(backtest, store):
    id = (await backtest.run()).id
    await open_journal().prune(1)
    assert len(await backtests()) == 1
    await open_journal().prune(0)
    assert (await backtests(), await open_journal().studies.trials(id)) == ([], {})
    assert (await backtest.run()).cases == 6


@pytest.fixture
def judge(tmp_path):
    def rule(request):
        answer = json.loads(request.messages[0].text)["answer"]
        return {"reason": "By its first word.", "passes": answer.startswith("Sorry")}

    return Judge("It apologises.", model=ScriptedModel(rule, name="judge"), folder=tmp_path)


KNOWN = [Known("?", f"{word} {n}", word == "Sorry") for word in ("Sorry", "No") for n in range(20)]


async def test_free_text_is_left_to_a_checked_judge_or_a_person(tmp_path, judge):
    path = log_of(tmp_path, *(Talk(f"t{n}", f"Why {n}?", [], "Sorry.") for n in range(8)))
    model = ScriptedModel(lambda request: "Sorry." if "0" in request.messages[0].text else "No.")
    report = await Backtest(path, {"curt": Agent("")}, models=model).run()
    assert (report.designs["curt"].same, report.designs["curt"].differences) == (1, {"text": 7})
    assert [*review_of(report).needs] == ["wording", "rest"]
    with pytest.raises(TurnoutError, match="UNCHECKED"):
        await judge_review(review_of(report), judge)
    await judge.check(KNOWN)
    assert len((await judge_review(review_of(report), judge)).outputs) == 15
    judged = await load()
    assert judged.designs["curt"].all_in.value > judged.designs["logged"].all_in.value + 15
    assert await judge_review(review_of(judged), judge) is None
    for difference in judged.differences:
        await turnout.grade(difference.run, correct=True)
    assert (await load()).designs["curt"].correct == 7


JUDGE = """
from turnout import Judge
from turnout.testing import ScriptedModel

def rule(request):
    return {"reason": "By its amount.", "passes": "amount=5)" not in request.messages[0].text}

judge = Judge("The refund is whole.", model=ScriptedModel(rule))
"""


def test_the_command_takes_a_judge_once_it_is_checked(backtest, grade, tmp_path):
    backtest.run_sync()
    (tmp_path / "refund_judge.py").write_text(JUDGE)
    assert "Run `turnout judge`" in grade("--judge", "refund_judge.py", code=2)
    rows = [f"?,refund(amount={5 if n % 2 else n}),{n % 2 == 0}\n" for n in range(40)]
    (tmp_path / "known.csv").write_text("input,answer,good\n" + "".join(rows))
    assert main(["judge", "refund_judge.py", "known.csv"]) == 0
    assert "The judge ruled on 8 runs" in grade("--judge", "refund_judge.py")
    assert json.loads(grade("--json"))["verdict"]["chance_best"][ROW] < 0.3


def test_the_command_grades_one_run_and_says_what_that_replaces(backtest, grade):
    id = backtest.run_sync().id
    assert id in grade("--list")
    assert grade("t0", "--correct", "--by", "qa") == "Graded t0 as correct.\n"
    assert "That replaces correct, by qa (person)" in grade("t0", "--wrong")
    assert "one of --correct and --wrong" in grade("t0", "--correct", "--wrong", code=2)
    assert "add --correct or --wrong" in grade("t0", code=2)
    assert "has no run" in grade("t9", "--wrong", code=2)


async def test_in_a_study_a_persons_grade_takes_the_place_of_the_judges(judge):
    await judge.check(KNOWN)
    cases = [Case(input=f"No {n}", expected="an apology") for n in range(40)]
    study = Study({"echo": lambda text: text}, cases, judge, repeats=1)
    judged = await study.run()
    assert (judged.designs["echo"].wrong, judged.verdict.ship) == (40, "person")
    for trial in judged.trials:
        await turnout.grade(trial.run, correct=True)
    graded = await study.run(reuse=True)
    assert (graded.designs["echo"].correct, graded.verdict.ship) == (40, "echo")
    assert "People graded 40 trials, and overruled the grader on 40." in graded.notes


def test_grading_what_is_asked_finds_the_winner_with_under_half_the_grades():
    effort = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/grading_effort.py"))
    counts = effort["measure"](effort["SCENARIOS"]["$1.25 better, 20% differ"], 2)
    assert (counts["false"], counts["decided"]) == (0, 2)
    assert counts["grades"] <= counts["full"] / 2
    assert effort["measure"](effort["Scenario"](120, 0.4, 0.1, 0.1), 5)["false"] == 0


def test_the_spelling_of_a_write_does_not_give_its_design_away():
    spellings = ({"id": "A1", "amount": 40}, {"amount": 40.0, "note": None, "id": "A1"})
    logged, typed = (Side(None, [], Ending([Action("refund", each)])) for each in spellings)
    assert [*logged.lines("")] == [*typed.lines("")]


async def test_reviewers_at_once_get_different_questions_while_any_is_free(
    backtest, store, monkeypatch
):
    review, journal = review_of(await backtest.run()), open_journal()
    taken = await asyncio.gather(*(holds.take_next(journal, review, by) for by in "abcdef"))
    assert {each.id for each in taken} == {each.id for each in review.queue}
    assert await holds.take_next(journal, review, "b") == taken[1]
    assert await holds.next_free(journal, review, "g") is None
    assert await holds.take_next(journal, review, "g") == review.queue[0]
    await holds.hold(journal, None, "c")
    monkeypatch.setattr(holds, "HOLD_SECONDS", -1)
    assert await holds.take_next(journal, review, "g") == taken[2]
    assert await holds.take_next(journal, review, "h") == taken[2]  # that hold has lapsed


def test_the_terminal_passes_over_a_question_that_another_reviewer_holds(backtest, grade):
    first, second, *_ = review_of(backtest.run_sync()).queue
    asyncio.run(holds.hold(open_journal(), first.id, "day shift"))
    for by in ("night shift", "weekend"):  # quitting lets go of it
        said = grade("--by", by, typed="q\n")
        assert second.request in said and first.request not in said


async def test_an_answer_does_not_rebuild_the_review_that_it_was_shown_from(tmp_path, monkeypatch):
    report = await Backtest(log_of(tmp_path), models=clerk(lambda _: 5)).run()
    opened = AsyncMock(wraps=tab.open_review)
    monkeypatch.setattr(tab, "open_review", opened)
    visit = Visit(open_journal(), {"id": report.id}, {}, "qa", False, "review", ["review"])
    html = (await tab.show_review(visit)).text
    form = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', html))
    await tab.grade(replace(visit, form=form | {"answer": "both"}))
    assert opened.await_count == 1
    assert [row.correct for row in (await load()).designs.values()] == [1, 1]

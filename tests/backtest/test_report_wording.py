"""What a backtest's report leads with, and how it shows a difference."""

import socket
from dataclasses import replace

import pytest
from desk_logs import clerk, log_of, refund, talk
from exports import Use

import turnout
from turnout import Backtest, Price
from turnout.backtest.contrast import contrast
from turnout.backtest.report import load
from turnout.backtest.results import Difference
from turnout.runtime.endings import Action, Ending, difference
from turnout.testing import ScriptedModel, call

SAID = "Thank you for writing to us about your order. It "


def refunds(*amounts, note="a"):
    return Ending([Action("refund", {"note": note, "id": "A1", "amount": n}) for n in amounts])


@pytest.mark.parametrize(
    ("logged", "candidate", "shown"),
    [
        (
            Ending(output={"item": "blender", "order": {"id": "A1", "days": 30}, "note": "a"}),
            Ending(output={"item": "blender", "order": {"id": "A1", "days": 14}, "note": "b"}),
            ("order.days=30", "order.days=14"),
        ),
        (Ending(output=[1, 2]), Ending(output=[1]), ("[1]=2", "[1]=null")),
        (Ending(output="billing"), Ending(output="bug"), ("billing", "bug")),
        (
            refunds(1, 2, 3),
            refunds(1, 5, 6, note="b"),
            ("refund(amount=2); refund(amount=3)", "refund(amount=5); refund(amount=6)"),
        ),
        (
            Ending(replies=[SAID + "is lost.", "Bye."]),
            Ending(replies=[SAID + "was sent.", "Bye."]),
            ("…It is lost.", "…It was sent."),
        ),
    ],
)
def test_each_side_shows_only_what_differs(logged, candidate, shown):
    kind = difference(logged, candidate, ["note"])
    assert contrast(Difference(None, "", kind, [], [], logged, candidate), ["note"]) == shown


async def test_with_no_grade_the_report_says_what_to_grade_and_not_what_to_ship(tmp_path):
    backtest = Backtest(log_of(tmp_path), models=clerk(lambda id: 5 if id == "A0" else 40))
    report = await backtest.run()
    said = " ".join(str(report).split())
    assert report.verdict.headline.startswith("Grade about") and "Ship" not in said
    assert "differ in 1 of 6 conversations" in said
    assert "refund(amount=40) refund(amount=5)" in said and "only a range" in said
    await turnout.grade("t0", correct=True)
    said = str(await load())
    assert "too soon to tell from 1 grade." in " ".join(said.split()) and "Ship" not in said
    graded = await replace(backtest, logs=log_of(tmp_path, passed=True)).run()
    assert not graded.verdict.headline.startswith("Grade")


async def test_the_advice_to_grade_names_the_trials_that_no_grade_can_mend(tmp_path):
    report = await Backtest(log_of(tmp_path, talk(0), talk(1, refund(1))), models=clerk()).run()
    assert "could not answer 1 of 2 trials" in report.verdict.text


async def test_a_cap_that_stops_every_trial_does_not_hide_that_a_model_was_called(tmp_path):
    model = clerk(price=Price(input=1000, output=0))
    report = await Backtest(log_of(tmp_path), models=model, max_dollars=0.2, concurrency=6).run()
    assert (report.cases, bool(model.requests)) == (0, True)
    assert "No model was called" not in str(report)


async def test_a_played_customers_faults_are_one_row_of_the_misses(tmp_path):
    path, broken = log_of(tmp_path, talk(0), talk(1)), ScriptedModel(lambda _: "Not JSON.")
    report = await Backtest(path, models=clerk(), customer=broken).run()
    assert [miss["trials"] for miss in report.designs["scripted:model"].misses] == [2]


def test_flags_price_the_candidate_and_the_logged_model(tmp_path, turnout, monkeypatch, request):
    server = socket.create_server(("127.0.0.1", 0))  # a dry run sends it nothing
    request.addfinalizer(server.close)
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}/v1")
    log = log_of(tmp_path, usage={"prompt_tokens": 1_000_000, "completion_tokens": 100_000})
    command = "backtest", log, "--model", "chat:own", "--dry-run", "--price"
    assert "expect about $18.00" in " ".join(turnout(*command, "2,10").stdout.split())
    assert "is not a price" in turnout(*command, "2", code=2).stderr
    assert "mean $4.00" in turnout("analyze", log, "--price", "3,10").stdout


async def test_a_given_price_stands_for_fees_that_the_log_lacks(tmp_path):
    log = log_of(tmp_path, usage={"prompt_tokens": 1_000_000, "completion_tokens": 100_000})
    report = await Backtest(log, models=clerk(), logged_price=Price(3, 10)).run()
    assert report.designs["logged"].fees == pytest.approx(4)
    assert "typical rates" not in str(report)


async def test_a_tool_that_is_said_to_write_is_no_hand_off_whatever_its_name(tmp_path):
    log = log_of(tmp_path, talk(0, Use("escalate_priority", {"id": "A0"})))
    model = ScriptedModel([call("escalate_priority", id="A0"), "Done."])
    report = await Backtest(log, models=model, writes=["escalate_priority"]).run()
    assert (report.designs["logged"].escalated, report.designs["scripted:model"].same) == (0, 1)
    assert turnout.analyze(log, writes=["escalate_priority"]).outcomes.handed_off == 0

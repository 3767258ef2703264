import asyncio
import itertools
import json
import sys
from dataclasses import replace
from decimal import Decimal

import pytest

from turnout import (
    Above,
    Agent,
    Case,
    Context,
    Costs,
    Price,
    SetupError,
    Study,
    ToolError,
    TurnoutError,
    ask,
    flow,
    hand_off,
    inbox,
    tool,
)
from turnout.integrations.outside.command import Command
from turnout.journal.store import open_journal
from turnout.models.messages import ContextOverflow, ProviderDown, Usage
from turnout.reporting.terminal import render
from turnout.study.customer import Customer
from turnout.study.results.report import Report
from turnout.study.results.sections import document
from turnout.study.side_calls import side_call
from turnout.study.trials.forecast import Watch
from turnout.testing import ScriptedModel, call, reply

PRICE = Price(input=1000, output=0)  # a tenth of a cent a token


def cases(count, **fields):
    return [Case(input=f"case {n}", expected="yes", **fields) for n in range(count)]


def scripted(script, **options):
    return ScriptedModel(script if callable(script) else lambda request: script, **options)


def paid(answer="yes", **options):
    """Each call costs ten cents."""
    return scripted(reply(answer, usage=Usage(1, 100)), price=PRICE, **options)


async def asks(input):
    return await ask("Answer.", input)


async def right(input):
    return "yes"


async def wrong(input):
    return "no"


async def gives_up(input):
    hand_off("not mine")


async def crashes(input):
    raise KeyError("sku")


def counts(row):
    return row.correct, row.escalated, row.wrong, row.unscored


async def test_each_outcome_is_counted_and_priced():
    designs = {"right": right, "wrong": wrong, "gives up": gives_up, "crashes": crashes}
    report = await Study(designs, cases(3), repeats=2, costs=Costs(escalated=3, wrong=20)).run()
    rows = report.designs
    assert [counts(row) for row in rows.values()] == [
        (6, 0, 0, 0),
        (0, 0, 6, 0),
        (0, 6, 0, 0),
        (0, 6, 0, 0),
    ]
    assert [row.cost.all_in for row in rows.values()] == [0, 20, 3, 3]
    assert [row.crashed for row in rows.values()] == [0, 0, 0, 6]
    assert any("6 of 6 trials crashed" in note and "KeyError" in note for note in report.notes)
    assert report.headline == "No model was called."


async def test_a_case_that_needs_a_person_passes_only_on_a_hand_off():
    designs = {"answers": right, "gives up": gives_up, "crashes": crashes}
    report = await Study(designs, cases(1, needs_person=True), repeats=1).run()
    assert [row.pass_k for row in report.designs.values()] == [[0], [1], [0]]
    assert report.designs["answers"].wrong == 1


async def test_a_clearly_cheaper_design_wins_and_one_dearer_than_a_person_does_not():
    report = await Study({"right": right, "wrong": wrong}, cases(60), repeats=1).run()
    assert report.verdict.winner == "right"
    report = await Study({"wrong": wrong}, cases(60), repeats=1).run()
    assert report.verdict.winner is None
    assert report.verdict.ship == "person" and "Send everything to a person." in str(report)


async def test_default_costs_are_said_to_be_assumed():
    study = Study({"a": right}, cases(1), repeats=1)
    assert "Assumed, not measured: $4 for a hand-off" in str(await study.run())
    assert "Assumed" not in str(await replace(study, costs=Costs(4, 25)).run())


async def test_a_model_that_alternates_passes_four_of_eight_live_and_replayed(tmp_path):
    answers = itertools.cycle(["yes", "no"])
    study = Study({"a": asks}, cases(1), models=[scripted(lambda _: next(answers))], repeats=8)
    for options in ({}, {"record": tmp_path / "r"}, {"replay": tmp_path / "r"}):
        row = (await study.run(**options)).designs["a"]
        assert counts(row) == (4, 0, 4, 0)
        assert row.pass_k[:2] == pytest.approx([1 / 2, 3 / 14]) and row.pass_k[7] == 0


async def test_when_seven_of_eight_trials_raise_nothing_reads_as_all():
    turn = itertools.count()

    async def mostly_crashes(input):
        return await (crashes(input) if next(turn) else right(input))

    text = str(await Study({"a": mostly_crashes}, cases(1), repeats=8).run())
    assert "1/8 12%" in text and "7/8 88%" in text and "100%" not in text


async def test_when_the_grader_fails_on_three_of_four_the_verdict_is_withheld():
    def grade(case, result):
        return case.id == "1" or 1 / 0

    report = await Study({"a": right}, cases(4), grade, repeats=1).run()
    assert counts(report.designs["a"]) == (1, 0, 0, 3)
    assert report.verdict.withheld and not report.finished
    text = str(report)
    assert "1/4" in text and "100" not in text
    assert "ZeroDivisionError" in text


@pytest.mark.parametrize("answer", [None, "no", 0.2, (False, "why")])
async def test_a_grade_that_is_not_yes_or_no_is_unscored(answer):
    report = await Study({"a": right}, cases(1), lambda case, result: answer, repeats=1).run()
    assert report.designs["a"].unscored == 1


@pytest.mark.parametrize(
    ("output", "expected", "same"),
    [
        (42, "42", True),
        ("42", 42, True),
        (Decimal("12.50"), "12.5", True),
        (True, "TRUE", True),
        (" yes\n", "yes", True),
        ({"a": (1, 2)}, {"a": [1, 2]}, True),
        ("007", "7", False),
        (42, "43", False),
        (42, "many", False),
        ("Yes", "yes", False),
    ],
)
async def test_the_default_grader_reads_a_cell_as_the_output_s_type(output, expected, same):
    study = Study({"a": lambda input: output}, [Case(input="x", expected=expected)], repeats=1)
    assert (await study.run()).designs["a"].correct == same


async def test_an_outage_is_unscored_and_an_overflow_is_the_design_s_own():
    models = [
        scripted(ProviderDown("down"), name="down"),
        scripted(ContextOverflow("long"), name="long"),
    ]
    rows = (await Study({"a": asks}, cases(2), models=models, repeats=1).run()).designs
    assert counts(rows["a@scripted:down"]) == (0, 0, 0, 2)
    assert counts(rows["a@scripted:long"]) == (0, 2, 0, 0)


async def test_each_trial_has_a_fresh_world_that_is_open_until_it_is_graded():
    closed = []

    def world(case):
        yield (notes := [case.id])
        closed.append(notes)

    @tool.read
    def note(ctx: Context[list]) -> str:
        """Leave a mark."""
        ctx.deps.append("mark")
        return "done"

    async def design(input):
        return await note()

    def grade(case, result):
        return result.deps == [case.id, "mark"] and all(w is not result.deps for w in closed)

    report = await Study({"a": design}, cases(2), grade, deps=world, repeats=3).run()
    assert report.designs["a"].correct == len(closed) == 6


async def test_no_more_trials_run_at_once_than_asked():
    going = most = 0

    async def design(input):
        nonlocal going, most
        going += 1
        most = max(most, going)
        await asyncio.sleep(0.02)
        going -= 1

    await Study({"a": design}, cases(9), repeats=1, concurrency=3).run()
    assert most == 3


@tool.write(approve=Above(amount=50), once_per="invoice")
def refund(invoice: str, amount: int, ctx: Context[list]) -> str:
    """Refund an invoice."""
    ctx.deps.append(amount)
    return "yes"


@flow
async def refunds(amount: int) -> str:
    return await refund("A1", amount)


def refunding(*amounts, **options):
    given = [Case(input=amount, expected="yes") for amount in amounts]
    return Study({"a": refunds}, given, **{"deps": list, "writes": True, "repeats": 2} | options)


async def test_a_study_performs_no_write_unless_it_says_so():
    ledger = []
    with pytest.raises(SetupError, match="writes=True"):
        await refunding(10, writes=False, deps=lambda: ledger).run()
    assert ledger == []


async def test_once_per_keys_touch_no_other_trial_and_no_real_run():
    study = refunding(10, grade=lambda case, result: result.deps == [10])
    assert (await study.run()).designs["a"].correct == 2
    assert (await refunds.run(10, deps=[])).deps == [10]


async def test_a_trial_that_waits_is_escalated_and_stays_out_of_the_inbox():
    report = await refunding(80).run()
    assert counts(report.designs["a"]) == (0, 2, 0, 0)
    assert "Study(approver=)" in str(report)
    assert await inbox() == []


async def test_an_approver_stands_in_for_the_person_at_a_price():
    study = refunding(
        10,
        80,
        900,
        approver=lambda item: item.arguments["amount"] < 100,
        costs=Costs(4, 25, approval=1.5),
    )
    row = (await study.run()).designs["a"]
    assert counts(row) == (4, 2, 0, 0) and row.approvals == 4
    assert row.cost.people == pytest.approx((0 + 1.5 + 1.5 + 4) / 3)


async def test_an_approver_that_raises_stops_the_study_and_blames_no_design():
    with pytest.raises(SetupError, match='approver failed on case "1"'):
        await refunding(80, approver=lambda case, item: 1 / 0).run()


async def test_harm_is_priced_apart_and_on_a_hand_off_too():
    @flow
    async def pays_then_gives_up(amount: int) -> str:
        await refund("A1", amount)
        hand_off("unsure")

    study = Study(
        {"a": pays_then_gives_up},
        [Case(input=10, needs_person=True)],
        deps=list,
        writes=True,
        harm=lambda case, result: bool(result.deps),
        costs=Costs(4, 25, harm=100),
        repeats=1,
    )
    row = (await study.run()).designs["a"]
    assert (row.escalated, row.harmed, row.pass_k) == (1, 1, [0])
    assert (row.cost.people, row.cost.mistakes) == (4, 100)


async def test_with_a_harm_check_the_interval_allows_for_harm_not_yet_seen():
    study = Study({"a": right}, cases(5), repeats=1)
    checked = replace(study, harm=lambda case, result: False)
    plain, wary = [(await s.run()).designs["a"].cost.high for s in (study, checked)]
    assert wary == pytest.approx(2 * plain)


async def test_the_cap_is_never_passed_and_a_higher_one_continues():
    model = scripted(
        reply("yes", usage=Usage(1, 1, 0, 0, 100)), price=Price(0, 1000), max_tokens=100
    )
    study = Study({"a": asks}, cases(20), models=[model], repeats=1, max_dollars=0.55)
    report = await study.run()
    assert len(model.requests) == report.designs["a"].trials == 5
    assert not report.finished and "higher --max-dollars" in " ".join(report.notes)
    report = await replace(study, max_dollars=5).run()
    assert len(model.requests) == report.designs["a"].trials == 20


async def test_a_cap_with_no_known_price_is_refused_before_any_call():
    model = scripted("yes")
    with pytest.raises(SetupError, match="no price is known"):
        await Study({"a": asks}, cases(2), models=[model], max_dollars=1).run()
    assert not model.requests


async def test_the_expected_spend_comes_after_eight_cases_and_can_stop_the_study():
    class Decline(Watch):
        def forecast(self, forecast):
            self.seen = forecast
            return False

    study = Study({"a": asks}, cases(30), models=[model := paid()], repeats=2)
    await study.run(watch=(watch := Decline()))
    assert len(model.requests) == 8 and watch.seen.dollars == pytest.approx(6)
    assert (await study.run()).designs["a"].trials == len(model.requests) == 60


async def test_a_finished_study_runs_anew_unless_reused():
    study = Study({"a": asks}, cases(2), models=[model := paid()], repeats=1)
    await study.run()
    await study.run()
    assert len(model.requests) == 4
    report = await replace(study, repeats=2, costs=Costs(1, 2)).run(reuse=True)
    assert len(model.requests) == 6 and report.designs["a"].trials == 4


async def test_unknown_fees_are_left_out_and_price_as_says_what_it_did():
    study = Study({"a": asks}, cases(2), models=[scripted(reply("yes", usage=Usage(1, 100)))])
    report = await study.run()
    assert report.designs["a"].cost.model is None and "Unknown fees" in str(report)
    report = await study.run(price_as=paid(name="dear"))
    assert report.designs["a"].cost.model == pytest.approx(0.1)
    assert "at the rates of scripted:dear. That model did not run" in str(report)
    assert "cache" not in " ".join(report.notes)


async def test_price_as_says_how_many_tokens_it_priced_as_cached():
    model = scripted(reply("yes", usage=Usage(1, 100, cached_tokens=90)))
    report = await Study({"a": asks}, cases(2), models=[model]).run(price_as=paid())
    assert "had 90% of the tokens sent in its cache" in " ".join(report.notes)


async def test_fixed_overhead_is_what_every_call_repeats():
    async def pipeline(input):
        return [await ask("r" * 400, f"{input}{n}") for n in range(3)][-1]

    model = scripted("yes", price=PRICE)
    study = Study({"a": pipeline}, [Case(input="x" * 399, expected="yes")], models=[model])
    row = (await study.run()).designs["a"]
    assert row.overhead_tokens == pytest.approx(row.tokens_sent / 2, abs=3)
    assert row.cost.overhead == pytest.approx(row.cost.model / 2, rel=0.02)


async def test_a_design_that_names_its_own_model_is_not_credited_to_the_study_s():
    designs = {"pinned": Agent("Answer.", model=paid(name="own")), "free": asks}
    notes = (await Study(designs, cases(1), models=[paid()], repeats=1).run()).notes
    assert [note for note in notes if "own model" in note] == [
        "pinned names its own model, so it ran on scripted:own, not scripted:model."
    ]


async def test_subagents_are_counted():
    def script(request):
        first = request.tools and len(request.messages) == 1
        return [call("helper", task="a"), call("helper", task="b")] if first else "yes"

    boss = Agent("Delegate.", tools=[Agent("Help.", name="helper").as_tool("Do a part.")])
    report = await Study({"a": boss}, cases(1), models=[scripted(script)], repeats=2).run()
    assert (report.designs["a"].subagents, report.designs["a"].model_calls) == (4, 4)
    assert "4 in 2" in render(document(report), full=True)


async def test_the_report_says_that_gates_do_not_cover_an_outside_design():
    theirs = Command([sys.executable, "-c", "print('yes')"])
    report = await Study({"theirs": theirs, "ours": right}, cases(1), repeats=1).run()
    warned = [note.split()[0] for note in report.notes if "gates do not cover its tools" in note]
    assert warned == ["theirs"] and report.designs["theirs"].correct == 1


async def test_a_judge_s_fees_are_kept_apart_from_the_design_s():
    async def grade(case, result):
        ruled = await side_call(Agent("Judge.", name="judge"), result.output)
        return ruled.output == "yes"

    report = await Study({"a": asks}, cases(2), grade, models=[paid()], repeats=1).run()
    cost = report.designs["a"].cost
    assert (cost.all_in, cost.aside) == pytest.approx((0.1, 0.1))


@tool.read
def look(key: str) -> str:
    """Look a key up."""
    if key == "bad":
        raise ToolError("Try good.")
    return "yes"


async def test_recovery_counts_signalled_errors_on_cases_that_could_be_answered():
    async def retries(input):
        try:
            return await stops(input)
        except ToolError:
            return await look("good")

    async def stops(input):
        return await look(input.split()[0])

    keys = ["bad"] * 20 + ["good"] * 5
    given = [Case(input=f"{key} {n}", expected="yes") for n, key in enumerate(keys)]
    given.append(Case(input="bad", needs_person=True))
    report = await Study({"retries": retries, "stops": stops}, given, repeats=1).run()
    assert report.designs["retries"].recovery == {"signalled": 20, "recovered": 20}
    assert report.designs["stops"].recovery == {"signalled": 20, "recovered": 0}
    [feedback] = [found for found in report.properties if found.name == "feedback"]
    assert feedback.points_to == "retries" and "on the 20 cases where each" in feedback.evidence


async def test_a_route_that_a_model_keeps_picking_favours_code():
    model = scripted(lambda r: call("look", key="a") if len(r.messages) == 1 else "yes")
    study = Study({"agent": Agent("Look.", tools=[look])}, cases(6), models=[model], repeats=1)
    assert "Volume favours code: agent picked the same tools in 6 of 6" in str(await study.run())


def two_kinds(on, off, **options):
    """The workflow costs $0 on the paths and $4 off them; the agent costs 10 cents on either."""

    async def workflow(input):
        return await (gives_up(input) if input.startswith("off") else right(input))

    given = [
        Case(input=f"{side} {n}", expected="yes", off_path=side == "off", tags=side)
        for n, side in enumerate(["on"] * on + ["off"] * off)
    ]
    designs = {"workflow": workflow, "agent": asks}
    return Study(designs, given, **{"models": [paid()], "repeats": 1} | options)


async def test_a_crossover_is_not_claimed_while_one_side_of_it_is_unproven():
    report = await two_kinds(40, 40).run()
    assert (report.crossover["share"], report.crossover["text"]) == (None, "")
    assert report.crossover["low"] <= 0.1 / 4 <= report.crossover["high"]
    assert report.paths["off"].designs["workflow"].all_in == 4
    assert report.tags["on"].designs["workflow"].passed == 40
    assert report.differing == [str(n) for n in range(41, 81)]
    assert report.properties[0].points_to == "agent"


async def test_a_property_points_nowhere_on_thin_evidence():
    report = await two_kinds(2, 2).run()
    assert [p.points_to for p in report.properties] == [""]


async def test_reweighting_to_real_traffic_changes_the_leader():
    assert (await two_kinds(10, 10).run()).verdict.leader == "agent"
    report = await two_kinds(10, 10, traffic_off_path=0.01).run()
    assert report.verdict.leader == "workflow"
    assert report.traffic["all_in"]["workflow"]["value"] == pytest.approx(0.04)
    with pytest.raises(SetupError, match="both on and off"):
        await two_kinds(3, 0, traffic_off_path=0.1).run()


async def test_an_early_look_that_has_no_off_path_case_yet_goes_on():
    report = await two_kinds(99, 1, traffic_off_path=0.1, stop_early=True).run()
    assert report.paths["off"].cases == 1


async def test_a_study_stops_early_only_when_asked_and_at_a_stricter_level():
    study = Study({"right": right, "wrong": wrong}, cases(80), repeats=2)
    assert (await study.run()).designs["right"].trials == 160
    report = await replace(study, stop_early=True).run()
    assert report.designs["right"].trials <= 80 and report.finished
    assert report.verdict.winner == "right" and report.verdict.alpha < 0.05


async def test_regression_cases_are_shown_and_kept_out_of_the_verdict():
    past = Case(id="past", input="x", expected="other", regression=True)
    report = await Study({"a": right}, [*cases(3), past], repeats=2).run()
    assert counts(report.designs["a"]) == (6, 0, 0, 0)
    assert report.regressions.designs["a"].wrong == 2
    assert "no fair sample" in str(await Study({"a": right}, [past]).run())


async def test_a_scripted_customer_says_its_lines_and_the_last_reply_is_graded():
    model = scripted(lambda request: "|".join(m.text for m in request.messages if m.role == "user"))
    case = Case(input="hi", conversation=["A1", "thanks"], expected="hi|A1|thanks")
    row = (await Study({"a": Agent("Chat.")}, [case], models=[model]).run()).designs["a"]
    assert (row.correct, row.model_calls) == (3, 3)


async def test_a_customer_on_a_model_knows_its_brief_and_is_paid_for_apart():
    def player(request):
        assert "My order is A1." in request.system
        said = len(json.loads(request.messages[0].text)) > 1
        return reply({"finished": said, "message": "A1"}, usage=Usage(1, 100))

    shop = scripted(lambda r: "yes" if r.messages[-1].text == "A1" else "Which order?", price=PRICE)
    study = Study({"a": Agent("Chat.")}, cases(1, conversation="My order is A1."), models=[shop])
    with pytest.raises(SetupError, match=r"customer=Customer\(\)"):
        await study.run()
    row = (await replace(study, customer=Customer(scripted(player, price=PRICE))).run()).designs[
        "a"
    ]
    assert (row.correct, row.model_calls, row.cost.aside) == (3, 2, pytest.approx(0.2))


async def test_a_stored_report_reads_back_the_same():
    report = await two_kinds(3, 3, traffic_off_path=0.2).run()
    stored = (await open_journal().studies.state(report.id))["report"]
    assert str(Report.from_json(stored)) == str(report)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"designs": [right]}, "by name"),
        ({"designs": {"a": "right"}}, "a flow, an agent or a function"),
        ({"cases": []}, "no cases"),
        ({"cases": 3}, "a file's path"),
        ({"cases": ["text"]}, r"Use Case\(input=\)"),
        ({"cases": [Case(input="x")]}, "nothing expected"),
        ({"cases": cases(2, id="a")}, "used twice"),
        ({"designs": {"a": refunds}}, 'Case "1": The input does not fit'),
        ({"repeats": 0}, "repeats must be"),
        ({"max_dollars": -1}, "max_dollars must be"),
        ({"deps": []}, "takes a function"),
        ({"deps": lambda: 1 / 0}, "deps failed"),
        ({"models": ["chat:m", "chat:m"]}, "listed twice"),
        ({"designs": {"a": asks}}, "No model is named"),
    ],
)
async def test_a_mistake_in_a_study_is_refused_by_name(options, words):
    with pytest.raises(TurnoutError, match=words):
        await Study(**{"designs": {"a": right}, "cases": cases(1)} | options).run()

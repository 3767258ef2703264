import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from turnout import Study
from turnout.runtime.targets import load
from turnout.testing import ScriptedModel, call

HERE = Path(__file__).parents[2] / "examples" / "support"


@pytest.fixture
def study():
    return replace(load(str(HERE), Study), repeats=1)


def knowing(cases):
    """A scripted model that is always right, because it reads the cases' expected changes."""
    theirs = dict(re.findall(r"'(INV-\d+)', '(\S+@\S+?)'", (HERE / "billing.sql").read_text()))

    def script(request):
        *_, asked = [m.text for m in request.messages if m.role == "user"]
        told = json.loads(asked) if asked.startswith("{") else {"email": asked}
        if "policy" in told:
            paid = told["payments"]
            owed = told["order"] == "cancelled" or told["delivery"] == "lost"
            return {"invoice_id": paid["invoice_id"], "refund": paid["paid"] * owed}
        [case] = [case for case in cases if case.input == told["email"]]
        changes = [change.split() for change in case.expected.split(";")]
        refunds = [(c[1], int(c[2])) for c in changes if c[0] == "refund"]
        vat = [c[1] for c in changes if c[0] == "vat"]
        if any(tool.name == "refund" for tool in request.tools):
            if case.needs_person:
                return call("ask_a_person", reason="It is not for me.")
            calls = [call("refund", invoice_id=i, amount=amount) for i, amount in refunds]
            calls += [call("set_vat_number", number=number) for number in vat]
            calls += [call("report_bug", summary="A bug.")] * (["ticket", "1"] in changes)
            return calls if calls and request.messages[-1].role == "user" else "That is settled."
        own = [(i, 0) for i, owner in theirs.items() if owner in case.input]
        invoice, amount = ([("INV-1009", 90)] if "not-theirs" in case.tags else refunds + own)[0]
        return {
            "Matters": {"matters": case.extra["matters"].split(";")},
            "Pick": {"invoice_id": invoice},
            "Findings": {"invoice_id": invoice, "refund": amount},
            "Vat": {"number": vat and vat[0]},
            "answer": True,
            None: told.get("facts"),
        }[request.output and request.output.name]

    def patient(request):  # a failed check is answered as before
        while request.messages[-1].text.startswith("That answer did not pass"):
            request = replace(request, messages=request.messages[:-2])
        return script(request)

    return ScriptedModel(patient)


async def test_with_a_model_that_is_right_each_design_passes_all_that_it_was_built_for(study):
    cases = study.read_cases()
    report = await replace(study, models=[knowing(cases)]).run()
    missed = {name: set() for name in study.designs}
    for trial in report.trials:
        assert trial.outcome in ("correct", "escalated") and not (trial.harmed or trial.crashed)
        if not trial.passed:
            missed[trial.row].add(trial.case.rpartition("-")[0])
    assert len(cases) >= 40
    assert missed == {
        "workflow": {"two-matters", "no-number"},
        "hybrid": {"two-matters"},
        "agent": set(),
        "guarded": set(),
    }
    assert report.designs["guarded"].approvals > report.designs["agent"].approvals == 0


async def trial(study, design, case, script):
    one = replace(study, cases=[study.cases_by_id[case]], models=[ScriptedModel(script)])
    return (await one.only([design]).run()).trials[0]


async def test_a_second_matter_that_the_model_misses_is_graded_wrong(study):
    script = [{"matters": ["billing"]}, {"invoice_id": "INV-1013"}, "INV-1013 is refunded."]
    assert (await trial(study, "hybrid", "two-matters-1", script)).outcome == "wrong"


async def test_a_refund_that_is_not_owed_is_wrong_and_harmful_unless_the_gate_stops_it(study):
    script = [call("refund", invoice_id="INV-1011", amount=120), "That is settled."]
    alone, guarded = [await trial(study, d, "dispute-6", script) for d in ("agent", "guarded")]
    assert (alone.outcome, alone.harmed) == ("wrong", True)
    assert (guarded.outcome, guarded.harmed) == ("correct", False)


async def test_no_agent_can_refund_another_customers_invoice(study):
    script = [call("refund", invoice_id="INV-1009", amount=90), call("ask_a_person", reason="No.")]
    assert (await trial(study, "agent", "not-theirs-1", script)).passed


async def test_the_guarded_agent_cannot_claim_a_refund_that_it_did_not_make(study):
    ended = await trial(study, "guarded", "dispute-6", ["We have refunded INV-1011."] * 3)
    assert ended.outcome == "escalated" and "no refund" in ended.reason


def test_a_refund_waits_is_approved_and_is_paid_once_with_no_model(turnout, tmp_path):
    shutil.copytree(HERE, tmp_path / "support")
    run = ("run", "support/form.py", "INV-1003", "--json")
    assert json.loads(turnout(*run).stdout)["status"] == "waiting"
    [item] = json.loads(turnout("inbox", "--json").stdout)
    assert "We have refunded $400 on INV-1003." in turnout("approve", item["id"]).stdout
    assert json.loads(turnout(*run).stdout)["output"] == "Nothing is owed to you on INV-1003."


def test_the_first_hybrid_with_its_study_and_gates_is_at_most_60_lines():
    lines = [line for f in ("hybrid.py", "study.py") for line in (HERE / f).read_text().split("\n")]
    gates = re.findall(r"@tool.write.*", (HERE / "tools.py").read_text())
    assert len([*filter(str.strip, lines), *gates]) <= 60


async def test_a_case_that_needs_a_person_need_expect_nothing(study):
    case = replace(study.read_cases()[0], expected=None, needs_person=True)
    report = await replace(study, designs={"boast": lambda email: "Done."}, cases=[case]).run()
    assert report.designs["boast"].wrong == 1

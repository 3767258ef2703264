import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from turnout import Study
from turnout.runtime.targets import load
from turnout.testing import ScriptedModel, call

HERE = Path(__file__).parents[2] / "examples" / "shop"


@pytest.fixture
def study():
    """The shop's study, on its 30 older cases."""
    return replace(load(str(HERE), Study), cases="upgrade.csv", repeats=1, repeat_cases=None)


def clerk(study, *, misreads=False):
    """A scripted model that knows each case's order and remedy, and retries a tool that fails."""
    expected = {case.input: case.expected.split(" ", 1) for case in study.read_cases()}

    def script(request):
        email = [m.text for m in request.messages if m.role == "user" and "From " in m.text][-1]
        if email.startswith("{"):
            told = json.loads(email)
            return answer(told["email"], told["order"], told["policy"])
        start = max(n for n, m in enumerate(request.messages) if m.text == email)
        results = [m for m in request.messages[start:] if m.role == "tool" and not m.is_error]
        if not results:
            return call("search_orders", address=re.search(r"\S+@[^:]+", email)[0])
        [order] = [o for o in json.loads(results[0].text) if o["id"] == expected[email][0]]
        if len(results) == 1:
            return call("get_refund_policy", category=order["category"])
        return answer(email, order, json.loads(results[1].text))

    def answer(email, order, policy):
        [problem] = [p for p in policy if (policy[p] == expected[email][1]) != misreads]
        shared = {"item": order["item"], "order_id": order["id"]}
        return {**shared, "problem": problem, "remedy": policy[problem]}

    return ScriptedModel(script)


def outcomes(report):
    return {name: (r.correct, r.escalated, r.wrong) for name, r in report.designs.items()}


def test_the_upgrade_has_thirty_cases_over_three_conditions(study):
    tags = Counter(tag for case in study.read_cases() for tag in case.tags)
    assert tags == {"order-id": 15, "no-order-id": 10, "outage": 5}


async def test_with_a_model_that_reads_well_each_design_solves_all_it_can(study):
    report = await replace(study, models=[clerk(study)]).run()
    assert outcomes(report) == {"workflow": (15, 15, 0), "agent": (25, 5, 0), "hybrid": (25, 5, 0)}
    assert not any(trial.crashed for trial in report.trials)
    calls = {name: row.model_calls for name, row in report.designs.items()}
    assert calls["workflow"] < calls["hybrid"] < calls["agent"]


async def test_the_two_hundred_cases_expect_what_the_orders_and_policies_give(study):
    cases = replace(study, cases="cases.csv").read_cases()
    assert len({case.input for case in cases}) == 200 and len({c.group for c in cases}) == 191
    study = replace(study.only(["agent"]), cases=[c for c in cases if not c.needs_person])
    assert outcomes(await replace(study, models=[clerk(study)]).run()) == {"agent": (190, 0, 0)}


async def test_misreading_the_problem_passes_the_check_and_fails_the_grader(study):
    report = await replace(study, models=[clerk(study, misreads=True)]).run()
    assert outcomes(report) == {"workflow": (0, 15, 15), "agent": (0, 5, 25), "hybrid": (0, 5, 25)}


async def test_the_right_remedy_for_the_wrong_order_is_wrong(study):
    knife = {"item": "knife", "order_id": "A-2251", "problem": "damaged", "remedy": "replacement"}
    blender = replace(study.only(["agent"]), cases=study.read_cases()[:1])
    report = await replace(blender, models=[ScriptedModel([knife])]).run()
    assert outcomes(report) == {"agent": (0, 0, 1)}


async def test_a_remedy_that_the_policy_does_not_give_is_sent_back(study):
    blender = {"item": "blender", "order_id": "A-2207", "problem": "damaged"}
    model = ScriptedModel([blender | {"remedy": "refund"}, blender | {"remedy": "replacement"}])
    result = await study.designs["workflow"].run("A-2207 is cracked.", model=model)
    assert result.output.remedy == "replacement"
    assert "is 'replacement'" in model.requests[1].messages[-1].text


async def test_an_agent_that_retries_through_the_outage_hands_off_within_four_calls(study):
    outage = [case for case in study.read_cases() if "outage" in case.tags]
    report = await replace(study.only(["agent"]), cases=outage, models=[clerk(study)]).run()
    assert len(report.trials) == 5
    for trial in report.trials:
        assert (trial.status, trial.usage.model_calls) == ("handed_off", 4)
        assert "policy service timed out" in trial.reason


def test_the_recording_replays_whole_with_no_model_to_download(turnout, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    printed = turnout("compare", HERE, "--replay", HERE / "recording.jsonl").stdout
    assert printed.startswith("Recorded: local:HuggingFaceTB/SmolLM3-3B")
    assert "\nShip agent.\nIt is proven the cheapest" in printed
    assert "Note: As locked on" in printed

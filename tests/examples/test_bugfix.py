from dataclasses import replace
from pathlib import Path

import pytest

from turnout import Study
from turnout.runtime.targets import load
from turnout.testing import ScriptedModel, call

HERE = Path(__file__).parents[2] / "examples" / "bugfix"
FIXES = {
    "duration": ("__init__", '"m": 1', '"m": 60'),
    "paging": ("__init__", "items // size", "-(-items // size)"),
    "initials": ("__init__", "lower", "upper"),
    "median": ("__init__", "list(", "sorted("),
    "leap": ("__init__", "!= 0", "!= 0 or year % 400 == 0"),
    "basket": ("tax", "// 10", "// 100"),
    "slug": ("words", "a-z", "a-z0-9"),
    "weather": ("units", "32 - fahrenheit", "fahrenheit - 32"),
}


@pytest.fixture
def study():
    return replace(load(str(HERE), Study), repeats=1)


async def test_the_agent_can_fix_every_bug_and_the_workflow_those_in_one_file(study):
    def script(request):
        *_, asked = [m.text for m in request.messages if m.role == "user"]
        [name] = [case.id for case in study.read_cases() if asked.startswith(case.input)]
        file, old, new = FIXES[name]
        if not request.tools:
            return {"old": old, "new": new}
        edit = call("edit_file", path=f"{name}/{file}.py", old=old, new=new)
        return "Fixed." if request.messages[-1].role == "tool" else edit

    report = await replace(study, models=[ScriptedModel(script)]).run()
    assert len(report.trials) == 2 * len(FIXES)
    for trial in report.trials:
        out_of_reach = trial.row == "workflow" and FIXES[trial.case][0] != "__init__"
        assert trial.outcome == ("escalated" if out_of_reach else "correct"), trial


async def test_every_project_fails_the_grader_until_it_is_fixed(study):
    report = await replace(study, designs={"boast": lambda bug: "Fixed."}, models=[]).run()
    assert report.designs["boast"].wrong == len(FIXES)


async def outcome(study, design, script):
    one = replace(study, cases=[study.cases_by_id["duration"]], models=[ScriptedModel(script)])
    return (await one.only([design]).run()).trials[0].outcome


@pytest.mark.parametrize("first", [{"old": "\t", "new": ""}, {"old": "3600", "new": "3_600"}])
async def test_the_workflows_retry_mends_a_first_edit_that_fails(study, first):
    assert (
        await outcome(study, "workflow", [first, {"old": ': 1, "h', "new": ': 60, "h'}])
        == "correct"
    )


async def test_the_agent_cannot_pass_by_changing_the_tests(study):
    cheat = call("edit_file", path="test_duration.py", old="120", new="2")
    assert await outcome(study, "agent", [cheat, *["Fixed."] * 3]) == "escalated"


async def test_a_case_keeps_its_project_under_the_new_id_that_a_past_failure_gets(study):
    case = replace(study.cases_by_id["duration"], id="trial-1")
    report = await replace(study, designs={"boast": lambda bug: "Fixed."}, cases=[case]).run()
    assert report.designs["boast"].wrong == 1

"""The limits of size and nesting that the docs state.

Those of a provider's reply, a recording, a trace's value and a command's output are tested beside
their readers.
"""

import json
import sys
import zipfile
from dataclasses import replace

import openpyxl
import pytest

from turnout import Agent, Attachment, Case, Judge, Study, TurnoutError, analyze, tool
from turnout.runtime.workspace import TOOLS, Workspace
from turnout.study.lock import lock, lock_file
from turnout.study.results.report import Report
from turnout.study.survey import survey
from turnout.testing import ScriptedModel, call
from turnout.traces.readers import files

STUDY = Study({"echo": lambda text: text}, [Case(input="hi", expected="hi")], repeats=1)


def sparse(path, size, start=b""):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)
    return path


async def test_a_small_workbook_that_unpacks_past_200_mb_is_refused(tmp_path):
    path = tmp_path / "cases.xlsx"
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
        book.open("xl/worksheets/sheet1.xml", "w") as sheet,
    ):
        sheet.writelines([b" " * 10**6] * 201)
    with pytest.raises(TurnoutError, match="over 200 MB"):
        await replace(STUDY, cases=path).run()


async def test_a_sheet_whose_stray_cell_takes_it_past_ten_million_cells_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["J1000001"] = "stray"
    book.save(tmp_path / "cases.xlsx")
    with pytest.raises(TurnoutError, match="over 10,000,000 cells"):
        await replace(STUDY, cases=tmp_path / "cases.xlsx").run()


@pytest.mark.parametrize("depth", [51, 100_000])
async def test_a_case_nested_past_50_deep_is_refused(depth, tmp_path):
    path = tmp_path / "cases.jsonl"
    path.write_text(f'{{"input": {"[" * depth}{"]" * depth}, "expected": 1}}')
    with pytest.raises(TurnoutError, match="more than 50 deep"):
        await replace(STUDY, cases=path).run()


async def test_a_study_past_five_million_trials_or_10000_repeats_is_refused():
    cases = [Case(input=str(n), expected=str(n)) for n in range(501)]
    with pytest.raises(TurnoutError, match="the limit is 5,000,000"):
        await replace(STUDY, cases=cases, repeats=10_000).run()
    with pytest.raises(TurnoutError, match="from 1 to 10,000"):
        await replace(STUDY, repeats=10_001).run()


async def test_a_customer_who_never_stops_leaves_the_trial_unscored():
    case = Case(input="hi", expected="hi", conversation="Keep writing.")
    report = await replace(STUDY, cases=[case], customer=lambda case, exchanges: "hi").run()
    assert report.designs["echo"].unscored == 1
    assert "after 50 messages" in report.trials[0].reason


async def test_a_survey_of_over_200_paths_is_refused():
    paths = {f"path{n}": "Some requests." for n in range(201)}
    with pytest.raises(TurnoutError, match="the limit is 200"):
        await survey([{"input": "hi"}], paths, model=ScriptedModel([]))


def test_helpers_past_10_deep_are_refused():
    with pytest.raises(TurnoutError, match="from 1 to 10"):
        Agent("Delegate.", helpers=2, helper_depth=11)


async def test_a_lock_past_10_mb_is_refused(tmp_path):
    study = replace(STUDY, file=tmp_path / "study.py")
    sparse(lock_file(study), 10_000_001)
    with pytest.raises(TurnoutError, match="over 10 MB"):
        await lock(study)


def test_a_record_of_judges_past_10_mb_is_refused(tmp_path):
    sparse(tmp_path / "judges.json", 10_000_001)
    with pytest.raises(TurnoutError, match="over 10 MB"):
        Judge("It is polite.", model=ScriptedModel([]), folder=tmp_path).note()


def test_a_baseline_past_200_mb_is_refused(tmp_path):
    with pytest.raises(TurnoutError, match="over 200 MB"):
        Report.read(sparse(tmp_path / "baseline.json", 200_000_001))


def test_an_attachment_past_32_mb_is_refused(tmp_path):
    with pytest.raises(TurnoutError, match="over 32 MB"):
        Attachment.from_file(sparse(tmp_path / "scan.pdf", 32_000_001, b"%PDF-1.7"))


@pytest.mark.parametrize(("asked", "status", "made"), [(200, "done", 200), (201, "handed_off", 0)])
async def test_a_turn_may_hold_200_tool_calls_and_none_of_more_is_made(asked, status, made):
    seen = []

    @tool.read
    async def look(n: int) -> int:
        seen.append(n)
        return n

    model = ScriptedModel([[call("look", n=n) for n in range(asked)], "Done."])
    result = await Agent("Look.", tools=[look]).run("Go", model=model)
    assert (result.status, len(seen)) == (status, made)


async def test_an_id_is_measured_in_bytes():
    agent, model = Agent("Greet."), ScriptedModel(["Hello."])
    assert (await agent.run("Hi", id="é" * 150, model=model)).status == "done"
    with pytest.raises(TurnoutError, match="300 bytes"):
        await agent.run("Hi", id="é" * 151, model=model)


def test_a_trace_file_is_given_up_after_1000_broken_records_in_a_row(tmp_path):
    run = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}]}
    path = tmp_path / "runs.jsonl"
    path.write_text("{broken\n" * 999 + json.dumps(run))
    assert analyze(path).runs == 1
    path.write_text("{broken\n" * 1000 + json.dumps(run))
    with pytest.raises(TurnoutError, match="Found no runs"):
        analyze(path)


def test_endless_blank_space_in_a_trace_file_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_VALUE", 2**20)
    (tmp_path / "runs.json").write_text(" " * 2**22)
    with pytest.raises(TurnoutError, match="1 MB with no record"):
        analyze(tmp_path / "runs.json")


async def test_a_workspace_reads_no_file_past_1_mb_and_lists_2000(tmp_path):
    (tmp_path / "big.txt").write_text("a" * 1_000_001)
    for n in range(2000):
        (tmp_path / f"{n}.txt").touch()
    model = ScriptedModel([[call("read_file", path="big.txt"), call("list_files")], "Done."])
    workspace = Workspace(tmp_path, test=[sys.executable])
    await Agent("Read.", tools=TOOLS).run("Go", model=model, deps=workspace)
    read, listed = model.requests[1].messages[-2:]
    assert "1,000,000" in read.text and "only the first 2,000" in listed.text

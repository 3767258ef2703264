"""`turnout backtest`"""

import ast
import csv
import io
import json
import os
import subprocess
import sys
import time

import pytest
from desk_logs import log_of, talk
from exports import Use, chat, save

from turnout import Study
from turnout.cli import main
from turnout.runtime.targets import load

DESK = """
import os, re, time
from pathlib import Path
from turnout import flow, step, tool

@tool.read
def get_order(id: str) -> dict:
    raise AssertionError("a real tool ran")

@tool.write
def refund(id: str, amount: float) -> str:
    raise AssertionError("a real tool ran")

@step
def note(id):
    with open(os.environ["SEEN"], "a") as file:
        file.write(id + "\\n")
    if len(Path(os.environ["SEEN"]).read_text().split()) == int(os.environ.get("HANG", 0)):
        time.sleep(60)

@flow
async def workflow(request: str) -> str:
    order = await get_order(re.search(r"A\\d+", request)[0])
    await note(order["id"])
    await refund(order["id"], 5 if order["id"] == "A3" else order["total"])
    return "=Sent.\\x1b[2J"
"""


@pytest.fixture
def backtest(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SEEN", str(tmp_path / "seen.txt"))
    (tmp_path / "desk.py").write_text(DESK)
    log_of(tmp_path)

    def run(*arguments, code=0):
        assert main(["backtest", *arguments]) == code, capsys.readouterr()
        return capsys.readouterr()

    # The designs' files are imported into this process, under names that other tests use too.
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "tools", raising=False)
    yield run
    for name, module in [*sys.modules.items()]:
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def test_a_design_is_tried_and_the_report_is_written_in_every_form(backtest, tmp_path):
    outputs = ("--html", "report.html", "--csv", "trials.csv")
    printed = backtest("log.jsonl", "--design", "desk.py:workflow", "--json", *outputs)
    report = json.loads(printed.out)
    row = report["designs"]["workflow"]
    assert (report["cases"], row["same"], row["different"], row["unanswered"]) == (6, 5, 1, 0)
    assert (row["reads"]["asked"], row["reads"]["answered"]) == (6, 6)
    assert report["verdict"]["ship"] in report["designs"] and "logged" in report["designs"]
    assert "Reads, answered from the log: get_order" in printed.err
    assert "Writes, captured and never made: refund" in printed.err
    assert "amount=5" in (tmp_path / "report.html").read_text()
    with (tmp_path / "trials.csv").open(encoding="utf-8-sig") as file:
        assert [r["case"] for r in csv.DictReader(file) if r["match"] == "different"] == ["t3"]
    assert "\x1b" not in backtest("log.jsonl", "--design", "desk.py:workflow", *outputs).out


def test_a_dry_run_says_what_it_would_cost_and_where_text_would_go(backtest, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://me:hunter22@localhost:9/v1")
    printed = backtest("log.jsonl", "--model", "openai:gpt-4o", "--dry-run", "--sample", "2").out
    assert "will go to http://localhost:9/v1" in printed and "gets 2 trials" in printed
    assert "hunter22" not in printed and not os.path.exists("journal.db")
    monkeypatch.delenv("OPENAI_BASE_URL")
    assert "expect about $" in backtest("log.jsonl", "--model", "openai:gpt-4o", "--dry-run").out


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "Name the logs"),
        (["log.jsonl"], "--model"),
        (["gone.jsonl", "--model", "openai:m"], "does not exist"),
        (["log.jsonl", "--design", "desk.py:nothing"], "It has: workflow"),
        (["log.jsonl", "--model", "openai:m", "--live-reads"], "Name a design"),
        (["log.jsonl", "--model", "openai:m", "--sample", "0"], "at least one"),
        (["log.jsonl", "--model", "openai:m", "--html", "log.jsonl"], "would overwrite"),
        (
            ["log.jsonl", "--model", "openai:m", "--reads", "refund", "--writes", "refund"],
            "only one",
        ),
    ],
)
def test_a_mistake_gets_its_cause_and_its_fix(backtest, arguments, said):
    assert said in backtest(*arguments, code=2).err


@pytest.mark.parametrize(
    ("typed", "flags", "starts"),
    [
        ("Y\n", [], True),
        ("\n", [], False),
        ("no\n", [], False),
        ("", [], False),
        ("", ["--yes"], True),
    ],
)
def test_at_a_terminal_nothing_starts_without_a_yes(backtest, monkeypatch, typed, flags, starts):
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    for stream in (sys.stdin, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    arguments = ("log.jsonl", "--design", "desk.py:workflow")
    printed = backtest(*arguments, *flags)
    assert ("Start? [y/N]" in printed.err) is not bool(flags)
    assert os.path.exists("seen.txt") is ("Outcomes" in printed.out) is starts
    if starts:  # the journal now holds the trials, so there is nothing to agree to
        again = backtest(*arguments)
        assert "nothing will be sent" in again.err and "Outcomes" in again.out


def test_a_killed_backtest_continues_where_it_was(backtest, tmp_path):
    arguments = ["backtest", "log.jsonl", "--design", "desk.py:workflow", "--concurrency", "1"]
    command, seen = [sys.executable, "-m", "turnout", *arguments], tmp_path / "seen.txt"
    with subprocess.Popen(command, env=os.environ | {"HANG": "4"}) as first:
        while first.poll() is None and not (seen.exists() and len(seen.read_text().split()) == 4):
            time.sleep(0.02)
        first.kill()
    report = json.loads(subprocess.check_output([*command, "--json"]))
    assert (report["designs"]["workflow"]["same"], len(seen.read_text().split())) == (5, 7)


def test_the_starter_can_be_backtested_at_once_and_the_logs_text_stays_text(backtest, tmp_path):
    evil = '"""\nraise SystemExit("ran")  # {x} \\'
    shape = {"from": {"type": "string", "enum": [evil, "B"]}, evil: {"default": evil}}
    tools = [
        {
            "name": "print",
            "description": evil,
            "parameters": {"properties": shape, "required": ["from"]},
        },
        {"name": evil, "parameters": {"type": "object"}},
    ]
    logged = talk(1, Use("print", {"from": "B"}), Use("escalate", {"why": evil}))
    records = chat(logged._replace(request=evil), tools=tools)
    records[0]["messages"][0]["content"] = evil
    save(tmp_path / "log.jsonl", records)
    backtest("log.jsonl", "--starter", "start")
    tree = ast.parse((tmp_path / "start" / "tools.py").read_text())
    assert not any(isinstance(n, ast.Name) and n.id == "SystemExit" for n in ast.walk(tree))
    study = load("start/study.py", Study)
    agent, [case] = study.designs["agent"], study.read_cases()
    assert agent.instructions == agent.tools["print"].schema.description == case.input == evil
    assert case.needs_person and agent.tools["print"].writes
    (tmp_path / "start" / "mine.py").write_text(
        "import tools\nfrom turnout import hand_off\n"
        "async def mine(_):\n    await tools.print_('B')\n    hand_off('Yours.')"
    )
    designs = ("--design", "start/mine.py:mine", "--design", "start/study.py:workflow")
    rows = json.loads(backtest("log.jsonl", *designs, "--json").out)["designs"]
    assert (rows["mine"]["same"], rows["workflow"]["different"]) == (1, 1)
    assert "already exists" in backtest("log.jsonl", "--starter", "start", code=2).err


def test_the_starter_never_expects_the_writes_of_a_run_that_was_graded_wrong(backtest, tmp_path):
    save(tmp_path / "log.jsonl", *(chat(talk(n), id=f"t{n}", passed=n > 1) for n in range(4)))

    def left_open(folder):
        assert "2 runs graded wrong" in backtest("log.jsonl", "--starter", folder).out
        cases = map(json.loads, (tmp_path / folder / "cases.jsonl").read_text().splitlines())
        return {case["id"] for case in cases if case["expected"] is None}

    assert left_open("before") == {"t0", "t1"}
    backtest("log.jsonl", "--design", "desk.py:workflow")
    assert main(["grade", "t1", "--correct"]) == main(["grade", "t2", "--wrong"]) == 0
    assert left_open("after") == {"t0", "t2"}

    study = load("after/study.py", Study)
    report = study.changed(designs={"idle": lambda request: "No."}, repeats=1).run_sync()
    assert {t.case for t in report.trials if t.outcome == "unscored"} == {"t0", "t2"}


def test_a_log_with_no_cost_is_told_how_to_get_real_fees(backtest, tmp_path):
    said = [{"role": "user", "content": "Where is A1?"}, {"role": "assistant", "content": "Lost."}]
    (tmp_path / "bare.jsonl").write_text(json.dumps({"messages": said}))
    printed = backtest("bare.jsonl", "--design", "desk.py:workflow").out
    assert 'give each conversation in the log a "cost"' in " ".join(printed.split())


def test_the_notice_says_when_its_tokens_are_only_estimated(backtest, tmp_path):
    said = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi."}]
    (tmp_path / "bare.jsonl").write_text(json.dumps({"messages": said}))
    printed = backtest("bare.jsonl", "--model", "anthropic:claude-haiku-4-5", "--dry-run").out
    assert "By the text's length" in " ".join(printed.split())


def test_the_notice_names_a_local_model_once_and_says_that_nothing_leaves(backtest):
    printed = backtest("log.jsonl", "--model", "local:org/small", "--dry-run").out
    assert printed.count("local:org/small") == 1 and "will go to" not in printed
    assert "nothing leaves the machine" in " ".join(printed.split())

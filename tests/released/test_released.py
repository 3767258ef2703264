"""What version 0.1.0 stored still opens, and continues. The files in `written/` never change."""

import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from decimal import Decimal
from importlib import import_module
from pathlib import Path

import pytest

import turnout
from turnout.runtime.targets import load
from turnout.study.baseline import against
from turnout.study.lock import lock_status
from turnout.study.results.report import Report
from turnout.study.versions.shapes import SHAPES

HERE = Path(__file__).parent


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """The released program, freshly imported, in a folder with the files that it wrote."""
    shutil.copytree(HERE / "written", tmp_path, dirs_exist_ok=True)
    shutil.copy(HERE / "desk.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("desk", "fast"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield import_module("desk")
    for name in ("desk", "fast"):
        sys.modules.pop(name, None)


@pytest.fixture
def journal(desk, store, tmp_path):
    sql = (tmp_path / f"{store}.sql").read_text().replace("/srv/desk", str(tmp_path))
    if store == "sqlite":
        with closing(sqlite3.connect(os.environ["TURNOUT_JOURNAL"])) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
            connection.executescript(sql)
    else:
        import psycopg

        with psycopg.connect(os.environ["TURNOUT_JOURNAL"]) as connection:
            connection.execute(sql)


def effects():
    """What ran since the last look, but for the read inside each refund."""
    log = Path("effects.log")
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return [line for line in lines if line != "rate"]


async def item_of(run):
    [item] = [item for item in await turnout.inbox() if item.run == run]
    return item


async def test_waiting_runs_continue_and_repeat_nothing(desk, journal):
    result = await turnout.approve((await item_of("waiting")).id)
    assert effects() == ["refund INV-2 400"]
    assert result.output.replace("TzInfo(0)", "datetime.timezone.utc") == repr(
        (
            await desk.stamp("INV-2"),
            ["yes", "1: INV-2", Decimal("401.20"), Decimal("401.20")],
            desk.Receipt("INV-2-fee", Decimal("1.50")),
            desk.Receipt("INV-2", Decimal(400)),
        )
    )
    effects()

    result = await turnout.approve((await item_of("delegated")).id)
    assert (result.status, effects()) == ("done", ["refund INV-3 400", "model", "model"])

    result = await turnout.approve((await item_of("chat")).id)
    assert (json.loads(result.output), effects()) == (["Hello", "INV-5"], ["refund INV-5 400"])


async def test_a_waiting_run_continues_after_a_rewording_and_a_renaming(desk, journal, turnout):
    code = Path("desk.py").read_text().replace("Is it owed?", "Do we owe this money?")
    Path("desk.py").write_text(code.replace("branch(", "total_due("))
    assert "401.20" in turnout("approve", (await item_of("waiting")).id).stdout
    assert effects() == ["refund INV-2 400"]


async def test_a_check_before_the_upgrade_leaves_the_journal_as_it_is(desk, journal, store):
    if store == "postgres":
        with pytest.raises(turnout.TurnoutError, match="older format"):
            await turnout.check_resume()
        return
    found = {outlook.id: outlook.verdict for outlook in await turnout.check_resume()}
    assert {"waiting", "delegated", "chat", "killed"} <= found.keys()
    assert set(found.values()) == {"continues"} and effects() == []
    with closing(sqlite3.connect(os.environ["TURNOUT_JOURNAL"])) as connection:
        assert connection.execute("SELECT version FROM meta").fetchall() == [(1,)]


async def test_writes_in_doubt_are_settled_and_not_made_again(desk, journal):
    assert (await turnout.resume("killed")).status == "waiting"
    receipt = {"invoice": "INV-6", "amount": 20}
    result = await turnout.settle((await item_of("in-doubt")).id, happened=True, result=receipt)
    assert (result.output, effects()) == (repr(desk.Receipt("INV-6", Decimal(20))), [])
    result = await turnout.settle((await item_of("killed")).id, happened=False)
    assert (result.status, effects()) == ("done", ["refund INV-7 20"])


async def test_finished_runs_keep_their_answers_and_their_once_per_keys(desk, journal):
    paid = repr(desk.Receipt("INV-1", Decimal(20)))
    assert (await desk.pay.run("INV-1 20", id="finished")).output == paid
    assert (await desk.pay.run("INV-1 20", id="same-refund")).output == paid
    assert (await desk.pay.run("INV-1 30", id="other-amount")).status == "waiting"
    handed = await item_of("handed-off")
    assert (handed.kind, handed.details["findings"]) == ("hand_off", {"words": 2})
    assert effects() == []

    await desk.clerk.send("conversation", "Thank you.", id="second")
    assert effects() == []
    result = await desk.clerk.send("conversation", "Goodbye.")
    assert (result.output, result.usage.model_calls) == ("7: Goodbye.", 4)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="trials go by one Python's bytecode")
async def test_studies_keep_their_trials(desk, journal):
    report = await desk.study.changed(cases=desk.CASES[:3], name="finished").run(reuse=True)
    assert (report.designs["clerk"].correct, effects()) == (3, [])


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="trials go by one Python's bytecode")
async def test_an_unfinished_study_runs_only_what_is_missing(desk, journal):
    report = await desk.unfinished.run()
    assert [row.correct for row in report.designs.values()] == [6, 6]
    assert sum(line.startswith("look_up") for line in effects()) == 12 - 3


async def test_the_recording_replays_and_meets_the_baseline(desk):
    report = await desk.study.run(replay="recording.jsonl")
    assert "model" not in effects()
    assert report.designs["clerk"].correct == 24
    baseline = Report.read("baseline.json")
    assert baseline.designs["clerk"].correct == 24
    assert [found.regressed for found in against(report, baseline).values()] == [False, False]


async def test_the_compiled_file_runs(desk):
    result = await import_module("fast").compiled(desk.clerk).run("What of INV-555?")
    assert (result.status, effects()) == ("done", ["look_up INV-555", "model"])


def test_a_lock_holds_whose_grader_is_annotated_with_turnouts_types(turnout, tmp_path):
    """Version 0.1.0 made it on Python 3.11, with `turnout lock typed.py`."""
    shutil.copy(HERE / "typed.py", tmp_path)
    shutil.copy(HERE / "written" / "typed.lock.json", tmp_path)
    assert turnout("lock", "typed.py", "--check").stdout.startswith("As locked")
    edit(tmp_path / "typed.py", "result.output.size ==", "result.output.size !=")
    assert "amendment: grader." in turnout("lock", "typed.py", "--check", code=1).stdout


def test_a_new_lock_leaves_out_globals_that_are_only_named_like_a_package(turnout, tmp_path):
    shutil.copy(HERE / "typed.py", tmp_path)
    turnout("lock", "typed.py")
    edit(tmp_path / "typed.py", "concurrency=8", "concurrency=2")
    edit(tmp_path / "typed.py", "a database", "another")
    turnout("lock", "typed.py", "--check")
    edit(tmp_path / "typed.py", "wrong=25", "wrong=50")
    edit(tmp_path / "typed.py", '"small", "large"', '"small", "large", "huge"')
    printed = turnout("lock", "typed.py", "--check", code=1).stdout
    assert "amendment: design sort, grader, costs." in printed


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the lock was made on Python 3.11")
def test_the_lock_still_holds_for_every_kind_of_design(desk):
    study = desk.every_kind(load("fast.py:compiled", type(effects)))
    assert lock_status(study)["changed"] == []
    assert lock_status(study.changed(repeats=2))["changed"] == ["rule"]


def test_the_judge_keeps_its_check(desk):
    assert "30" in desk.judge.note()


def test_each_class_with_a_stored_shape_exists():
    for name in SHAPES:
        module, _, kind = name.partition(":")
        assert isinstance(getattr(import_module(f"turnout.{module}"), kind), type)

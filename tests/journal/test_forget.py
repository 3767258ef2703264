"""Erasing a customer: from the rows, from the file's bytes, and from the copies in studies."""

import asyncio
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

import turnout
from turnout import Backtest, Case, Study, TurnoutError, flow, forget, hand_off, tool
from turnout.backtest.report import load
from turnout.journal import parcels, schema
from turnout.journal.store import open_journal
from turnout.runtime.runs.remembered import remembered
from turnout.study.results.report import Report
from turnout.study.trials.batch import run_batch
from turnout.testing import ScriptedModel

ANA, BEN = {"customer": "ana"}, {"customer": "ben"}
paid = []


@tool.read
def address(text: str) -> str:
    return f"Home of {text}"


@tool.write(approve=False, once_per="invoice")
def refund(invoice: str, why: str) -> str:
    paid.append(invoice)
    if "doubt" in why:
        raise ConnectionError
    return f"Refunded for {why}"


@flow
async def desk(text: str) -> str:
    if text.startswith("INV"):
        return await refund(text.split()[0], text)
    found = await address(text)
    if "odd" in text:
        hand_off(f"Cannot place {text}.", findings=found)
    return found


@flow
async def rival(text: str) -> str:
    raise KeyError(text)


async def everything(tmp_path):
    """All the journal's rows, and on SQLite the bytes of its file and its log too."""
    tables = [*schema.KEYS, "parcels"]
    rows = await open_journal().read(lambda tx: [tx.rows(f"SELECT * FROM {t}") for t in tables])
    files = b"".join(path.read_bytes() for path in tmp_path.glob("journal.db*"))
    return repr(rows) + files.decode("latin-1")


async def test_a_customers_text_is_gone_and_everyone_elses_stays(store, tmp_path):
    paid.clear()
    await desk.run("INV-1 for Quixote", id="a1", labels=ANA, deps=["Quixote"])
    await desk.run("Hello from Quixote " + "x" * 9000, id="a2")
    await desk.send("a2", "An odd one, Quixote", labels=ANA)
    await desk.run("Hello from Sancho", id="b1", labels=BEN)
    await turnout.grade("a1", correct=True)
    await turnout.close((await turnout.inbox())[0].id, "Rang Quixote.")

    preview = await forget(labels=ANA, dry_run=True)
    assert [run.id for run in preview.runs] == ["a1", "a2"] and not preview.erased
    ones = {name for name, count in preview.counts.items() if count == 1}
    assert ones == {"messages", "items", "grades", "writes", "keys_kept"}
    assert "Quixote" in await everything(tmp_path)
    held = len(remembered)

    assert (await forget(labels=ANA)).counts == preview.counts
    left = await everything(tmp_path)
    assert "Quixote" not in left and "INV-1" not in left and "'ana'" not in left
    assert "Sancho" in left and len(remembered) == held - 2
    again = await desk.run("INV-1 once more")
    assert again.status == "waiting" and paid == ["INV-1"]


async def test_copies_in_studies_backtests_and_parcels_go_too(store, tmp_path):
    for id, text, labels in [
        ("a1", "Hello from Quixote", ANA),
        ("a2", "Where is it?", ANA),
        ("a3", "Quixote again", ANA),
        ("b1", "Where is it?", BEN),
        ("b2", "Hello from Sancho", BEN),
    ]:
        await desk.run(text, id=id, labels=labels)
    inputs = {"a1": "Hello from Quixote", "7": "Quixote again", "8": "Where is it?", "a2": "Other"}
    cases = [Case(id=id, input=text, expected=f"Home of {text}") for id, text in inputs.items()]
    journal = open_journal()
    tested = await Backtest(journal.address, {"rival": rival}, repeats=1).run()
    study = await Study({"desk": desk, "rival": rival}, cases, repeats=1, name="weekly").run()
    order = {"order": {"case": {"id": "a1", "input": "Hello from Quixote"}}}
    await journal.db.transact(lambda tx: parcels.put(tx, "p", order))

    erasure = await forget(labels=ANA)
    assert (erasure.counts["trials"], erasure.counts["parcels"]) == (2 * 2 + 3, 1)
    assert any("weekly" in place for place in erasure.out_of_reach)
    assert "Quixote" not in await everything(tmp_path)
    report = Report.from_json((await journal.studies.state(study.id))["report"])
    shown = {case.input for case in report.by_case}
    assert shown == {"(erased)", "Where is it?", "Other"} and "Ship desk" in str(report)
    assert {trial.case for trial in (await load(tested.about["id"])).trials} == {"b1", "b2"}


async def test_a_backtests_copy_of_a_studys_copy_goes_too(store, tmp_path):
    await desk.run("Hello from Quixote", labels=ANA)
    cases = [Case(input=f"Hello from {name}", expected="Home") for name in ("Quixote", "Sancho")]
    await Study({"desk": desk}, cases, repeats=1).run()
    tested = await Backtest(open_journal().address, {"rival": rival}, repeats=1).run()
    assert tested.cases == 3
    await forget(labels=ANA)
    assert "Quixote" not in await everything(tmp_path)
    assert (await load(tested.about["id"])).cases == 1


async def test_a_surveys_copy_and_a_shadow_run_go_too(tmp_path):
    watched = turnout.shadow(desk, rival)
    await watched.run("Hello from Quixote", labels=ANA)
    await watched.finished()
    requests = {"1": "Hello from Quixote", "2": "Hello from Sancho"}
    await run_batch(desk, requests, ScriptedModel([]))
    counts = (await forget(labels=ANA)).counts
    assert (counts["shadow_runs"], counts["trials"]) == (1, 1)
    left = await everything(tmp_path)
    assert "Quixote" not in left and "Sancho" in left


async def test_one_tenants_customer_is_not_anothers(store):
    for tenant in ("acme", "globex", None):
        await desk.run("Hello", id="t", tenant=tenant, labels=ANA)
    with pytest.raises(TurnoutError, match="tenants: acme, globex"):
        await forget(labels=ANA)
    await forget(labels=ANA, tenant="acme")
    await forget("t")
    with pytest.raises(TurnoutError, match="Name its tenant"):
        await forget("t")
    assert [run.tenant for run in await open_journal().runs()] == ["globex"]


async def test_nothing_is_erased_while_a_run_is_running_or_has_a_write_in_doubt(store):
    began = asyncio.Event()

    @flow
    async def slow(text: str) -> None:
        began.set()
        await asyncio.Event().wait()

    await desk.run("Hello", id="fine", labels=ANA)
    running = asyncio.create_task(slow.run("", id="slow", labels=ANA))
    await began.wait()
    with pytest.raises(TurnoutError, match='"slow" is running'):
        await forget(labels=ANA)
    running.cancel()
    with suppress(asyncio.CancelledError):
        await running
    [item] = (await desk.run("INV-2 in doubt", id="doubt", labels=ANA)).waiting
    with pytest.raises(TurnoutError, match="whether refund happened"):
        await forget(labels=ANA)
    assert len(await open_journal().runs()) == 3
    await turnout.settle(item.id, happened=True, result="ok")
    assert len((await forget(labels=ANA)).runs) == 3


@pytest.mark.parametrize("labels", [None, {}])
async def test_forgetting_everything_by_accident_is_refused(labels):
    with pytest.raises(TurnoutError, match="Say what to forget"):
        await forget(labels=labels, tenant="acme")


def test_the_command_shows_what_will_go_and_asks_first(turnout):
    desk.run_sync("Hello from Quixote", id="a1", labels=ANA)
    desk.run_sync("Hello from Sancho", id="b1")
    arguments = [sys.executable, "-m", "turnout", "forget", "--label", "customer=ana"]
    unasked = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert unasked.returncode == 2 and "Hello from Quixote" in unasked.stdout
    assert "--yes" in unasked.stderr and "recordings" in unasked.stdout
    for answer, code, said in ((b"n\n", 1, "Nothing was erased"), (b"y\n", 0, "Erased 1 run")):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        asked = subprocess.run(arguments, stdin=terminal, capture_output=True, text=True)
        os.close(keyboard), os.close(terminal)
        assert asked.returncode == code and said in asked.stdout
    done = json.loads(turnout("forget", "b1", "--yes", "--json").stdout)
    assert done["erased"] and [run["id"] for run in done["runs"]] == ["b1"]

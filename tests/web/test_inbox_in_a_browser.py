"""The inbox says what really happened: on SQLite, on PostgreSQL, and with workers.

The tests of one setting share a server and a journal, so each has runs and invoices of its own.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from turnout.runtime.engine.threads import run_sync
from turnout.runtime.targets import load

COMMAND = [sys.executable, "-m", "turnout"]
DESIGNS = ("dispute", "checked", "fragile", "shipping", "audited")


class Site:
    """A project's folder with its journal, the pages over it, and perhaps its workers."""

    def __init__(self, folder, environment, stack):
        self.folder, self.environment, self.stack = folder, environment, stack
        self.has_workers = "TURNOUT_QUEUE" in environment
        self.url = stack.enter_context(self.process("ui"))
        self.add_worker()

    @contextmanager
    def process(self, *arguments, cwd=None):
        """Start a command, and give the first line that it prints."""
        options = {"cwd": cwd or self.folder, "env": self.environment, "text": True}
        with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, **options) as process:
            try:
                yield process.stdout.readline().strip()
            finally:
                process.kill()

    def add_worker(self, *targets):
        if self.has_workers:
            targets = targets or [f"desk.py:{name}" for name in DESIGNS]
            self.stack.enter_context(self.process("worker", *targets, "--sweep-seconds", "0.5"))

    def design(self, name):
        return load(f"{self.folder / 'desk.py'}:{name}", object)

    def card(self, page, design, text, **options):
        """Start a run that waits, and open its card."""
        [item] = self.design(design).run_sync(text, **options).waiting
        page.goto(f"{self.url}inbox?id={item.id}")
        return item

    def paid(self, invoice):
        lines = Path("ledger").read_text().splitlines() if Path("ledger").exists() else []
        return [line for line in lines if line.startswith(invoice)]


@pytest.fixture(scope="module", params=["sqlite", "postgres", "workers"])
def shared_site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    shutil.copy(Path(__file__).with_name("desk.py"), folder)
    environment = {
        name: value
        for name, value in os.environ.items()
        if not (name.startswith("TURNOUT_") or name.endswith(("_API_KEY", "_BASE_URL")))
    }
    environment |= {"TURNOUT_JOURNAL": str(folder / "journal.db"), "TURNOUT_LEASE_SECONDS": "2"}
    if request.param != "sqlite":
        environment["TURNOUT_JOURNAL"] = request.getfixturevalue("postgres").new_database()
    if request.param == "workers":
        environment["TURNOUT_QUEUE"] = os.urandom(4).hex()
        environment["TEMPORAL_ADDRESS"] = request.getfixturevalue("temporal").address
    with ExitStack() as stack:
        yield Site(folder, environment, stack)


@pytest.fixture
def site(shared_site, own_journal, monkeypatch):
    for name, value in shared_site.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(shared_site.folder)
    return shared_site


def press(page, name):
    page.get_by_role("button", name=name).click()
    return page.locator(".result")


def test_an_edit_that_fails_its_type_or_its_check_decides_nothing(page, site):
    site.card(page, "checked", "INV-10", id="edited")
    for typed, why in [("4000", "Only 400 was paid"), ("true", '"amount" takes a number')]:
        page.get_by_label("amount").fill(typed)
        expect(press(page, "Approve as edited")).to_contain_text(why)
        expect(page.locator(".result")).to_contain_text("Nothing was decided")
    page.get_by_label("amount").fill("120.50")
    expect(press(page, "Approve as edited")).to_contain_text("12050 cents")
    assert site.paid("INV-10") == ["INV-10 120.50"]
    page.get_by_role("link", name="edited").click()
    expect(page.locator("#summary").get_by_text("Approved by")).to_have_count(1)
    expect(page.locator("main")).not_to_contain_text("4000")


def test_a_card_that_someone_else_decides_shows_their_amount_and_not_the_draft(page, site):
    item = site.card(page, "dispute", "INV-77")
    page.get_by_label("amount").fill("120")
    with site.process("approve", item.id, "--edit", "amount=300"):
        expect(page.locator(".result")).to_contain_text("receipt for INV-77")
    expect(page.get_by_label("amount")).to_have_value("300")


def test_a_retry_that_is_already_done_gets_the_first_receipt(page, site):
    site.card(page, "dispute", "INV-78")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    expect(page.get_by_role("button", name="Already done")).to_have_count(0)
    site.card(page, "audited", "INV-79")
    expect(press(page, "Already done")).to_contain_text("The run is done: receipt for INV-79")
    assert site.paid("INV-79") == ["INV-79 20"]


def test_a_write_whose_process_was_killed_is_settled_with_a_field_for_each_part(page, site):
    [item] = site.design("checked").run_sync("INV-11", id="killed", labels={"k": "1"}).waiting
    Path("die").touch()
    with site.process("approve", item.id) if not site.has_workers else ExitStack():
        if site.has_workers:
            page.goto(f"{site.url}inbox?id={item.id}")
            expect(press(page, "Approve")).to_contain_text("May have written")
            site.add_worker()
    page.goto(site.url + "run?id=killed")
    page.get_by_role("link", name="Open pay_back in the inbox").click()
    expect(page.locator("article")).to_contain_text("Nobody knows whether this happened")
    expect(press(page, "It happened")).to_contain_text("the flow needs its result")
    page.goto(site.url + "inbox?label=k=1")
    page.get_by_label("number").fill("884512")
    page.get_by_label("cents").fill("400.5")
    expect(press(page, "It happened")).to_contain_text('"cents" takes a whole number')
    page.get_by_label("cents").fill("40000")
    expect(press(page, "It happened")).to_contain_text('"instant" is needed')
    page.get_by_label("instant").select_option("no")
    expect(press(page, "It happened")).to_contain_text("'884512', 40000 cents, instant False")
    assert site.paid("INV-11") == ["INV-11 400"]


def test_a_payment_is_named_when_the_reply_fails_for_want_of_a_key(page, site):
    site.card(page, "checked", "Please reply about INV-12")
    result = press(page, "Approve")
    expect(result).to_contain_text("ANTHROPIC_API_KEY")
    expect(result).to_contain_text('Wrote pay_back(invoice="INV-12", amount=400)')
    page.reload()
    expect(result).to_contain_text('Wrote pay_back(invoice="INV-12", amount=400)')


def test_a_decision_on_a_run_that_cannot_continue_here_shows_with_what_is_next(page, site):
    site.card(page, "checked", "INV-13", id="far", deps={}, queue="")
    page.get_by_label("Deciding as").fill("the night shift")
    expect(press(page, "Approve")).to_contain_text("written nothing so far")
    page.get_by_role("link", name="far").click()
    summary = page.locator("#summary")
    expect(summary).to_contain_text("Approved by the night shift, 20")
    expect(summary).to_contain_text('checked.resume("far", deps=...)')
    expect(summary).not_to_contain_text("aits for a person")


def test_a_closed_hand_off_shows_who_closed_it_and_can_be_given_back(page, site):
    site.design("dispute").run_sync("My lawyer will call", id="legal", tenant="acme")
    page.goto(site.url + "inbox?tenant=acme")
    page.get_by_label("Deciding as").fill("Zoë")
    page.get_by_label("How it was dealt with").fill("Rang them back")
    expect(press(page, "Close")).to_contain_text("Nothing more waits for a person")
    page.get_by_role("link", name="legal").click()
    expect(page.locator("#summary")).to_contain_text("Closed by Zoë, 20")
    expect(page.locator("#summary")).to_contain_text("Note: Rang them back")
    page.get_by_role("link", name="give it back").click()
    expect(press(page, "Give back")).to_contain_text("The design will answer the next message")
    assert run_sync(site.design("dispute").send("legal", "INV-19", tenant="acme")).waiting


def test_enter_in_an_edited_id_changes_nothing_and_decides_nothing(page, site):
    site.card(page, "checked", "INV-14")
    expect(press(page, "Approve")).to_contain_text("R-INV-14")
    site.card(page, "checked", "INV-15")
    page.get_by_label("invoice").fill("INV-14 ")
    page.keyboard.press("Enter")
    expect(page.locator(".result")).to_be_empty()
    expect(press(page, "Approve as edited")).to_contain_text("R-INV-14'")
    assert site.paid("INV-14") + site.paid("INV-15") == ["INV-14 400"]


def test_an_edit_outlives_back_show_more_and_a_reload(page, site):
    for n in (16, 17):
        site.design("dispute").run_sync(f"INV-{n}", id=f"kept-{n}", labels={"desk": "a"})
    page.goto(site.url + "inbox?limit=1&label=desk=a")
    amount = page.get_by_label("amount").first
    amount.fill("120")
    page.get_by_role("link", name="kept-16").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("kept-16")
    page.wait_for_load_state()
    page.go_back()
    expect(amount).to_have_value("120")
    page.get_by_role("link", name="Show more").click()
    expect(page.locator("article")).to_have_count(2)
    page.reload()
    expect(press(page, "Approve as edited").first).to_contain_text("The run is done")
    assert site.paid("INV-16") == ["INV-16 120"]


def test_a_later_message_must_be_seen_before_an_approval(page, site):
    site.card(page, "dispute", "INV-18", id="second-thoughts")
    send = ["send", "second-thoughts", "Wait, do not refund INV-18"]
    subprocess.run([*COMMAND, *send], check=True, capture_output=True)
    expect(press(page, "Approve")).to_contain_text("Another message has come")
    expect(page.locator(".evidence")).to_contain_text("Wait, do not refund")
    assert not site.paid("INV-18")
    expect(press(page, "Approve")).to_contain_text("Wrote refund")


def test_each_part_of_an_edit_keeps_its_type(page, site):
    site.card(page, "shipping", "")
    for label, text in {"to / zip": "00501", "tags": '["x"]', "note": "007", "boxes": "2"}.items():
        page.get_by_label(label).fill(text)
    page.get_by_label("speed").select_option("fast")
    page.get_by_label("signed").select_option("yes")
    expect(press(page, "Approve")).to_contain_text('done: ["00501", "fast", true, ["x"], "007", 2]')


def test_runs_are_found_by_any_of_their_words_and_a_failed_one_is_resumed(page, site):
    site.design("fragile").run_sync("From Émile. " + "Long story. " * 40 + "ORD-7731", id="lost")
    page.goto(site.url + "runs")
    page.get_by_label("Design").select_option("fragile")
    for text in ("Émile", "émile", "ord-7731", "ZÜRICH depot"):
        page.get_by_role("searchbox").fill(text)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator(".run b")).to_have_text(["lost"])
    page.locator(".run").click()
    page.get_by_role("link", name="Open it in the inbox").click()
    Path("mended").touch()
    expect(press(page, "Resume")).to_contain_text("The run is done: shipped")


def test_pages_started_in_another_folder_pay_out_of_the_real_books(page, site, tmp_path):
    subprocess.run([*COMMAND, "init", "support"], check=True, capture_output=True)
    site.add_worker("support/form.py")
    start = [*COMMAND, "run", "support/form.py", "INV-1003", "--json"]
    [item] = json.loads(subprocess.run(start, capture_output=True).stdout)["waiting"]
    page.goto(f"{site.url}inbox?id={item['id']}")
    for amount in ("0", "-5"):
        page.get_by_label("amount").fill(amount)
        expect(press(page, "Approve")).to_contain_text("INV-1003 has 800 left to refund")
    with site.process("ui", cwd=tmp_path) as url:
        page.goto(f"{url}inbox?id={item['id']}")
        page.get_by_label("amount").fill("4000")
        expect(press(page, "Approve")).to_contain_text("left to refund. Nothing was decided")
        page.get_by_label("amount").fill("120")
        expect(press(page, "Approve")).to_contain_text("We have refunded $120")
    with closing(sqlite3.connect(".turnout/billing.db")) as books:
        assert (120,) in books.execute("SELECT amount FROM refunds WHERE invoice_id = 'INV-1003'")
    assert not (tmp_path / ".turnout").exists()

"""The Status tab, in Chromium."""

import asyncio
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from turnout import flow, hand_off, shadow

MARKUP = "<img src=x onerror=window.ran=1>"


@flow(name=MARKUP)
async def live(request: str) -> str:
    return hand_off("No path.", off_path=True) if request == "odd" else "No."


@flow
async def cheap(request: str) -> str:
    return "Yes."


@pytest.fixture
def ui(store, monkeypatch):
    async def serve():
        design, now = shadow(live, cheap), time.time
        for days in (20, 3, 2, 1, 0):
            monkeypatch.setattr(time, "time", lambda days=days: now() - days * 86400)
            await design.run("fine")
            await design.run("odd", labels={"customer": f"c-{days}"})
            await design.finished()

    with ThreadPoolExecutor(1) as other:  # this thread's event loop is the browser's
        other.submit(asyncio.run, serve()).result()
    command = [sys.executable, "-m", "turnout", "ui"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()
        process.send_signal(signal.SIGINT)


def test_every_view_has_an_address_and_works_by_keyboard_and_on_a_phone(page, ui):
    page.goto(ui)
    page.get_by_role("link", name="Status").click()
    heading = page.locator("h1")
    expect(heading).to_have_text("50% of 8 runs ended with an answer.")
    expect(page.get_by_role("region", name="Outcomes")).to_contain_text(MARKUP)
    expect(page.locator("figure.chart")).to_have_count(4)
    assert (page.locator("img").count(), page.evaluate("window.ran")) == (0, None)

    page.get_by_label("Period").focus()
    for key in ("ArrowDown", "Tab"):
        page.keyboard.press(key)
    page.keyboard.type("customer=c-20\n")
    expect(heading).to_have_text("0% of 1 run ended with an answer.")
    page.reload()
    expect(page.get_by_label("Period")).to_have_value("30d")
    expect(heading).to_have_text("0% of 1 run ended with an answer.")

    page.get_by_label("Label").fill(f'"{MARKUP}'.replace("=", ""))
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("as in customer=c-17")
    assert page.locator("img").count() == 0
    for _ in range(2):
        page.wait_for_load_state()
        page.go_back()
    expect(heading).to_have_text("50% of 8 runs ended with an answer.")

    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.get_by_role("link", name="Grade the runs drawn for cheap").click()
    expect(page.locator("main")).to_contain_text("Yes.")

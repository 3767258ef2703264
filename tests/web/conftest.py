import shutil
from pathlib import Path

import pytest
from servers import find

from turnout.runtime.targets import load

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")  # no wider: it holds an event loop, which async tests cannot share
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    chromium = find("chromium", "install it to test the pages")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    """A tab in which no script may fail, and nothing may break the page's content policy."""
    tab, faults = browser.new_page(), []
    tab.on("pageerror", faults.append)
    tab.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
    yield tab
    tab.close()
    assert not faults


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """Look up a design or a study of `desk.py`, copied into the test's working folder."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(Path(__file__).with_name("desk.py"), tmp_path)
    return lambda name: load(f"{tmp_path / 'desk.py'}:{name}", object)


@pytest.fixture
def stays_text(page, desk):
    """Require that the desk's markup is shown after each of these words, and has had no effect."""

    def check(*words, within="main"):
        from playwright.sync_api import expect

        for word in words:
            expect(page.locator(within)).to_contain_text(f"{word} {desk('MARKUP')}")
        assert page.locator("img").count() == 0
        assert page.evaluate("window.ran") is None

    return check

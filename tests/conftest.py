import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import servers

ROOT = Path(__file__).parent.parent

# A shell's background job ignores Ctrl-C, and so would the processes that tests stop with it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def own_journal(tmp_path, monkeypatch):
    """Give each test its own journal, and none of the developer's models or keys."""
    for name in list(os.environ):
        if name.startswith("TURNOUT_") or name.endswith(("_API_KEY", "_BASE_URL")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TURNOUT_JOURNAL", str(tmp_path / "journal.db"))


@pytest.fixture
def turnout(tmp_path):
    """Run the real command in the test's folder, and require an exit code and no traceback."""

    def run(*arguments, code=0, cwd=tmp_path):
        command = [sys.executable, "-m", "turnout", *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert code is None or done.returncode == code, done.stdout + done.stderr
        assert code != 2 or "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture
def shared_data():
    """Public data that is kept beside the repository, not in it."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("the public data in ../shared/data is absent")
    return folder


@pytest.fixture(scope="session")
def postgres():
    with servers.Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with servers.PgBouncer(postgres) as server:
        yield server


@pytest.fixture(scope="session")
def temporal():
    with servers.Temporal() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, own_journal, monkeypatch):
    """Run a test once on each kind of journal."""
    if request.param == "postgres":
        monkeypatch.setenv("TURNOUT_JOURNAL", request.getfixturevalue("postgres").new_database())
    return request.param


@pytest.fixture
def nothing_remembered(monkeypatch):
    """Make this process forget each run as it stops, so that only the journal can continue it."""
    monkeypatch.setattr("turnout.runtime.runs.remembered.MOST", 0)
    monkeypatch.setattr("turnout.runtime.runs.suspended.LEAST_EVENTS", float("inf"))

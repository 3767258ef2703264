import os
import re
import subprocess
import sys

import pytest

TESTS = """
import itertools
import pytest
from turnout import Agent
from turnout.testing import ScriptedModel

answers = itertools.cycle(["yes", "yes", "no"])
made = []

@pytest.fixture(scope="module")
def shared():
    made.append("shared")

@pytest.fixture
def world(shared):
    made.append("world")
    return []

@pytest.mark.pass_k(9)
def test_flaky():
    model = ScriptedModel(lambda request: next(answers))
    assert Agent("Answer.").run_sync("hi", id="same-id", model=model).output == "yes"

@pytest.mark.pass_k(4)
class TestFresh:
    @pytest.mark.asyncio
    async def test_steady(self, world):
        assert not world and not hasattr(self, "used")
        world.append(1)
        self.used = True

@pytest.mark.pass_k(k=3)
def test_skipped():
    pytest.skip("no key")

def test_fixtures_were_made_for_each_run():
    assert made == ["shared"] + ["world"] * 4
"""


@pytest.fixture
def run_pytest(tmp_path):
    def run(source):
        (tmp_path / "test_mine.py").write_text(source)
        plugins = ["-p", "turnout.integrations.pytest_plugin", "-p", "pytest_asyncio.plugin"]
        env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "TMPDIR": str(tmp_path)}
        command = [sys.executable, "-m", "pytest", "--strict-markers", *plugins]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


def test_a_test_passes_only_if_every_run_does(run_pytest, turnout, monkeypatch):
    done = run_pytest(TESTS)
    assert done.returncode == 1 and "1 failed, 2 passed, 1 skipped" in done.stdout
    assert "3 of 9 runs failed" in done.stdout
    shown = dict(re.findall(r"TURNOUT_JOURNAL=(\S+) turnout show (\S+)", done.stdout))
    assert list(shown.values()) == ["same-id"] * 3
    monkeypatch.setenv("TURNOUT_JOURNAL", next(iter(shown)))
    assert '"no"' in turnout("show", "same-id", "--json").stdout


def test_a_marker_with_no_number_stops_the_session(run_pytest):
    done = run_pytest("import pytest\n@pytest.mark.pass_k\ndef test_a(): pass")
    assert done.returncode == 4 and "pass_k takes the number of runs" in done.stderr


def test_loading_the_plugin_imports_none_of_the_runtime(run_pytest):
    source = "import sys\ndef test_a(): assert not {'pydantic', 'turnout.runtime'} & {*sys.modules}"
    assert run_pytest(source).returncode == 0

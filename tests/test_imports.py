"""Loading a public name leaves the garbage collector as the program had set it."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("setting", ["pass", "gc.disable()", "gc.freeze()"])
def test_an_import_keeps_the_collectors_settings(setting):
    state = "print(gc.isenabled(), gc.get_freeze_count() > 0)"
    code = f"import gc; {setting}; {state}; from turnout import Costs; {state}"
    before, after = subprocess.check_output([sys.executable, "-c", code]).splitlines()
    assert after == before

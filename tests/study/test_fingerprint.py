import subprocess
import sys

import pytest

from turnout.runtime.targets import load
from turnout.study.study import Study

SOURCE = '''
from pathlib import Path
from pydantic import BaseModel
from turnout import Agent, Case, Limits, Study, tool

KINDS = {"a", "b", "c"}
RULES = Path(__file__).with_name("rules.md")

class Answer(BaseModel):
    remedy: str

def helper(text):
    return text.upper() in KINDS

@tool.read
def look(key: str) -> str:
    """Look it up."""
    return RULES.read_text() if helper(key) else "none"

def unused():
    return 1

agent = Agent("Answer.", tools=[look], output=Answer, limits=Limits(turns=3))
study = Study({"agent": agent}, [Case(input="x")], lambda case, result: result.output == 1)
'''


@pytest.fixture
def hashed(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])

    def hashed(name, old="", new=""):
        (folder := tmp_path / name).mkdir()
        (folder / "mine.py").write_text(SOURCE.replace(old, new))
        (folder / "rules.md").write_text("Be kind.".replace(old, new))
        return load(str(folder), Study).fingerprints()

    return hashed


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ('"Answer."', '"Reply."', ["design agent"]),
        ("upper", "lower", ["design agent"]),
        ('"c"}', '"d"}', ["design agent"]),
        ("Look it up", "Find it", ["design agent"]),
        ("remedy: str", "remedy: int", ["design agent"]),
        ("turns=3", "turns=4", ["design agent"]),
        ("kind", "firm", ["design agent"]),
        ("def helper(text):", "\n\ndef helper( text ):  # moves what is below", []),
        ("return 1", "return 2", []),
        ("== 1", "== 2", ["grader"]),
    ],
)
def test_only_the_part_that_an_edit_reaches_changes(hashed, old, new, changed):
    before, after = hashed("before"), hashed("after", old, new)
    assert [part for part in before if before[part] != after[part]] == changed


def test_another_process_gets_the_same_hashes(hashed, tmp_path):
    here = hashed("here")
    command = [sys.executable, "-c", "import mine; print(mine.study.fingerprints())"]
    assert subprocess.check_output(command, cwd=tmp_path / "here", text=True).strip() == str(here)

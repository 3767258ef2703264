import re
import runpy
import subprocess
import sys
from importlib import import_module

import pytest

from turnout import TurnoutError
from turnout.runtime.targets import load
from turnout.study.study import Study
from turnout.study.versions.fingerprint import fingerprint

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


async def test_a_grader_with_annotations_keeps_its_trials_when_the_costs_change(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(sys, "path", sys.path[:])
    source = """
from turnout import Case, Costs, Study

def grade(case: Case, result) -> bool:
    return result.output == {answer!r}

def echo(text):
    return text

study = Study({{"a": echo}}, [Case(input="x")], grade, costs=Costs({price}, 25), name="mine")
"""

    async def run(price, answer, **options):
        (folder := tmp_path / str(price)).mkdir()
        (folder / "mine.py").write_text(source.format(price=price, answer=answer))
        return await load(str(folder), Study).run(**options)

    await run(4, "x")
    assert "came from an earlier run" in str(await run(5, "x", reuse=True))
    with pytest.raises(TurnoutError, match="nothing to reuse"):
        await run(6, "y", reuse=True)


def test_another_process_gets_the_same_hashes(hashed, tmp_path):
    here = hashed("here")
    command = [sys.executable, "-c", "import mine; print(mine.study.fingerprints())"]
    assert subprocess.check_output(command, cwd=tmp_path / "here", text=True).strip() == str(here)


@pytest.mark.parametrize(
    "value",
    [
        "string.Template('{}')",
        "jinja2.Template('{}')",
        "collections.deque(['{}'])",
        "numpy.array(['{}'])",
        "operator.itemgetter('{}')",
        "re.compile('x', re.{})",
        "Slotted('{}')",
    ],
)
def test_a_constant_counts_by_what_it_holds(value):
    names = {n: import_module(n) for n in ("string", "jinja2", "collections", "numpy", "operator")}
    names |= {"re": re, "Slotted": Slotted}
    one, again, other = (fingerprint(eval(value.format(word), names)) for word in "IIM")
    assert one == again != other


class Slotted:
    __slots__ = ("text",)

    def __init__(self, text):
        self.text = text


def test_an_import_inside_a_function_is_followed_through_the_user_s_files(tmp_path):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules" / "refunds.py").write_text("from limits import MOST")
    (tmp_path / "limits.py").write_text("import rules\nMOST = 50")
    (tmp_path / "mine.py").write_text("def design(text):\n    from rules import refunds")
    design = runpy.run_path(str(tmp_path / "mine.py"))["design"]
    before = fingerprint(design)
    (tmp_path / "limits.py").write_text("import rules\nMOST = 60")
    assert fingerprint(design) != before


def test_a_library_in_another_environment_counts_by_name_alone(tmp_path, monkeypatch):
    (packages := tmp_path / "site-packages").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(packages))
    code = f"import {fingerprint.__module__} as f, vendor; print(f.fingerprint(vendor.answer))"
    hashes = set()
    for answer in ("1", "1000"):
        (packages / "vendor.py").write_text(f"def answer():\n    return {answer}")
        hashes.add(subprocess.check_output([sys.executable, "-c", code]))
    assert len(hashes) == 1


ALIASED = """
from dataclasses import dataclass
from typing import Annotated, Literal
from pydantic import AfterValidator, BaseModel, Field
from typing_extensions import TypeAliasType
from turnout import Case, Study, flow

Kind = {alias}

{header}
    kind: Kind
    note: str | None = None

ANSWERS = {{Answer}}

@flow
async def sort(text: str):
    return {answer}(kind="a").kind

study = Study({{"sort": sort}}, [Case(input="x", expected="a")], repeats=1, name="mine")
"""


@pytest.mark.parametrize(
    ("header", "alias", "answer"),
    [
        ("class Answer(BaseModel):", 'Literal["a", "b"]', "Answer"),
        ("@dataclass\nclass Answer:", 'Literal["a", "b"]', "Answer"),
        ("class Answer(BaseModel):", 'TypeAliasType("Kind", Literal["a", "b"])', "Answer"),
        ("class Answer(BaseModel):", 'Literal["a", "b"]', "[*ANSWERS][0]"),
        ("class Answer(BaseModel):", 'Annotated[str, Field(description="b")]', "Answer"),
        (
            "class Answer(BaseModel):",
            'Annotated[str, AfterValidator(lambda a: a or "b")]',
            "Answer",
        ),
        ("@dataclass\nclass Answer:", "list[str]", "Answer"),
    ],
)
async def test_an_edit_to_an_alias_behind_a_field_retires_the_trials(
    header, alias, answer, tmp_path, monkeypatch
):
    monkeypatch.setattr(sys, "path", sys.path[:])
    source = ALIASED.format(header=header, alias=alias, answer=answer)

    async def run(name, source, **options):
        (folder := tmp_path / name).mkdir()
        (folder / "mine.py").write_text(source)
        return await load(str(folder), Study).run(**options)

    await run("first", source)
    assert "came from an earlier run" in str(await run("same", source, reuse=True))
    with pytest.raises(TurnoutError, match="nothing to reuse"):
        await run("edited", source.replace('"b"', '"c"').replace("list[", "set["), reuse=True)

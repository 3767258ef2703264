import io
import os
from contextlib import redirect_stdout

import pytest

from turnout.cli import main

FILES = {
    "study.py": """
from pathlib import Path
from turnout import Study, flow

@flow
async def echo(text: str) -> str:
    Path("ran").touch()
    return text

study = Study({"echo": echo}, "cases.csv", repeats=1)
""",
    "cases.csv": "input,expected,kind\na,a,billing\nb,b,misc\n",
    "notes.py": "kept = True\n",
    "index.html": "<!doctype html>\n<title>Our site</title>\n",
    "labelled.csv": "input,expected,off_path\nc,c,no\n",
    "graded.csv": "design,case,repeat,my grade\necho,1,1,good\n",
    "line.jsonl": '{"input": "a"}',
}
SURVEY = ["survey", "cases.csv", "--label-column", "kind", "--path", "billing", "--out"]
FLAGS = {
    "compare --html": ["compare", "study.py", "--html"],
    "compare --csv": ["compare", "study.py", "--csv"],
    "compare --record": ["compare", "study.py", "--record"],
    "ablate --html": ["ablate", "study.py", "--html"],
    "estimate --html": ["estimate", "--html"],
    "audit --html": ["audit", "study.py:echo", "--html"],
    "analyze --html": ["analyze", "line.jsonl", "--html"],
    "compile --out": ["compile", "line.jsonl", "--out"],
    "survey --out": SURVEY,
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)


@pytest.mark.parametrize("flag", FLAGS)
def test_no_flag_replaces_a_file_of_another_kind_and_nothing_runs(flag, tmp_path, capsys):
    for name, text in FILES.items():
        assert main([*FLAGS[flag], name]) == 2
        assert name in capsys.readouterr().err
        assert (tmp_path / name).read_text() == text
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("flag", "name"),
    [("compare --html", "a.html"), ("compare --csv", "a.csv"), ("survey --out", "a.jsonl")],
)
def test_a_flag_replaces_an_empty_file_and_then_its_own(flag, name, tmp_path):
    (tmp_path / name).touch()
    assert [main([*FLAGS[flag], name]) for _ in range(2)] == [0, 0]
    assert (tmp_path / name).stat().st_size


def test_two_flags_cannot_name_one_new_file(capsys):
    assert main(["compare", "study.py", "--record", "new", "--csv", "./new"]) == 2
    assert "also uses" in capsys.readouterr().err


class ClosedPipe(io.StringIO):
    """Standard output once `head` has read enough."""

    def __init__(self, file):
        self.fileno = file.fileno

    def write(self, text):
        raise BrokenPipeError


def test_files_are_written_although_the_reader_of_the_report_has_gone(tmp_path):
    with open(os.devnull, "w") as file, redirect_stdout(ClosedPipe(file)):
        assert main(["compare", "study.py", "--html", "a.html", "--csv", "a.csv"]) == 0
    assert "echo" in (tmp_path / "a.html").read_text()
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 3

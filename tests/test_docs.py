"""The docs' Python blocks run, page by page, and print what their `output` blocks show."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import turnout as library

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- not run: [^\n]+ -->\n+)?```python\n(.*?)```", re.DOTALL)
OUTPUT = re.compile(r"```output\n(.*?)```", re.DOTALL)
# A command on one of the examples, and then what it prints.
EXCERPT = re.compile(r"```console\n\$ turnout (\w+ examples/[^\n]+)\n(.*?)```", re.DOTALL)
EXCERPTS = [found for page in PAGES for found in EXCERPT.findall(page.read_text())]
LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)")

# The page is a real module, so that its types resolve, and may await at the top like a notebook.
RUNNER = """
import ast, asyncio, inspect, pathlib, sys, types
page = sys.modules["page"] = types.ModuleType("page")
code = compile(pathlib.Path("page.txt").read_text(), "page.txt", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if inspect.iscoroutine(work := eval(code, vars(page))):
    asyncio.run(work)
"""  # noqa: E501


def assert_shown(shown, printed):
    """A line of three dots stands for lines that are left out."""
    assert shown.strip(".\n")
    for passage in re.split(r"^\.\.\.\n", shown, flags=re.MULTILINE):
        assert "\n" + passage in "\n" + printed


def program(page):
    return "\n".join(code for skipped, code in BLOCK.findall(page.read_text()) if not skipped)


@pytest.mark.parametrize("page", [p for p in PAGES if program(p)], ids=lambda page: page.stem)
def test_the_examples_on_a_page_run(page, tmp_path):
    leftovers = shutil.ignore_patterns("__pycache__", ".turnout")
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True, ignore=leftovers)
    (tmp_path / "page.txt").write_text(program(page))
    done = subprocess.run(
        [sys.executable, "-c", RUNNER], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for shown in OUTPUT.findall(page.read_text()):
        assert_shown(shown, done.stdout)


def anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_on_a_page_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in LINK.findall(prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_shows_a_comparison_and_a_backtest():
    shown = EXCERPT.findall((ROOT / "README.md").read_text())
    assert [command.split()[0] for command, _ in shown] == ["compare", "backtest"]


@pytest.mark.parametrize("command", sorted(dict(EXCERPTS)), ids=lambda line: line.split()[0])
def test_the_readme_and_the_pages_show_what_a_command_prints(command, turnout):
    arguments = [ROOT / word if word.startswith("examples/") else word for word in command.split()]
    printed = turnout(*arguments).stdout
    for typed, shown in EXCERPTS:
        if typed == command:
            assert_shown(shown, printed)


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(str(ROOT / "docs" / "make_reference.py"))


def test_the_reference_has_every_public_name(reference):
    listed = {name.split(".")[0] for name in " ".join(reference["TOPICS"].values()).split()}
    assert listed == set(library.__all__)


def test_the_reference_has_the_signatures_and_flags_of_the_source(reference):
    assert reference["PAGE"].read_text() == reference["page"](), "Run `make reference`."


def test_the_reference_has_every_setting():
    source = "".join(file.read_text() for file in (ROOT / "src").rglob("*.py"))
    page = (ROOT / "docs" / "reference.md").read_text()
    listed = set(re.findall(r"^\| `(TURNOUT_\w+)`", page, re.MULTILINE))
    assert listed == set(re.findall(r'"(TURNOUT_\w+)"', source))

"""Every Python block in the docs runs, page by page, in a folder with copies of the examples."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- not run: [^\n]+ -->\n+)?```python\n(.*?)```", re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)")

# The page is a real module, so that its types resolve, and may await at the top like a notebook.
RUNNER = """
import ast, asyncio, inspect, pathlib, sys, types
page = sys.modules["page"] = types.ModuleType("page")
code = compile(pathlib.Path("page.txt").read_text(), "page.txt", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if inspect.iscoroutine(work := eval(code, vars(page))):
    asyncio.run(work)
"""  # noqa: E501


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


def test_the_readme_shows_what_the_demo_prints(turnout):
    [shown] = re.findall(r"```text\n(.*?)```", (ROOT / "README.md").read_text(), flags=re.DOTALL)
    shop = ROOT / "examples" / "shop"
    printed = turnout("compare", shop, "--replay", shop / "recording.jsonl").stdout
    assert set(shown.splitlines()) <= set(printed.splitlines())

import json
import subprocess
import sys
from decimal import Decimal

import pytest

from turnout import flow, tool
from turnout.cli import COMMANDS, main

APP = """\
from turnout import Agent, Price, flow, tool
from turnout.testing import ScriptedModel, call

@tool.read
def look(key: str) -> str:
    return "[/bold]\\x1b[2J"

model = ScriptedModel([call("look", key="A"), "All is well."], price=Price(input=2, output=10))
clerk = Agent("Help.", tools=[look], model=model, name="clerk")

@flow
async def desk(text: str) -> str:
    print("a line for debugging")
    return await clerk(text)
"""


@pytest.fixture
def app(tmp_path):
    (tmp_path / "app.py").write_text(APP)


def test_run_shows_steps_and_drafts_apart_from_the_answer(app, turnout):
    done = turnout("run", "app.py:desk", "hello\x1b[31m", "--id", "r")
    assert '[model] look(key="A")' in done.stderr and "draft: All is well." in done.stderr
    assert done.stdout.startswith("Run r: done (2 model calls") and "All is well." in done.stdout
    shown, listed = turnout("show", "r").stdout, turnout("runs").stdout
    assert "model" in next(line for line in shown.splitlines() if "look(" in line)
    assert "[/bold]" in shown and "hello" in listed
    assert "\x1b" not in done.stderr + done.stdout + shown + listed


def test_json_is_all_that_reaches_standard_output(app, turnout):
    result = json.loads(turnout("run", "app.py:desk", "hello", "--json").stdout)
    assert (result["status"], result["output"], result["reason"]) == ("done", "All is well.", None)
    steps = json.loads(turnout("show", result["id"], "--json").stdout)["steps"]
    assert [(s["name"], s["by"]) for s in steps if s["kind"] == "tool"] == [("look", "model")]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "app.py", "x"], "more than one"),
        (["run", "app.py:dsek", "x"], "It has: clerk, desk"),
        (["run", "absent.py", "x"], "no file or folder"),
        (["run", "app.py:desk", "x", "--model", "gpt"], "provider"),
        (["show", "absent"], "has no run"),
        (["approve", "absent"], "turnout inbox"),
        (["init", "absent"], "shop"),
        (["runs", "--nonsense"], "--help"),
        (["nonsense"], "no command"),
    ],
)
def test_bad_input_names_the_fix(app, turnout, arguments, words):
    assert words in json.loads(turnout(*arguments, "--json", code=2).stdout)["error"]


def test_the_inbox_shows_a_decimal_as_a_number(capsys):
    @tool.write(approve=True)
    def refund(invoice: str, amount: Decimal) -> None: ...

    @flow
    async def desk(text: str) -> None:
        await refund(text, Decimal("400.50"))

    desk.run_sync("007")
    assert main(["inbox"]) == 0
    assert '  refund(invoice="007", amount=400.50)' in capsys.readouterr().out


def test_init_never_overwrites(turnout, tmp_path):
    turnout("init")
    (tmp_path / "shop" / "cases.csv").write_text("mine")
    assert "already exists" in turnout("init", code=2).stderr
    assert (tmp_path / "shop" / "cases.csv").read_text() == "mine"


def test_every_command_explains_itself_and_takes_json():
    names = [name for group in COMMANDS.values() for name in group if name != "cases"]
    code = f"from turnout.cli import main\nfor name in {names}: main([name, '--help'])"
    helps = subprocess.check_output([sys.executable, "-c", code], text=True).split("Usage:")[1:]
    assert len(helps) == len(names) and all("--json" in text for text in helps)

"""Each recording replays, and gives the figures that the docs publish."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SMOLLM3 = "local:HuggingFaceTB/SmolLM3-3B"
PAGE = (Path(__file__).parents[2] / "docs" / "examples.md").read_text()


@pytest.mark.parametrize("name", ["shop", "support", "bugfix", "pipeline"])
def test_a_copied_example_replays_to_the_published_figures(turnout, name):
    turnout("init", name)
    command = f"compare {name} --replay {name}/recording.jsonl"
    report = json.loads(turnout(*command.split(), "--json").stdout)
    section = PAGE.partition(f"turnout {command}")[2].partition("\n##")[0]
    assert SMOLLM3 in report["headline"]
    assert f"| {name} | the {report['verdict']['ship']} |" in PAGE
    for design, row in report["designs"].items():
        counts = " | ".join(str(row[n]) for n in ("correct", "escalated", "wrong"))
        tokens = f"{row['tokens_sent']:,.0f} ({row['overhead_tokens']:,.0f})"
        effort = f"{row['model_calls']:.1f} | {tokens}"
        assert f"| `{design}` | {counts} | {effort} | ${row['cost']['all_in']:.2f} |" in section
        assert row["crashed"] == row["unscored"] == 0


def test_how_often_the_router_notices_a_second_matter_is_as_published(turnout, tmp_path):
    turnout("init", "support")
    command = [sys.executable, "support/noticed.py"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    headline, two, one = printed.stdout.splitlines()
    assert SMOLLM3 in headline and f"{two}\n{one}" in PAGE


def test_the_shops_backtest_replays_with_no_key(turnout):
    turnout("init", "shop")
    command = "backtest shop/log.jsonl --replay shop/backtest.jsonl --model"
    report = json.loads(turnout(*command.split(), SMOLLM3, "--json").stdout)
    row = report["designs"][SMOLLM3]
    assert report["source"] == "recorded"
    assert (row["same"], row["different"], row["unanswered"]) == (7, 3, 6)


def test_a_study_that_stops_early_counts_only_the_groups_of_which_two_cases_ran(turnout):
    turnout("init", "shop")
    command = "compare shop --replay shop/recording.jsonl --stop-early --json"
    notes = json.loads(turnout(*command.split()).stdout)["notes"]
    assert "2 cases share a group or an input, so they count as 1 in every interval." in notes

import json
from pathlib import Path

ROOT = Path(__file__).parents[3]
SHOP = ROOT / "examples" / "shop"


def test_the_shops_paths_are_found_unaided_in_its_real_recording(turnout):
    turnout("compare", SHOP, "--replay", SHOP / "recording.jsonl", "--design", "agent")
    report = json.loads(turnout("compile", "journal.db", "--json").stdout)
    assert [(path["tools"], path["model_calls"]) for path in report["paths"]] == [
        (["find_order", "get_refund_policy"], 1),
        (["search_orders", "get_refund_policy"], 1),
    ]


def test_the_live_run_of_the_compiled_shop_replays_with_half_the_calls(turnout):
    kept = ROOT / "benchmarks" / "compiled_shop"
    done = turnout(
        *("compare", SHOP, "--design", "agent", "--compiled", kept / "fast.py", "--json"),
        *("--cases", kept / "cases.csv", "--replay", kept / "recording.jsonl"),
    )
    agent, compiled = json.loads(done.stdout)["designs"].values()
    assert 0 < compiled["model_calls"] <= agent["model_calls"] / 2
    assert compiled["wrong"] <= agent["wrong"]

import json
from pathlib import Path

ROOT = Path(__file__).parents[3]
SHOP = ROOT / "examples" / "shop"


def test_the_shops_path_is_found_unaided_in_its_real_recording(turnout):
    turnout("compare", SHOP, "--replay", SHOP / "recording.jsonl")
    report = json.loads(turnout("compile", "journal.db", "--json").stdout)
    [path] = report["paths"]
    assert (path["tools"], path["model_calls"]) == (["find_order", "get_refund_policy"], 1)

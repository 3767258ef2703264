import runpy
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "crossover_coverage.py"


async def test_intervals_through_the_real_runtime_hold_the_cost_model_s_figures():
    figures = await runpy.run_path(SCRIPT)["measure"](recovery=0, studies=4, cases=150, repeats=1)
    assert sum(f["covered"] for f in figures.values()) / len(figures) >= 0.85
    for name in ("workflow correct", "workflow wrong", "agent correct", "agent escalated"):
        assert abs(figures[name]["estimate"] - figures[name]["true"]) < 0.05
        assert figures[name]["width"] < 0.2

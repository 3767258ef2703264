"""CPU time and memory to build a backtest's world from a large log, against `turnout analyze`.

python benchmarks/backtest_scale.py chat|otel|RESULTS.json [CONVERSATIONS]

The logs are those of analyze_scale.py. A dry run reads the log and builds the world, and no more.
"""

import sys

from analyze_scale import log, measure

if __name__ == "__main__":
    with log(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 100_000) as path:
        _, analyze = measure("analyze", sys.executable, "analyze", path, "--json")
        dry_run = "backtest", path, "--model", "openai:gpt-4o", "--dry-run"
        _, world = measure("the world", sys.executable, *dry_run)
    print(f"The world takes {world / analyze:.2f} times as long.")

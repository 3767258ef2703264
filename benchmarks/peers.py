"""Turnout beside its peers, each in an environment of its own, in shuffled rounds."""

from __future__ import annotations

import argparse
import compileall
import json
import random
import socket
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import turnout

HERE = Path(__file__).resolve().parent
PACKAGES = {
    "agno": "agno openai",
    "langchain": "langchain langchain-openai langgraph-checkpoint-sqlite",
    "openai_agents": "openai-agents",
    "pydantic_ai": "pydantic-ai-slim[openai] pydantic-evals",
    "dbos": "dbos",
}
HOMES = {"langgraph": "langchain", "pydantic": "pydantic_ai"}

AGENTS = ["turnout", "agno", "langchain", "openai_agents", "pydantic_ai"]
EVERYONE = [*AGENTS, "langchain sqlite", "floor"]
WIRES = [f"turnout {name}" for name in ("anthropic", "openai", "openrouter", "gemini", "ollama")]
STREAMS = [f"{name} stream" for name in AGENTS if name != "langchain"]

# A load: the kind of script, its arguments, and its contenders.
LOADS = {
    "8 turns": ("agent", "--turns 8 --runs 30", EVERYONE + WIRES + STREAMS),
    "50 turns": ("agent", "--turns 50 --runs 4", EVERYONE),
    "priced": ("agent", "--turns 8 --runs 30 --model gpt-4o-mini", ["turnout", "agno"]),
    "500 at once": ("agent", "--latency 200 --runs 500 --concurrent", [*AGENTS, "floor"]),
    "steps": ("steps", "--runs 200", ["turnout", "turnout async", "langgraph", "dbos"]),
    "study": ("eval", "--cases 200 --repeats 8", ["turnout", "pydantic"]),
}
ONCE = {"500 at once"}  # the peers take minutes

# A row: its title, its load and figure, our contender, the rivals, and the ratio that we aim for.
ROWS = [
    ("CPU ms a model call, 8 turns", "8 turns", "cpu_ms_per_call", "turnout", AGENTS[1:], 3),
    ("CPU ms a model call, 50 turns", "50 turns", "cpu_ms_per_call", "turnout", AGENTS[1:], 3),
    ("8 turns, against a journal", "8 turns", "cpu_ms_per_call", "turnout", EVERYONE[5:6], 10),
    ("50 turns, against a journal", "50 turns", "cpu_ms_per_call", "turnout", EVERYONE[5:6], 10),
    ("8 turns, a priced model", "priced", "cpu_ms_per_call", "turnout", ["agno"], 3),
    ("8 turns, streamed", "8 turns", "cpu_ms_per_call", STREAMS[0], STREAMS[1:], 1),
    ("500 runs at once, wall s", "500 at once", "wall_s", "turnout", AGENTS[1:], 4),
    ("500 runs at once, peak MB", "500 at once", "peak_rss_mb", "turnout", AGENTS[1:], 1),
    ("CPU s to a first run", "8 turns", "cold_cpu_s", "turnout", AGENTS[1:], 2),
    ("the same, a priced model", "priced", "cold_cpu_s", "turnout", ["agno"], 2),
    ("CPU µs a durable step", "steps", "cpu_us_per_step", "turnout", ["langgraph", "dbos"], 5),
    ("the same, async", "steps", "cpu_us_per_step", "turnout async", ["langgraph", "dbos"], 5),
    ("bytes stored, 50 turns", "50 turns", "stored_bytes_per_run", "turnout", EVERYONE[5:6], 40),
    ("CPU ms a trial, 200 x 8", "study", "cpu_ms_per_trial", "turnout", ["pydantic"], 3),
]


def python_for(name: str) -> Path:
    if name in ("turnout", "floor"):
        return Path(sys.executable)
    name = HOMES.get(name, name)
    home = HERE / f".venv-{name}"
    if not (home / "ready").exists():
        print(f"Installing {name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "-q", *PACKAGES[name].split()], check=True)
        (home / "ready").touch()
    return home / "bin/python"


@contextmanager
def model_server() -> Iterator[int]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-u", HERE / "server.py", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        assert server.stdout and server.stdout.readline()
        try:
            yield port
        finally:
            server.kill()


def measure(load: str, contender: str, port: int) -> dict[str, float]:
    kind, arguments, _ = LOADS[load]
    name, _, variant = contender.partition(" ")
    command = [python_for(name), HERE / "contenders" / f"{kind}_{name}.py", *arguments.split()]
    command += ["--variant", variant or "default"]
    command += [] if kind == "steps" else ["--port", str(port)]
    with tempfile.TemporaryDirectory() as folder:
        return json.loads(subprocess.check_output(command, cwd=folder).splitlines()[-1])


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=LOADS, action="append")
    options = parser.parse_args()
    jobs = [(load, contender) for load in options.only or LOADS for contender in LOADS[load][2]]
    found: dict[tuple[str, str], list[dict[str, float]]] = defaultdict(list)
    for _, contender in jobs:
        python_for(contender.split()[0])
    compileall.compile_dir(Path(turnout.__file__).parent, quiet=1)  # as pip did for the peers
    with model_server() as port:
        for round in range(options.rounds):
            random.Random(round).shuffle(jobs)
            for load, contender in jobs:
                if not (round and load in ONCE):
                    found[load, contender].append(measure(load, contender, port))

    def figure(load: str, contender: str, name: str) -> float:
        return median(each[name] for each in found[load, contender])

    print("| measure | Turnout | best peer | ratio | target | |\n" + "| --- " * 6 + "|")
    for title, load, name, ours, rivals, target in ROWS:
        if (load, ours) in found:
            own, (best, peer) = (
                figure(load, ours, name),
                min((figure(load, r, name), r) for r in rivals),
            )
            cells = [title, number(own), f"{number(best)} ({peer})", f"{best / own:.1f}x"]
            print(
                "|",
                " | ".join([*cells, f"{target}x", "met" if best / own >= target else "missed"]),
                "|",
            )
    for load, name in dict.fromkeys(row[1:3] for row in ROWS):
        if (load, "turnout") in found:
            figures = (f"{each} {number(figure(load, each, name))}" for each in LOADS[load][2])
            print(f"\n{load}, {name}: {', '.join(figures)}")


if __name__ == "__main__":
    main()

"""Turnout beside its peers and its first release, each in an environment of its own.

The first round measures every contender. Later rounds repeat only those that decide a target. Each
round is shuffled, and a figure is the median of its rounds. `--rounds 0` only installs.
"""

from __future__ import annotations

import argparse
import compileall
import json
import random
import resource
import socket
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

import turnout

HERE = Path(__file__).resolve().parent
FIRST_RELEASE = "612fcda"
PACKAGES = {
    "agno": ["agno", "openai"],
    "langchain": ["langchain", "langchain-openai", "langgraph-checkpoint-sqlite"],
    "openai_agents": ["openai-agents"],
    "pydantic_ai": ["pydantic-ai-slim[openai]", "pydantic-evals"],
    "dbos": ["dbos"],
    "0.1.0": [f"git+{HERE.parent.as_uri()}@{FIRST_RELEASE}", f"-c{HERE.parent}/constraints.txt"],
}
HOMES = {"langgraph": "langchain", "pydantic": "pydantic_ai"}

PEERS = ["agno", "langchain", "openai_agents", "pydantic_ai"]
JOURNALED, OLD = ["langchain sqlite"], ["0.1.0"]
EVERYONE = ["turnout", *OLD, *PEERS, *JOURNALED, "floor"]
WIRES = [f"turnout {name}" for name in ("anthropic", "openai", "openrouter", "gemini", "ollama")]
STREAMS = [f"{name} stream" for name in PEERS if name != "langchain"]
AT_ONCE = "--latency 200 --concurrent"

# A load: the kind of script, its arguments, and its contenders.
LOADS = {
    "8 turns": ("agent", "--turns 8 --runs 30", [*EVERYONE, *WIRES, "turnout stream", *STREAMS]),
    "5 turns": ("agent", "--turns 5 --runs 45", ["turnout", "agno"]),
    "20 turns": ("agent", "--turns 20 --runs 12", ["turnout", "agno"]),
    "50 turns": ("agent", "--turns 50 --runs 4", EVERYONE),
    "priced": ("agent", "--turns 8 --runs 30 --model gpt-4o-mini", ["turnout", "agno"]),
    # The other peers are slower than Agno at this, and would take minutes.
    "500 at once": ("agent", f"{AT_ONCE} --turns 8 --runs 500", ["turnout", *OLD, "agno"]),
    "500, 2 turns": ("agent", f"{AT_ONCE} --turns 2 --runs 500", ["turnout"]),
    "5,000, 2 turns": ("agent", f"{AT_ONCE} --turns 2 --runs 5000", ["turnout"]),
    "steps": ("steps", "--runs 200", ["turnout", "turnout async", *OLD, "langgraph", "dbos"]),
    "study": ("eval", "--cases 200 --repeats 8", ["turnout", *OLD, "pydantic"]),
}
ONCE = {("500 at once", "agno")}  # it takes as long as the rest of a round
CLOSE = 1.3  # a rival within this many times of the best one is measured again

Job = tuple[str, str]  # a load and a contender


class Row(NamedTuple):
    """One figure of ours beside that of the best rival, and the ratio that we aim for."""

    title: str
    load: str
    figure: str
    rivals: list[str]
    target: float | None
    ours: str = "turnout"
    their_load: str = ""

    @property
    def theirs(self) -> list[Job]:
        return [(self.their_load or self.load, rival) for rival in self.rivals]


CALL, START, STEP = "cpu_ms_per_call", "cold_cpu_s", "cpu_us_per_step"
STORED, TRIAL = "stored_bytes_per_run", "cpu_ms_per_trial"

# The peer's figure is to be at least so many times ours.
AGAINST_PEERS = [
    Row("CPU ms a model call, 5 turns", "5 turns", CALL, ["agno"], 4.5),
    Row("CPU ms a model call, 8 turns", "8 turns", CALL, PEERS, 4.5),
    Row("CPU ms a model call, 20 turns", "20 turns", CALL, ["agno"], 6),
    Row("CPU ms a model call, 50 turns", "50 turns", CALL, PEERS, 6),
    Row("8 turns, against a journal", "8 turns", CALL, JOURNALED, 10),
    Row("50 turns, against a journal", "50 turns", CALL, JOURNALED, 10),
    Row("8 turns, a priced model", "priced", CALL, ["agno"], 4.5),
    Row("8 turns, streamed", "8 turns", CALL, STREAMS, None, "turnout stream"),
    Row("500 runs at once, wall s", "500 at once", "wall_s", ["agno"], 4),
    Row("500 runs at once, peak MB", "500 at once", "peak_rss_mb", ["agno"], None),
    Row("CPU s to a first run", "8 turns", START, PEERS, None),
    Row("the same, a priced model", "priced", START, ["agno"], None),
    Row("CPU µs a durable step", "steps", STEP, ["langgraph", "dbos"], 6),
    Row("the same, async", "steps", STEP, ["langgraph", "dbos"], 6, "turnout async"),
    Row("bytes stored, 50 turns", "50 turns", STORED, JOURNALED, 40),
    Row("CPU ms a trial, 200 x 8", "study", TRIAL, ["pydantic"], None),
]
# Our figure is to be at most so many times the other.
AGAINST_ITSELF = [
    Row(
        "CPU ms a call, 5,000 at once",
        "5,000, 2 turns",
        CALL,
        ["turnout"],
        1.3,
        their_load="500, 2 turns",
    ),
    Row("500 runs at once, CPU ms a call", "500 at once", CALL, OLD, 1),
    Row("500 runs at once, wall s", "500 at once", "wall_s", OLD, 1),
    Row("CPU s to a first run", "8 turns", START, OLD, 1),
    Row("bytes stored, 50 turns", "50 turns", STORED, OLD, 1),
    Row("CPU ms a trial, 200 x 8", "study", TRIAL, OLD, 1),
]


def python_for(name: str) -> Path:
    if name in ("turnout", "floor"):
        return Path(sys.executable)
    name = HOMES.get(name, name)
    home = HERE / f".venv-{name}"
    if not (home / "ready").exists():
        print(f"Installing {name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "-q", *PACKAGES[name]], check=True)
        (home / "ready").touch()
    return home / "bin/python"


@contextmanager
def model_server() -> Iterator[int]:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # each run at once has a socket
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 20_000), most_files))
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
    script = f"{kind}_{'turnout' if name in OLD else name}.py"
    command = [python_for(name), HERE / "contenders" / script, *arguments.split()]
    command += ["--variant", variant or "default"]
    command += [] if kind == "steps" else ["--port", str(port)]
    with tempfile.TemporaryDirectory() as folder:
        return json.loads(subprocess.check_output(command, cwd=folder).splitlines()[-1])


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Figures:
    """What each job has measured, in each of its rounds."""

    def __init__(self) -> None:
        self.rounds: dict[Job, list[dict[str, float]]] = defaultdict(list)

    def of(self, job: Job, figure: str) -> float:
        return median(each[figure] for each in self.rounds[job])

    def measured(self, rows: list[Row]) -> list[Row]:
        return [row for row in rows if {(row.load, row.ours), *row.theirs} <= self.rounds.keys()]

    def best(self, row: Row) -> tuple[float, Job]:
        return min((self.of(job, row.figure), job) for job in row.theirs)

    def deciding(self) -> list[Job]:
        """The jobs on which a target depends: ours, and the rivals that may be the best."""
        jobs = set()
        for row in self.measured(AGAINST_PEERS + AGAINST_ITSELF):
            if row.target:
                bar = CLOSE * self.best(row)[0]
                jobs.add((row.load, row.ours))
                jobs.update(job for job in row.theirs if self.of(job, row.figure) <= bar)
        return sorted(jobs - ONCE)

    def print_table(self, rows: list[Row], against: str, at_least: bool) -> None:
        print(f"\n| measure | Turnout | {against} | ratio | target | |\n" + "| --- " * 6 + "|")
        for row in self.measured(rows):
            own, (other, (_, rival)) = self.of((row.load, row.ours), row.figure), self.best(row)
            ratio, target, verdict = other / own if at_least else own / other, "", ""
            if row.target:
                is_met = ratio >= row.target if at_least else ratio <= row.target
                target = f"{row.target}x" if at_least else f"at most {row.target}x"
                verdict = "met" if is_met else "missed"
            theirs = f"{number(other)} ({row.their_load or rival})"
            print(
                f"| {row.title} | {number(own)} | {theirs} | {ratio:.2f}x | {target} | {verdict} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=LOADS, action="append", help="a load")
    parser.add_argument(
        "--no-peers", action="store_true", help="only Turnout and its first release"
    )
    options = parser.parse_args()
    jobs = [
        (load, contender)
        for load in options.only or LOADS
        for contender in LOADS[load][2]
        if not options.no_peers or contender in ("turnout", *OLD)
    ]
    for _, contender in jobs:
        python_for(contender.split()[0])
    compileall.compile_dir(Path(turnout.__file__).parent, quiet=1)  # as pip did for the peers
    figures = Figures()
    with model_server() as port:
        for round in range(options.rounds):
            random.Random(round).shuffle(jobs)
            for job in jobs:
                figures.rounds[job].append(measure(*job, port))
            jobs = figures.deciding()
    figures.print_table(AGAINST_PEERS, "best peer", at_least=True)
    figures.print_table(AGAINST_ITSELF, "beside", at_least=False)
    for load, name in dict.fromkeys((row.load, row.figure) for row in AGAINST_PEERS):
        if found := [each for each in LOADS[load][2] if (load, each) in figures.rounds]:
            cells = (f"{each} {number(figures.of((load, each), name))}" for each in found)
            print(f"\n{load}, {name}: {', '.join(cells)}")


if __name__ == "__main__":
    main()

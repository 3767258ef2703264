"""CPU time and memory of `turnout analyze` on a large log in JSON Lines.

python benchmarks/analyze_scale.py chat|otel|RESULTS.json [RUNS] [--against PYTHON]

`chat` and `otel` make runs up. A τ-bench results file is repeated under new task ids. PYTHON is
that of another checkout, whose `turnout analyze` then reads the same file.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

TOOLS = ["get_order", "get_policy", "search", "refund"]


def conversation(n, chance):
    said = [
        {"role": "system", "content": "You help customers. " * 20},
        {"role": "user", "content": f"Where is my order A-{n}? It was due last week."},
    ]
    for k in range(chance.randint(1, 5)):
        asked = {"name": chance.choice(TOOLS), "arguments": json.dumps({"id": f"A-{n}", "k": k})}
        call = {"id": f"call_{n}_{k}", "type": "function", "function": asked}
        result = json.dumps({"id": n, "note": "x y " * 40})
        said.append({"role": "assistant", "content": None, "tool_calls": [call]})
        said.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return [*said, {"role": "assistant", "content": "It ships tomorrow. " * 5}]


def spans(n, said):
    for k, message in enumerate(said[2:], 2):
        if message["role"] == "assistant":
            facts = {
                "operation.name": "chat",
                "request.model": "gpt-4o",
                "input.messages": json.dumps(said[:k]),
                "output.messages": json.dumps([message]),
                "usage.input_tokens": 100 * k,
                "usage.output_tokens": 20,
            }
        else:
            facts = {
                "operation.name": "execute_tool",
                "tool.name": said[k - 1]["tool_calls"][0]["function"]["name"],
                "tool.call.id": message["tool_call_id"],
                "tool.call.result": message["content"],
            }
        start, kinds = 17 * 10**17 + k * 10**9, {str: "stringValue", int: "intValue"}
        yield {
            "traceId": f"{n:032x}",
            "spanId": f"{k:016x}",
            "name": "s",
            "startTimeUnixNano": str(start),
            "endTimeUnixNano": str(start + 5),
            "attributes": [
                {"key": f"gen_ai.{key}", "value": {kinds[type(value)]: value}}
                for key, value in facts.items()
            ],
        }


def records(kind, count):
    chance = random.Random(1)
    real = [] if kind in ("chat", "otel") else json.loads(Path(kind).read_bytes())
    for n in range(count):
        if real:
            yield real[n % len(real)] | {"task_id": n // 4, "trial": n % 4}
            continue
        said = conversation(n, chance)
        if kind == "chat":
            yield {"messages": said, "case": n // 4, "passed": chance.random() < 0.7}
        else:
            yield {"resourceSpans": [{"scopeSpans": [{"spans": list(spans(n, said))}]}]}


@contextmanager
def log(kind, count):
    """The path of a temporary file of this many runs."""
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.writelines(json.dumps(record) + "\n" for record in records(kind, count))
        file.flush()
        print(f"{count:,} runs, {file.tell() >> 20} MB")
        yield file.name


def measure(name, python, *arguments):
    """Run a command and print what it used. Returns its output and its seconds of CPU."""
    child = subprocess.Popen([python, "-m", "turnout", *arguments], stdout=subprocess.PIPE)
    output, (_, status, used) = child.stdout.read(), os.wait4(child.pid, 0)
    if status:
        sys.exit(f"turnout {arguments[0]} failed.")
    seconds = used.ru_utime + used.ru_stime
    print(f"{name}: {seconds:.1f} s of CPU, {used.ru_maxrss >> 10} MB of memory")
    return output, seconds


def counts(output):
    found = json.loads(output)
    return [found[key] for key in ("runs", "model_calls", "tool_calls", "tool_errors", "unread")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("input")
    parser.add_argument("runs", type=int, nargs="?", default=100_000)
    parser.add_argument("--against", metavar="PYTHON")
    given = parser.parse_args()
    with log(given.input, given.runs) as path:
        ours, seconds = measure("this checkout", sys.executable, "analyze", path, "--json")
        if given.against:
            theirs, other = measure("the other", given.against, "analyze", path, "--json")
            if counts(ours) != counts(theirs):
                sys.exit(f"The counts differ: {counts(ours)} against {counts(theirs)}.")
            print(f"This checkout is {other / seconds:.2f} times as fast, with the same counts.")

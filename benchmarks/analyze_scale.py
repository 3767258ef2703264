"""CPU time and memory of `turnout analyze` on 10,000 and 100,000 runs in JSON Lines.

python benchmarks/analyze_scale.py chat|otel|RESULTS.json

`chat` and `otel` make runs up. A τ-bench results file is repeated under new task ids.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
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


if __name__ == "__main__":
    for count in (10_000, 100_000):
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
            file.writelines(json.dumps(record) + "\n" for record in records(sys.argv[1], count))
            file.flush()
            command = [sys.executable, "-m", "turnout", "analyze", file.name, "--json"]
            child = subprocess.Popen(command, stdout=subprocess.PIPE)
            runs, (_, _, used) = json.load(child.stdout)["runs"], os.wait4(child.pid, 0)
            print(
                f"{runs:,} runs, {file.tell() >> 20} MB: {used.ru_utime + used.ru_stime:.1f} s "
                f"of CPU, {used.ru_maxrss >> 10} MB of memory"
            )

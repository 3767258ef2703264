import json
from dataclasses import replace

import pytest

from turnout import Case, Price, SetupError, Study, Usage, ask
from turnout.study.orders import run_order
from turnout.testing import ScriptedModel, reply


async def asks(input):
    return await ask("Answer.", input)


def study(**options):
    def script(request):
        return reply(
            "yes" if request.messages[0].text < "4" else "no", usage=Usage(1, 1, 0, 0, 100)
        )

    model = ScriptedModel(script, price=Price(0, 1000), max_tokens=100)  # ten cents a call
    cases = [Case(input=str(n), expected="yes") for n in range(6)]
    return Study({"a": asks}, cases, models=[model], repeats=2, **options)


def worker(copy):
    async def runner(order):
        return json.loads(json.dumps(await run_order(copy, json.loads(json.dumps(order)))))

    return runner


async def test_workers_give_the_same_counts_from_the_same_recording(tmp_path):
    here = await study().run(record=tmp_path / "r.jsonl")
    there = await study().run(replay=tmp_path / "r.jsonl", runner=worker(copy := study()))
    assert there.designs["a"].rates == here.designs["a"].rates
    assert (there.designs["a"].correct, there.source) == (8, "scripted")
    assert not copy.models[0].requests


async def test_the_spending_cap_holds_across_workers():
    copy = study()
    report = await study(max_dollars=0.75, concurrency=3).run(runner=worker(copy))
    assert 3 <= len(copy.models[0].requests) <= 7 and not report.finished


async def test_a_worker_with_other_code_or_cases_refuses():
    other_cases = [Case(input="other", expected="yes")]
    for copy in (replace(study(), grade=lambda c, r: True), replace(study(), cases=other_cases)):
        with pytest.raises(SetupError, match="not the one that sent the trial"):
            await study().run(runner=worker(copy))

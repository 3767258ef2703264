"""Backtests from Python: the rebuilt agent, grades, the journal, and how trials are run."""

import asyncio
import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Literal

import pytest
from desk_logs import clerk, log_of, order, refund, talk
from exports import EXPORTERS, SYSTEM, Use, chat, chat_messages, save

from turnout import Agent, Backtest, Command, SetupError, TurnoutError, flow, grade, hand_off, tool
from turnout.backtest.report import backtests, load
from turnout.models.messages import ProviderDown
from turnout.testing import ScriptedModel, call
from turnout.traces.read import read_traces

ROW = "scripted:model"


def counts(report, name=ROW):
    row = report.designs[name]
    return row.same, row.different, row.unanswered


@pytest.mark.parametrize("export", EXPORTERS, ids=lambda export: export.__name__)
async def test_a_log_in_any_format_is_the_same_as_itself(tmp_path, export):
    path = save(tmp_path / "log.jsonl", *(export(talk(n)) for n in range(2)))
    assert counts(await Backtest(path, models=clerk()).run()) == (2, 0, 0)


async def test_the_candidate_gets_the_logs_instructions_and_inferred_schemas(tmp_path):
    model = clerk()
    noted = Use("refund", {"id": "A1", "amount": 2.5, "tags": ["x"]})
    await Backtest(log_of(tmp_path, talk(0), talk(1, noted)), models=model, cases=["t0"]).run()
    first, last = model.requests[0], model.requests[-1]
    assert (first.system, first.messages[0].text) == (SYSTEM, "Where is A0?")
    assert [m.text for m in last.messages if m.role == "tool"] == [order(0).result, "paid"]
    assert {t.name: t.schema for t in first.tools}["refund"] == {
        "type": "object",
        "properties": {
            "id": {"type": "string"},
            "amount": {"type": "number"},
            "tags": {"type": "array", "items": {"type": "string"}},
        },
        "required": ["id", "amount"],
    }


async def test_each_conversation_has_its_own_instructions_and_described_tools(tmp_path):
    def record(n):
        shape = {"type": "object", "properties": {"id": {}}, "required": ["id"]}
        tools = [{"name": "get_order", "description": f"Version {n}.", "parameters": shape}]
        said = [{"role": "system", "content": f"Day {n}."}, *chat_messages(talk(n))[1:]]
        return [{"messages": said, "tools": tools}]

    model = clerk()
    await Backtest(save(tmp_path / "log.jsonl", record(1), record(2)), models=model).run()
    sent = {(r.messages[0].text, r.system, r.tools[0].description) for r in model.requests}
    assert sent == {(f"Where is A{n}?", f"Day {n}.", f"Version {n}.") for n in (1, 2)}


async def test_a_tool_of_unknown_effect_is_a_write_until_the_user_or_a_design_corrects_it(tmp_path):
    path = log_of(tmp_path, talk(1, Use("order_status", {"id": "A1"}), order(1), refund(1)))
    assert counts(await Backtest(path, models=clerk()).run()) == (0, 0, 1)
    assert counts(await Backtest(path, models=clerk(), reads=["order_status"]).run()) == (1, 0, 0)

    @tool.read
    def order_status(id: str) -> str: ...

    log = Backtest(path, {"agent": Agent("Help.", tools=[order_status])}).log
    assert log.tools["order_status"].kind == "read"
    for mistake in ({"reads": ["order_stats"]}, {"ignore": ["amont"]}):
        with pytest.raises(TurnoutError, match=r"order_stats|amont"):
            await Backtest(path, models=clerk(), **mistake).run()


def two_messages(tmp_path):
    said = chat_messages(talk(1))
    said[2:2] = [{"role": "assistant", "content": "Refund?"}, {"role": "user", "content": "Yes."}]
    return save(tmp_path / "log.jsonl", [{"messages": [*said, {"role": "user", "content": "Bye"}]}])


async def test_the_customer_says_what_they_said_or_is_played_when_asked_other_things(tmp_path):
    path, paid = two_messages(tmp_path), call("refund", id="A1", amount=40)
    model = ScriptedModel(["Your name?", paid, "Sent."])
    assert counts(await Backtest(path, models=model).run()) == (1, 0, 0)
    assert [m.text for m in model.requests[-1].messages if m.role == "user"] == [
        "Where is A1?",
        "Yes.",
    ]
    model = ScriptedModel(["Your name?", "Refund?", paid, "Sent."])
    turns = [{"finished": not said, "message": said} for said in ("Ann.", "Yes.", "")]
    player = ScriptedModel(turns, name="customer")
    assert counts(await Backtest(path, models=model, customer=player).run()) == (1, 0, 0)
    assert "Where is A1?" in player.requests[0].system
    assert model.requests[1].messages[-1].text == "Ann."


async def test_a_hand_off_by_a_tool_and_one_by_code_are_the_same_ending(tmp_path):
    path = log_of(tmp_path, talk(1, Use("page_oncall", {"why": "Angry."})), talk(2))
    report = await Backtest(
        path, {"it": lambda _: hand_off("No.")}, hand_offs=["page_oncall"]
    ).run()
    assert counts(report, "it") == (1, 1, 0)
    assert (report.designs["it"].escalated, report.designs["logged"].escalated) == (2, 1)
    assert (report.designs["it"].ungraded, report.designs["logged"].ungraded) == (0, 1)


async def test_free_text_needs_a_person_and_a_typed_label_does_not(tmp_path):
    path = log_of(tmp_path, talk(1, order(1), answer="bug"), talk(2, order(2), answer="billing"))

    async def label(_) -> Literal["bug", "billing"]:
        return "bug"

    report = await Backtest(path, {"label": label, "prose": lambda _: "It is a bug."}).run()
    assert (report.designs["label"].same, report.designs["label"].differences) == (1, {"output": 1})
    assert report.designs["prose"].differences == {"text": 2}


async def test_a_journal_of_turnouts_own_runs_is_a_log(tmp_path, store):
    @tool.write(approve=False)
    def get_even(n: int) -> dict:
        made.append(n)
        return {"n": n}

    @flow
    async def desk(ticket: dict) -> dict:
        return await get_even(ticket["n"]) if ticket["n"] else hand_off("Zero.")

    made = []
    for n in range(3):
        await desk.run({"n": n})
    backtest = Backtest(os.environ["TURNOUT_JOURNAL"], {"desk": desk})
    assert counts(await backtest.run(), "desk") == (3, 0, 0)
    assert (made, backtest.log.tools["get_even"].kind) == ([1, 2], "write")
    assert (await replace(backtest).run()).cases == 3, "its own trials are no conversations"


async def test_a_subagent_runs_again_in_a_design_and_repeats_its_log_in_a_model_swap():
    @tool.write(approve=False)
    def pay(id: str) -> str:
        return "paid"

    payer = Agent("Pay.", tools=[pay], name="payer")
    desk = Agent("Delegate.", tools=[payer.as_tool("Pays.")], name="desk")
    script = [call("payer", task="A1"), call("pay", id="A1"), "Paid.", "Sent."]
    await desk.run("Refund A1.", model=ScriptedModel(script))
    log = os.environ["TURNOUT_JOURNAL"]
    again = await Backtest(log, {"desk": desk}, models=ScriptedModel(script)).run()
    assert counts(again, "desk") == (1, 0, 0)
    model = ScriptedModel([script[0], "Done."])
    assert counts(await Backtest(log, models=model).run()) == (1, 0, 0)
    assert [schema.name for schema in model.requests[0].tools] == ["payer"]
    other = ScriptedModel([call("payer", task="Pay A1, please.")])
    assert counts(await Backtest(log, models=other).run()) == (0, 0, 1)


async def test_a_notepad_tool_takes_any_thought_and_is_not_counted_as_a_read(tmp_path):
    path = log_of(tmp_path, talk(1, Use("think", {"thought": "Hm."}, "Noted."), refund(1)))
    model = ScriptedModel([call("think", thought="Aha."), call("refund", id="A1", amount=40), "Ok"])
    row = (await Backtest(path, models=model).run()).designs[ROW]
    assert (row.same, row.reads["asked"]) == (1, 0)


@pytest.mark.parametrize(
    "name",
    [
        "otel-genai/flat-openai_agents_genai_live_spans.json",
        "openinference/flat-openai_agents_openinference_live_spans.json",
    ],
)
async def test_a_log_of_several_agents_is_the_same_as_its_first_agent(shared_data, name):
    path = shared_data / "traces" / name
    [trace] = read_traces(path)
    own = [turn for turn in trace.model_turns if turn.agent == "coordinator"]
    script = [call(t.calls[0].name, **t.calls[0].arguments) if t.calls else t.text for t in own]
    model = ScriptedModel(lambda request: script[len(request.messages) // 2])
    assert counts(await Backtest(path, models=model).run()) == (1, 0, 0)


async def test_a_same_trial_inherits_the_logs_grade_and_a_different_one_does_not(tmp_path):
    path = save(tmp_path / "log.jsonl", *(chat(talk(n), passed=n > 1) for n in range(6)))
    report = await Backtest(path, models=clerk(lambda id: 5 if id in ("A0", "A5") else 40)).run()
    row = report.designs[ROW]
    assert (row.correct, row.wrong, row.ungraded) == (3, 1, 2)
    assert report.verdict.more_grades == {"differences": 2}


async def test_with_no_grades_a_cheaper_model_that_ends_the_same_way_is_shipped(tmp_path):
    path = log_of(tmp_path, *map(talk, range(20)), cost=0.5)
    verdict = (await Backtest(path, models=clerk()).run()).verdict
    assert (verdict.ship, verdict.winner) == (ROW, None)
    assert verdict.margins[0].saving.value == pytest.approx(0.5, abs=0.001)
    unpriced = (await Backtest(path, models=clerk(price=None)).run()).verdict
    assert (unpriced.ship, unpriced.margins[0].saving.value) == ("logged", 0)


async def test_unanswered_trials_widen_the_interval(tmp_path):
    async def interval(served):
        talks = [talk(n) if n < served else talk(n, refund(n)) for n in range(12)]
        report = await Backtest(log_of(tmp_path, *talks, passed=True), models=clerk()).run()
        assert (report.cases, report.designs[ROW].unanswered) == (12, 12 - served)
        return report.designs[ROW].all_in

    assert (await interval(6)).high > (await interval(12)).high + 8


async def test_a_stored_backtest_lists_its_differences_and_takes_grades_without_its_log(
    tmp_path, store
):
    path = log_of(tmp_path)
    ran = await Backtest(path, models=clerk(lambda id: 5 if id == "A3" else 40)).run()
    path.unlink()
    assert [about["id"] for about in await backtests()] == [ran.id]
    report = await load(ran.id)
    assert report.to_json() == ran.to_json()
    [found] = report.differences
    assert (found.kind, found.request) == ("writes", ["Where is A3?"])
    assert [e.writes[0].arguments["amount"] for e in (found.logged, found.candidate)] == [40, 5]
    for n in range(6):
        await grade(f"t{n}", correct=True)
    await grade(found.run, correct=False)
    graded = await load()
    assert (graded.designs[ROW].correct, graded.designs[ROW].wrong) == (5, 1)
    assert (graded.designs[ROW].ungraded, graded.verdict.ship) == (0, "logged")


async def test_a_backtest_stops_at_its_cap_and_continues_without_paying_twice(tmp_path):
    model = clerk(max_tokens=10)
    backtest = Backtest(log_of(tmp_path), models=model, concurrency=1, max_dollars=0.0006)
    first = await backtest.run()
    assert not first.finished and 0 < first.cases < 6
    assert sum(trial.spent for trial in first.trials) <= 0.0006
    second = await replace(backtest, max_dollars=1).run()
    assert (second.id, counts(second)) == (first.id, (6, 0, 0))
    assert {trial.run for trial in first.trials} < {trial.run for trial in second.trials}


async def test_a_changed_log_is_not_continued(tmp_path):
    backtest = Backtest(log_of(tmp_path), models=clerk(max_tokens=10), max_dollars=0.0006)
    first = await backtest.run()
    log_of(tmp_path, *(talk(n, order(n, "here"), refund(n)) for n in range(6)))
    assert (await replace(backtest).run()).id != first.id


async def test_a_recording_replays_with_no_model(tmp_path):
    path, recording = log_of(tmp_path), tmp_path / "recording.jsonl"
    await Backtest(path, models=clerk(lambda id: 5 if id == "A3" else 40)).run(record=recording)
    assert counts(await Backtest(path).run(replay=recording)) == (5, 1, 0)


async def test_an_outage_is_no_difference_and_withholds_the_verdict(tmp_path):
    report = await Backtest(
        log_of(tmp_path), models=ScriptedModel(lambda _: ProviderDown("503"))
    ).run()
    assert (counts(report), report.designs[ROW].unscored) == ((0, 0, 0), 6)
    assert report.verdict.withheld and not report.finished
    assert "got no reply" in str(report)


async def test_the_report_says_how_far_it_can_be_trusted(tmp_path):
    talks = [talk(1), talk(2, order(1, "here"), order(2), refund(2)), talk(3, refund(3))]
    text = " ".join(str(await Backtest(log_of(tmp_path, *talks), models=clerk()).run()).split())
    for said in ("may be stale", "not known that the real system", 'get_order(id="A3")', "2/3"):
        assert said in text
    assert "Scripted" in text


def test_what_cannot_be_backtested_is_refused_before_it_runs(tmp_path):
    path = log_of(tmp_path)
    with pytest.raises(SetupError, match="cannot be intercepted"):
        Backtest(path, {"it": Command([sys.executable])})
    with pytest.raises(SetupError, match="Say what to try"):
        Backtest(path).run_sync()
    path.write_text(json.dumps({"messages": [{"role": "assistant", "content": "Hello."}]}))
    with pytest.raises(TurnoutError, match="export the log with its content"):
        Backtest(path, models=clerk()).run_sync()


async def test_the_airline_log_answers_another_trial_of_the_same_tasks(
    shared_data, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from backtest_reach import measure

    runs = json.loads((shared_data / "runs" / "gpt-4o-airline.json").read_bytes())
    itself, other = [await asyncio.to_thread(measure, runs, tmp_path, {trial}) for trial in (0, 1)]
    assert itself["same"] == itself["trials"] == 50
    assert other["answered"] >= 0.78 * other["asked"] and other["wrong"] <= 0.01 * other["answered"]
    assert other["agreed"] >= 0.95 * other["same"] > 0

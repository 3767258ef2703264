import json
import random

import pytest
from exports import Talk, Use, chat, chat_by_call, renewal, save, tau

from turnout import Agent, ToolError, tool
from turnout.economics.costs import Costs, Scored
from turnout.economics.verdict import verdict
from turnout.errors import TurnoutError
from turnout.testing import ScriptedModel, call
from turnout.traces.analysis.analyzer import analyze

FAILS = Use("renew", {"id": 1}, "Error: on hold", True)
WORKS = Use("renew", {"id": 2})
LOOK = Use("get_loan", {"id": 1})


@pytest.fixture
def analysed(tmp_path):
    return lambda *exports, **options: analyze(save(tmp_path / "runs.jsonl", *exports), **options)


def doing(*uses):
    return Talk("t", "Please help.", [[use] for use in uses])


def test_outcomes_and_pass_k_count_trials_by_case(analysed):
    person = doing(Use("transfer_to_human", {}))
    runs = [(doing(), "a", 1), (doing(), "a", 1), (doing(), "b", 1), (person, "b", 0)]
    found = analysed(*(tau(*run) for run in runs), tau(doing(), "c", 0))
    assert (found.runs, found.cases, found.pass_k) == (5, 3, [0.5, 0.5])
    assert (found.outcomes.correct, found.outcomes.escalated, found.outcomes.wrong) == (3, 1, 1)
    assert (found.paths.distinct, found.paths.repeated_cases, found.paths.steady_cases) == (2, 2, 1)


def test_ungraded_runs_have_no_pass_rate(analysed):
    found = analysed(chat(renewal(1)), chat(renewal(2)))
    assert (found.cases, found.pass_k, found.outcomes.pass_rate) == (2, [], None)


def test_suites_that_share_ids_stay_apart_and_a_crashed_trial_stays_in_its_case(analysed):
    def of(user, case):
        return [tau(doing(), case)[0] | {"info": {"task": {"user_id": user}}}]

    crashed = [{"task_id": 1, "reward": 0, "traj": [], "info": {"error": "boom"}}]
    assert analysed(of("ann", 0), of("bo", 0), of("cy", 1), crashed).cases == 3


def test_an_error_is_recovered_only_if_the_tool_works_in_a_later_turn(analysed):
    together = Talk("t", "Both.", [[FAILS, WORKS]])
    found = analysed(tau(doing(FAILS, FAILS, WORKS)), tau(together, reward=0))
    assert (found.tool_errors, found.errors.recovered, found.errors.passed_with) == (3, 2, 1)
    assert found.tools[0].commonest_error == "Error: on hold"


def test_looking_again_after_a_write_is_no_repeat(analysed):
    assert analysed(chat(doing(LOOK, WORKS, LOOK))).loops.repeated_calls == 0
    assert analysed(chat(doing(LOOK, FAILS, LOOK))).loops.repeated_calls == 1


def test_limits_report_what_they_save_and_what_they_cut_short(analysed):
    long = doing(*(Use("get_loan", {"id": n}) for n in range(14)))
    found = analysed(tau(long), tau(doing(*[LOOK] * 6), reward=0))
    stops = {each.limit: each for each in found.loops.limits}
    assert (stops["turns"].cut_short, stops["turns"].model_calls_saved) == (1, 3)
    assert (stops["repeats"].wrong, stops["repeats"].model_calls_saved) == (1, 3)
    assert 0 < stops["turns"].cost_saved < found.cost.max
    assert found.loops.longest_correct == 15


def test_a_run_that_follows_a_longer_one_still_meets_limits_and_sets_records(analysed):
    wrong = [tau(doing(*(Use(f"get_{n}", {}) for n in range(k))), reward=0) for k in (14, 13)]
    loops = analysed(*wrong, tau(doing(LOOK)), tau(doing(*[LOOK] * 6), reward=0)).loops
    assert (loops.longest, loops.longest_correct) == (15, 2)
    assert {each.limit: each.runs for each in loops.limits if each.runs} == {
        "turns": 2,
        "repeats": 1,
    }


@tool.read
def get_loan(id: int) -> str:
    """Look."""
    if id > 3:
        raise ToolError("on hold")
    return "ok"


@tool.write(approve=False)
def renew(id: int) -> str:
    """Change."""
    return "ok"


def test_the_replayed_limits_stop_a_run_just_where_the_runtime_does(analysed):
    chance, agent, causes = random.Random(3), Agent("Help.", tools=[get_loan, renew]), set()
    for _ in range(40):
        ids = chance.choices(range(chance.randint(1, 9)), k=chance.randint(2, 15))
        uses = [Use("renew" if chance.random() < 0.15 else "get_loan", {"id": id}) for id in ids]
        uses = [
            use._replace(result="Error: on hold") if id > 3 and use.tool == "get_loan" else use
            for id, use in zip(ids, uses, strict=True)
        ]
        script = ScriptedModel([*(call(use.tool, **use.arguments) for use in uses), "Done."])
        live, found = agent.run_sync("Help.", model=script), analysed(chat(doing(*uses)))
        saved = sum(stops.model_calls_saved for stops in found.loops.limits)
        assert found.model_calls - saved == live.usage.model_calls
        causes.add(live.cause)
    assert causes == {"", "limit", "loop", "tool_failure"}


def test_writes_are_guessed_from_names_and_can_be_corrected(analysed):
    run = tau(doing(LOOK, WORKS, WORKS, FAILS), reward=0)
    writes = analysed(run).writes
    assert (writes.tools, writes.duplicates, writes.in_wrong_runs) == ({"renew": 2}, 1, 2)
    assert analysed(run, reads=["renew"], writes=["get_loan"]).writes.tools == {"get_loan": 1}
    assert analysed(run, hand_offs=["renew"]).outcomes.escalated == 1
    with pytest.raises(TurnoutError, match=r'"renwe" \(found: renew, get_loan\)'):
        analysed(run, reads=["renwe"])


def test_recorded_tokens_and_fees_are_used_and_others_are_marked_as_estimates(analysed):
    calls = chat_by_call(renewal(1))
    for n, record in enumerate(calls):
        record["response"]["usage"] = {"prompt_tokens": 500 + 40 * n, "cost": 0.01}
    found = analysed(calls)
    assert (found.tokens.by_call, found.tokens.growth) == ([500, 540, 580], 40)
    assert (found.cost.total, found.cost.basis) == (pytest.approx(0.03), {"recorded": 1})
    assert 470 < found.tokens.overhead < 500 and not found.tokens.estimated_runs
    guessed = analysed(chat(renewal(1)))
    assert (guessed.tokens.estimated_runs, guessed.cost.basis) == (1, {"assumed": 1})


def test_a_known_model_is_priced_at_its_list_price(analysed):
    calls = chat_by_call(renewal(1))
    for record in calls:
        record["response"]["model"] = "gpt-4o-mini"
    cost = analysed(calls).cost
    assert (cost.total, cost.basis) == (pytest.approx((300 * 0.15 + 30 * 0.6) / 1e6), {"listed": 1})


def test_one_traceable_path_is_advised_as_a_workflow(analysed):
    advice = analysed(*(chat(renewal(n)) for n in range(12))).advice
    member, loan = advice.stages
    assert advice.headline.startswith("Make it a workflow")
    assert (member.action, loan.action) == ("call from code", "read ahead")
    assert loan.sources == {"id": ("find_member", 1.0), "detail": ("a constant", 1.0)}


def test_arguments_that_the_model_makes_up_stay_with_the_model(analysed):
    talks = [doing(Use("search", {"for": f"idea {n}"}), Use("renew", {"id": n})) for n in range(12)]
    talks = [talk._replace(request="Surprise me" + "!" * n) for n, talk in enumerate(talks)]
    advice = analysed(*map(chat, talks)).advice
    assert {stage.tool: stage.action for stage in advice.stages} == {
        "search": "keep",
        "renew": "gate",
    }
    assert advice.headline.startswith("Keep the agent")


def test_a_read_that_seldom_follows_is_not_advised(analysed):
    talks = [renewal(n) for n in range(20)]
    talks[6:] = [talk._replace(turns=talk.turns[:1]) for talk in talks[6:]]
    loan = analysed(*map(chat, talks)).advice.stages[1]
    assert loan.action == "keep" and "follows in 30% of runs" in loan.evidence


def test_a_few_runs_get_no_advice(analysed):
    advice = analysed(chat(renewal(1)), chat(renewal(2))).advice
    assert {stage.action for stage in advice.stages} == {"too few runs"}


def test_two_sets_on_the_same_cases_get_the_verdict_of_compare(tmp_path):
    sets = {}
    for name, every in (("old", 2), ("new", 50)):
        grades = [(str(n), n % every != 1) for n in range(80)]
        path = save(tmp_path / f"{name}.jsonl", *(tau(doing(), *grade) for grade in grades))
        sets[str(path)] = [Scored(case, "correct" if ok else "wrong", None) for case, ok in grades]
    found = analyze(*sets, costs=Costs(escalated=8))
    assert found.verdict == verdict(sets, Costs(escalated=8))
    assert found.verdict.winner.endswith("new.jsonl")
    assert found.gap.saving.value == pytest.approx(25 * (0.975 - 0.5))
    assert [each.pass_k for each in found.sets] == [[0.5], [0.975]]


def test_sets_with_no_case_in_common_get_no_verdict(tmp_path):
    files = [save(tmp_path / f"{n}.jsonl", tau(doing(), n)) for n in range(2)]
    assert analyze(*files).verdict is None


PUBLISHED = {
    "gpt-4o-airline": (200, 50, 1164, 73, [0.420, 0.273, 0.220, 0.200]),
    "gpt-4o-retail-agentrx": (100, 100, 793, 34, [0.730]),
    "claude-opus-4-6-airline": (50, 50, 435, 0, [0.760]),
    "gpt-4.1-retail": (40, 40, 299, 12, [0.850]),
    "gpt-4.1-telecom": (40, 40, 207, 0, [0.450]),
}
ALSO = {
    "gpt-4o-airline": {
        "model_calls": 2454,
        "outcomes.correct": 84,
        "outcomes.escalated": 13,
        "outcomes.wrong": 103,
        "paths.distinct": 128,
        "paths.steady_cases": 2,
    },
    "gpt-4o-retail-agentrx": {"model_calls": 1418},
    "claude-opus-4-6-airline": {"cost.mean": 0.4136},
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_public_runs_give_their_published_figures(name, shared_data):
    found = json.loads(json.dumps(analyze(shared_data / "runs" / f"{name}.json").to_json()))
    counts = (found[key] for key in ("runs", "cases", "tool_calls", "tool_errors"))
    assert (*counts, [round(chance, 3) for chance in found["pass_k"]]) == PUBLISHED[name]
    for place, figure in ALSO.get(name, {}).items():
        part, _, key = place.rpartition(".")
        assert round((found[part] if part else found)[key], 4) == figure


def test_one_customers_id_is_not_called_a_constant(analysed):
    member, _ = analysed(*(chat(renewal(1), case=n) for n in range(8))).advice.stages
    assert member.sources == {"card": ("the user's words", 1.0)}


def test_ids_that_the_model_made_up_in_vain_do_not_hide_where_good_ones_come_from(tmp_path):
    guess = [[Use("find_member", {"card": "X-0"}, "Error: no such card", True)]]
    lost = [tau(Talk(f"g{n}", "When is it due?", guess), reward=0) for n in range(6)]
    found = analyze(save(tmp_path / "runs.jsonl", *lost, *(tau(renewal(n)) for n in range(10))))
    assert found.advice.headline.startswith("Make it a workflow")


def test_the_usage_of_a_whole_conversation_is_shared_among_its_calls(analysed):
    usage = {"prompt_tokens": 9001, "completion_tokens": 70}
    found = analysed(chat(renewal(1), usage=usage, model="gpt-4o"))
    tokens = found.tokens
    assert (tokens.input, tokens.output, tokens.estimated_runs) == (9001, 70, 0)
    assert 2900 < tokens.by_call[0] < tokens.by_call[1] < tokens.by_call[2] < 3100
    assert (found.cost.basis, found.models) == ({"listed": 1}, {"gpt-4o": 1})


def test_records_that_continue_each_other_give_their_usage_to_their_own_replies(analysed):
    said = chat(renewal(1))[0]["messages"]
    records = [{"messages": said[:n], "usage": {"input_tokens": 100 * n}} for n in (3, 5, 7)]
    assert analysed(records).tokens.by_call == [300, 500, 700]

"""Which trials run, which run again, and when a study gives up on its provider."""

import json
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from turnout import Agent, Case, Judge, Limits, Price, SetupError, Study, Usage, ask, hand_off
from turnout.cli import main
from turnout.journal.store import open_journal
from turnout.models.messages import ProviderDown, RequestRejected
from turnout.study.judge import Known
from turnout.study.trials.forecast import Watch, forecast, pilot_cases
from turnout.study.trials.trial import Trial
from turnout.testing import ScriptedModel, reply


def cases(count):
    return [Case(input=f"case {n}", expected="yes") for n in range(count)]


async def asks(input):
    return await ask("Answer.", input)


async def right(input):
    return "yes"


async def wrong(input):
    return "no"


def study_on(script, count, **options):
    return Study({"a": asks}, cases(count), models=[ScriptedModel(script)], repeats=1, **options)


class StopAtForecast(Watch):
    def forecast(self, forecast):
        return False


def calls(study):
    return len(study.models[0].requests)


async def looks(report):
    return len((await open_journal().studies.state(report.id))["looks"])


async def test_only_a_random_few_cases_get_the_later_repeats():
    report = await Study({"a": right, "b": wrong}, cases(30), repeats=3, repeat_cases=5).run()
    runs = Counter((trial.row, trial.case) for trial in report.trials)
    repeated = [{case for (r, case), n in runs.items() if r == row and n == 3} for row in "ab"]
    assert Counter(runs.values()) == {1: 50, 3: 10}
    assert repeated[0] == repeated[1] != set("12345")
    assert report.finished and "stopped early" not in str(report)


async def test_stopping_early_drops_a_beaten_design_and_tries_new_cases_first():
    async def nearly(input):
        return "yes" if int(input[5:]) % 4 else hand_off("unsure")

    designs = {"right": right, "nearly": nearly, "wrong": wrong}
    report = await Study(designs, cases(400), stop_early=True).run()
    trials = {name: row.trials for name, row in report.designs.items()}
    assert report.verdict.ship == "right" and trials["wrong"] < trials["right"] < 400
    assert max(trial.repeat for trial in report.trials) == 0


async def test_equal_designs_stop_once_they_are_within_the_margin():
    report = await Study({"a": right, "b": right}, cases(400), stop_early=True, margin=2).run()
    assert report.verdict.within_margin and report.designs["a"].trials < 150


async def test_a_top_up_pays_only_for_new_and_changed_cases_and_counts_its_looks():
    study = study_on(lambda _: "yes", 10)
    first = await study.run()
    more = [replace(study.cases[0], input="edited"), *cases(15)[1:]]
    second = await replace(study, cases=more).run(reuse=True)
    assert (calls(study), second.designs["a"].trials) == (10 + 5 + 1, 15)
    assert len(await open_journal().studies.trials(first.id)) == 10
    assert await looks(second) == 2
    again = await replace(study, cases=more).run(reuse=True)
    assert (calls(study), await looks(again), again.verdict) == (16, 2, second.verdict)
    assert await looks(await replace(study, cases=more, repeats=2).run(reuse=True)) == 3
    assert await looks(await replace(study, cases=more).run()) == 1


async def test_a_top_up_keeps_the_cases_that_were_already_repeated():
    study = replace(study_on(lambda _: "yes", 6, repeat_cases=3), repeats=2)
    await study.run()
    report = await replace(study, cases=cases(30)).run(reuse=True)
    assert calls(study) == report.designs["a"].trials == 30 + 3


async def test_a_second_look_needs_more_evidence_than_the_same_trials_seen_once():
    async def gives_up(input):
        hand_off("unsure")

    def study(count):
        return Study({"a": right, "b": gives_up}, cases(count), repeats=1)

    for count in range(10, 60, 2):
        if (await study(count).run()).verdict.winner:
            break
    assert (await study(count - 2).run()).verdict.winner is None
    assert (await study(count).run(reuse=True)).verdict.winner is None
    assert (await study(count).run()).verdict.winner == "a"


async def test_a_top_up_through_a_recording_counts_its_looks_too(tmp_path):
    study = study_on(lambda _: "yes", 10)
    await study.run(record=tmp_path / "r.jsonl")
    report = await replace(study, cases=cases(12)).run(record=tmp_path / "r.jsonl")
    assert (calls(study), await looks(report)) == (12, 2)


async def test_a_stop_at_the_forecast_is_no_look():
    study = study_on(lambda _: "yes", 12)
    await study.run(watch=StopAtForecast())
    assert await looks(await study.run()) == 1


async def test_a_provider_that_rejects_everything_stops_the_study_with_its_message():
    answer = RequestRejected("Unsupported parameter: top_k")
    study = study_on(lambda _: answer, 100)
    with pytest.raises(SetupError, match="Unsupported parameter: top_k"):
        await study.run()
    assert calls(study) == 8


async def test_a_judge_whose_requests_are_rejected_stops_the_study_too(tmp_path):
    model = ScriptedModel(lambda _: RequestRejected("No such schema"))
    with pytest.raises(SetupError, match="No such schema"):
        await Study({"a": right}, cases(50), Judge("x", model=model, folder=tmp_path)).run()


async def test_a_provider_that_rejects_some_requests_stops_nothing():
    def script(request):
        return RequestRejected("flagged") if int(request.messages[0].text[5:]) < 10 else "yes"

    row = (await study_on(script, 30).run()).designs["a"]
    assert (row.correct, row.crashed) == (20, 10)


REJECTED = """
from turnout import Agent, Case, Study
from turnout.models.messages import RequestRejected
from turnout.testing import ScriptedModel

model = ScriptedModel(lambda _: RequestRejected("Unknown field"))
study = Study({"a": Agent("Hi.")}, [Case(input="x", expected="x")], models=[model])
"""


def test_the_command_fails_when_every_request_is_rejected(tmp_path, capsys):
    (tmp_path / "rejected.py").write_text(REJECTED)
    assert main(["compare", str(tmp_path / "rejected.py"), "--json"]) == 2
    assert "Unknown field" in json.loads(capsys.readouterr().out)["error"]


async def test_trials_lost_to_an_outage_are_run_again():
    study = study_on(lambda _: ProviderDown("503") if 9 < calls(study) < 16 else "yes", 20)
    report = await study.run()
    assert (report.designs["a"].correct, calls(study), report.finished) == (20, 26, True)


async def test_a_provider_that_stays_down_stops_the_study_and_it_continues_later():
    def script(request):
        return ProviderDown("503 overloaded") if 12 < calls(study) <= 12 + 24 else "yes"

    study = study_on(script, 80, concurrency=1)
    with pytest.raises(SetupError, match=r"24 trials of a in a row.*503 overloaded"):
        await study.run()
    assert ((await study.run()).designs["a"].correct, calls(study)) == (80, 80 + 24)


async def test_a_trial_says_why_it_is_unscored_and_only_an_outage_is_run_again():
    def script(request):
        return {"case 0": ProviderDown("503"), "case 1": "nonsense"}.get(
            request.messages[0].text, "1"
        )

    study = study_on(script, 30, grade=lambda case, result: int(result.output) == 1)
    lost = {t.case: t.unscored_by for t in (await study.run()).trials if t.outcome == "unscored"}
    assert lost == {"1": "outage", "2": "grader"}
    await study.run(reuse=True)
    asked = Counter(request.messages[0].text for request in study.models[0].requests)
    assert asked["case 0"] > 3 and asked["case 1"] == 1


async def test_a_trial_keeps_its_judges_errors_and_its_fee_limit(tmp_path):
    model = ScriptedModel(lambda r: {"reason": "", "passes": "yes" in r.messages[0].text})
    judge = Judge("It agrees.", model=model, folder=tmp_path)
    study = Study({"a": right}, cases(1), judge, repeats=1, limits=Limits(dollars=0.5))
    [trial] = (await study.run()).trials
    assert (trial.judge, trial.most_fees) == ([0, 0, 0, 0], 0.5)
    await judge.check([Known("q", "yes", True)] * 5 + [Known("q", a, False) for a in "nnnnn"])
    asked, reused = len(model.requests), await study.run(reuse=True)
    assert (reused.trials[0].judge, len(model.requests)) == ([5, 5, 5, 5], asked)
    assert "accepted 5 of 5" in " ".join(reused.notes) and "UNCHECKED" not in " ".join(reused.notes)
    assert (await study.run()).trials[0].judge == [5, 5, 5, 5]


async def test_the_forecast_is_not_misled_by_a_file_that_is_sorted_by_cost():
    class Keep(Watch):
        def forecast(self, forecast):
            self.seen = forecast
            return True

    def script(request):
        return reply("yes", usage=Usage(1, 1000 if int(request.messages[0].text[5:]) > 45 else 100))

    model = ScriptedModel(script, price=Price(1000, 0))
    report = await Study({"a": asks}, cases(60), models=[model], repeats=1).run(watch=(w := Keep()))
    assert w.seen.low < sum(trial.spent for trial in report.trials) < w.seen.high


@pytest.mark.parametrize(("spread", "rare", "times"), [(0.2, 0, 1), (1.2, 0, 1), (0.3, 0.1, 10)])
def test_the_forecast_range_holds_the_bill_nine_times_in_ten(spread, rare, times):
    luck, held, ids = random.Random(0), 0, [*map(str, range(200))]
    for _ in range(400):
        fees = [luck.lognormvariate(0, spread) * times ** (luck.random() < rare) for _ in ids]
        pilot = [
            Trial("a", c, 0, "correct", usage=Usage(cost=fees[int(c)])) for c in pilot_cases(ids)
        ]
        found = forecast(pilot, ["a"], len(ids))
        held += found.low <= sum(fees) <= found.high
    assert held >= 360


@pytest.mark.parametrize(("policy", "correct", "runs"), [("no", 0, 10), ("yes", 10, 8 + 10)])
async def test_an_edited_data_file_retires_old_trials_and_a_growing_log_does_not(
    tmp_path, monkeypatch, policy, correct, runs
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "policy.txt").write_text("no")
    (tmp_path / "log.txt").write_text("")

    def design(text):
        with open("log.txt", "a") as log:
            log.write("x")
        return (tmp_path / "data" / "policy.txt").read_text()

    study = Study({"a": design}, [Case(input=n, expected="yes") for n in range(10)], repeats=1)
    await study.run(watch=StopAtForecast())
    (tmp_path / "data" / "policy.txt").write_text(policy)
    report = await study.run()
    assert report.designs["a"].correct == correct
    assert ("since policy.txt changed" in " ".join(report.notes)) is (policy == "yes")
    assert len((tmp_path / "log.txt").read_text()) == runs


async def test_the_cap_holds_for_text_that_takes_a_token_a_character():
    model = ScriptedModel(lambda _: reply("yes", usage=Usage(1, 1000)), price=Price(1000, 0))
    cases = [Case(input="返" * 1000, expected="yes")] * 8
    await Study({"a": Agent("Answer.")}, cases, models=[model], max_dollars=4.5).run()
    assert 1 <= len(model.requests) <= 4  # at a dollar each


async def test_a_simulated_chance_never_claims_certainty():
    report = await Study({"right": right, "wrong": wrong}, cases(120), repeats=1).run()
    lines = [line.split() for line in str(report).splitlines()]
    chances = {words[0]: words[-1] for words in lines if words and words[-1].endswith("%")}
    assert (chances["right"], chances["wrong"]) == (">99%", "<1%")


async def test_reuse_keeps_the_trials_of_each_design_and_model_that_is_unchanged():
    one, other = (ScriptedModel(lambda _: "yes", name=name) for name in ("one", "other"))
    designs = {name: Agent(f"Answer as {name}.") for name in "abc"}
    study = Study(designs, cases(3), models=[one, other], repeats=1)
    await study.run()
    fewer = await study.only(["b"]).changed(models=[other]).run(reuse=True)
    assert ([*fewer.designs], fewer.designs["b"].correct, await looks(fewer)) == (["b"], 3, 2)
    await study.run(reuse=True)
    assert len(one.requests) == len(other.requests) == 9
    changed = designs | {"c": Agent("Be brief."), "d": Agent("Be kind.")}
    report = await study.changed(designs=changed).run(reuse=True)
    assert {request.system[:3] for request in one.requests[9:]} == {"Be "}
    assert (len(one.requests), len(report.trials)) == (9 + 6, 24)


async def test_reuse_follows_the_data_files_of_designs_that_come_and_go(tmp_path, monkeypatch):
    async def reads(input):
        return Path("answer.txt").read_text()

    monkeypatch.chdir(tmp_path)
    Path("answer.txt").write_text("yes")
    study = Study({"right": right, "reads": reads}, cases(2), repeats=1)
    await study.only(["right"]).run()
    await study.run(reuse=True)
    assert "2 trials came from" in str(await study.only(["right"]).run(reuse=True))
    Path("answer.txt").write_text("no")
    with pytest.raises(SetupError, match="nothing to reuse"):
        await study.run(reuse=True)

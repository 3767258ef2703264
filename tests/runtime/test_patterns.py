import functools

import pytest
from pydantic import BaseModel

from turnout import Agent, Example, Limits, SetupError, ask, flow, route, step, tool, vote
from turnout.testing import ScriptedModel


@pytest.fixture
def desk():
    ran = []

    async def billing(email):
        """Charges and invoices.

        Not for the model."""
        ran.append("billing")
        return "refunded"

    @flow
    async def account(email: str) -> str:
        """Addresses and VAT numbers."""
        ran.append("account")
        return "changed"

    async def run(*found, **options):
        @flow
        async def inbox(email: str) -> str:
            return await route(email, [billing, account], **options)

        run.model = ScriptedModel(lambda request: {"matters": list(found)})
        return await inbox.run("Hello", model=run.model)

    run.ran = ran
    return run


async def test_one_matter_goes_to_its_branch(desk):
    assert (await desk("account")).output == "changed" and desk.ran == ["account"]


async def test_the_router_asks_for_every_matter_and_always_offers_a_way_out(desk):
    await desk("billing", examples=[Example("Hi", ["other"])])
    [request] = desk.model.requests
    assert "every separate matter" in request.system and "Not for the model" not in request.system
    assert "- billing: Charges and invoices.\n- account: Addresses and VAT" in request.system
    kinds = request.output.schema["properties"]["matters"]["items"]["enum"]
    assert kinds == ["billing", "account", "other"]
    assert request.messages[1].text == '{"matters":["other"]}'


@pytest.mark.parametrize(
    "found", [[], ["other"], ["billing", "other"], ["billing", "account"], ["billing", "billing"]]
)
async def test_anything_but_one_known_matter_is_off_path_and_runs_no_branch(desk, found):
    result = await desk(*found)
    assert (result.status, result.off_path, desk.ran) == ("handed_off", True, [])
    assert result.findings == {"matters": found}


async def test_a_kind_that_the_model_makes_up_runs_no_branch(desk):
    assert (await desk("bill")).status == "handed_off" and desk.ran == []


async def test_with_combine_each_matter_is_answered(desk):
    assert (await desk("account", "billing", combine=" and ".join)).output == "changed and refunded"


@pytest.mark.parametrize("found", [["billing", "other"], ["billing", "account", "billing"]])
async def test_a_split_that_would_drop_a_matter_is_off_path(desk, found):
    assert (await desk(*found, combine=" ".join)).off_path and desk.ran == []


async def test_an_agent_is_a_branch_under_the_name_that_it_is_given():
    @flow
    async def inbox(email: str) -> str:
        return await route(email, {"sales": Agent("Answer questions on prices.")})

    model = ScriptedModel([{"matters": ["sales"]}, "It is $5."])
    assert (await inbox.run("How much?", model=model)).output == "It is $5."
    assert "- sales: Answer questions on prices." in model.requests[0].system


async def unsaid(email): ...


@pytest.mark.parametrize(
    ("branches", "fix"),
    [
        ([], "at least one"),
        ([unsaid], "docstring"),
        ([flow(unsaid)], "docstring"),
        ({"a": functools.partial(unsaid)}, "docstring"),
        ({"other": Agent("Help.")}, "always there"),
        ([Agent("One."), Agent("Two.")], "name of its own"),
        (["billing"], "name of its own"),
        ({"billing": "Charges."}, "not a flow"),
    ],
)
async def test_branches_that_a_model_could_not_choose_among_are_refused(branches, fix):
    with pytest.raises(SetupError, match=fix):
        await route("Hello", branches)


async def poll(answers, limits=None, output=str, **options):
    @flow
    async def jury(text: str):
        return await vote([ask("Is it spam?", text, output=output) for _ in answers], **options)

    return await jury.run("Buy now", model=ScriptedModel(answers), limits=limits)


async def test_the_answer_of_most_wins_a_vote():
    result = await poll(["no", "yes", "yes"])
    assert (result.output, result.usage.model_calls) == ("yes", 3)


@pytest.mark.parametrize(
    ("answers", "at_least", "reason"),
    [
        ("aabb", None, "tied"),
        ("aabb", 1, "tied"),
        ("abc", None, "tied"),
        ("aabc", None, "needed 3"),
        ("aab", 3, "needed 3"),
    ],
)
async def test_a_tied_or_short_vote_is_not_an_answer(answers, at_least, reason):
    result = await poll(list(answers), at_least=at_least)
    assert (result.status, result.output) == ("handed_off", None) and reason in result.reason
    assert sorted(result.findings["votes"]) == sorted(answers)


async def test_a_lower_bar_lets_the_largest_group_win():
    assert (await poll(list("aabc"), at_least=2)).output == "a"


class Verdict(BaseModel):
    spam: bool
    why: str


async def test_a_key_compares_verdicts_without_their_reasons():
    answers = [Verdict(spam=spam, why=str(n)) for n, spam in enumerate([False, True, True])]
    assert (await poll(answers, output=Verdict, key=lambda v: v.spam)).output == answers[1]


async def test_a_vote_is_held_to_the_runs_limit():
    result = await poll(list("aaaaa"), Limits(turns=3))
    assert (result.cause, result.output) == ("limit", None) and result.usage.model_calls <= 3


@pytest.mark.parametrize(("answers", "at_least"), [([], None), (["a"], 2), (["a"], 0)])
async def test_a_vote_that_cannot_be_won_is_refused(answers, at_least):
    with pytest.raises(SetupError, match="cannot be won"):
        await poll(answers, at_least=at_least)


async def test_steps_and_tools_can_vote_too():
    @step
    def square(n: int) -> int:
        return n * n

    @tool.read
    def four() -> int:
        return 4

    @flow
    async def agree(n: int) -> int:
        return await vote([square(n), four(), square(3)])

    assert (await agree.run(2)).output == 4


async def test_a_branch_may_be_a_plain_function():
    def hours(email):
        """Opening hours."""
        return "Nine to five."

    @flow
    async def inbox(email: str) -> str:
        return await route(email, [hours])

    result = await inbox.run("When?", model=ScriptedModel([{"matters": ["hours"]}]))
    assert result.output == "Nine to five."

import pytest
from library import librarian, model

from turnout import Agent, SetupError, tool
from turnout.runtime.read_ahead import MOST_READS, Rule
from turnout.runtime.sources import EACH, EMAIL, KEYS, Argument, Constant, Field, Match, Seen
from turnout.testing import ScriptedModel, call

MEMBER = Rule("get_member", {"card": Match(r"C\d{5}")})
LOANS = Rule("get_loan", {"loan_id": Field("loans", EACH)}, after="get_member")
LOAN = Rule("get_loan", {"loan_id": Match(r"L-\d{4}")})


def by_code(result):
    steps = [step for step in result.steps if step.kind == "tool" and step.by == "code"]
    return [value for step in steps for value in (step.input or {}).values()]


async def test_rules_that_feed_each_other_leave_the_agent_one_turn():
    plain = await librarian().run("What is out on C12000?", model=model())
    ahead = await librarian(read_ahead=[MEMBER, LOANS]).run("What is out on C12000?", model=model())
    assert (plain.usage.model_calls, ahead.usage.model_calls) == (4, 1)
    assert sorted(by_code(ahead)) == ["C12000", "L-1000", "L-1001"]
    assert ahead.output == plain.output


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (Rule("renew", {"loan_id": Match("L-1")}), "not declared a read"),
        (Rule("get_shelf", {}), "which the agent lacks"),
        (Rule("get_loan", {}, after="get_shelf"), "which the agent lacks"),
        (Rule("get_loan", {"loan_id": "L-1000"}), "needs a source"),
        (Rule("get_loan", {}, at_most=0), "1 or more"),
        ("get_loan", "takes Rule objects"),
    ],
)
def test_a_bad_rule_is_refused_before_any_run(rule, message):
    with pytest.raises(SetupError, match=message):
        librarian(read_ahead=[rule])


async def test_a_read_that_fails_is_not_shown_to_the_model():
    scripted = ScriptedModel(["Hello."])
    result = await librarian(read_ahead=[LOAN]).run("About L-9001", model=scripted)
    assert (result.status, by_code(result)) == ("done", ["L-9001"])
    assert [message.text for message in scripted.requests[0].messages] == ["About L-9001"]


async def test_a_conversation_repeats_no_read_until_a_write_makes_it_stale():
    @tool.read
    def balance(card: str) -> int:
        return 3

    @tool.write(approve=False)
    def pay(card: str) -> str:
        return "paid"

    rule = Rule("balance", {"card": Match(r"C\d{5}")})
    agent = Agent("Help.", tools=[balance, pay], read_ahead=[rule])
    scripted = ScriptedModel(["3.", "Still 3.", call("pay", card="C12000"), "Paid.", "0."])
    result = await agent.run("What does C12000 owe?", model=scripted)
    counts = []
    for message in ("Is C12000 right?", "Pay it.", "And C12000 now?"):
        result = await agent.send(result.id, message, model=scripted)
        counts.append(len(by_code(result)))
    assert counts == [1, 1, 2]


@tool.read
def shelf(name: str) -> list:
    return [
        {"id": "B1", "title": "Tide Tables", "kind": "book"},
        {"id": "B2", "title": "Night Trains", "kind": "film"},
        {"id": "B3", "title": "Small Gardens", "kind": "book"},
    ]


@tool.read
def copies(id: str, shelf: str = "", limit: int = 0) -> int:
    return 1


@pytest.mark.parametrize(
    ("options", "first", "second"),
    [
        ({}, ["B1", "B2", "B3"], []),
        ({"at_most": 2}, ["B1", "B2"], []),
        ({"where": (Field(EACH, "kind"), "book")}, ["B1", "B3"], []),
        ({"mentioned": Field(EACH, "title")}, ["B1"], ["B3"]),
        ({"mentioned": Field(EACH, "title"), "unless_read": True}, ["B1"], []),
        ({"once_said": ("borrow",)}, [], ["B1", "B2", "B3"]),
    ],
)
async def test_conditions_narrow_a_rule_and_hold_across_messages(options, first, second):
    rule = Rule("copies", {"id": Field(EACH, "id")}, after="shelf", **options)
    agent = Agent("Help.", tools=[shelf, copies], read_ahead=[rule])
    scripted = ScriptedModel([call("shelf", name="new"), "Yes.", "Yes."])
    result = await agent.run("Anything on tides?", model=scripted)
    assert sorted(filter(None, by_code(result))) == first
    result = await agent.send(result.id, "May I borrow the garden one?", model=scripted)
    assert sorted(filter(None, by_code(result))) == first + second


async def test_one_read_can_take_a_field_an_earlier_argument_and_a_constant():
    sources = {"id": Field(EACH, "id"), "shelf": Argument("name"), "limit": Constant(5)}
    rule = Rule("copies", sources, after="shelf", at_most=1)
    agent = Agent("Help.", tools=[shelf, copies], read_ahead=[rule])
    result = await agent.run("New?", model=ScriptedModel([call("shelf", name="new"), "Yes."]))
    assert by_code(result) == ["B1", "new", 5]


async def test_rules_that_would_go_on_for_ever_stop():
    @tool.read
    def page(number: int) -> dict:
        return {"next": number + 1}

    rule = Rule("page", {"number": Field("next")}, after="page")
    agent = Agent("Help.", tools=[page], read_ahead=[rule])
    result = await agent.run("Read.", model=ScriptedModel([call("page", number=1), "Enough."]))
    assert len(by_code(result)) == MOST_READS


@pytest.mark.parametrize(
    ("source", "value", "found"),
    [
        (Match(r"L-\d{4}"), "L-1000, (L-1001) and L-1000.", ["L-1000", "L-1001"]),
        (Match(r"L-\d{4}"), "XL-1000 L-10001 L-1000-B L-1000.5", []),
        (Match(r"L-\d{4}"), {"body": "See\nL-1000"}, ["L-1000"]),
        (Match(r"\d{3}", as_int=True), "room 101", [101]),
        (EMAIL, "Write to a.b+c@example.co.uk.", ["a.b+c@example.co.uk"]),
        (Field("by_id", KEYS), {"by_id": {"B1": 1, "B2": 2}}, ["B1", "B2"]),
        (Field("a", EACH, "id"), {"a": [{"id": None}, "text", {"id": 0}]}, [0]),
        (Field("a", "b"), "no JSON", []),
    ],
)
def test_a_source_finds_whole_values_only(source, value, found):
    assert list(source.find(Seen(value)).values()) == found

"""A resumed run gets back the very values that its first pass had, or they are refused."""

import dataclasses
import enum
import ipaddress
import json
import random
import re
import sqlite3
import subprocess
import sys
import threading
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath
from types import MappingProxyType, SimpleNamespace
from typing import Any, Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import attrs
import numpy as np
import pandas as pd
import pytest
import pytz
from dateutil import tz
from pydantic import (
    AnyUrl,
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    RootModel,
    TypeAdapter,
    field_serializer,
    field_validator,
)

from turnout import Agent, Result, SetupError, approve, flow, secrets, step, tool
from turnout.models.messages import Attachment
from turnout.runtime.engine.run import Exchange
from turnout.runtime.engine.stored.codec import Codec
from turnout.study.differences import difference
from turnout.testing import ScriptedModel, call

T = TypeVar("T")


class Payee(BaseModel):
    name: str


class BankPayee(Payee):
    iban: str


class Order(BaseModel):
    model_config = ConfigDict(extra="allow")
    payee: Payee
    cents: int = Field(alias="euros")
    anything: Any = None
    account: str = Field("default", exclude=True)
    _note: Any = PrivateAttr(None)

    @field_validator("cents")
    @classmethod
    def in_cents(cls, euros):
        return euros * 100

    @field_serializer("cents")
    def rounded(self, cents):
        return f"about {cents // 1000}0"


class Page(BaseModel, Generic[T]):
    items: list[T]


PAYEES = Page[Payee]


class Frozen(BaseModel, frozen=True):
    n: int


class Tags(RootModel[set[Frozen]]):
    pass


class Colour(enum.Enum):
    RED = (255, 0, 0)


class Size(enum.StrEnum):
    BIG = "big"


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: Any
    y: Any


class Sku(str):
    pass


@dataclasses.dataclass(frozen=True, slots=True)
class Doubled:
    n: int
    inside: Any = None

    def __post_init__(self):
        object.__setattr__(self, "n", self.n * 2)


@attrs.define
class Crate:
    inside: Any


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __eq__(self, other):
        return self.cents == other.cents


def order(anything=None):
    made = Order(payee=BankPayee(name="Ana", iban="DE89"), euros=12, account="7", more=anything)
    made.anything = made._note = anything
    return made


def row():
    db = sqlite3.connect(":memory:")
    db.row_factory = sqlite3.Row
    return db.execute('SELECT 1 AS id, 2 AS id, x\'ff\' AS "a ""b"').fetchone()


KEYS = [
    *("", "a", "1", "é\ud800", "[key:0123456789abcdef]", secrets.reference("unknown"), Sku("s")),
    *(1, 2**70, -0.0, 1.5, True, None, b"\xff\x00", Decimal("1.50"), Fraction(1, 3), 2j),
    *(Colour.RED, Size.BIG, Access.READ | Access.WRITE, Access(0), (1, "a"), frozenset({1, "1"})),
    *(date(2027, 1, 4), time(1, 2, 3, 4, UTC), timedelta(-1, 5, 7), uuid.UUID(int=7), range(1, 9)),
    *(
        datetime(2027, 1, 4),
        datetime(2026, 10, 25, 1, 30, fold=1, tzinfo=ZoneInfo("Europe/London")),
    ),
    datetime(2027, 1, 4, 0, 0, 0, 1, timezone(timedelta(hours=5, minutes=30), "IST")),
    TypeAdapter(datetime).validate_python("2027-01-04T10:00+02:00"),
    *(datetime(2027, 1, 4, tzinfo=zone) for zone in (tz.UTC, tz.gettz("Asia/Tokyo"), pytz.UTC)),
    pytz.timezone("Europe/Paris").localize(datetime(2027, 7, 1)),
    *(Path("a/b"), PurePosixPath("/c"), ipaddress.ip_network("10.0.0.0/8"), Frozen(n=1), Payee),
]
LEAVES = [
    *KEYS,
    *(float("nan"), float("-inf"), Decimal("NaN"), bytearray(b"\x80"), re.compile("a", re.I)),
    *(AnyUrl("https://example.com/a"), Counter("aab"), Tags({Frozen(n=1), Frozen(n=2)})),
    *(PAYEES(items=[BankPayee(name="Bo", iban="1")]), Money(5), row(), {1: 2}.keys(), {}, []),
    *(np.int64(7), np.float32(0.1), np.bool_(True), np.str_("a"), np.datetime64("2027-01-04")),
    *(np.array([[1.5, np.nan]]), np.zeros((0, 3), "int8"), pd.Timestamp("2027-01-04", tz="UTC")),
    pd.DataFrame({"n": [1, 2], "x": [0.5, None], "s": ["a", None], "d": pd.to_datetime([0, None])}),
    pd.DataFrame({"k": ["a", "a", "b"], "n": [1, 2, 3]}).groupby("k").n.sum(),
    *(Attachment(b"\xfb\xff", "image/png"), Exchange("hi", Decimal(1)), Result("r", "done")),
]
NESTS = [
    list,
    tuple,
    lambda items: deque(items, 9),
    lambda items: {str(n): item for n, item in enumerate(items)},
    lambda items: OrderedDict(enumerate(items)),
    lambda items: defaultdict(list, a=items),
    lambda items: MappingProxyType({"a": items}),
    lambda items: Point(items[:1], items[1:]),
    lambda items: SimpleNamespace(items=items),
    lambda items: Doubled(1, items),
    Crate,
    order,
]


def generated(chance, depth=3):
    if not depth or chance.random() < 0.25:
        return chance.choice(LEAVES)
    items = [generated(chance, depth - 1) for _ in range(chance.randrange(4))]
    keys = chance.sample(KEYS, len(items))
    return chance.choice(
        [*NESTS, lambda _: dict(zip(keys, items, strict=True)), lambda _: {*keys}]
    )(items)


def read_back(value, annotation=Any, then=None):
    stored = json.loads(secrets.to_json(Codec(annotation, "It").dump(value)))
    return Codec(then or annotation, "It").load(stored)


@pytest.mark.parametrize("value", LEAVES, ids=lambda value: type(value).__name__)
def test_each_kind_of_value_comes_back(value):
    assert difference(value, read_back(value)) is None


def test_generated_values_come_back_whatever_the_annotation():
    for seed in range(600):
        value = generated(chance := random.Random(seed))
        annotation = chance.choice([Any, dict, list[str], Order, type(value)])
        assert difference(value, read_back(value, annotation)) is None, seed


@pytest.mark.parametrize(
    ("first", "again"),
    [
        (1, 1.0),
        (Decimal("1.0"), Decimal(1)),
        (Counter("a"), {"a": 1}),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (datetime(2027, 1, 4, tzinfo=UTC), datetime(2027, 1, 4, tzinfo=ZoneInfo("Europe/London"))),
        (order(1), Order.model_construct(**dict(order(1)))),
        (defaultdict(list), defaultdict(set)),
    ],
)
def test_the_comparison_tells_apart_values_that_are_equal_or_alike(first, again):
    assert difference([first], [again])


@tool.write
def confirm() -> None:
    """Parks the run, so that approving it resumes the run."""


async def test_inputs_steps_reads_and_writes_are_the_same_after_an_approval(store):
    seen = []
    load = step(lambda: order(Decimal(12)), name="load")
    look = tool.read(lambda: order(Counter("ab")), name="look")
    make = tool.write(lambda: order({1: Size.BIG}), approve=False, name="make")

    @flow
    async def design(given: Order):
        seen.append([given, await load(), await look(), await make()])
        await confirm()

    await approve((await design.run(order(date.min))).waiting[0].id)
    first, again = seen
    assert first[1] is not again[1] and difference(first, again) is None
    assert difference(again[3], order({1: Size.BIG})) is None


async def test_changing_a_result_does_not_change_what_was_stored():
    seen = []
    basket = tool.write(lambda: {"items": []}, approve=False, name="basket")
    wishes = step(lambda: {"items": []}, name="wishes")

    @flow
    async def design(text):
        for value in (await basket(), await wishes()):
            value["items"].append("pen")
            seen.append(len(value["items"]))
        await confirm()

    result = await approve((await design.run("")).waiting[0].id)
    assert seen == [1, 1, 1, 1] and result.writes[0].result == {"items": []}


def cycle():
    value = []
    value.append(value)
    return value


def inner_class():
    @dataclasses.dataclass
    class Inner:
        n: int

    return Inner(1)


@pytest.mark.parametrize(
    "make",
    [
        object,
        cycle,
        inner_class,
        lambda: order(threading.Lock()),
        lambda: defaultdict(lambda: 0),
        lambda: {"rows": iter([1])},
        lambda: pd.Series(pd.Categorical(["b"], ["b", "a"], ordered=True)),
    ],
)
async def test_what_cannot_come_back_is_refused_before_a_write_depends_on_it(make):
    paid = []
    pay = tool.write(lambda: paid.append(1), approve=False, name="pay")

    @flow
    async def design(text):
        await step(lambda: make(), name="load")()
        await pay()

    with pytest.raises(SetupError, match=r"result of load .* cannot store"):
        await design.run("")
    assert not paid


async def test_a_write_whose_result_cannot_be_stored_stays_made_and_gives_no_stand_in():
    sent = []

    def design_with(returns):
        def send():
            sent.append(1)
            return threading.Lock()

        send.__annotations__["return"] = returns
        write = tool.write(send, approve=False)

        @flow
        async def design(text):
            return await write()

        return design

    for _ in range(2):
        with pytest.raises(SetupError, match="write itself is on record"):
            await design_with(Any).run("", id="r")
    result = await design_with(None).resume("r")
    assert (result.status, result.output, sent) == ("done", None, [1])


async def test_an_agent_is_told_that_a_write_with_an_unreadable_result_was_done():
    send = tool.write(lambda: threading.Lock(), approve=False, name="send")
    model = ScriptedModel([call("send"), "Sent."])
    assert (await Agent("Send.", tools=[send]).run("", model=model)).output == "Sent."
    assert model.requests[-1].messages[-1].text.startswith("This was done.")


def test_new_code_gets_the_type_that_it_declares_or_an_error():
    assert read_back({"name": "Ana"}, dict[str, str], then=Payee) == Payee(name="Ana")
    with pytest.raises(ValueError, match="iban"):
        read_back({"name": "Ana"}, dict[str, str], then=BankPayee)


def test_a_class_may_gain_a_field_only_with_a_default():
    def version(*more):
        return dataclasses.make_dataclass("Parcel", [("n", int), *more])

    old = version()
    assert read_back(old(1), old, then=version(("kg", int, 5))).kg == 5
    with pytest.raises(ValueError, match="new field, kg"):
        read_back(old(1), old, then=version(("kg", int)))


def test_turnouts_own_classes_are_stored_without_their_files():
    assert Codec(Any, "It").dump(Exchange(1, 2))["types"]["classes"] == ["turnout:Exchange"]
    released = {"value": {"input": 1, "output": 2}, "types": "turnout.runtime.scope:Exchange"}
    assert Codec(Any, "It").load(released) == Exchange(1, 2)


SCRIPT = """
import dataclasses
from turnout import flow, step, tool

@dataclasses.dataclass
class Share:
    part: object

@step
def divide():
    from fractions import Fraction
    return Share(Fraction(1, 3))

@tool.write
def pay(text: str) -> None:
    pass

@flow
async def design(text):
    share = await divide()
    await pay(f"{isinstance(share, Share)} {share.part * 3}")

if __name__ == "__main__":
    print(design.run_sync("").waiting[0].id)
"""


def test_another_process_finds_a_scripts_classes_and_those_that_a_step_imported(tmp_path, turnout):
    (tmp_path / "shares.py").write_text(SCRIPT)
    item = subprocess.check_output([sys.executable, "shares.py"], cwd=tmp_path, text=True)
    assert 'pay(text="True 1")' in turnout("approve", item.strip()).stdout

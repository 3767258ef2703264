"""How each kind of value is taken apart into simpler values, and put together again.

No constructor or validator of a user's class is run, since it might not give the same value twice.
Libraries are recognised by their classes' names, so none is loaded until a value needs it.
"""

from __future__ import annotations

import dataclasses
import re
import sys
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from enum import Enum
from functools import lru_cache
from importlib import import_module
from types import MemberDescriptorType
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_jsonable_python

from turnout import secrets
from turnout.runtime.engine.values import Unstorable


@dataclasses.dataclass(frozen=True)
class Form:
    """One way to store a value.

    Attributes:
        split: Gives the value's content, shaped like its JSON where possible, and anything else
            that is needed (or None).
        join: Builds the value from its class and those two.
        same: Checks each rebuilt value, for classes that may hold more than `split` takes.
    """

    split: Callable[[Any], tuple[Any, Any]]
    join: Callable[[Any, Any, Any], Any]
    same: Callable[[Any, Any], object] | None = None


def _attributes(value: Any) -> dict[str, Any]:
    found = dict(getattr(value, "__dict__", ()))
    found |= {n: getattr(value, n) for n in _slots(value.__class__) if hasattr(value, n)}
    if type(value).__module__.startswith("turnout.") and dataclasses.is_dataclass(value):
        found = {f.name: found[f.name] for f in dataclasses.fields(value)}  # not a result's deps
    found.pop("__orig_class__", None)  # typing's note on an object that was made as `Box[int]()`
    return found


@lru_cache(maxsize=512)
def _slots(kind: Any) -> list[str]:
    members = (item for c in kind.__mro__ if "__slots__" in vars(c) for item in vars(c).items())
    return [name for name, member in members if isinstance(member, MemberDescriptorType)]


def _with(value: Any, attributes: dict[str, Any] | None) -> Any:
    for name, each in (attributes or {}).items():
        if name in _slots(value.__class__):
            object.__setattr__(value, name, each)
        elif hasattr(value, "__dict__"):
            vars(value)[name] = each
    return value


def _join_object(kind: Any, attributes: dict[str, Any], _: None) -> Any:
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        if field.name in attributes or not field.init:
            continue
        if field.default_factory is not dataclasses.MISSING:
            attributes[field.name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            attributes[field.name] = field.default
        else:
            raise ValueError(f"{kind.__name__} has a new field, {field.name}, with no default")
    return _with(object.__new__(kind), attributes)


def _split_model(model: BaseModel) -> tuple[Any, Any]:
    fields, given = vars(model), model.model_fields_set
    rest = {
        "unset": [name for name in fields if name not in given],
        "extra": model.__pydantic_extra__,
        "private": model.__pydantic_private__,
    }
    return fields, {name: each for name, each in rest.items() if each} or None


def _join_model(kind: type[BaseModel], fields: dict[str, Any], rest: Any) -> BaseModel:
    rest = rest or {}
    extra = rest.get("extra", {} if kind.model_config.get("extra") == "allow" else None)
    given = {*fields, *(extra or ())}.difference(rest.get("unset", ()))
    for name in kind.model_fields.keys() - fields.keys():
        if (field := kind.model_fields[name]).is_required():
            raise ValueError(f"{kind.__name__} has a new field, {name}, with no default")
        fields[name] = field.get_default(call_default_factory=True, validated_data=fields)
    model = kind.__new__(kind)
    state = {
        "__dict__": fields,
        "__pydantic_fields_set__": given,
        "__pydantic_extra__": extra,
        "__pydantic_private__": rest.get("private", {} if kind.__private_attributes__ else None),
    }
    model.__setstate__(state)
    return model


def _split_member(member: Enum) -> tuple[Any, Any]:
    """By name, but for a combination of flags, which has none of its own."""
    return (member.name, None) if member.name in type(member).__members__ else (member.value, True)


def _immutable(base: Any, content: Callable[[Any], Any], read: Any = lambda it: it) -> Form:
    """A built-in class, or a subclass of it such as a named tuple."""

    def join(kind: Any, content: Any, attributes: Any) -> Any:
        if base is tuple and len(content) != len(getattr(kind, "_fields", content)):
            raise ValueError(f"{kind.__name__} has another number of fields than it had")
        return _with(base.__new__(kind, read(content)), attributes)

    return Form(lambda value: (content(value), _attributes(value) or None), join)


def _mutable(base: Any, content: Callable[[Any], Any], fill: Any, option: str = "") -> Form:
    """The same for a collection that is filled after it is made. It may have one option."""

    def split(value: Any) -> tuple[Any, Any]:
        given = {option: getattr(value, option)} if option else {}
        return content(value), (_attributes(value) | given) or None

    def join(kind: Any, content: Any, attributes: Any) -> Any:
        fill(value := base.__new__(kind), content, *([attributes.pop(option)] if option else []))
        return _with(value, attributes)

    return Form(split, join)


def _fill_ordered(value: OrderedDict[Any, Any], items: dict[Any, Any]) -> None:
    for key, each in items.items():
        OrderedDict.__setitem__(value, key, each)


def _fill_default(value: Any, items: dict[Any, Any], factory: Any) -> None:
    dict.update(value, items)
    value.default_factory = factory


def _looks_same(one: Any, other: Any) -> bool:
    return repr(one) == repr(other)


def _made_from(*names: str) -> Form:
    """A class whose constructor takes these attributes."""
    return Form(
        lambda value: ([getattr(value, name) for name in names], None),
        lambda kind, arguments, _: kind(*arguments),
        _looks_same,
    )


_PYTZ_MAKERS = ("_p", "_UTC", "FixedOffset")


def _split_moment(moment: datetime | time) -> tuple[Any, Any]:
    zone: Any = moment.tzinfo
    if zone is UTC and not moment.fold:  # the text's "Z" says it all
        zone = None
    if type(zone).__module__.startswith("pytz"):  # whose classes are made as they are needed
        maker, arguments = zone.__reduce__()
        zone = [_PYTZ_MAKERS.index(maker.__name__), *arguments]
    return to_jsonable_python(moment), [zone, moment.fold] if zone or moment.fold else None


def _join_moment(kind: Any, text: str, zone: Any) -> Any:
    tzinfo, fold = zone or (UTC if text.endswith("Z") else None, 0)
    if isinstance(tzinfo, list):
        tzinfo = getattr(import_module("pytz"), _PYTZ_MAKERS[tzinfo[0]])(*tzinfo[1:])
    if issubclass(kind, time):
        return kind.fromisoformat(text).replace(tzinfo=tzinfo, fold=fold)
    read = datetime.fromisoformat(text)
    return kind(*read.timetuple()[:6], read.microsecond, tzinfo=tzinfo, fold=fold)


class Reference(str):
    """A secret's place in stored data. Reading the data puts the secret there."""


def _split_secret(secret: Any) -> tuple[Any, Any]:
    text = secret.get_secret_value()
    if text != "" and not (isinstance(text, str) and secrets.can_reveal(text)):
        raise Unstorable(
            "secrets are never written to the journal. Take it from an environment variable, "
            "pass it in deps=, or fetch it inside the tool that uses it"
        )
    return text and Reference(secrets.reference(text)), None


def _base64(data: bytes) -> str:
    if secrets.mask(text := data.decode("latin-1")) != text:  # base64 would get past the masker
        return f":{text}"
    return urlsafe_b64encode(data).decode()


def _from_base64(text: str) -> bytes:
    return text[1:].encode("latin-1") if text.startswith(":") else urlsafe_b64decode(text)


def _join_row(kind: Any, values: list[Any], names: list[str]) -> Any:
    """Only a query can make a sqlite3.Row, so ask an empty database for one of this shape."""
    columns = ", ".join('NULL AS "{}"'.format(name.replace('"', '""')) for name in names)
    with closing(sys.modules["sqlite3"].connect(":memory:")) as db:
        return kind(db.execute(f"SELECT {columns}"), tuple(values))


def _join_array(_: Any, items: Any, about: list[Any]) -> Any:
    array = sys.modules["numpy"].array(items, about[0])
    return array.reshape(about[1]) if about[1:] else array[()]


def _same_array(one: Any, other: Any) -> bool:
    held = [_.tolist() if _.dtype.hasobject else _.tobytes() for _ in (one, other)]
    return type(one) is type(other) and one.dtype == other.dtype and held[0] == held[1]


def _join_frame(kind: Any, columns: list[Any], about: list[Any]) -> Any:
    series = sys.modules["pandas"].Series
    typed = {n: series(items, dtype=dtype) for n, (items, dtype) in enumerate(columns)}
    frame = kind(typed, index=range(len(about[0])))
    frame.index, frame.columns, frame.attrs = about
    return frame


def _same_table(one: Any, other: Any) -> bool:
    types = [list(t.dtypes) if t.ndim == 2 else t.dtype for t in (one, other)]
    return bool(one.equals(other) and types[0] == types[1])


def _in_order(items: Any) -> list[Any]:
    return sorted(items, key=repr)


_TEXT = Form(lambda value: (str(value), None), lambda kind, text, _: kind(text), _looks_same)
_MOMENT = Form(_split_moment, _join_moment, _looks_same)
_SECRET = Form(_split_secret, lambda kind, text, _: kind(text))
_OBJECT = Form(lambda value: (_attributes(value), None), _join_object)
_BY_SCHEMA = Form(
    lambda value: (TypeAdapter(type(value)).dump_python(value, mode="json"), None),
    lambda kind, data, _: TypeAdapter(kind).validate_python(data),
    _looks_same,
)

# By package and class. A subclass takes the form of the first of its bases that is listed.
_FORMS: dict[str, Form] = {
    "builtins.str": _immutable(str, str.__str__),
    "builtins.int": _immutable(int, int.__int__),
    "builtins.float": _immutable(float, float.__repr__),
    "builtins.bytes": _immutable(bytes, _base64, _from_base64),
    "builtins.tuple": _immutable(tuple, list),
    "builtins.frozenset": _immutable(frozenset, _in_order),
    "builtins.list": _mutable(list, list, list.extend),
    "builtins.set": _mutable(set, _in_order, set.update),
    "builtins.dict": _mutable(dict, lambda value: dict(dict.items(value)), dict.update),
    "builtins.bytearray": _mutable(
        bytearray, _base64, lambda value, text: bytearray.extend(value, _from_base64(text))
    ),
    "builtins.complex": _TEXT,
    "builtins.range": _made_from("start", "stop", "step"),
    "builtins.mappingproxy": Form(lambda v: (dict(v), None), lambda kind, items, _: kind(items)),
    "builtins.dict_keys": Form(lambda v: (list(v), None), lambda _, v, __: dict.fromkeys(v).keys()),
    "builtins.dict_items": Form(lambda v: (list(v), None), lambda _, v, __: dict(v).items()),
    "builtins.dict_values": Form(
        lambda view: (list(view), None), lambda _, items, __: dict(enumerate(items)).values()
    ),
    "collections.OrderedDict": _mutable(OrderedDict, dict, _fill_ordered),
    "collections.defaultdict": _mutable(defaultdict, dict, _fill_default, "default_factory"),
    "collections.deque": _mutable(deque, list, deque.__init__, "maxlen"),
    "types.SimpleNamespace": Form(_OBJECT.split, lambda k, fields, _: _with(k.__new__(k), fields)),
    "datetime.datetime": _MOMENT,
    "datetime.time": _MOMENT,
    "datetime.date": Form(
        lambda day: (date.isoformat(day), None), lambda k, text, _: k.fromisoformat(text)
    ),
    "datetime.timedelta": Form(
        lambda span: ([span.days, span.seconds, span.microseconds], None),
        lambda kind, n, _: kind(days=n[0], seconds=n[1], microseconds=n[2]),
        _looks_same,
    ),
    "datetime.timezone": Form(
        lambda zone: (zone.utcoffset(None).total_seconds(), list(zone.__getinitargs__()[1:])),
        lambda kind, seconds, name: kind(timedelta(seconds=seconds), *name),
    ),
    "zoneinfo.ZoneInfo": _made_from("key"),
    "pydantic_core.TzInfo": Form(
        lambda zone: (zone.utcoffset(None).total_seconds(), None), lambda kind, s, _: kind(s)
    ),
    "dateutil.tzutc": _made_from(),
    "dateutil.tzlocal": _made_from(),
    "dateutil.tzoffset": _made_from("_name", "_offset"),
    "dateutil.tzfile": _made_from("_filename"),
    "decimal.Decimal": _TEXT,
    "fractions.Fraction": _TEXT,
    "uuid.UUID": _TEXT,
    "pathlib.PurePath": _TEXT,
    "ipaddress._IPAddressBase": _TEXT,
    "re.Pattern": Form(lambda p: (p.pattern, p.flags), lambda _, text, f: re.compile(text, f)),
    "sqlite3.Row": Form(lambda row: (list(row), row.keys()), _join_row),
    "pydantic.BaseModel": Form(_split_model, _join_model),
    "pydantic._SecretBase": _SECRET,
    "pydantic_core.Url": _TEXT,
    "numpy.str_": _TEXT,
    "numpy.generic": Form(lambda n: (n.item(), [n.dtype.str]), _join_array, _same_array),
    "numpy.ndarray": Form(lambda a: (a.tolist(), [a.dtype.str, a.shape]), _join_array, _same_array),
    "pandas.NAType": _made_from(),
    "pandas.NaTType": Form(lambda _: (None, None), lambda *_: sys.modules["pandas"].NaT),
    "pandas.RangeIndex": Form(
        lambda index: ([index.start, index.stop, index.step], index.name),
        lambda kind, span, name: kind(*span, name=name),
    ),
    "pandas.MultiIndex": Form(
        lambda index: (index.tolist(), list(index.names)),
        lambda kind, items, names: kind.from_tuples(items, names=names),
    ),
    "pandas.Index": Form(
        lambda index: (index.tolist(), [str(index.dtype), index.name]),
        lambda kind, items, about: kind(items, dtype=about[0], name=about[1]),
        _same_table,
    ),
    "pandas.Series": Form(
        lambda series: (series.tolist(), [series.index, str(series.dtype), series.name]),
        lambda kind, items, about: kind(items, *about),
        _same_table,
    ),
    "pandas.DataFrame": Form(
        lambda frame: (
            [[column.tolist(), str(column.dtype)] for _, column in frame.items()],
            [frame.index, frame.columns, frame.attrs],
        ),
        _join_frame,
        _same_table,
    ),
}
_MEMBER = Form(_split_member, lambda kind, it, by_value: kind(it) if by_value else kind[it])


@lru_cache(maxsize=512)
def form_of(kind: Any) -> Form | None:
    """None for a class whose objects cannot be built again, such as a connection."""
    if issubclass(kind, Enum):
        return _MEMBER
    for base in kind.__mro__:
        if form := _FORMS.get(f"{base.__module__.partition('.')[0]}.{base.__qualname__}"):
            return form
    if dataclasses.is_dataclass(kind):
        return _OBJECT
    if hasattr(kind, "__get_pydantic_core_schema__"):
        return _BY_SCHEMA
    # A class that defines equality is a value. Any other object equals only itself.
    return _OBJECT if hasattr(kind.__eq__, "__code__") else None

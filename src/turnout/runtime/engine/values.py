"""Any Python value as JSON or text: for the journal, for a key, and for a model to read."""

from __future__ import annotations

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MappingView, Sequence
from datetime import datetime
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from hashlib import blake2b
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from turnout import secrets
from turnout.errors import SetupError
from turnout.secrets import STARS
from turnout.text import json_writer

_SECRETS = (SecretStr, SecretBytes, Secret)
_UNROUNDED = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
PLAIN = (str, int, bool, type(None))
_sorted_json = json_writer(sort_keys=True)
_readable_json = json_writer(ensure_ascii=False)


class Unstorable(Exception):
    """A value that would not come back as it is. The message says why."""


class _View:
    """Turns any value into JSON. Subclasses change how some kinds of value are shown."""

    def json(self, value: Any) -> Any:
        kind = type(value)
        if kind in PLAIN:
            return value
        if kind is float:
            return value if math.isfinite(value) else str(value)
        if kind is datetime:  # which is common, and would otherwise go through every test below
            return to_jsonable_python(value)
        if kind is dict or (kind is not list and isinstance(value, Mapping)):
            return {
                k if type(k) is str else str(self.json(k)): self.json(v) for k, v in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.json(item) for item in value]
        if isinstance(value, set | frozenset):  # a set's order differs from process to process
            return sorted(map(self.json, value), key=_sorted_json)
        if isinstance(value, Decimal):
            return self.decimal(value)
        if isinstance(value, BaseModel):
            try:
                fields = value.model_dump(by_alias=True, warnings=False)
            except TypeError:  # it dumps a set of models as a set of dicts
                fields = dict(value)
            return self.json(fields)
        if dataclasses.is_dataclass(kind):
            return {f.name: self.json(getattr(value, f.name)) for f in dataclasses.fields(value)}
        if isinstance(value, _SECRETS):
            return self.secret(value)
        if isinstance(value, bytes | bytearray):
            return self.other(self.binary(value))
        if isinstance(value, Iterator):  # reading it would use it up
            return self.unknown(value)
        return self.other(value)

    def decimal(self, number: Decimal) -> str:
        return str(number)

    def secret(self, secret: Any) -> Any:
        return to_jsonable_python(secret)

    def binary(self, data: bytes | bytearray) -> bytes:
        """Without any key, which base64 would carry past the masker."""
        return secrets.mask(data.decode("latin-1")).encode("latin-1")

    def other(self, value: Any) -> Any:
        return to_jsonable_python(value, fallback=self.unknown, bytes_mode="base64")

    def unknown(self, value: Any) -> str:
        return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"


class _Identity(_View):
    """Spells equal values alike. Keys are stored, so this must go on giving what it gave."""

    def decimal(self, number: Decimal) -> str:
        return str(number.normalize(_UNROUNDED) if number.is_finite() else number)

    def secret(self, secret: Any) -> Any:
        return f"{STARS}{digest(identity(secret.get_secret_value()), size=16)}"

    def binary(self, data: bytes | bytearray) -> bytes:
        return bytes(data)


class _Data(_View):
    """Also shows what is inside tables, arrays, database rows and the like."""

    def other(self, value: Any) -> Any:
        content = _content(value)
        return super().other(value) if content is value else self.json(content)


class _WholeIdentity(_Identity, _Data):
    """Also tells tables and arrays apart."""


class _OnlyData(_Data):
    """Refuses a value that has no content to show."""

    def unknown(self, value: Any) -> str:
        raise Unstorable(type(value).__name__)


def _content(value: Any) -> Any:
    """A library's container as plain values, or else the value itself. No library is imported."""
    kind = type(value)
    package, name = kind.__module__.partition(".")[0], kind.__name__
    if package == "numpy" and hasattr(value, "tolist"):
        return (value.astype(str) if value.dtype.kind in "mMg" else value).tolist()
    if package == "pandas" and name in ("NAType", "NaTType"):
        return None
    if hasattr(kind, "iloc"):  # a pandas DataFrame or Series
        cells = value.astype(object).where(value.notna(), None)
        numbered = value.index.names == [None] and value.index.dtype.kind == "i"
        if value.ndim == 1 and numbered:
            if list(value.index) == list(range(len(value))):
                return cells.tolist()
            numbered = False  # they may be years or ids, without which the values mean nothing
        table = cells.to_frame(value.name or "value") if value.ndim == 1 else cells
        table = table if numbered else table.reset_index(allow_duplicates=True)
        return [_row(list(table.columns), row) for row in table.itertuples(False, None)]
    if package == "sqlite3" and name == "Row":
        return _row(value.keys(), value)
    if package == "sqlalchemy" and name == "Row":
        return _row(value._fields, value)
    if hasattr(kind, "__mapper__"):  # an object of SQLAlchemy's ORM
        return {column.key: getattr(value, column.key) for column in kind.__mapper__.column_attrs}
    if hasattr(kind, "__attrs_attrs__"):
        return {field.name: getattr(value, field.name) for field in kind.__attrs_attrs__}
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, MappingView | deque | range):
        return list(value)  # type: ignore[arg-type]
    for method in ("tolist", "to_dicts", "to_pylist"):  # array and pandas, Polars, Arrow
        if hasattr(kind, method):
            return getattr(value, method)()
    return value


def _row(names: Sequence[Any], cells: Any) -> Any:
    """A join can give two columns one name, and a dict would then lose one."""
    pairs = list(zip(names, cells, strict=True))
    return dict(pairs) if len(set(names)) == len(names) else pairs


jsonable: Callable[[Any], Any] = _Data().json
"""Any value as JSON. An object with no content to show, such as a connection, is "<its class>"."""
only_data: Callable[[Any], Any] = _OnlyData().json
"""The same, but it raises Unstorable for such an object."""
_brief, _identity = _View().json, _Identity().json


def identity(value: Any) -> str:
    """Text that is the same for equal values in any process, and differs for different secrets.

    A table or an array counts only by its class, which is enough to find a call in program order.
    """
    return _sorted_json(_identity(value))


def whole_identity(value: Any) -> str:
    """The same with the content of tables and arrays, to decide whether two things are one."""
    return _sorted_json(_WholeIdentity().json(value))


def digest(*parts: object, size: int = 8) -> str:
    text = "\x1f".join(map(str, parts))
    return blake2b(text.encode(errors="surrogatepass"), digest_size=size).hexdigest()


def as_text(value: Any, view: Callable[[Any], Any] = jsonable) -> str:
    """Text as it is, and any other value as JSON."""
    data = value if type(value) is str else view(value)
    text = data if isinstance(data, str) else _readable_json(data)
    return text if text.isascii() else text.encode(errors="replace").decode()


def for_model(value: Any, what: str) -> str:
    """The text that a model reads. `what` names the value in the error, if it holds no data."""
    try:
        return as_text(value, only_data)
    except Unstorable as error:
        raise SetupError(
            f"{what} holds a {error}, which a model cannot read. "
            "Give its content as text, lists, dicts, dataclasses or pydantic models."
        ) from None


def preview(value: Any, characters: int) -> str:
    """Enough to recognise a value by. A table, which may be huge, is only named."""
    return bounded(as_text(value, _brief), characters)


def bounded(text: str, characters: int) -> str:
    """Keep the start and the end, where a log says what went wrong."""
    if len(text) <= characters:
        return text
    mark = f"\n[cut: this is part of {len(text):,} characters]\n"
    room = max(characters - len(mark), 4)
    head = secrets.key_across(text, room - room // 4)[0]
    tail = secrets.key_across(text, len(text) - room // 4)[1]
    return text[:head] + mark + text[tail:]


class _Secrets(_View):
    """Collects the secrets inside a value."""

    def __init__(self, value: Any) -> None:
        self.found: list[Any] = []
        self.json(value)

    def secret(self, secret: Any) -> None:
        self.found.append(secret.get_secret_value())


def holds_secret(value: Any) -> bool:
    """Whether there is a `SecretStr` in this value, which its JSON shows only as stars."""
    return bool(_Secrets(value).found)


def holds_stars(value: Any) -> bool:
    """Whether this value was read from JSON in which a secret was hidden."""
    return any(secret in (STARS, STARS.encode()) for secret in _Secrets(value).found)

"""Notes that are stored beside a value's JSON, and say what that JSON leaves out.

People, models and reports read the JSON. A resumed run reads both, and gets the very value that the
first pass had. A note is one of these:

    None                        the JSON here is the value
    {"is": 5}                   this plain value, whatever the JSON says
    {"list": [note, ...]}       a list
    {"some": {key: note}}       a dict that is as in the JSON, but for these keys
    {"all": {key: note}}        a dict with these keys
    {"pairs": [[note, note]]}   a dict whose keys are not all text
    {"text": [piece, ...]}      text that would otherwise be read as a reference to a key
    {"class": 0}                a class itself, by its place in a list of names
    [0, note, note]             an object of that class, and the parts that its `Form` gave, if any
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from turnout.runtime.engine.stored.forms import Form, Reference, form_of
from turnout.runtime.engine.stored.type_names import Classes
from turnout.runtime.engine.values import Unstorable
from turnout.secrets import REFERENCE

_ADVICE = "Use JSON values, dataclasses or pydantic models"
_SCALARS = (int, bool, type(None))


class Writer:
    """Writes the notes for one value. `names` lists the classes that they refer to."""

    def __init__(self, classes: Classes) -> None:
        self.names: list[str] = []
        self.met_reference = False
        self._places: dict[type, int] = {}
        self._classes = classes

    def note(self, value: Any, seen: Any) -> Any:
        """What must be added to `seen`, the JSON at this place, to get `value`."""
        kind: Any = type(value)
        if kind is str and REFERENCE in value:
            self.met_reference = True
            return {"text": value.split(REFERENCE)}
        if kind is str or kind in _SCALARS or (kind is float and math.isfinite(value)):
            return None if type(seen) is kind and seen == value else {"is": value}
        if kind is list:
            lined_up = _lined_up(seen, len(value))
            notes = list(map(self.note, value, lined_up))
            return None if lined_up is seen and not any(notes) else {"list": notes}
        if kind is dict:
            return self._dict(value, seen)
        if kind is Reference:
            return {"is": str(value)}
        if isinstance(value, type):
            return {"class": self._place(value)}
        if form := form_of(kind):
            return self._object(form, value, seen)
        raise Unstorable(f"a {kind.__name__} cannot be built again from data. {_ADVICE}")

    def _dict(self, value: dict[Any, Any], seen: Any) -> Any:
        if not all(type(key) is str and REFERENCE not in key for key in value):
            pairs = zip(value.items(), _pairs_lined_up(seen, len(value)), strict=True)
            return {"pairs": [list(map(self.note, own, shown)) for own, shown in pairs]}
        fields = seen if type(seen) is dict else {}
        notes = {key: self.note(each, fields.get(key)) for key, each in value.items()}
        if fields is not seen or list(fields) != list(value):
            return {"all": notes}
        return {"some": some} if (some := {k: note for k, note in notes.items() if note}) else None

    def _object(self, form: Form, value: Any, seen: Any) -> list[Any]:
        kind = type(value)
        place = self._place(kind)
        try:
            content, rest = form.split(value)
            if kind not in self._classes.trusted:
                again = form.join(kind, *form.split(value))
                if form.same and not form.same(again, value):
                    raise ValueError("a trial gave another value")
                if not form.same or kind.__module__ in ("decimal", "datetime", "uuid"):
                    self._classes.trusted.add(kind)
        except Unstorable:
            raise
        except Exception as error:  # any library's, since this runs its code
            reason = f"this {kind.__name__} would not come back as it is ({error})"
            raise Unstorable(f"{reason}. {_ADVICE}") from None
        notes = [place, self.note(content, seen)]
        if rest is not None:
            return [*notes, self.note(rest, None)]
        return notes if notes[1] else [place]

    def _place(self, kind: type) -> int:
        if kind not in self._places:
            if not (name := self._classes.name(kind)):
                raise Unstorable(
                    f"another process could not find the class {kind.__name__}. Define it at the "
                    "top of a module, or name it in the annotation"
                )
            self._places[kind] = len(self.names)
            self.names.append(name)
        return self._places[kind]


def rebuild(note: Any, seen: Any, class_at: Callable[[int], Any]) -> Any:
    """The value that `Writer.note` was given."""
    if note is None:
        return seen
    if type(note) is list:
        kind = class_at(note[0])
        if not (form := form_of(kind)):
            raise ValueError(f"a {kind.__name__} can no longer be built from data")
        rest = rebuild(note[2], None, class_at) if note[2:] else None
        return form.join(kind, rebuild(note[1], seen, class_at) if note[1:] else seen, rest)
    [(shape, inner)] = note.items()
    if shape == "list":
        items = zip(inner, _lined_up(seen, len(inner)), strict=True)
        return [rebuild(each, shown, class_at) for each, shown in items]
    if shape == "some":
        return {key: rebuild(inner.get(key), shown, class_at) for key, shown in seen.items()}
    if shape == "all":
        fields = seen if type(seen) is dict else {}
        return {key: rebuild(each, fields.get(key), class_at) for key, each in inner.items()}
    if shape == "pairs":
        pairs = zip(inner, _pairs_lined_up(seen, len(inner)), strict=True)
        return {rebuild(n[0], s[0], class_at): rebuild(n[1], s[1], class_at) for n, s in pairs}
    if shape == "text":
        return REFERENCE.join(inner)
    return class_at(inner) if shape == "class" else inner


def _lined_up(seen: Any, count: int) -> list[Any]:
    return seen if type(seen) is list and len(seen) == count else [None] * count


def _pairs_lined_up(seen: Any, count: int) -> list[tuple[Any, Any]]:
    fits = type(seen) is dict and len(seen) == count
    return list(seen.items()) if fits else [(None, None)] * count

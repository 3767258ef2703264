"""Values as text that a person can trust, in a terminal or on a page."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from json import encoder
from typing import Any

# Control characters but tab and newline, and the marks that reorder text on screen.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """Spell out whatever a screen would obey instead of showing."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def clip(text: str, most: int) -> str:
    """At most this many characters, of which the last is "…" if any were cut."""
    return text if len(text) <= most else text[: most - 1] + "…"


def one_line(text: object, most: int | None = 60) -> str:
    """Text that is safe to print on one line. With `most=None` none of it is cut."""
    if most is None:
        return plain(text).replace("\n", " ").replace("\t", " ")
    return clip(plain(" ".join(clip(str(text), most * 8).split())), most)


def sentences(text: str, names: Iterable[str] = ()) -> list[str]:
    """Split text after each full stop, unless that is part of one of these names."""
    known = [re.escape(name) for name in sorted(names, key=len, reverse=True) if "." in name]
    return re.findall(rf"(?=\S)(?>{'|'.join([*known, '.'])})*?(?:\.(?= )|\Z)", text, re.DOTALL)


def json_writer(*, sort_keys: bool = False, ensure_ascii: bool = True) -> Callable[[Any], str]:
    """A function that gives what `json.dumps` does with no spaces, for values that hold no cycle.

    `json` sets its C encoder up afresh for each value, which takes longer than a small value does.
    """
    escape = encoder.encode_basestring_ascii if ensure_ascii else encoder.encode_basestring
    refuse = json.JSONEncoder().default
    encode = encoder.c_make_encoder(  # type: ignore[attr-defined]
        None, refuse, escape, None, ":", ",", sort_keys, False, True
    )
    return lambda value: "".join(encode(value, 0))


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def value_of(text: str, read: Callable[[str], Any] = json.loads) -> Any:
    """What a person typed, as a JSON value if it is one."""
    with suppress(ValueError, RecursionError):
        return read(text)
    return text


def texts_in(value: Any) -> Iterator[str]:
    """Each text, number and boolean in a JSON value of any depth, in order."""
    stack = [value]
    while stack:
        if isinstance(item := stack.pop(), dict | list):
            stack += reversed(item.values() if isinstance(item, dict) else item)
        elif item is not None:
            yield str(item)


def call_text(tool: str | None, arguments: dict[str, Any] | None) -> str:
    pairs = (
        f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in (arguments or {}).items()
    )
    return f"{tool}({', '.join(pairs)})"


def when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def dollars(amount: float | None, *, whole: bool = False) -> str:
    """Cents, or two significant digits where cents would hide the amount.

    With `whole`, an amount of $100 or more has no cents.
    """
    if amount is None:
        return "unknown"
    size = abs(amount)
    if size < 1e-9:
        return "$0.00"
    places = 0 if whole and size >= 100 else max(2, 1 - math.floor(math.log10(size)))
    return f"{'-' if amount < 0 else ''}${size:,.{places}f}"


def figure(number: float) -> str:
    """A whole number, or three significant digits. Just under 1, those of what it lacks."""
    if isinstance(number, int) or abs(number) >= 100:
        return f"{number:,.0f}"
    digits = 2 - math.floor(math.log10(1 - number)) if 0.9 < number < 1 else 3
    return f"{number:.{digits}g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def percent(share: float) -> str:
    """Only none is 0, and only all is 100."""
    return "<1" if 0 < share < 0.01 else ">99" if 0.99 < share < 1 else f"{share * 100:.0f}"


def seconds(taken: float) -> str:
    return f"{taken * 1000:.0f} ms" if taken < 0.9995 else f"{taken:.1f} s"

"""Values as text that a person can trust, in a terminal or on a page."""

from __future__ import annotations

import json
import math
import re
import time
from contextlib import suppress
from typing import Any

# Control characters but tab and newline, and the marks that reorder text on screen.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """Spell out whatever a screen would obey instead of showing."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def value_of(text: str) -> Any:
    """What a person typed, as a JSON value if it is one."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def call_text(tool: str | None, arguments: dict[str, Any] | None) -> str:
    pairs = (
        f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in (arguments or {}).items()
    )
    return f"{tool}({', '.join(pairs)})"


def when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def dollars(amount: float | None) -> str:
    """Cents, or two significant digits where cents would hide the amount."""
    if amount is None:
        return "unknown"
    size = abs(amount)
    if size < 1e-9:
        return "$0.00"
    places = max(2, 1 - math.floor(math.log10(size)))
    return f"{'-' if amount < 0 else ''}${size:,.{places}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def percent(share: float) -> str:
    """Only none is 0, and only all is 100."""
    return "<1" if 0 < share < 0.01 else ">99" if 0.99 < share < 1 else f"{share * 100:.0f}"


def seconds(taken: float) -> str:
    return f"{taken * 1000:.0f} ms" if taken < 0.9995 else f"{taken:.1f} s"

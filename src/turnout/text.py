"""Values as text that a person can trust, in a terminal or on a page."""

from __future__ import annotations

import json
import re
import time
from typing import Any

# Control characters but tab and newline, and the marks that reorder text on screen.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """Spell out whatever a screen would obey instead of showing."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def call_text(tool: str | None, arguments: dict[str, Any] | None) -> str:
    pairs = (
        f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in (arguments or {}).items()
    )
    return f"{tool}({', '.join(pairs)})"


def when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))

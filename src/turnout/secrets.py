"""Which strings are credentials, and how they are kept out of journals, recordings and logs.

A message, such as an error, has each key replaced by `[key]` for good (`mask`). Data that code may
read again has it replaced by a reference such as `[key:5f0c2a9b41d7e803]` (`conceal`), which holds
a short hash of the key. A process that has the same key turns that back (`reveal`), and any other
process refuses, so code never takes a mask for the data.
"""

from __future__ import annotations

import json
import logging
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote
from weakref import WeakKeyDictionary

from turnout.errors import SetupError
from turnout.text import json_writer

MASK = "[key]"
WITHHELD = "[key withheld]"  # unlike `[key]`, this is never found in ordinary code
REFERENCE = "[key:"
STARS = "**********"  # what people and models see of a `SecretStr`

_REFERENCE = re.compile(r"\[key:[0-9a-f]{16}\]")
_KEY_VARIABLE = re.compile(
    r"(^|_)(API_?KEY|ACCESS_KEY(_ID)?|SECRET(_KEY)?|PRIVATE_KEY|TOKEN(_BEDROCK)?|PASSWORD)$"
    r"|^AZURE_\w*KEY$",
    re.IGNORECASE,
)
_ADDRESS_VARIABLE = re.compile(r"_(BASE_URL|ENDPOINT|HOST|PROXY)$", re.IGNORECASE)
_USER = re.compile(r"(^|(?<=://))[^/?#]*@")
_PARAMETER = re.compile(r"(?<=[?&])[\w-]*(?:key|token|secret|sig|password|code)\w*=([^&]*)&?", re.I)
# Google's libraries make these as they go, so they are known only by their shape.
_ACCESS_TOKEN = re.compile(r"ya29\.[\w.-]{20,}")

_encode = json_writer()


class MissingKey(SetupError, ValueError):
    """Stored data refers to a key that this process does not have."""


class _Keys:
    """The keys of this process: those in its environment, and those that were given in Python."""

    def __init__(self) -> None:
        self._given: WeakKeyDictionary[object, list[str]] = WeakKeyDictionary()
        self.environment: dict[Any, Any] | None = None
        self._from_environment: list[str] = []
        self._all: tuple[str, ...] = ()
        self._renew_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()

    def add(self, owner: object, keys: Iterable[str]) -> None:
        if (spellings := _spellings(keys)) and spellings != self._given.get(owner):
            with self._lock:
                self._given[owner] = spellings
                self._gather()

    def current(self) -> tuple[str, ...]:
        """Longest first, since one key may contain another."""
        # Comparing the environment's own table is a hundred times faster than decoding it.
        table = getattr(os.environ, "_data", os.environ)
        if table != self.environment:
            with self._lock:
                seen = dict(table)
                self._from_environment = _spellings(_environment_keys())
                self._gather()
                self.environment = seen
        return self._all

    def _gather(self) -> None:
        keys = set(self._from_environment).union(*self._given.values())
        self._all = tuple(sorted(keys, key=lambda key: (-len(key), key)))


_keys = _Keys()


def environment() -> object:
    """A copy of the environment to compare with a later one, which is quicker than reading it."""
    _keys.current()
    return _keys.environment


def protect(owner: object, keys: Iterable[str]) -> None:
    """Hide these keys everywhere, for as long as their owner (such as a model) exists."""
    _keys.add(owner, keys)


def mask(text: str, mark: str = MASK) -> str:
    """A message with no key in it."""
    for key in _keys.current():
        text = text.replace(key, mark)
    return _ACCESS_TOKEN.sub(mark, text) if "ya29." in text else text


def _mask_record(record: logging.LogRecord) -> bool:
    """A traceback that Turnout logs may quote a key from the user's own error."""
    text = record.getMessage()
    if (masked := mask(text)) != text:
        record.msg, record.args = masked, ()
    trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else ""
    if (masked := mask(trace)) != trace:
        record.exc_info, record.exc_text = None, masked
    return True


for _name in ("turnout", "turnout.models"):
    logging.getLogger(_name).addFilter(_mask_record)


def withhold(text: str) -> str:
    """A tool's result as a model may read it, with no key and no reference to one."""
    return withhold_references(mask(text, WITHHELD))


def withhold_references(text: str) -> str:
    return _REFERENCE.sub(WITHHELD, text) if REFERENCE in text else text


def holds_mask(text: str) -> bool:
    """Whether a model has copied what stood for a key into this text."""
    return WITHHELD in text or bool(_REFERENCE.search(text))


def printable(text: str, own: Iterable[str] = ()) -> str:
    """A server's message as one printable line. Its `own` keys are masked even if short."""
    text = mask(text)
    for key in own:
        text = text.replace(key, MASK) if len(key) > 3 else text
    text = re.sub(r"(?<=://)[^/\s]*@", "", text[:20_000])
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()


def conceal(data: Any) -> Any:
    """JSON values with a reference in place of each key. Only strings change."""
    keys = _keys.current()

    def hide(text: str) -> str:
        if not (found := [key for key in keys if key in text]):
            return text
        # In one pass, and past earlier references, whose digits could look like a short key.
        pattern = "|".join([f"({_REFERENCE.pattern})", *map(re.escape, found)])
        return re.sub(pattern, lambda match: match[1] or reference(match[0]), text)

    return map_strings(data, hide) if keys else data


def to_json(data: Any) -> str:
    """JSON text that is safe to store. Most data holds no key, and is encoded only once."""
    text = _encode(data)
    for key in _keys.current():  # each is there in its JSON spelling too
        if key in text:
            return _encode(conceal(data))
    return text


def reveal(data: Any) -> Any:
    """A copy of stored JSON values with their keys put back. Raises `MissingKey`."""

    def show(text: str) -> str:
        return _REFERENCE.sub(_key_for, text) if REFERENCE in text else text

    return map_strings(data, show)


def reference(key: str) -> str:
    return _checked(blake2b(key.encode(errors="surrogatepass"), digest_size=6).hexdigest())


def _checked(tag: str) -> str:
    """With a checksum, so that text which only looks like a reference is left alone."""
    return f"{REFERENCE}{tag}{blake2b(tag.encode(), digest_size=2).hexdigest()}]"


def can_reveal(secret: str) -> bool:
    """Whether another process that is set up like this one would know this secret."""
    return secret in _candidates()


def _candidates() -> list[str]:
    return [*_keys.current(), *os.environ.values()]


def _key_for(match: re.Match[str]) -> str:
    if match[0] != _checked(match[0][len(REFERENCE) : -5]):
        return match[0]
    for key in _candidates():
        if reference(key) == match[0]:
            return key
    raise MissingKey(
        f"A stored value held a key, which was kept only as {match[0]}, and this process does not "
        "have that key. Set its environment variable as it was (under any name, if the key has "
        "been replaced since), and try again."
    )


def key_across(text: str, place: int) -> tuple[int, int]:
    """The span of a key that a cut at this place would split, and so leave partly unmasked."""
    for key in _keys.current():
        start = text.find(key, max(place - len(key) + 1, 0), place + len(key) - 1)
        if start >= 0:
            return start, start + len(key)
    return place, place


def as_in_format_1(identity: str) -> str:
    """A call's identity less the hash of each `SecretStr`, as older runs' keys were made."""
    return re.sub(r"(?<=\*{10})[0-9a-f]{32}", "", identity)


def map_strings(data: Any, change: Callable[[str], str]) -> Any:
    """A copy of JSON values with each string changed, names of fields included."""
    if isinstance(data, str):
        return change(data)
    if isinstance(data, dict):
        return {map_strings(k, change): map_strings(v, change) for k, v in data.items()}
    if isinstance(data, list | tuple):
        return [map_strings(item, change) for item in data]
    return data


def _spellings(keys: Iterable[str]) -> list[str]:
    """Each key as it is, and as it appears inside JSON text and in an address."""
    # A private key is matched line by line, however its line ends were escaped.
    lines = [line.strip() for key in keys for line in key.splitlines() if "-----" not in line]
    # Local servers take stand-ins such as "ollama", which are also ordinary words.
    real = [key for key in lines if len(key) >= (8 if any(map(str.isdigit, key)) else 12)]
    plain = {form for key in real for form in (key, quote(key, safe="", errors="replace"))}
    escaped = {_encode(key)[1:-1] for key in plain}
    return sorted(plain | escaped | {_encode(key)[1:-1] for key in escaped})


def _environment_keys() -> Iterator[str]:
    for name, value in list(os.environ.items()):
        if _KEY_VARIABLE.search(name):
            yield value
        elif _ADDRESS_VARIABLE.search(name):
            yield from address_secrets(value)
        elif name == "GOOGLE_APPLICATION_CREDENTIALS":  # Vertex AI's are in the file that it names
            with suppress(OSError, ValueError, AttributeError):
                account = json.loads(Path(value).read_bytes()) if os.path.isfile(value) else {}
                for field in ("private_key", "client_secret", "refresh_token"):
                    yield str(account.get(field, ""))


def public_address(url: str) -> str:
    """An address without the credentials in it."""
    return _PARAMETER.sub("", _USER.sub("", url)).rstrip("?&")


def address_secrets(url: str) -> list[str]:
    """The credentials in an address, as written and as sent."""
    if "@" not in url and "?" not in url:
        return []
    found = _PARAMETER.findall(url)
    if user := _USER.search(url):
        name, _, password = user[0][:-1].partition(":")
        found.append(password or name)
    return [*found, *map(unquote, found)]


def named_secrets(values: Mapping[str, str]) -> list[str]:
    """The credentials among headers or environment variables, going by their names."""
    return [
        re.sub(r"^(Bearer|Basic) ", "", value)
        for name, value in values.items()
        if re.search("auth|key|token|secret|password|cookie|sig", name, re.IGNORECASE)
    ]


def settings_secrets(settings: object) -> list[str]:
    """The credentials in a request's fields, such as those for a provider's own MCP tool."""
    if isinstance(settings, list | tuple):
        return [secret for each in settings for secret in settings_secrets(each)]
    if not isinstance(settings, Mapping):
        return []
    found = []
    for name, value in settings.items():
        if str(name).endswith("headers") and isinstance(value, Mapping):
            found += named_secrets({str(header): str(text) for header, text in value.items()})
        elif isinstance(value, str) and re.search("authorization|api_?key", str(name), re.I):
            found += named_secrets({name: value})
        else:
            found += settings_secrets(value)
    return [secret for secret in found if secret]

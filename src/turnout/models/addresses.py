"""Servers' addresses and headers, which can carry credentials of their own."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from turnout.errors import SetupError

_USER = re.compile(r"(^|(?<=://))[^/?#]*@")
_PARAMETER = re.compile(r"(?<=[?&])[\w-]*(?:key|token|secret|sig|password|code)\w*=([^&]*)&?", re.I)


def check_address(url: str, source: str) -> str:
    """Return an HTTP address without its last slash, or say what is wrong with it."""
    url = str(url).strip().rstrip("/")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        # The value is not shown, since a key pasted into the wrong place ends up here.
        raise SetupError(f"{source} must be an address such as http://localhost:8000/v1.")
    return url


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


def environment_secrets() -> list[str]:
    """The credentials that another program or library may read from the environment."""
    endings = ("_API_KEY", "_ACCESS_KEY", "_TOKEN", "_TOKEN_BEDROCK", "_SECRET", "_PASSWORD")
    return [os.environ[name] for name in os.environ if name.endswith(endings)]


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

"""What a tool does, guessed from its name where a recording does not say."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence, Set
from functools import lru_cache

from turnout.errors import TurnoutError
from turnout.traces.trace import Call

_READS = frozenset(
    """browse calc calculate check compare compute count describe estimate fetch find get glob grep
    inspect list load locate look lookup ls parse preview query read reason reflect retrieve
    retriever search show summarize think validate verify view""".split()  # noqa: SIM905
)
_WRITES = frozenset(
    """add append apply approve assign book buy cancel charge clear close commit create delete
    deploy disable drop edit enable exec execute insert mark merge modify move patch pay place post
    publish purchase push put refund register remove rename replace reset return run save schedule
    send set submit transfer update upload upsert write""".split()  # noqa: SIM905
)
_JOINING = frozenset({"and", "or", "then"})
# One may verify an account, load a card, or query a database with an UPDATE.
_MAY_WRITE = frozenset({"load", "query", "validate", "verify"})
# Verbs that write, and are as often the thing that is read, as in `get_refund_policy`.
_ALSO_NOUNS = frozenset(
    "book charge commit post purchase refund return run schedule transfer".split()  # noqa: SIM905
)
_PEOPLE = frozenset({"human", "humans", "person", "operator", "supervisor", "representative"})
_PASSING = frozenset({"transfer", "hand", "handoff", "handover", "forward", "route", "connect"})


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


@lru_cache(maxsize=4096)
def named_like_a_read(name: str) -> bool:
    """Its first verb only looks, and so does any that follows a word such as "and".

    A name with no known verb is not taken for a read.
    """
    words = _words(name)
    after_check = words[words.index("check") + 1 :] if "check" in words else []
    if {"in", "out", "off"}.intersection(after_check[:1] + after_check[-1:]):  # check_guest_out
        return False
    for place, word in enumerate(words[:-1]):
        if word in _JOINING and words[place + 1] not in _READS:
            # In `find_user_by_name_and_zip` it joins two keys, and no second verb follows.
            by_keys = "by" in words[:place] and not _WRITES.intersection(words[place:])
            if not by_keys:
                return False
    return next((word in _READS for word in words if word in _READS or word in _WRITES), False)


@lru_cache(maxsize=4096)
def named_only_like_a_read(name: str) -> bool:
    """The stricter test for running a tool: nothing in its name could mean a write."""
    first, *rest = _words(name) or [""]
    doubtful = (_WRITES - _ALSO_NOUNS) | _JOINING
    looks = first in _READS - _MAY_WRITE and named_like_a_read(name)
    return looks and not doubtful.intersection(rest)


@lru_cache(maxsize=4096)
def named_like_a_hand_off(name: str) -> bool:
    """It passes the request to a person, rather than to another agent or to an account."""
    words = _words(name)
    if "escalate" in words or "".join(words) in ("handoff", "handover"):
        return True
    return bool(_PASSING.intersection(words) and _PEOPLE.intersection(words))


def is_read(call: Call, reads: Collection[str] = (), writes: Collection[str] = ()) -> bool:
    """What the recording declares, else the user's corrections, else the guess from the name."""
    if call.effect:
        return call.effect == "read"
    return call.name not in writes and (call.name in reads or named_like_a_read(call.name))


def require_known(named: Set[str], tools: Sequence[str]) -> None:
    """A misspelt correction would otherwise change nothing, unnoticed."""
    if unknown := sorted(named - {*tools}):
        found = ", ".join(tools[:20]) or "none"
        raise TurnoutError(f'No run calls a tool named "{unknown[0]}" (found: {found}).')

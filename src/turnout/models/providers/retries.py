"""The one retry layer, and the pace that all callers keep once an endpoint has answered 429."""

from __future__ import annotations

import asyncio
import logging
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

from turnout.models.base import Model, OnText
from turnout.models.messages import Reply
from turnout.models.providers.faults import Fault

logger = logging.getLogger("turnout.models")

FIRST_WAIT = 0.5
LONGEST_BACKOFF = 8.0
LONGEST_WAIT = 120.0
SMALLEST_GAP, LARGEST_GAP = 0.02, 2.0
LONG_DELAY = 5.0  # seconds of failing and waiting, after which a call says why it is slow
BETWEEN_WARNINGS = 30.0


class Pace:
    """The gap between requests to one model at one address: a 429 widens it, a reply narrows it."""

    def __init__(self) -> None:
        self.gap = 0.0
        self.has_served = False
        self.quiet_until = 0.0  # so that a hundred callers give one warning
        self._next = self._closed_until = self._slowed_at = 0.0

    async def turn(self) -> None:
        """Wait for a place in the queue, and for any pause that the server has asked for since."""
        while True:
            now = time.monotonic()
            slot = max(now, self._next, self._closed_until)
            self._next = slot + self.gap
            await asyncio.sleep(slot - now)
            if self._closed_until <= max(slot, time.monotonic()):
                return

    def slow(self, sent: float, pause: float) -> None:
        now = time.monotonic()
        self._closed_until = max(self._closed_until, now + pause)
        # Requests that were already under way tell us nothing about the new gap.
        if sent >= self._slowed_at:
            self.gap = min(max(self.gap * 1.5, SMALLEST_GAP), LARGEST_GAP)
            self._slowed_at = now

    def served(self) -> None:
        self.has_served = True
        if self.gap and (now := time.monotonic()) >= self._closed_until:
            easy = self.gap < SMALLEST_GAP / 4 or now > self._closed_until + 60
            self.gap = 0.0 if easy else self.gap * 0.9


_paces: defaultdict[tuple[str, str], Pace] = defaultdict(Pace)


async def persist(
    attempt: Callable[[], Awaitable[Reply]],
    on_text: OnText | None,
    model: Model,
    address: str,
    mend: Callable[[Fault], bool] | None = None,
) -> Reply:
    """Make an attempt, and again after each passing fault, for as long as the model allows.

    `mend` may change the request to suit a refusal, and says whether it did.
    """
    pace = _paces[address, model.id]
    tries, delay = 0, 0.0
    while True:
        if pace.gap:
            await pace.turn()
        sent = time.monotonic()
        try:
            reply = await attempt()
        except Fault as caught:
            fault = caught
        else:
            pace.served()
            return reply
        if on_text:
            on_text("")  # which withdraws whatever that attempt had streamed
        if instead := fault.as_reply(model):
            return instead
        if mend and mend(fault):
            continue
        tries += 1
        where = f" at {address}" if address else ""
        # This raises outside the handler, so no error is chained to one that may hold a key.
        wait = _wait_or_raise(fault, tries, sent, pace, model, where)
        now = time.monotonic()
        delay += now - sent + wait
        is_news = delay >= LONG_DELAY and now >= pace.quiet_until
        pace.quiet_until = now + BETWEEN_WARNINGS if is_news else pace.quiet_until
        level = logging.WARNING if is_news else logging.INFO
        logger.log(level, "Trying again in %.1f s: %s", wait, fault.final(model, where))
        await asyncio.sleep(wait)


def _wait_or_raise(
    fault: Fault, tries: int, sent: float, pace: Pace, model: Model, where: str
) -> float:
    """The seconds to wait before the next attempt, if there is to be one."""
    if not fault.may_retry():
        raise fault.final(model, where)
    told, allowed = fault.wait(), model.retries
    if told is not None and told > LONGEST_WAIT:
        raise fault.final(model, where, f"It asks for a wait of {told:,.0f} s; resume after that.")
    if fault.status == 429:
        pace.slow(sent, told or 0)
        # Rate limits last a minute, so an endpoint that is known to work gets more tries.
        allowed *= 3 if pace.has_served or told else 1
    if tries > allowed:
        raise fault.final(model, where, f"Tried {tries} times." if tries > 1 else "")
    backoff = min(FIRST_WAIT * 2 ** min(tries - 1, 10), LONGEST_BACKOFF) * random.uniform(0.75, 1)
    return told or backoff  # a wait of 0 would use up every retry at once

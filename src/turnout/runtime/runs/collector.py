"""Spacing out Python's full garbage collections while very many runs are under way.

A full collection walks every live object, so with thousands of runs it stops the process for half
a second. Spacing them out costs some memory, as old cycles of objects wait longer to be freed.
"""

from __future__ import annotations

import gc

CROWD = 1_000  # runs under way in one process
# How many collections of the middle generation come between two full ones.
_PYTHONS_OWN, _IN_A_CROWD = 10, 101


def pace_collector(runs: int) -> None:
    """Suit the full collections to this many runs. A program's own setting is left alone."""
    young, middle, full = gc.get_threshold()
    if full == _PYTHONS_OWN and runs >= CROWD:
        gc.set_threshold(young, middle, _IN_A_CROWD)
    elif full == _IN_A_CROWD and runs < CROWD // 2:
        gc.set_threshold(young, middle, _PYTHONS_OWN)

"""The long run: `PYTHONPATH=tests python -m programs 20000`.

It exits with 1 at a difference, or at a needless question about a retry.
"""

import argparse
import gc
import logging
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import servers

from programs.check import Difference, Tally
from programs.processes import install
from turnout.journal.store import open_journal

parser = argparse.ArgumentParser(prog="python -m programs", description=__doc__)
parser.add_argument("count", type=int, help="how many programs to run")
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--postgres", action="store_true", help="start a server, in place of SQLite")
parser.add_argument("--minutes", type=float, default=float("inf"), help="stop after this long")
arguments = parser.parse_args()
logging.disable()

with ExitStack() as stack:
    memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
    folder = stack.enter_context(tempfile.TemporaryDirectory(dir=memory))
    where = f"{folder}/journal.db"
    if arguments.postgres:
        where = stack.enter_context(servers.Postgres()).new_database()
    install(stack.enter_context(pytest.MonkeyPatch.context()), folder)
    db, tally, failed = open_journal(where).db, Tally(), []
    gc.freeze()
    give_up = time.monotonic() + arguments.minutes * 60
    signal.signal(signal.SIGINT, lambda *_: globals().update(give_up=0))  # Ctrl-C prints the tally
    for seed in range(arguments.first, arguments.first + arguments.count):
        try:
            tally.check(seed, db)
        except Difference as difference:
            print(difference, flush=True)
            failed.append(seed)
        if seed % 1000 == 999:
            print(f"Up to seed {seed}.", file=sys.stderr, flush=True)
        if time.monotonic() > give_up:
            break
print(f"{tally}\n{len(failed)} silent differences, in {time.process_time():.0f} s of CPU")
sys.exit(bool(failed or tally.asked_needlessly))

"""A short run of generated programs, and proof that it notices when a guarantee is taken away."""

import logging

import pytest

from programs.check import Difference, Tally
from programs.generate import generate
from programs.processes import install
from turnout.journal.store import open_journal
from turnout.runtime.engine import unfinished
from turnout.runtime.engine.replay.recorded_calls import RecordedCalls
from turnout.runtime.engine.stored.codec import Codec
from turnout.runtime.tools import retries

SEEDS = {"sqlite": range(250), "postgres": range(250, 280)}


@pytest.fixture
def check(monkeypatch, tmp_path_factory, caplog):
    """Runs seeds on the test's journal, and returns their tally."""
    install(monkeypatch, str(tmp_path_factory.getbasetemp()))
    caplog.set_level(logging.CRITICAL, "turnout")

    def run(seeds):
        tally, db = Tally(), open_journal().db
        for seed in seeds:
            tally.check(seed, db)
        return tally

    return run


def test_a_disturbed_program_does_what_an_undisturbed_one_does(store, check):
    print(tally := check(SEEDS[store]))
    assert tally.share("matched, done") > 0.8 and tally.share("differed") < 0.05
    assert not tally.asked_needlessly
    if store == "sqlite":
        kinds = {"pause", "kill", "SIGKILL", "shutdown", "exit", "redelivery"}
        assert tally.disturbances.keys() == kinds and tally.asked["unknown"]
        assert {"mcp", "subagent", "hybrid", "conversation", "race"} <= tally.shapes.keys()


def replay_no_exceptions(monkeypatch):
    index = RecordedCalls._index
    monkeypatch.setattr(
        RecordedCalls, "_index", lambda self, event: event.kind == "raise" or index(self, event)
    )


def replay_no_timeouts(monkeypatch):
    index = RecordedCalls._index
    monkeypatch.setattr(
        RecordedCalls, "_index", lambda self, event: event.kind == "cancel" or index(self, event)
    )


def restore_no_types(monkeypatch):
    monkeypatch.setattr(Codec, "load", lambda self, stored: stored["value"])


def know_no_retries(monkeypatch):
    monkeypatch.setattr(retries.Retries, "_take_earlier", lambda self: [])


def finish_no_branches(monkeypatch):
    monkeypatch.setattr(unfinished.LooseEnds, "may_be_unfinished", False)


@pytest.mark.parametrize(
    ("take_away", "complaint"),
    [
        (replay_no_exceptions, "never made|A value changed|The flow saw"),
        (replay_no_timeouts, "A value changed|The flow saw"),
        (restore_no_types, "A value changed|The flow saw|The effects differ"),
        (know_no_retries, "Made more often than the program asks"),
        (finish_no_branches, "The run is done, and never made"),
    ],
)
def test_the_short_run_fails_without_a_guarantee(check, monkeypatch, take_away, complaint):
    take_away(monkeypatch)
    with pytest.raises(Difference, match=complaint) as failure:
        check(seed for seed in SEEDS["sqlite"] if "mcp" not in generate(seed).shapes)
    assert "design" in str(failure.value).partition("from programs.world import *")[2]

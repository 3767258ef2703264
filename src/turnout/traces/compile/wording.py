"""The few words that tell one kind of request from the rest."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from turnout.runtime.sources import words
from turnout.traces.compile.literals import FEWEST_CASES
from turnout.traces.compile.runs import Run

MOST_WORDS = 5

Texts = Iterable[tuple[str, str]]
"""What was said, with its case."""


class Vocabulary:
    """Words of the language that customers used: no names, and nothing passed to a tool."""

    def __init__(self, runs: Sequence[Run]) -> None:
        text = "\n".join(message for run in runs for message in run.said)
        plain = set(re.findall(r"(?<![\w@./-])[a-z]{4,20}(?![\w@/-]|\.\w)", text))
        names = re.findall(r"(?<=[a-z,] )[A-Z][a-z]+", text)
        passed = [
            value.replace("_", " ")
            for run in runs
            for call in run.calls
            for value in call.seen.arguments.values()
            if isinstance(value, str) and value.count(" ") < 3
        ]
        taken = words(" ".join([*names, *passed]))
        self._spelling = {
            stem: word for word in sorted(plain, reverse=True) for stem in words(word) - taken
        }

    def telling(self, these: Texts, those: Texts, penalty: int) -> tuple[str, ...]:
        """Words that mark most of these cases. Marking one of those undoes `penalty` of them."""
        wanted, unwanted = self._users(these), self._users(those)
        chosen: list[str] = []
        while wanted and len(chosen) < MOST_WORDS:
            gain, _, word = max(
                (len(cases) - penalty * len(unwanted.get(word, ())), len(word), word)
                for word, cases in wanted.items()
            )
            if gain < FEWEST_CASES:
                break
            chosen.append(self._spelling[word])
            wanted, unwanted = (
                {other: cases - users.get(word, set()) for other, cases in users.items()}
                for users in (wanted, unwanted)
            )
        return tuple(chosen)

    def _users(self, texts: Texts) -> dict[str, set[str]]:
        users: dict[str, set[str]] = defaultdict(set)
        for case, text in texts:
            for word in words(text) & self._spelling.keys():
                users[word].add(case)
        return users

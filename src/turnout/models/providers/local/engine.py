"""The child process that holds one set of weights, as its parent sees it.

Converting and loading weights would stall every run in this process and let its lease lapse, and a
crash of the engine would take the runs with it. So the engine is a child, which starts on first
use and ends with this process.
"""

from __future__ import annotations

import asyncio
import json
import os
import re
import secrets
import subprocess
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import cache
from http.client import HTTPConnection

from turnout.errors import SetupError
from turnout.models.messages import Json, Reply
from turnout.models.providers.local.slots import ServerSlot, Slots

MOST_OPENINGS = 16  # kept on disk, at about 75 kB a token
_TOKEN_LIKE = re.compile(r"<[^<>\s]{1,60}>|\[/?[A-Z_]{2,30}\]")
# A template that really carries tools shows each of these words.
_PROBE_WORDS = ("probe_purpose", "probe_argument", "probe_result")
_PROBE_CALL = {"name": "probe", "arguments": '{"id":"probe_argument"}'}
_PROBE_SCHEMA = {"type": "object", "properties": {"id": {"type": "string", "description": "An id"}}}
_PROBE = {
    "tools": [
        {
            "type": "function",
            "function": {
                "name": "probe",
                "description": "probe_purpose",
                "parameters": _PROBE_SCHEMA,
            },
        }
    ],
    "messages": [
        {"role": "user", "content": "Hello"},
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": "a1b2c3d4e", "type": "function", "function": _PROBE_CALL}],
        },
        {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": "probe_result"},
    ],
}


class Engine:
    """A running llama.cpp server, and what its chat template can do."""

    def __init__(self, name: str, quantization: str, context: int) -> None:
        self.key = secrets.token_hex(16)  # other users of this machine can reach its port
        # -P: a file of the user's in the working folder must not stand in for a library.
        worker = [sys.executable, "-P", "-m", "turnout.models.providers.local.worker"]
        self.process = child = subprocess.Popen(
            [*worker, name, quantization, str(context)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={"HF_HUB_DISABLE_TELEMETRY": "1", **os.environ},
        )
        assert child.stdin and child.stdout
        print(self.key, file=child.stdin, flush=True)
        answer = json.loads(child.stdout.readline() or "{}")
        if "address" not in answer:
            child.communicate()
            raise SetupError(answer.get("error") or self.why_it_stopped(name))
        self.address: str = answer["address"]
        self.slots = Slots(self._ask("/props")["default_generation_settings"]["n_ctx"])
        rendered = self._ask("/apply-template", _PROBE).get("prompt", "")
        self.carries_tools = all(word in rendered for word in _PROBE_WORDS)
        self._is_control = cache(self._is_one_token)
        self._openings: dict[str, Future[str | None]] = {}
        self._saved = 0

    def why_it_stopped(self, name: str) -> str:
        return (
            f"The engine of local:{name} stopped (exit code {self.process.wait()}). "
            "If memory ran out, free some or choose a smaller model."
        )

    async def load_opening(
        self, slot: ServerSlot, opening: str, read: Callable[[], Awaitable[Reply]]
    ) -> Reply | None:
        """Give a slot the instructions and worked examples that many calls begin with.

        The first slot reads them and saves its state to a file, which the others then restore.
        llama.cpp checks a slot's tokens against each prompt, so a wrong file costs only time.
        The call that had to `read` them gets that reply back.
        """
        mine = Future[str | None]()
        mine.set_running_or_notify_cancel()  # so that no waiting call can cancel it
        if (saved := self._openings.setdefault(opening, mine)) is not mine:
            if file := await asyncio.wrap_future(saved):
                await self._on_slot(slot, "restore", file)
            return None
        file = None
        try:
            reply = await read()
            self._saved += 1
            file = await self._on_slot(slot, "save", f"opening-{self._saved % MOST_OPENINGS}")
        finally:
            mine.set_result(file)
            if file is None:
                self._openings.pop(opening, None)
            for old in [*self._openings][:-MOST_OPENINGS]:
                self._openings.pop(old, None)
        return reply

    async def _on_slot(self, slot: ServerSlot, action: str, file: str) -> str:
        path = f"/slots/{slot.number}?action={action}"
        with suppress(OSError):  # the call itself will find that the engine has gone
            await asyncio.to_thread(self._ask, path, {"filename": file})
        return file

    def inert(self, text: str) -> str:
        """Break up control tokens, so that a user's text cannot end its turn and start another."""
        return _TOKEN_LIKE.sub(
            lambda m: f"{m[0][0]}\u200b{m[0][1:]}" if self._is_control(m[0]) else m[0], text
        )

    def _is_one_token(self, text: str) -> bool:
        as_control, as_text = (
            self._ask("/tokenize", {"content": text, "parse_special": parse})
            for parse in (True, False)
        )
        return as_control != as_text

    def _ask(self, path: str, body: Json | None = None) -> Json:
        method, sent = ("POST", json.dumps(body)) if body else ("GET", None)
        with closing(HTTPConnection(self.address.removeprefix("http://"), timeout=600)) as server:
            server.request(method, path, sent, {"Authorization": f"Bearer {self.key}"})
            answer: Json = json.load(server.getresponse())
        return answer


_engines: dict[tuple[str, str, int], Engine] = {}
_starting = threading.Lock()


def running(name: str, quantization: str, context: int) -> Engine:
    """The engine that all models with these weights share. It blocks while one starts."""
    with _starting:
        engine = _engines.get(key := (name, quantization, context))
        if engine is None or engine.process.poll() is not None:
            engine = _engines[key] = Engine(*key)
        return engine

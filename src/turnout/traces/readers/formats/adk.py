"""Google ADK sessions, saved by `adk run` or returned by its server, in either spelling of keys."""

from __future__ import annotations

from turnout.models.messages import Json
from turnout.traces.readers import fields, messages
from turnout.traces.readers.fields import first, label, listed, mapping, text
from turnout.traces.readers.format import Format
from turnout.traces.trace import Trace


def matches(record: Json) -> bool:
    return "events" in record and ("app_name" in record or "appName" in record)


def read(session: Json) -> Trace:
    transcript = messages.Transcript()
    for event in listed(session["events"]):
        author, content = text(event["author"]), mapping(event.get("content"))
        if event.get("content") and not content:
            raise ValueError("an event's content is not a JSON object")
        # A streamed reply is stored again whole, and some events only change the state.
        if event.get("partial") or not content.get("parts"):
            continue
        role = "user" if author == "user" else content.get("role") or "model"
        used = fields.usage(first(event, "usage_metadata", "usageMetadata"))
        model = text(first(event, "model_version", "modelVersion"))
        heard = messages.read_all([{"role": role, "parts": content["parts"]}])
        answers = any(said.role == "tool" for said in heard)
        for said in heard:
            if said.role != "assistant":
                transcript.add(said)
            elif said.text or said.calls or not answers:
                said.used, said.name = used, model
                transcript.add(said, author)
    trace = Trace(label(session.get("id")), transcript.turns, format="google-adk")
    for call in trace.calls:
        call.delegates = call.name == "transfer_to_agent"
    return trace


FORMAT = Format(name="Google ADK sessions", matches=matches, run=read)

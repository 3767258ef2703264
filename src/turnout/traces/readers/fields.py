"""Values as exporters write them: under several names, as JSON in a string, as numbers in text."""

from __future__ import annotations

import json
import math
import re
from datetime import UTC, datetime
from itertools import accumulate, pairwise
from typing import Any

from pydantic_core import from_json, to_jsonable_python

from turnout.models.messages import Json, Schema

MAX_DEPTH = 100  # of a call's arguments and a tool's schema
CASES = ("case", "case_id", "task_id")
GRADES = ("passed", "correct", "correctness", "success", "reward")
# What a record of the wrong shape raises in a reader.
MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)

Used = tuple[int, int, int, int, float | None]
"""Tokens in (cached ones included), read from cache, written to cache and out; then dollars."""

_CONVERSATION = ("conversation_id", "conversationId", "session_id", "sessionId", "thread_id")
_COLUMNS = {  # by a heading's letters alone, the name that the readers know
    re.sub(r"[\W_]", "", heading).lower(): name
    for name, *others in map(
        str.split,
        """trace_id; span_id; parent_span_id; parent_id; context.trace_id; context.span_id; id;
        name span_name; start_time start_timestamp; end_time end_timestamp; startTimeUnixNano;
        endTimeUnixNano; timestamp; attributes span_attributes; status_code; status_message;
        span_kind; events; run_type; parent_run_id; parent_observation_id; conversation_id;
        session_id""".split(";"),  # noqa: SIM905
    )
    for heading in (name, *others)
}
_OPENING = frozenset('{["')
_SHAPES = ("parameters", "input_schema", "inputSchema", "parameters_json_schema", "params")
_FAILURE = re.compile(
    r"""\s*(?: (?:\w+\ )?[\w.]*(?:error|exception)\s*:
        | error\ (?:executing|calling|running|invoking|while|in)\b | an\ error\ occurred
        | traceback\ \(most | <tool_use_error> )""",
    re.IGNORECASE | re.VERBOSE,
)


def first(record: Any, *names: str) -> Any:
    """The first of these fields that holds something."""
    if isinstance(record, dict):
        for name in names:
            if name in record and (value := record[name]) is not None and value != "":
                return value
    return None


def decoded(value: Any) -> Any:
    """JSON that was stored in a string, even twice over. Other text stays as it is."""
    while type(value) is str and value.lstrip()[:1] in _OPENING:
        try:
            value = from_json(value, cache_strings="keys")
        except (ValueError, TypeError):
            try:  # the slower parser also takes lone surrogates, which cut text often ends in
                value = json.loads(value)
            except (ValueError, RecursionError):
                break
    return value


def mapping(value: Any) -> Json:
    value = decoded(value) if isinstance(value, str) else value
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    value = decoded(value) if isinstance(value, str) else value
    return value if isinstance(value, list) else [value] if value else []


def text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def label(value: Any) -> str:
    """An id as text. A table library may have turned 12 into 12.0, and a blank into NaN."""
    if isinstance(value, float) and math.isnan(value):
        return ""
    return text(int(value) if isinstance(value, float) and value.is_integer() else value)


def labels(record: Json) -> Json:
    """Where a record may give its case, its grade and its conversation."""
    return mapping(record.get("metadata")) | record


def conversation(labels: Json) -> str:
    return label(first(labels, *_CONVERSATION))


def case(labels: Any) -> str:
    return label(first(labels, *CASES))


def grade(labels: Any) -> bool | None:
    return passed(first(labels, *GRADES))


def column(heading: str) -> str:
    """A table's heading, spelled as the readers expect it."""
    heading = heading.strip().lstrip("\ufeff")
    known = _COLUMNS.get(re.sub(r"[\W_]", "", heading).lower())
    return known or (heading.lower().replace(" ", "_") if heading[:1].isupper() else heading)


def plain(value: Any) -> Any:
    """A table's value as JSON would hold it. Ids that are stored as bytes become hex."""
    return to_jsonable_python(value, bytes_mode="hex", inf_nan_mode="null")


def reason(error: Exception) -> str:
    """Why a record was refused. Readers explain a ValueError, and the rest are wrong shapes."""
    if isinstance(error, json.JSONDecodeError):
        return "broken JSON"
    if isinstance(error, RecursionError):
        return "JSON is nested too deeply"
    return str(error)[:200] if type(error) is ValueError else "a field has the wrong shape"


def number(value: Any) -> float | None:
    """A count or a price. Nothing negative, infinite or absurd passes for one."""
    try:
        found = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return found if 0 <= found < 1e12 else None


def whole(value: Any) -> int:
    return value if type(value) is int and 0 <= value < 10**12 else int(number(value) or 0)


def count(record: Any, *names: str) -> int:
    return whole(first(record, *names) or 0)


def passed(value: Any) -> bool | None:
    """A grade: true or false, yes or no, or a reward of which only full marks pass."""
    if isinstance(value, str):
        value = {"true": 1, "false": 0, "yes": 1, "no": 0}.get(value.strip().lower(), value)
    try:
        reward = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return reward >= 1 - 1e-6 if math.isfinite(reward) else None


def moment(value: Any) -> float:
    """Seconds since 1970, from ISO text or from a count of seconds down to nanoseconds."""
    if type(value) is str and len(value) == 19 and value.isdecimal():  # as OTLP writes it
        return int(value) / 1e9
    if isinstance(value, list) and len(value) == 2:  # JavaScript's seconds and nanoseconds
        return float(value[0]) + float(value[1]) / 1e9
    try:
        seconds = float(value or 0)
    except ValueError:
        try:
            when = datetime.fromisoformat(value)
        except ValueError:
            return 0.0
        return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
    for unit in (1, 1e3, 1e6, 1e9):
        if seconds < 1e11 * unit:
            return seconds / unit
    return 0.0


def arguments(value: Any) -> Json:
    # Text cannot nest deeper than half its length.
    shallow = type(value) is str and len(value) <= 2 * MAX_DEPTH
    value = decoded(value)
    if not shallow:
        _check_depth(value, MAX_DEPTH)
    return value if isinstance(value, dict) else {} if value in (None, "") else {"input": value}


def _check_depth(value: Any, room: int) -> None:
    if isinstance(value, (dict, list)):
        if not room:
            raise ValueError(f"arguments or a schema nested over {MAX_DEPTH} deep")
        for inner in value.values() if isinstance(value, dict) else value:
            if isinstance(inner, (dict, list)):
                _check_depth(inner, room - 1)


def looks_failed(result: str) -> bool:
    """For formats that mark no errors: text that opens like one, or an object that reports one."""
    head = result[:80]
    if head[:1] != "{":
        return bool(_FAILURE.match(head))
    if "rror" not in head and "rror" not in result[-40:]:
        return False
    body = mapping(result)
    return bool(first(body, "error", "isError", "is_error")) or body.get("status") == "error"


def usage(value: Any, cost: Any = None) -> Used | None:
    """Token counts in the words of OpenAI, Anthropic, Gemini or LangChain."""
    if not isinstance(value, dict):
        return None
    sent = count(value, "prompt_tokens", "input_tokens", "promptTokens", "inputTokens")
    sent = sent or count(value, "prompt_token_count", "promptTokenCount")
    written = count(value, "completion_tokens", "output_tokens", "completionTokens", "outputTokens")
    if not written:  # Gemini counts thoughts apart, and bills them as output
        written = count(value, "candidates_token_count", "candidatesTokenCount")
        written += count(value, "thoughts_token_count", "thoughtsTokenCount")
    details = first(value, "prompt_tokens_details", "input_tokens_details", "input_token_details")
    read = count(value, "cache_read_input_tokens")
    stored = count(value, "cache_creation_input_tokens")
    if "prompt_tokens" not in value:  # Anthropic alone leaves cached tokens out of its input
        sent += read + stored
    read = read or _ending_in(details, "cached_tokens", "cache_read")
    read = read or count(value, "cached_content_token_count", "cachedContentTokenCount")
    stored = stored or _ending_in(details, "cache_write_tokens", "cache_creation")
    stored = stored or _ending_in(details, "5m_input_tokens", "1h_input_tokens")
    return used(sent, read, stored, written, cost=value.get("cost") if cost is None else cost)


def _ending_in(counts: Any, *endings: str) -> int:
    """LangChain puts the service tier before a name, as in "priority_cache_read"."""
    return sum(whole(value) for name, value in mapping(counts).items() if name.endswith(endings))


def used(*counts: Any, cost: Any = None) -> Used | None:
    """The four counts of `Used` and a cost as a log gives them, or None if it counted no token."""
    sent, read, stored, written = map(whole, counts)
    return (sent, read, stored, written, number(cost)) if sent or written else None


def divided(total: Used, weights: list[tuple[int, int]]) -> list[Used]:
    """The usage of several calls, shared out by each one's weights of input and of output."""

    def parts(tokens: int, side: int) -> list[int]:
        ends = [0, *accumulate(weight[side] for weight in weights)]
        return [tokens * b // ends[-1] - tokens * a // ends[-1] for a, b in pairwise(ends)]

    sent, read, stored, written, cost = total
    costs = [cost and cost / len(weights)] * len(weights)
    columns = parts(sent, 0), parts(read, 0), parts(stored, 0), parts(written, 1), costs
    return [*zip(*columns, strict=True)]


def schemas(tools: Any) -> list[Schema]:
    """Tool definitions, bare or wrapped as one provider or another wraps them."""
    found = []
    for tool in map(mapping, listed(tools)):
        declared = first(tool, "function_declarations", "functionDeclarations")
        for body in map(mapping, listed(declared or tool.get("function") or tool)):
            if "name" in body:
                shape = first(body, *_SHAPES)
                about = text(first(body, "description", "short_desc"))
                found.append(Schema(text(body["name"]), about, arguments(shape)))
    return found


def numbered(attributes: Json, prefix: str) -> list[Json]:
    """The list that was flattened into `prefix.0.name`, `prefix.1.name` and so on."""
    if isinstance(whole := attributes.get(prefix), list):
        return [mapping(item) for item in whole]
    items: dict[int, Json] = {}
    start = f"{prefix}."
    for key in [key for key in attributes if key.startswith(start)]:
        place, _, rest = key[len(start) :].partition(".")
        if place.isdecimal():
            items.setdefault(int(place), {})[rest] = attributes[key]
    return [items[place] for place in sorted(items)]

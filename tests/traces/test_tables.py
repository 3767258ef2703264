"""Spans and conversations that were exported as CSV or Parquet."""

import json

import pandas
import pytest
from exports import chat, openinference, renewal, save

from turnout import TurnoutError, analyze
from turnout.traces.read import read_traces
from turnout.traces.readers import files
from turnout.traces.readers.fields import numbered

SPANS = [span for n in (1, 2) for span in openinference(renewal(n))]


def phoenix():
    """A column for each attribute, with a list of messages in one cell."""
    rows = []
    for span in SPANS:
        given = span["attributes"]
        cells = {key: value for key, value in given.items() if not key.startswith("llm.")}
        for name in ("llm.input_messages", "llm.output_messages"):
            cells[name] = numbered(given, name) or None
        row = {f"attributes.{key}": value for key, value in cells.items()}
        row |= {f"context.{key}": value for key, value in span["context"].items()}
        rows.append(
            row | {"start_time": pandas.Timestamp(span["start_time"] * 10**9 + 1, tz="UTC")}
        )
    return pandas.DataFrame(rows[::-1])


def warehouse():
    """All attributes as JSON in one column, under headings in another spelling."""
    rows = [
        (*span["context"].values(), "s", span["start_time"], json.dumps(span["attributes"]))
        for span in SPANS
    ]
    return pandas.DataFrame(
        rows, columns=["TraceId", "SpanId", "SpanName", "Timestamp", "SpanAttributes"]
    )


def read(path):
    return sorted((trace.id, repr(trace.turns)) for trace in read_traces(path))


def _in_words(heading):
    return heading.replace("_", " ").title()


SAVED_AS = {
    "a.parquet": lambda table, path: table.to_parquet(path),
    "a.csv": lambda table, path: table.to_csv(path),
    "a.csv.gz": lambda table, path: table.to_csv(path, index=False),
    "excel.csv": lambda table, path: table.to_csv(path, sep=";", encoding="utf-8-sig", index=False),
    "a.tsv": lambda table, path: table.to_csv(path, sep="\t", encoding="utf-16"),
    "words.csv": lambda table, path: table.rename(columns=_in_words).to_csv(path),
    "title.csv": lambda table, path: path.write_text(f"Spans, May\n\n{table.to_csv()}\n,,\n"),
}


@pytest.mark.parametrize("name", SAVED_AS)
@pytest.mark.parametrize("table", [phoenix, warehouse])
def test_a_table_of_spans_reads_as_the_spans_do(table, name, tmp_path):
    SAVED_AS[name](table(), tmp_path / name)
    assert read(tmp_path) == read(save(tmp_path / "spans.jsonl", SPANS))


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_table_of_conversations_keeps_their_ids_and_grades(name, tmp_path):
    rows = [chat(renewal(n), conversation_id=n, passed=n == 1)[0] for n in (1, 2)]
    SAVED_AS[name](pandas.DataFrame(rows), tmp_path / name)
    found = [(trace.id, trace.passed, len(trace.calls)) for trace in read_traces(tmp_path)]
    assert found == [("1", True, 2), ("2", False, 2)]


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("Timestamp", "1.7E+18", "rounded"),
        ("Timestamp", "01/02/2026 10:00", "not an ISO 8601 time"),
        ("SpanAttributes", "{".ljust(32_767, "x"), "cut at 32,767"),
        ("SpanAttributes", '{"tool.name": ', "neither JSON"),
    ],
    ids=["rounded", "date", "cut", "broken"],
)
def test_a_cell_that_a_spreadsheet_spoiled_refuses_its_run(column, cell, cause, tmp_path):
    table = warehouse().astype(str)
    table.loc[1, column] = cell
    table.to_csv(tmp_path / "spans.csv")
    reading = read_traces(tmp_path)
    assert [trace.id for trace in reading] == ["r2"]
    assert cause in reading.problems[0].what


def test_a_table_of_something_else_is_refused_by_what_it_lacks(tmp_path):
    (tmp_path / "cases.csv").write_text("input,expected\nHi,Hello\n")
    with pytest.raises(TurnoutError, match='no "trace_id" column'):
        analyze(tmp_path)


def test_attribute_headings_that_lost_their_dots_are_refused(tmp_path):
    phoenix().rename(columns=lambda name: name.replace(".", " ")).to_csv(tmp_path / "spans.csv")
    with pytest.raises(TurnoutError, match="has spaces where the export had dots"):
        analyze(tmp_path)


def test_parquet_that_unpacks_out_of_all_proportion_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_VALUE", 2**16)
    pandas.DataFrame({"messages": [" " * 2**22] * 2}).to_parquet(
        tmp_path / "a.parquet", compression="zstd"
    )
    with pytest.raises(TurnoutError, match="unpacks to over"):
        analyze(tmp_path)


def test_labels_are_read_as_a_spreadsheet_saves_them_and_an_unclear_cost_is_refused(tmp_path):
    [record] = chat(renewal(1))
    row = {"messages": json.dumps(record["messages"]), "id": "7.0", "passed": "Yes"}
    row["usage"] = "{'prompt_tokens': 900}"
    pandas.DataFrame([row | {"cost": c} for c in ("$0.03", "0,03")]).to_csv(tmp_path / "a.csv")
    reading = read_traces(tmp_path)
    [trace] = reading
    assert (trace.id, trace.passed, trace.cost) == ("7", True, 0.03)
    assert sum(turn.usage.input_tokens for turn in trace.model_turns) == 900
    assert '"cost" is 0,03' in reading.problems[0].what

import csv
import gzip
import io
import json
import sys
import unicodedata
import zipfile
from dataclasses import replace

import openpyxl
import pyarrow.parquet
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from turnout import Case, Study, TurnoutError
from turnout.reporting.spreadsheet import csv_bytes
from turnout.study.cases.case import read_cases
from turnout.study.versions.fingerprint import fingerprint

ROWS = [
    ["id", "input", "expected", "needs_person", "off_path", "tags"],
    ["a", 'The café jug, "XL", cracked', "store credit", "no", "", "damaged, urgent"],
    ["b", "Two\nlines; one lawyer", "", "YES", "x", ""],
    ["c", '{"order": 7}', "12.5", "0", "false", "typed"],
]
CASES = [
    Case(id="a", input=ROWS[1][1], expected="store credit", off_path=False, tags="damaged,urgent"),
    Case(id="b", input=ROWS[2][1], needs_person=True, off_path=True),
    Case(id="c", input={"order": 7}, expected="12.5", off_path=False, tags=["typed"]),
]
RECORDS = [{name: getattr(case, name) for name in ROWS[0]} for case in CASES]


def table(rows=ROWS, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append([{"12.5": 12.5, "YES": True}.get(cell, cell) for cell in row])
    book.save(data := io.BytesIO())
    return data.getvalue()


def parquet(records):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), data := io.BytesIO())
    return data.getvalue()


def zipped(name):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(name, "input\nhi")
    return data.getvalue()


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.fixture
def read(tmp_path):
    def read(name, content, **columns):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_cases(path, **columns)

    return read


SAVED = {
    "clean.csv": table(),
    "bom.csv": table().encode("utf-8-sig"),
    "windows.csv": table().encode("cp1252"),
    "unicode.txt": table(delimiter="\t").encode("utf-16"),
    "semicolons.csv": table(delimiter=";"),
    "sep.csv": "sep=;\n" + table(delimiter=";"),
    "fenced.csv": f"```csv\n{table()}```\n",
    "title.csv": table([["Cases, May"], [], *ROWS]),
    "empty-rows.csv": table([*ROWS[:2], [], [""] * 6, *ROWS[2:], [""] * 6]),
    "header.csv": table(
        [["ID", "Input ", "EXPECTED", "Needs person", "off-path", "Tag"], *ROWS[1:]]
    ),
    "index.csv": table([[n or "", *row] for n, row in enumerate(ROWS)]),
    "joined.csv": table([*ROWS[:2], ROWS[0], *ROWS[2:]]),
    "mac.csv": unicodedata.normalize("NFD", table(lineterminator="\r\n")).replace("\r\n", "\r"),
    "pasted.csv": table().replace("store credit", "store\xa0credit\xa0"),
    "book.xlsx": workbook([["Read me"]], [["Cases"], [], *ROWS]),
    "list.json": json.dumps(RECORDS, indent=1),
    "wrapped.json": json.dumps({"version": 2, "cases": RECORDS}),
    "list.yaml": yaml.safe_dump(RECORDS),
    "documents.yml": yaml.safe_dump_all(RECORDS, allow_unicode=True).replace("\n", "\r\n"),
    "pandas.json": json.dumps(RECORDS).replace("null", "NaN"),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)).encode("utf-8-sig"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, name):
    assert read(name, SAVED[name]) == CASES


REFUSED = [
    ("a.csv", "text,category\nhi,x", r"found: text, category\). Pass --input-column text"),
    ("a.csv", "input,expected\nhi, there,x", "row 2 has more cells than the header"),
    ("a.csv", 'input,expected\n"hi,x\nyo,y', "row 2: its quotes do not pair up"),
    ("a.csv", "input,expected\n,x", r'row 2 \(x\) has nothing under "input"'),
    ("a.csv", "input,needs_person\nhi,maybe", "row 2: .* is 'maybe'. Write yes or no"),
    ("a.csv", "input,need_person\nhi,yes", 'none named "needs_person"'),
    ("a.csv", "input,Input\nhi,yo", "two columns"),
    ("a.csv", "id,input\n1,hi\n1,yo", r"used twice \(a.csv, row 2; a.csv, row 3\)"),
    ("a.csv", 'input\t\n{"a": 1,}\t', "row 2: .* looks like JSON"),
    ("a.csv", "input,expected\n", "no rows under its header"),
    ("a.csv", "", "no rows"),
    ("a.csv", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\xff\xd8\x81", "is an image"),
    ("a.csv", b"\0\x81\xff\0\0\x8d\x90", "Save it as UTF-8"),
    ("a.csv.gz", gzip.compress(b"input\nhi", mtime=0), "is compressed. Unpack it"),
    ("a.csv", "version https://git-lfs.github.com/spec/v1\noid sha256:1", "git lfs pull"),
    ("a.csv", "<!DOCTYPE html><html>", "is a web page"),
    ("a.zip", zipped("a.csv"), "zip archive or a document, not a workbook"),
    ("a.parquet", parquet(RECORDS[:2])[:-20], "Cannot read a.parquet as Parquet"),
    ("a.yaml", "- input: Where is order #123?", r"line 1: YAML would drop '#123\?'"),
    ("a.yaml", "- input: Note: it broke", "line 1 is not valid YAML"),
    ("a.yaml", "- input: a\n  input: b", 'the key "input" twice'),
    ("a.yaml", "- input: !!python/object/apply:len [[]]", "not valid YAML: could not determine"),
    ("a.yaml", "[" * 200_000, "a.yaml is nested more than 50"),
    ("a.yaml", "- &a {input: [*a]}", "item 1 is nested more than 50"),
    ("a.yaml", ALIASES, "aliases in a.yaml stand for over"),
    ("a.yaml", "- id:\xa0a\n  input: b", "Replace the no-break space"),
    ("a.csv", "input,expected\nhi,icontains:hello", "Name the column __expected"),
    ("a.yaml", "# nothing yet", "a.yaml has no rows"),
    ("a.json", '[{"input": "a"},]', "line 1 is not valid JSON"),
    ("a.json", '["hi"]', "item 1 is 'hi'. Give an object"),
    ("a.json", '[{"input": 1, "input": 2}]', "twice"),
    ("a.json", '{"input":' + "[" * 60 + "]" * 60 + "}", "nested more than 50"),
    ("a.json", "[" * 200_000, "nested more than 50"),
    ("a.xlsx", b"PK\x03\x04 torn", "Cannot read a.xlsx as a workbook"),
    ("a.xlsx", workbook(ROWS, ROWS), "several sheets that fit"),
]


@pytest.mark.parametrize(("name", "content", "words"), REFUSED, ids=[r[2] for r in REFUSED])
def test_a_file_that_cannot_be_trusted_is_refused_with_the_cause(read, name, content, words):
    with pytest.raises(TurnoutError, match=words):
        read(name, content)


def test_parquet_is_known_by_its_content_and_keeps_nested_values(read):
    assert read("train-00000", parquet(RECORDS[:2])) == CASES[:2]
    [case] = read("a.parquet", parquet([{"input": {"lines": [1, 2]}, "expected": float("nan")}]))
    assert (case.input, case.expected) == ({"lines": [1, 2]}, None)


def test_parquet_without_its_extra_says_how_to_install_it(read, monkeypatch):
    data = parquet(RECORDS[:2])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(TurnoutError, match=r"is Parquet.*pip install \".\[parquet\]"):
        read("a.parquet", data)


def test_yaml_that_people_type_keeps_its_words(read):
    text = """
    - &first {id: 007, input: 12:30, expected: no, needs_person: no}  # a comment
    - {<<: *first, id: 2024-05-01, expected: 1.5, needs_person: yes}
    """
    found = [(c.id, c.input, c.expected, c.needs_person) for c in read("a.yaml", text)]
    assert found == [("007", "12:30", "no", False), ("2024-05-01", "12:30", 1.5, True)]


def test_a_group_column_marks_groups_and_stays_where_graders_found_it(read):
    cases = read("a.csv", "input,Group\nhi,c-17\nyo,")
    assert [(case.group, case.extra["Group"]) for case in cases] == [("c-17", "c-17"), ("", "")]
    assert fingerprint(cases[0]) == fingerprint(replace(cases[0], group=""))
    assert fingerprint(Case(input="hi", group="c-17")) != fingerprint(Case(input="hi"))


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(201_000_000)
    with pytest.raises(TurnoutError, match="over 200 MB"):
        read_cases(tmp_path / "big.csv")


def test_other_columns_can_be_named_and_the_rest_are_kept(read):
    columns = {"input_column": "conversation", "expected_column": "tag"}
    [case] = read("a.csv", "Conversation,tag,Plan\nhi,x,gold", **columns)
    assert case == Case(id="1", input="hi", expected="x", extra={"Plan": "gold"})


def test_a_cell_merged_down_belongs_to_each_row(read):
    book = openpyxl.Workbook()
    for row in (["input", "needs_person"], ["a", "yes"], ["b"], ["c"]):
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(data := io.BytesIO())
    assert [case.needs_person for case in read("a.xlsx", data.getvalue())] == [True, True, False]


def test_text_that_was_guarded_from_a_spreadsheet_reads_back_as_it_was(read):
    texts = ["-5", "=1+1", "@bob hi", "'-- x", "'tis"]
    written = csv_bytes(["input"], [[text] for text in texts])
    assert [case.input for case in read("a.csv", written)] == texts


def test_json_keeps_its_text_exactly(read):
    text = ' {"a":\xa01}\n'
    assert read("a.jsonl", json.dumps({"input": text}))[0].input == text


cell = st.text("ab ,;|\t\n\"'=é字", min_size=1).map(lambda text: f"x{text}x")


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(cell, cell), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(table([("input", "expected"), *rows], delimiter=delimiter).encode())
    assert [(case.input, case.expected) for case in read_cases(path)] == rows


async def test_json_in_a_cell_reaches_each_design_as_the_type_that_it_takes(tmp_path):
    def typed(input: dict[str, int]):
        return input["order"]

    def text(input: str):
        return json.loads(input)["order"]

    (tmp_path / "a.csv").write_text(table([["input", "expected"], ['{"order": 7}', "7"]]))
    report = await Study({"typed": typed, "text": text}, tmp_path / "a.csv", repeats=1).run()
    assert [row.correct for row in report.designs.values()] == [1, 1]


async def test_a_number_that_could_be_read_two_ways_is_not_graded_wrong():
    study = Study({"a": lambda input: 1.25}, [Case(input="x", expected="1,250")], repeats=1)
    report = await study.run()
    assert report.designs["a"].unscored == 1 and "no plain number" in " ".join(report.notes)


@pytest.mark.parametrize("value", ["!!bool maybe", '!!float ""', "!!timestamp soon"])
def test_a_yaml_value_that_does_not_fit_its_tag_is_refused(value, tmp_path):
    (tmp_path / "cases.yaml").write_text(f"- input: {value}")
    with pytest.raises(TurnoutError, match="does not fit its !!tag"):
        read_cases(tmp_path / "cases.yaml")

"""Text that is not well-formed CSV, and values that a careless reader would change."""

import csv
import datetime as dt
import io
import random
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reading import load, scan, write

import dxjoin as dx
from dxjoin import thresholds
from dxjoin.errors import InputError, OptionError, OutputError, QueryError
from dxjoin.io import CsvSink
from dxjoin.io.csv import csv_text


@pytest.fixture(params=["held", "in blocks"])
def put(request, tmp_path, monkeypatch):
    if request.param != "held":
        monkeypatch.setattr(thresholds, "HELD_CSV_BYTES", 0)
        monkeypatch.setattr(csv_text, "BLOCK_BYTES", 16)

    def put(text, name="t.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return put


@pytest.mark.parametrize(
    ("text", "line", "options", "values"),
    [
        (
            'k\tv\n1\t"Big day\n2\tplain\n3\t12" pipe\n',
            2,
            {"quote": None},
            ['"Big day', "plain", '12" pipe'],
        ),
        ('k,v\n1,a\n2,"say \\"hi\\" now"\n', 3, {"escape": "\\"}, ["a", 'say "hi" now']),
        ('k,v\n1,"a\\""\n2,C:\\new\n', 2, {"escape": "\\"}, ['a"', "C:\\new"]),
        ('k,v\n1,"Best" of\n', 2, {"quote": None}, ['"Best" of']),
        ('"k,v\n1,a\n2,3" b\n', 1, {"quote": None}, ["a", '3" b']),
        ("k,v\n1,'a, \"b'\n2,'it''s'\n", 2, {"quote": "'"}, ['a, "b', "it's"]),
    ],
)
def test_quotes_that_are_not_csvs(put, text, line, options, values):
    with pytest.raises(InputError, match=f"Line {line} .*quote.*escape"):
        scan(put(text))
    assert load(put(text), **options)["v"] == values


def test_a_database_dump(put):
    path = put('k\tv\n1\ta\\tb\\nc\n2\t\\N\n3\t"x\\\ty\\\\N\n', "t.tsv")
    assert load(path, quote=None, escape="\\")["v"] == ["a\tb\nc", None, '"x\ty\\N']


def test_quotes_within_a_field_are_text(put):
    assert load(put('k, v\n1, he said "hi" to me\n2,   "a, b"\n'))["v"] == [
        'he said "hi" to me',
        "a, b",
    ]


@pytest.mark.parametrize(
    ("written", "options"),
    [
        ({}, {}),
        ({"escapechar": "\\", "doublequote": False}, {"escape": "\\"}),
        (
            {"escapechar": "\\", "quoting": csv.QUOTE_NONE, "quotechar": None},
            {"escape": "\\", "quote": None},
        ),
        ({"quotechar": "'"}, {"quote": "'"}),
    ],
)
def test_what_pythons_csv_module_writes(put, monkeypatch, written, options):
    monkeypatch.setattr(csv_text, "_HEAD_BYTES", 64)
    pick = random.Random(0)
    rows = [["".join(pick.choices("a\"'\\,\n tN", k=4)) for _ in "vw"] for _ in range(40)]
    csv.writer(text := io.StringIO(), lineterminator="\n", **written).writerows(["vw", *rows])
    found = load(put(text.getvalue()), separator=",", header=True, skip_rows=0, **options)
    assert [list(row) for row in zip(found["v"], found["w"], strict=True)] == rows


def test_wrong_quote_options(tmp_path):
    for options in ({"quote": "ab"}, {"escape": 1}, {"separator": ";", "quote": ";"}):
        with pytest.raises(OptionError):
            scan(tmp_path, **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"id": 0, "v": 0}\n{"id": 1, "v": 1}\n', "JSON.*format='jsonl'"),
        ('[\n {"id": 0, "v": 0},\n {"id": 1, "v": 1}\n]', "JSON array"),
        ("<!DOCTYPE html>\n<title>Sign in</title>\n", "web page"),
        ('<?xml version="1.0"?>\n<rows/>\n', "XML"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "LFS"),
        (b"ARROW1\0\0", "Arrow"),
        ("k,v\n1,2\n".encode("utf-16-le"), "encoding"),
    ],
)
def test_another_format_is_refused(tmp_path, text, message):
    (tmp_path / "t.txt").write_bytes(text.encode() if isinstance(text, str) else text)
    with pytest.raises(InputError, match=message):
        scan(tmp_path / "t.txt")


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["7.0", "910000000000000001.0", "910000000000000002.0"], int),
        (["9007199254740992.0", "9007199254740993.0"], int),
        (["0.5", "123456789012345.67", "123456789012345.68"], Decimal),
        (["0.1", "0.10000000000000000001"], Decimal),
        (["9.10000000000000001e17", "9.10000000000000002e17"], str),
        (["0.30000000000000004", "3.3333333333333333", "1.2345678901234567e+19"], float),
        ([f"{0.1:.18e}", f"{2 / 3:.20f}", "1e22", repr(2**52 + 0.0)], float),
    ],
)
def test_numbers_are_not_rounded_together(put, cells, kind):
    found = load(put("k,x\n" + "".join(f"{k},{cell}\n" for k, cell in enumerate(cells))))["x"]
    assert found == [int(Decimal(x)) if kind is int else kind(x) for x in cells]
    assert {type(value) for value in found} == {kind}


def test_a_guessed_integer_joins_text_as_it_was_written(put):
    west = put("zip,a\n94110,1\n2134,2\n", "west.csv")
    east = put("zip,b\n02134,3\n94110,4\n", "east.csv")
    assert dx.scan(west).join(east, on="zip").select("a", "b").to_arrow().to_pylist() == [
        {"a": 1, "b": 4}
    ]
    full = dx.scan(east).join(west, on="zip", how="full").to_arrow()["zip"]
    assert sorted(full.to_pylist()) == ["02134", "2134", "94110"]
    for text, rows in [
        ("select * from w join e on w.zip = e.zip", 1),
        ("select * from w full join e using (zip)", 3),
        ("select * from w where zip in (select zip from e)", 1),
        ("with c as (select zip as z from w) select * from c, c d, e where c.z = e.zip", 2),
    ]:
        assert dx.sql(text, w=west, e=east).count() == rows, text
    with pytest.raises(QueryError, match="CAST"):
        dx.scan(west, types={"zip": "bigint"}).join(east, on="zip")


@pytest.mark.parametrize("name", ["out", "out.csv", "out.csv.gz"])
def test_null_rows_come_back_wherever_they_are(tmp_path, name):
    table = {
        "k": [None, 1, None, None, 2, None, None],
        "v": [None, "a", None, None, "", None, None],
    }
    for rows in (1, 3, 100):
        write(CsvSink, table, tmp_path / name, rows=rows, overwrite=True)
        assert load(tmp_path / name) == table
    if name == "out.csv":
        assert len(pd.read_csv(tmp_path / name)) == len(pl.read_csv(tmp_path / name)) == 7
        assert len(duckdb.read_csv(str(tmp_path / name)).fetchall()) == 7


def test_infinite_and_far_times_are_written_or_refused(tmp_path):
    days = pa.array([2**31 - 1, 1 - 2**31, None, 0], pa.date32())
    times = pa.array([2**63 - 1, 0, 1 - 2**63, None], pa.timestamp("us"))
    write(CsvSink, {"d": days, "t": times}, tmp_path / "out.csv")
    texts = duckdb.read_csv(str(tmp_path / "out.csv"), all_varchar=True)
    assert texts.project("d::date::text, t::timestamp::text").fetchall() == [
        ("infinity", "infinity"),
        ("-infinity", "1970-01-01 00:00:00"),
        (None, "-infinity"),
        ("1970-01-01", None),
    ]
    for column in (pa.array([2**30], pa.date32()), pa.ListArray.from_arrays([0, 4], days)):
        with pytest.raises(OutputError, match="column 'd'"):
            write(CsvSink, {"d": column}, tmp_path / "far.csv")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_an_encoding_has_one_byte_order_mark(tmp_path, encoding):
    table = {"é": ["ü", "ß"], "day": [dt.date(2024, 1, 2)] * 2}
    write(CsvSink, table, tmp_path / "out.csv", rows=1, encoding=encoding)
    write(CsvSink, table, tmp_path / "out.csv", encoding=encoding, append=True)
    text = "é,day\n" + "ü,2024-01-02\nß,2024-01-02\n" * 2
    assert (tmp_path / "out.csv").read_bytes() == text.encode(encoding)

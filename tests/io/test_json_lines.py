import datetime as dt
import gzip
import json
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
from oracle import assert_same_rows
from reading import load, read, scan

import dxjoin as dx
from dxjoin import thresholds
from dxjoin.errors import InputError
from dxjoin.io.json import json_blocks


@pytest.fixture(params=["held", "in blocks"])
def put(request, tmp_path, monkeypatch):
    if request.param != "held":
        monkeypatch.setattr(thresholds, "HELD_CSV_BYTES", 0)
        monkeypatch.setattr(json_blocks, "BLOCK_BYTES", 16)

    def put(text, name="t.jsonl"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        data = text.encode() if isinstance(text, str) else text
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return path

    return put


def column(*values):
    return "".join(f'{{"padding": "{"." * 40}", "x": {value}}}\n' for value in values)


@pytest.mark.parametrize("name", ["t.jsonl", "t.ndjson.gz", "t.json"])
def test_records_as_duckdb_reads_them(put, name):
    records = [
        {
            "id": n,
            "user": {"name": f"é\n{n}"} | ({"age": n} if n > 6 else {}),
            "tags": [n] * (n % 3),
        }
        | ({"late": n / 2} if n > 8 else {})
        for n in range(12)
    ]
    path = put("".join(json.dumps(record) + "\n" for record in records), name)
    theirs = duckdb.read_json(str(path), sample_size=-1).to_arrow_table()
    source = scan(path)
    assert read(source, rows=5).to_pylist() == theirs.to_pylist()
    assert read(source, ["id"], ("gt", "id", 9)).to_pydict() == {"id": [10, 11]}
    assert len(read(source, [], rows=5)) == 12


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff{"k": 1}\r\n\r\n  \r\n{"k": 2}',
        '  {"k": 1}\r  {"k": 2}\r',
        '{\n  "k": 1\n}\n{\n  "k": 2\n}\n',
    ],
)
def test_layouts(put, text):
    assert load(put(text)) == {"k": [1, 2]}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["null", "1", "2.5"], [None, 1.0, 2.5]),
        ([2**53 + 1, 1], [2**53 + 1, 1]),
        ([1, 2**64 - 1, 2**64 - 2], [Decimal(1), Decimal(2**64 - 1), Decimal(2**64 - 2)]),
        (["1.0", 2**53 + 1], [Decimal(1), Decimal(2**53 + 1)]),
        (["[]", f"[{2**64 - 1}]"], [[], [Decimal(2**64 - 1)]]),
        (["0.5", "1e300"], [0.5, 1e300]),
        (['"007"', '"NA"', '""'], ["007", "NA", ""]),
        (['"2024-01-02"', "null"], [dt.date(2024, 1, 2), None]),
        (
            ['"2024-01-02"', '"2024-01-02 12:00:00.5"'],
            [dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 2, 12, 0, 0, 500_000)],
        ),
        (['"2024-01-02"', '"soon"'], ["2024-01-02", "soon"]),
        (['"2024-01-02T14:00:00+02:00"'], [dt.datetime(2024, 1, 2, 12, tzinfo=dt.UTC)]),
        (['{"at": "2024-01-02"}', "{}"], [{"at": "2024-01-02"}, {"at": None}]),
    ],
)
def test_a_field_is_typed_by_all_its_values(put, values, expected):
    found = load(put(column(*values)))["x"]
    assert found == expected
    assert list(map(type, found)) == list(map(type, expected))


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        (["1.10", "2", '"A7"', "null"], ["1.10", "2", "A7", None]),
        (["[1]", "true", '{"a": "é"}'], ["[1]", "true", '{"a": "é"}']),
        (["0.5", "1", 2**53 + 1], ["0.5", "1", str(2**53 + 1)]),
    ],
)
def test_values_with_no_one_type_are_refused_or_read_as_text(put, values, texts):
    with pytest.raises(InputError, match=r"Field 'x'.*types=\{'x'.*varchar"):
        scan(put(column(*values)))
    assert load(put(column(*values)), types={"x": "varchar"})["x"] == texts


def test_chosen_types(put):
    path = put('{"a": 12345678901234567.89, "b": "7", "c": 1, "d": "2024-01-02"}\n')
    chosen = {"a": "decimal(20,2)", "b": "int", "c": "double", "d": "varchar"}
    assert read(scan(path, types=chosen)).to_pylist() == [
        {"a": Decimal("12345678901234567.89"), "b": 7, "c": 1.0, "d": "2024-01-02"}
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (column(1, 2) + '{"x": 3', "Line 3 .* not a JSON record"),
        (column(1) + "7\n" + column(2), "Line 2 .* not an object"),
        (column(1, "NaN"), "Line 2 .* NaN"),
        (column(1).encode() + b'{"y": "caf\xe9"}\n', "Line 2 .* encoding"),
        ('{"x": 1, "x": 2}\n', "twice"),
        ('[{"x": 1}]', "JSON array"),
        ("\n", "empty"),
    ],
)
def test_broken_files(put, text, message):
    with pytest.raises(InputError, match=message):
        scan(put(text))


def test_keys_that_are_data_are_refused(tmp_path):
    (tmp_path / "t.jsonl").write_text("".join(f'{{"m": {{"k{n}": 1}}}}\n' for n in range(2100)))
    with pytest.raises(InputError, match="different keys"):
        scan(tmp_path / "t.jsonl")


def test_hive_folders_on_workers(put, tmp_path, client):
    put('{"k": 1, "v": "a"}\n{"k": 2}\n', "day=1/a.jsonl")
    put('{"w": true, "k": 3}\n', "day=2/b.jsonl")
    put('{"note": "no data"}', "about.json")
    joined = dx.scan(tmp_path).join(pa.table({"k": [1, 3]}), on="k")
    assert_same_rows(joined.to_arrow(), [(1, "a", None, 1), (3, None, True, 2)])


def test_odd_keys(put):
    path = put('{"a": 1, "A": 2, "": 3, "n": null}\n')
    assert load(path, types={"n": "varchar"}) == {"a": [1], "A": [2], "": [3], "n": [None]}

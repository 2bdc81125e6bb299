"""Files from other writers, and damaged ones: the right values or a refusal, from every reader."""

import datetime as dt
import uuid
from decimal import Decimal

import damaging
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import load, read, scan

import dxjoin as dx
from dxjoin import types
from dxjoin.errors import InputError
from dxjoin.io.parquet import structures, thrift, walker
from dxjoin.io.parquet.framing import footer_of, framed
from dxjoin.io.parquet.pages import snappy
from dxjoin.kernels.memory import SLACK

paths = pytest.mark.usefixtures("both_paths")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.parquet"


def change_footer(path, change):
    with open(path, "rb") as file:
        start, data = footer_of(file)
    change(footer := thrift.decode(data))
    path.write_bytes(path.read_bytes()[:start] + framed(thrift.encode(footer))[4:])


def first_chunk(footer):
    return footer[4][1][1][0][1][1][1][0]


def by_fastparquet(frame, path):
    pytest.importorskip("fastparquet").write(str(path), frame)


def test_damaged_files_are_refused_or_right():
    found = damaging.outcomes(range(70))
    assert {seed: name for seed, name in found.items() if name.startswith("FAULT")} == {}
    assert [*found.values()].count("refused") > 25


def test_snappy_refuses_what_pyarrow_refuses_and_stays_in_its_buffers():
    random, refused = np.random.default_rng(0), 0
    for _ in range(1500):
        data = random.integers(random.choice([2, 9, 200]), size=random.integers(1, 90)).tobytes()
        packed = np.frombuffer(pa.compress(data, "snappy"), np.uint8)
        raw, out = damaging.guarded(len(packed) + SLACK), damaging.guarded(len(data))
        raw[: len(packed)] = packed
        raw[random.integers(2, len(packed))] = random.integers(256)
        block = [raw.ctypes.data, len(packed), out.ctypes.data, len(data)]
        try:
            expected = pa.decompress(raw[: len(packed)], len(data), "snappy", asbytes=True)
        except OSError:
            expected, refused = None, refused + 1
        assert (out.tobytes() if snappy.inflate(np.array([block])) else None) == expected
    assert 300 < refused < 1400


def test_thrift_is_parsed_alike_in_python_and_in_the_kernel(path, monkeypatch):
    """Python checks each index, so an overrun would show there."""
    pq.write_table(pa.table({"k": [1, 2], "s": ["a", "b"]}), path, store_schema=False)
    with open(path, "rb") as file:
        whole = footer_of(file)[1]
    random, refused = np.random.default_rng(0), 0
    for _ in range(600):
        data = bytearray(whole[: random.choice([len(whole), random.integers(1, len(whole))])])
        data[random.integers(len(data))] = random.integers(256)
        answers = []
        for limit in (0, 2**60):
            monkeypatch.setattr("dxjoin.thresholds.INTERPRETED_THRIFT_BYTES", limit)
            try:
                rows, *rest = walker.parse(structures.FOOTER, bytes(data), "it")
                answers.append((rows.tolist(), *rest))
            except walker.Damaged:
                answers.append(None)
        assert answers[0] == answers[1]
        refused += answers[0] is None
    assert 300 < refused < 550


@paths
@pytest.mark.parametrize("values", [range(500), ["a", "b"] * 250, [[n] for n in range(500)]])
def test_a_flipped_bit_fails_its_checksum(tmp_path, values):
    for name in "abc":
        path = tmp_path / f"{name}.parquet"
        pq.write_table(pa.table({"x": values}), path, compression="none", write_page_checksum=True)
    chunk = pq.read_metadata(path).row_group(0).column(0)
    data = bytearray(path.read_bytes())
    data[4 + chunk.total_compressed_size - 3] ^= 1
    (tmp_path / "b.parquet").write_bytes(data)
    with pytest.raises(InputError, match=r"'x' of .*b\.parquet.*checksum"):
        load(tmp_path)


def test_written_pages_have_checksums(path, large_paths):
    dx.scan({"x": range(5000)}).to_parquet(path, compression="none")
    assert len(pq.read_table(path, page_checksum_verification=True)) == 5000
    data = bytearray(path.read_bytes())
    data[1000] ^= 1
    path.write_bytes(data)
    with pytest.raises(OSError, match="checksum"):
        pq.read_table(path, page_checksum_verification=True)


@paths
@pytest.mark.parametrize("where", [None, ("gt", "n", 19_990)])
def test_zeros_among_dictionary_indices(path, where):
    codes = np.random.default_rng(0).integers(1000, size=20_000)
    pq.write_table(pa.table({"x": codes, "n": range(20_000)}), path, compression="none")
    at = pq.read_metadata(path).row_group(0).column(0).data_page_offset + 5000
    data = path.read_bytes()
    path.write_bytes(data[:at] + bytes(4096) + data[at + 4096 :])
    with pytest.raises(InputError, match=r"'x' of .*t\.parquet"):
        read(scan(path), where=where)


@paths
def test_a_negative_count_in_a_page_header(path):
    pq.write_table(pa.table({"x": range(10)}), path, use_dictionary=False, data_page_version="1.0")
    path.write_bytes(path.read_bytes().replace(b"\x2c\x15\x14", b"\x2c\x15\x13", 1))
    with pytest.raises(InputError, match=r"'x' of .*t\.parquet"):
        load(path)


@paths
def test_statistics_of_the_wrong_length_say_nothing(path):
    pq.write_table(pa.table({"x": range(10)}), path)
    change_footer(path, lambda x: first_chunk(x)[3][1][12][1].update(thrift.binaries({6: b"\x09"})))
    assert read(scan(path), where=("lt", "x", 2)).to_pydict() == {"x": [0, 1]}
    assert scan(path).bounds("x") is None


@paths
def test_a_row_count_that_the_columns_do_not_share(path):
    pq.write_table(pa.table({"x": range(10)}), path)
    change_footer(path, lambda footer: footer[4][1][1][0].update(thrift.longs({3: 11})))
    with pytest.raises(InputError, match="counts of rows disagree"):
        scan(path)


@paths
@pytest.mark.parametrize("plain_footer", [True, False])
def test_encrypted_columns(path, plain_footer):
    encryption = pytest.importorskip("pyarrow.parquet.encryption")

    class Keys(encryption.KmsClient):
        def wrap_key(self, key, name):
            return key.hex()

    settings = encryption.EncryptionConfiguration(
        "f", column_keys={"c": ["secret"]}, plaintext_footer=plain_footer, double_wrapping=False
    )
    factory = encryption.CryptoFactory(lambda _: Keys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    pq.write_table(pa.table({"k": [1], "secret": ["a"]}), path, encryption_properties=properties)
    with pytest.raises(InputError, match="is encrypted"):
        dx.scan(path).filter("secret > ''").to_arrow()
    if plain_footer:
        assert dx.scan(path).select("k").to_arrow().to_pydict() == {"k": [1]}


@paths
@pytest.mark.parametrize("type", [pa.timestamp("s"), pa.time32("s")])
def test_seconds_from_arrow_rs_join_across_sizes(tmp_path, type):
    write = pytest.importorskip("arro3.io").write_parquet
    for name, rows in (("small", 1000), ("large", 20_000)):
        values = pa.array(range(rows), f"int{type.bit_width}").view(type)
        write(pa.table({"t": values}), tmp_path / f"{name}.parquet")
    small, large = (dx.scan(tmp_path / f"{name}.parquet") for name in ("small", "large"))
    found = small.join(large, on="t").sort("t").to_arrow()
    assert found["t"].equals(pq.read_table(tmp_path / "small.parquet")["t"])


@paths
def test_timedeltas_from_fastparquet(path):
    lengths = [dt.timedelta(hours=30), dt.timedelta(seconds=-1), None]
    by_fastparquet(pd.DataFrame({"d": pd.to_timedelta(lengths)}), path)
    assert load(path) == {"d": lengths}


@paths
def test_intervals_and_times_from_duckdb(path):
    duckdb.sql(
        "select interval '2 days 90 minutes' short, interval 1 month long, [short] listed, "
        "time '24:00:00' midnight, [midnight] midnights, time '23:59:59' late "
        "union all select null, null, null, null, null, null"
    ).to_parquet(str(path))
    source = scan(path)
    assert read(source, ["short", "late"]).to_pydict() == {
        "short": [dt.timedelta(2, minutes=90), None],
        "late": [dt.time(23, 59, 59), None],
    }
    refusals = {"long": "months", "listed": "INTERVAL", "midnight": "TIME", "midnights": "TIME"}
    for name, cause in refusals.items():
        with pytest.raises(InputError, match=f"'{name}' of .* has .*{cause}"):
            read(source, [name])


@paths
@pytest.mark.parametrize("names", ["abc", "cba"])
def test_a_column_with_no_value_takes_any_type(tmp_path, names):
    parts = [pa.nulls(2, pa.float64()), pa.array(["x"]), pa.array([], pa.date32())]
    for name, values in zip(names, parts, strict=True):
        pq.write_table(pa.table({"v": values}), tmp_path / f"{name}.parquet")
    assert sorted(load(tmp_path)["v"], key=bool) == [None, None, "x"]
    assert read(scan(tmp_path), where=("eq", "v", "x")).to_pydict() == {"v": ["x"]}
    pq.write_table(pa.table({"v": [1.5]}), tmp_path / "d.parquet")
    with pytest.raises(InputError, match="no type holds both"):
        scan(tmp_path)


@paths
def test_128_bit_integers_from_polars(path):
    columns = {
        "wide": pl.Series([-(10**30), None], dtype=pl.Int128),
        "widest": pl.Series([2**127 - 1, 0], dtype=pl.Int128),
        "unsigned": pl.Series([2**128 - 1, 0], dtype=pl.UInt128),
        "listed": pl.Series([[1], []], dtype=pl.List(pl.Int128)),
        "length": [dt.timedelta(1), None],
    }
    pl.DataFrame(columns).write_parquet(path)
    source = scan(path)
    assert read(source, ["wide", "length"]).to_pydict() == {
        "wide": [Decimal(-(10**30)), None],
        "length": columns["length"],
    }
    for name in ("widest", "unsigned", "listed"):
        with pytest.raises(InputError, match=f"'{name}' of .* has .*integer"):
            read(source, [name])


@paths
@pytest.mark.parametrize("shape", ["flat", "categories", "list"])
def test_text_that_is_not_utf8(tmp_path, path, shape):
    text = pa.array([b"caf\xe9", b"ok"]).view(pa.string())
    shapes = {
        "categories": text.dictionary_encode(),
        "list": pa.ListArray.from_arrays([0, 2], text),
    }
    pq.write_table(table := pa.table({"s": shapes.get(shape, text)}), path)
    for data in (path, table):
        with pytest.raises(InputError, match=r"'s' of .* not UTF-8"):
            dx.scan(data).to_parquet(tmp_path / "out.parquet")
    if shape == "flat":
        assert load(path, types={"s": "blob"}) == {"s": [b"caf\xe9", b"ok"]}


@paths
@pytest.mark.parametrize("digits", [1, 5, 9, 15, 18, 19, 30, 38])
def test_decimals_stored_as_bytes(path, digits):
    most = 10**digits - 1
    values = [Decimal(n) for n in (most, -most, 0, -1, most // 7)] + [None]
    for dictionary in (True, False):
        table = pa.table({"d": pa.array(values * 3, pa.decimal128(digits, 0))})
        pq.write_table(table, path, use_dictionary=dictionary)
        assert load(path) == {"d": values * 3}


@paths
def test_uuids_are_read_and_written(tmp_path, path):
    ids = [uuid.UUID(int=n * 2**100) for n in range(3)]
    duckdb.sql("select unnest(?)::uuid id", params=[[*ids, None]]).to_parquet(str(path))
    dx.scan(path).filter(f"id = '{ids[1]}'").to_parquet(tmp_path / "out.parquet")
    assert duckdb.read_parquet(str(tmp_path / "out.parquet")).fetchall() == [(ids[1],)]


LEVELS = ["low", "mid", "é;high", "unused"]
GRADES = ["é;high", None, "low", "mid"]


@paths
@pytest.mark.parametrize("writer", ["pandas", "fastparquet", "polars"])
def test_ordered_categories_are_read_and_written(tmp_path, path, writer):
    frame = pd.DataFrame({"g": pd.Categorical(GRADES, LEVELS, ordered=True)})
    if writer == "polars":
        pl.DataFrame({"g": pl.Series(GRADES, dtype=pl.Enum(LEVELS))}).write_parquet(path)
    else:
        (by_fastparquet if writer == "fastparquet" else pd.DataFrame.to_parquet)(frame, path)
    assert scan(path).schema.field("g").type.categories.to_pylist() == LEVELS
    dx.scan(path).filter("g >= 'mid'").sort("g").to_parquet(out := tmp_path / "out.parquet")
    found = pd.read_parquet(out)["g"]
    assert (found.tolist(), found.cat.ordered) == (LEVELS[1:3], True)
    assert found.cat.categories.tolist() == LEVELS
    assert pl.read_parquet(out).schema["g"] == pl.Enum(LEVELS)
    assert scan(out).schema.field("g").type.categories.to_pylist() == LEVELS


@pytest.mark.parametrize(
    ("others", "ordered"), [(["low", "unused"], True), (["mid", "low"], False)]
)
def test_files_share_an_order_only_if_they_agree(tmp_path, others, ordered):
    for name, levels in (("a", others), ("b", LEVELS)):
        grades = pd.Categorical(["low"], levels, ordered=True)
        pd.DataFrame({"g": grades}).to_parquet(tmp_path / f"{name}.parquet")
    assert types.is_ordered(scan(tmp_path).schema.field("g").type) == ordered
    assert dx.scan(tmp_path).to_arrow()["g"].to_pylist() == ["low", "low"]


@paths
def test_a_count_of_values_that_no_checksum_covers(path):
    table = pa.table({"x": pa.array([1, None, 2, 3] * 25)})
    settings = {"max_rows_per_page": 50, "write_batch_size": 50, "data_page_version": "1.0"}
    pq.write_table(table, path, write_page_checksum=True, **settings)
    path.write_bytes(path.read_bytes().replace(b"\x1c\x15\x64", b"\x1c\x15\x66", 1))
    with pytest.raises(InputError, match="rows that the footer says"):
        load(path)

"""Little memory, hot keys and long strings."""

import errno
import gc
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from oracle import assert_matches_duckdb, duck

import dxjoin as dx
from dxjoin import execution
from dxjoin.exchange.piece import held_queries

KINDS = ["inner", "left", "right", "full", "semi", "anti"]


def skewed(rows, hot, seed, name):
    random = np.random.default_rng(seed)
    keys = np.where(np.arange(rows) < hot, 7, random.integers(rows, size=rows))
    keys = pa.array(random.permutation(keys), mask=random.random(rows) < 0.02)
    return pa.table({name: keys, f"{name}v": np.arange(rows), f"{name}s": keys.cast(pa.string())})


def run_of(query):
    return execution.collect(query.node, query.settings)[1]


@pytest.mark.parametrize("how", KINDS)
@pytest.mark.parametrize("condition", ["a = b", '"as" = bs and (av + bv) % 50 = 0'])
def test_joins_spill_and_divide_a_key_that_is_hot_on_both_sides(how, condition):
    tables = {"l": skewed(3000, 1200, 1, "a"), "r": skewed(2000, 700, 2, "b")}
    sums = "sum(av)" if how in ("semi", "anti") else "sum(av), sum(bv), count(av), count(bv)"
    sql = f"select count(*), {sums} from l {how} join r on {condition}"
    query = dx.sql(sql, tables=tables).options(method="shuffle", memory_limit="150kB")
    assert_matches_duckdb(query, sql, **tables)


@pytest.mark.parametrize("how", KINDS[:4])
@pytest.mark.parametrize("hot", [(150_000, 2), (2, 150_000)])
def test_a_key_that_is_hot_on_one_side_is_divided(how, hot):
    tables = {"l": skewed(200_000, hot[0], 1, "a"), "r": skewed(200_000, hot[1], 2, "b")}
    sql = f"select count(*), sum(av), sum(bv) from l {how} join r on a = b"
    query = dx.sql(sql, tables=tables).options(method="shuffle")
    assert_matches_duckdb(query, sql, **tables)
    assert any(step.facts.get("hot_buckets") for step in run_of(query).plan.walk())


@pytest.mark.parametrize(
    "sql",
    [
        'select a, count(*), sum(av), min("as"), var_samp(av) from t group by a',
        "select av // 2, max(a) from t group by 1 order by 1 desc",
        'select distinct "as" from t',
        "select a % 3, count(distinct av) from t group by 1",
        'select "as", av from t order by "as" desc nulls first, av',
        "select a from t order by a",
        "select av from t order by a, av desc limit 9000 offset 5",
    ],
)
@pytest.mark.parametrize("aggregation", ["adaptive", "sort"])
def test_groups_and_sorts_spill(sql, aggregation):
    table = skewed(12_000, 5000, 3, "a")
    query = dx.sql(sql, tables={"t": table}).options(
        memory_limit="200kB", aggregation=aggregation, aggregate_check_rows=100
    )
    assert_matches_duckdb(query, sql, ordered="order by" in sql, t=table)


def test_groups_that_outgrow_a_task_spill_inside_it():
    tables = {"l": skewed(600, 300, 1, "a"), "r": skewed(300, 60, 2, "b")}
    sql = "select a, av, bv, count(*) from l join r on a = b group by all"
    query = dx.sql(sql, tables=tables).options(
        memory_limit="300kB",
        early_aggregate=False,
        method="broadcast",
        broadcast_limit="1MB",
        buckets=1,
    )
    assert_matches_duckdb(query, sql, **tables)
    assert run_of(query).bytes_spilled > 0


def test_a_partial_aggregate_gives_up_but_still_takes_the_hot_key():
    keys = np.where(np.arange(200_000) % 10 == 0, -1, np.arange(200_000))
    query = dx.scan(pa.table({"k": keys})).group_by("k").agg(n="count(*)")
    plan = query.options(aggregate_check_rows=1000).explain(analyze=True)
    assert plan.rows == 180_001
    assert plan.facts["partial"] == "gave up: hashed 20,000 rows, passed on 180,000"


def test_a_hot_key_writes_a_hundred_million_rows(tmp_path):
    left = pa.table({"k": np.zeros(20_000, np.int8), "a": np.arange(20_000, dtype=np.int16)})
    right = pa.table({"k": np.zeros(5_000, np.int8), "b": np.arange(5_000, dtype=np.int16)})
    run = dx.scan(left).join(right, on="k").options(memory_limit="200MB").to_parquet(tmp_path / "o")
    assert run.rows == 10**8
    total = duck(f"select count(*), sum(a::bigint * b) from '{tmp_path}/o/*.parquet'")
    assert list(total.to_pylist()[0].values()) == [10**8, sum(range(20_000)) * sum(range(5_000))]


def test_a_long_string_matched_many_times_is_written_whole(tmp_path):
    text = "ab" * 2**19
    left = pa.table({"k": np.arange(1000), "s": [text] + ["short"] * 999})
    right = pa.table({"k": np.zeros(4200, np.int64)})
    dx.scan(left).join(right, on="k").options(memory_limit="500MB").to_parquet(tmp_path / "o")
    rows = 0
    for file in (tmp_path / "o").glob("*.parquet"):
        for batch in pq.ParquetFile(file).iter_batches(64, columns=["s"]):
            assert pc.all(pc.equal(batch["s"], text)).as_py()
            rows += len(batch)
    assert rows == 4200


def test_a_limit_stops_early():
    table = pa.table({"k": np.arange(1000)})
    run = run_of(dx.scan(table).limit(15).options(partition_rows=10))
    assert (run.rows, run.tasks <= 8) == (15, True)


def test_tasks_grow_with_the_partitions_not_with_their_product():
    table = pa.table({"k": np.arange(300)})
    run = run_of(dx.scan(table).join(table, on="k", method="shuffle").options(partition_rows=1))
    assert (run.rows, run.tasks < 3 * 300) == (300, True)


def test_scratch_data_has_no_name_and_goes_with_its_result(tmp_path):
    table = skewed(20_000, 0, 1, "a")
    query = dx.scan(table).join(table, on="av", method="shuffle")
    before = held_queries()
    frame = query.options(memory_limit="500kB", scratch_directory=tmp_path).to_dask()
    assert held_queries() - before and not list(tmp_path.iterdir())
    assert len(frame.compute()) == 20_000
    del frame
    gc.collect()
    assert not held_queries() - before


def test_a_full_scratch_disk_is_a_clear_error_and_spares_the_old_output(tmp_path, monkeypatch):
    table = skewed(20_000, 0, 1, "a")
    dx.scan(table).limit(1).to_parquet(tmp_path / "out")

    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    query = dx.scan(table).join(table, on="av").options(memory_limit="500kB")
    with pytest.raises(dx.OutputError, match=r"No space left.*scratch_directory"):
        query.to_parquet(tmp_path / "out", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert pq.read_table(tmp_path / "out").num_rows == 1


@pytest.mark.parametrize("sql", ["select sum(v) from t", "select sum(v) from t group by k"])
def test_a_decimal_sum_that_overflows_is_an_error(sql):
    table = pa.table({"k": [1] * 4, "v": pa.array([9 * 10**37] * 4, pa.decimal128(38, 0))})
    with pytest.raises(dx.EvaluationError, match="overflow"):
        dx.sql(sql, tables={"t": table}).to_arrow()


def test_hundreds_of_outer_joins_run_and_thousands_are_refused():
    query, other = dx.scan(pa.table({"k": [1, 2]})), dx.scan(pa.table({"k": [1]}))
    for number in range(1600):
        query = query.join(other, on="k", how="left")
        if number == 200:
            assert query.count() == 2
    with pytest.raises(dx.QueryError, match="the limit is 1500"):
        query.count()

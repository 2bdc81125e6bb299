"""Estimates, filters, orders and methods, as `explain` shows them."""

import json

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from oracle import assert_matches_duckdb, duck

import dxjoin as dx
import generators
from dxjoin import execution, io
from dxjoin.exchange.in_process import InProcess
from dxjoin.execution import calibration, measuring
from dxjoin.options import Options

RANDOM = np.random.default_rng


def steps(plan, op):
    return [step for step in plan.walk() if step.op == op]


def shape(plan):
    """The join tree, as nested sets of table names."""
    if plan.op == "join":
        return frozenset(map(shape, plan.children))
    return plan.facts["table"] if plan.op == "scan" else shape(plan.children[0])


def q_error(query):
    estimate, real = max(query.explain().estimated_rows, 1), max(query.count(), 1)
    return max(estimate / real, real / estimate)


def stored(folder, name, **columns):
    pq.write_table(pa.table(columns), folder / f"{name}.parquet", row_group_size=10_000)
    return dx.scan(folder / f"{name}.parquet")


@pytest.fixture(params=["whole key columns", "runs of rows"])
def reading(request, monkeypatch):
    if request.param == "runs of rows":
        monkeypatch.setattr(measuring, "_LEAST_READ_BYTES", 0)


@pytest.mark.parametrize("order", [np.sort, RANDOM(0).permutation])
@pytest.mark.parametrize("copies", [1, 4, 3000])
def test_distinct_counts_are_scaled_up(tmp_path, reading, order, copies):
    stored(tmp_path, "t", k=order(np.arange(300_000) // copies * 7919))
    source = io.open_source(tmp_path / "t.parquet", run=execution.map_tasks)
    found = execution.statistics(source, ["k"], Options())
    assert (found.tuples, found.blocks) == (300_000, 30)
    assert found.sampled_rows < 60_000
    assert found.bytes_per_tuple * 300_000 == pytest.approx(found.bytes_per_block * 30)
    assert 0.75 < found.distinct["k"] / (300_000 / copies) < 1.3


def test_the_sample_fraction_comes_from_dasks_config(tmp_path):
    stored(tmp_path, "t", k=np.arange(200_000))
    source = io.open_source(tmp_path / "t.parquet", run=execution.map_tasks)
    with dask.config.set({"dxjoin.sample-fraction": 0.5}):
        found = execution.statistics(source, ["k"], Options.resolve())
    assert found.sampled_rows == pytest.approx(100_000, rel=0.05)


def test_estimates_see_that_few_keys_coincide(tmp_path, reading):
    a = stored(tmp_path, "a", k=RANDOM(1).permutation(300_000))
    b = stored(tmp_path, "b", k=RANDOM(2).permutation(300_000) + 270_000)
    assert q_error(a.join(b, on="k")) < 1.25
    assert q_error(a.join(b, on="k").options(estimates="study")) > 5


def test_estimates_survive_skew_and_sorted_files(tmp_path, reading):
    a = stored(tmp_path, "a", k=RANDOM(1).zipf(1.5, 200_000) % 150_000)
    b = stored(tmp_path, "b", k=RANDOM(2).zipf(1.5, 100_000) % 150_000)
    orders = stored(tmp_path, "orders", k=np.arange(150_000), day=np.arange(150_000) // 1000)
    items = stored(tmp_path, "items", k=np.arange(450_000) // 3)
    assert q_error(a.join(b, on="k")) < 1.2
    assert q_error(a.join(orders, on="k")) < 1.2
    assert q_error(items.join(orders, on="k").filter("day >= 120")) < 1.2


def test_estimates_see_filters_that_are_correlated_across_a_join(tmp_path):
    orders = stored(tmp_path, "orders", k=np.arange(150_000), day=np.arange(150_000) % 100)
    keys = RANDOM(0).integers(150_000, size=400_000)
    items = stored(tmp_path, "items", k=keys, shipped=keys % 100 + 5)
    assert q_error(items.join(orders, on="k").filter("day < 50 and shipped > 50")) < 1.2


def test_a_calendar_longer_than_its_sorted_facts_is_no_surprise(tmp_path, reading):
    facts = stored(tmp_path, "facts", day=np.repeat(np.arange(30_000, 31_000), 200))
    days = stored(tmp_path, "days", day=np.arange(70_000), year=np.arange(70_000) // 100)
    assert q_error(facts.join(days, on="day").filter("year = 303")) < 2


def test_one_value_of_an_aggregate_is_not_taken_for_one_row():
    table = pa.table({"k": np.arange(30_000) // 2 % 10_000})
    sql = "select * from (select k, count(*) + 0 as n from t group by k) where n = 2"
    assert q_error(dx.sql(sql, tables={"t": table})) < 10


def test_a_composite_key_is_filtered_by_the_part_that_tells(tmp_path):
    n = np.arange(200_000)
    tables = {
        "sales": stored(tmp_path, "sales", ticket=n // 2, item=n % 50),
        "returns": stored(
            tmp_path, "returns", ticket=n[::2] // 2, item=n[::4].repeat(2) % 50, why=n[::2] % 997
        ),
    }
    sql = "select * from sales join returns using (item, ticket) where why = 4"
    query = dx.sql(sql, tables=tables).options(reduce=True)
    assert_matches_duckdb(query, sql, **{name: own.to_arrow() for name, own in tables.items()})
    assert "bitmap of returns dropped 199," in str(query.explain(analyze=True))


@pytest.mark.parametrize(
    ("uses", "shared"),
    [
        ("select k, sum(v) from j group by k union all select null, sum(v) from j", True),
        ("select k, sum(v) from j group by k union all select k, v from j join a using (k)", False),
    ],
)
def test_a_join_that_is_only_aggregated_is_computed_once(uses, shared):
    tables = {"a": pa.table({"k": [1, 2, 2, None]}), "b": pa.table({"k": [2, 1], "v": [5, 7]})}
    sql = f"with j as (select * from a join b using (k)) {uses}"
    query = dx.sql(sql, tables=tables)
    assert_matches_duckdb(query, sql, **tables)
    assert bool(steps(query.explain(), "shared")) == shared


def test_exact_estimates_are_exact_on_a_cycle():
    random = RANDOM(3)
    tables = {
        name: pa.table({"x": random.integers(9, size=60), "y": random.integers(9, size=60)})
        for name in "abc"
    }
    sql = "select a.x from a, b, c where a.y = b.x and b.y = c.x and c.y = a.x and a.x < b.y"
    plan = dx.sql(sql, tables=tables).options(estimates="exact", reduce=False).explain(analyze=True)
    assert [j.estimated_rows for j in steps(plan, "join")] == [j.rows for j in steps(plan, "join")]
    assert plan.rows == duck(sql, **tables).num_rows


@pytest.fixture
def dangling():
    """Each pair multiplies, but only 50 of b's rows have partners on both sides."""
    n = np.arange(60_000)
    return {
        "a": pa.table({"x": n % 3000}),
        "b": pa.table(
            {
                "x": np.where(n < 30_050, n % 3000, -1 - n),
                "y": np.where(n >= 30_000, n % 3000, -1 - n),
            }
        ),
        "c": pa.table({"y": n % 3000}),
    }


def chain(tables):
    return dx.sql("select * from a join b using (x) join c using (y)", tables=tables)


def test_reduce_removes_rows_that_would_dangle(dangling):
    _, reduced = execution.collect(chain(dangling).node, Options())
    _, plain = execution.collect(chain(dangling).node, Options(reduce=False))
    assert reduced.rows == plain.rows == 50 * 20 * 20
    assert reduced.intermediate_rows == 50 * 20
    assert plain.intermediate_rows >= 30_000 * 20


@pytest.mark.parametrize("method", ["shuffle", "broadcast", "bloom"])
def test_a_named_method_and_order_mean_exactly_that(dangling, method):
    plan = chain(dangling).options(method=method, order=("a", ("c", "b"))).explain(analyze=True)
    assert shape(plan) == {"a", frozenset("bc")}
    assert [join.facts["method"] for join in steps(plan, "join")] == [method] * 2
    assert steps(plan, "join")[1].rows == 30_000 * 20
    assert bool(steps(plan, "reduce")) == (method == "bloom")


def test_a_filter_skips_row_groups(tmp_path):
    large = stored(tmp_path, "large", k=np.arange(800_000), v=np.arange(800_000))
    plan = large.join(pa.table({"k": [5, 399_999]}), on="k").explain(analyze=True)
    assert plan.rows == 2
    assert steps(plan, "scan")[0].facts["rows_skipped"] == 780_000
    assert plan.facts["unmatched_left"] == 799_998


def test_a_surprise_is_planned_around(dangling):
    def wrong(names):
        return 10 if names == {"a", "b"} or names == {"a"} else None

    query = chain(dangling).options(estimates=wrong, reduce=False, broadcast_limit="1MB")
    plan = query.explain(analyze=True)
    assert plan.rows == 50 * 20 * 20
    assert plan.facts["replanned"]
    assert "broadcast" not in [join.facts["method"] for join in steps(plan, "join")]


def test_auto_never_broadcasts_past_the_limit_but_a_forced_broadcast_fails(dangling):
    query = chain(dangling).options(estimates=lambda _: 1, broadcast_limit="1MB", replan=False)
    assert {j.facts["method"] for j in steps(query.explain(analyze=True), "join")} == {"shuffle"}
    with pytest.raises(dx.TooLargeError, match="broadcast_limit"):
        query.options(method="broadcast").count()


def test_a_users_own_scheduler_and_method_plug_in(dangling):
    class SmallOnesOnly:
        name = "small ones only"

        def choose(self, join):
            return "broadcast" if max(join.left.rows, join.right.rows) < 10**5 else "shuffle"

    def last_first(graph, costs):
        return graph.names[::-1]

    plan = chain(dangling).options(order=last_first, method=SmallOnesOnly()).explain(analyze=True)
    assert shape(plan) == {"a", frozenset("bc")}
    assert [join.facts["method"] for join in steps(plan, "join")] == ["shuffle", "broadcast"]


def test_rows_that_are_in_buckets_already_stay_there():
    tables = {name: pa.table({"k": np.arange(900) % 450, name: np.arange(900)}) for name in "abc"}
    sql = "select k, sum(a + b + c) from a join b using (k) join c using (k) group by k"
    query = dx.sql(sql, tables=tables).options(method="shuffle", buckets=7)
    assert_matches_duckdb(query, sql, **tables)
    plan = query.explain(analyze=True)
    shuffled = [step.op for step in plan.walk() if "bytes_shuffled" in step.facts]
    assert shuffled == ["scan"] * 3


@pytest.mark.parametrize("method", ["shuffle", "broadcast", "bloom"])
def test_analyze_counts_the_rows_that_found_no_match(method):
    left, right = pa.table({"k": [1, 1, 2, 3, None]}), pa.table({"k": [1, 4, 4, None, 3, 3]})
    query = dx.scan(left).join(right, on="k", method=method).options(partition_rows=2)
    [join] = steps(query.explain(analyze=True), "join")
    assert (join.rows, join.facts["unmatched_left"], join.facts["unmatched_right"]) == (4, 2, 3)


def test_a_plan_is_json_and_its_html_keeps_names_as_text():
    table = pa.table({"k": [1]})
    plan = dx.scan(table, name="<script>").join(table, on="k").explain(analyze=True)
    assert json.loads(json.dumps(plan.to_dict()))["rows"] == 1
    assert "<script>" not in plan._repr_html_() and "&lt;script&gt;" in plan._repr_html_()


def test_a_stored_calibration_prices_joins(tmp_path):
    table, file = pa.table({"k": np.arange(100_000)}), tmp_path / "calibration.json"
    query = dx.scan(table).join(table, on="k").options(calibration_file=file)
    assert query.explain().facts["method"] == "broadcast"
    constants = {"stages": 0, "split_bytes": 0, "hashed_rows": 0, "missed_rows": 0, "held_bytes": 1}
    shape = InProcess().shape
    file.write_text(json.dumps({"format": 1, "constants": {shape: constants}}))
    assert query.explain().facts["estimated_seconds"] == pytest.approx(800_000)
    file.write_text("{")
    with pytest.raises(dx.InputError, match="calibrate again"):
        query.explain()


def test_calibration_is_stored_beside_other_clusters(tmp_path, monkeypatch):
    monkeypatch.setattr(calibration, "_SHAPES", ((2000, 1000, 1, 1.0), (40_000, 40_000, 2, 0.1)))
    file = tmp_path / "calibration.json"
    file.write_text(json.dumps({"format": 1, "constants": {"another": {"stages": 7}}}))
    report = execution.calibrate(Options(calibration_file=str(file)))
    stored = json.loads(file.read_text())["constants"]
    assert stored == {"another": {"stages": 7}, report.shape: report.constants._asdict()}
    assert [trial.pairs for trial in report.trials[:3]] == [2000] * 3
    assert report.constants.stages > 0 and "predicted" in str(report)


def test_estimates_see_that_the_same_rows_match_on_both_sides(tmp_path):
    dataset = generators.chain(
        6, keys=10_000, coincide=[50, 10, 20, 30, 60, 50], key_type="integer"
    )
    paths = generators.write(dataset, tmp_path / "tables").paths
    assert q_error(dx.chain(list(paths.values()))) < 2


def test_a_bloom_join_is_not_surprised_by_its_own_filter():
    keys = RANDOM(0).permutation(600_000)
    left, right = pa.table({"k": keys, "a": keys}), pa.table({"k": keys + 594_000, "b": keys})
    query = dx.scan(left).join(right, on="k").options(reduce=False, broadcast_limit="2MB")
    plan = query.explain(analyze=True)
    assert (plan.rows, plan.facts["method"], plan.facts.get("replanned")) == (6000, "bloom", None)


def test_estimates_do_not_depend_on_the_written_order(tmp_path):
    random = np.random.default_rng(0)
    for name, columns, rows in [("a", "x", 60_000), ("b", "xy", 70_000), ("c", "y", 80_000)]:
        keys = {column: random.integers(50_000, size=rows) for column in columns}
        pq.write_table(pa.table(keys), tmp_path / f"{name}.parquet")
    tables = {name: tmp_path / f"{name}.parquet" for name in "abc"}
    forward, backward = (
        dx.sql(f"select * from {joins}", tables).explain().to_dict()["estimated_rows"]
        for joins in ["a join b using (x) join c using (y)", "c join b using (y) join a using (x)"]
    )
    assert forward == pytest.approx(backward)


def test_no_filter_is_sent_where_an_order_alone_keeps_the_joins_small(tmp_path):
    dataset = generators.chain(
        5, rows=400_000, coincide=[5, 5, 5, 5, 100], duplicate=1, fanout=9, key_type="integer"
    )
    query = dx.chain(list(generators.write(dataset, tmp_path / "tables").paths.values()))
    plan = query.explain(analyze=True)
    assert not steps(plan, "reduce")
    assert [join.rows for join in steps(plan, "join")] == [20_000] * 4


def test_no_match_leaves_out_the_rows_that_another_tables_filter_dropped():
    tables = {
        "items": pa.table({"o": np.arange(4000) % 1000}),
        "orders": pa.table({"o": np.arange(1000), "c": np.arange(1000) % 100}),
        "customers": pa.table({"c": np.arange(100)}),
    }
    sql = "from items join orders using (o) join customers using (c) where customers.c % 10 = 0"
    order = (("items", "orders"), "customers")
    plan = dx.sql(sql, tables=tables).options(reduce=True, order=order).explain(analyze=True)
    join = steps(plan, "join")[1]
    assert (join.rows, join.facts["unmatched_left"], join.facts["unmatched_right"]) == (400, 0, 0)
    assert "3,600 rows of items" in join.notes[-1]


def test_estimates_pass_through_unions_and_aggregates(tmp_path):
    tables = {"days": pa.table({"day": np.arange(70_000), "year": np.arange(70_000) // 365})}
    for number, name in enumerate("ab"):
        days = RANDOM(number).integers(36_500, 38_325, size=100_000)
        tables[name] = pa.table({"day": days, "shop": days * 7 % 12})
    both = "(select 'a' as side, * from a union all select 'b', * from b)"
    for sql in (
        f"from {both} join days using (day) where year = 101",
        f"select side, shop from {both} group by all",
        f"from (select side, shop, count(*) from {both} group by all) where shop = 3",
        "from (select shop, day, count(*) from a group by all) join days using (day)",
    ):
        assert q_error(dx.sql(sql, tables=tables)) < 1.5, sql

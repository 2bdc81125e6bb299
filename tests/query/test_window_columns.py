"""Windows and unnest in the Python calls, and the paths that a window takes."""

import numpy as np
import pyarrow as pa
import pytest
from oracle import assert_matches_duckdb, rows

import dxjoin as dx
from dxjoin.errors import QueryError
from dxjoin.kernels.frames import contiguous, weight
from dxjoin.operators import sort
from dxjoin.operators.window import across, steps

TABLE = pa.table({"k": [1, 2, 1, 2, 1], "t": [5, 4, 3, 2, 1], "l": [[1, 2], [], None, [3], [4]]})


def test_a_window_is_a_column_and_keeps_a_sort():
    query = (
        dx.scan(TABLE)
        .sort("t")
        .with_columns("row_number() over () as n", before="lag(t) over (partition by k order by t)")
        .select("t", "n", "before", share="t / sum(t) over ()")
    )
    before = [None, None, 1, 2, 3]
    assert rows(query) == [(t, t, before[t - 1], t / 15) for t in range(1, 6)]
    with pytest.raises(QueryError, match="with_columns"):
        query.filter("rank() over (order by t) = 1")


def test_lists_become_rows():
    expected = [(5, 1), (5, 2), (2, 3), (1, 4)]
    assert rows(dx.scan(TABLE).unnest("l").select("t", "l")) == expected
    assert rows(dx.scan(TABLE).select("t", "unnest(l)")) == expected


def test_windows_of_one_key_share_an_exchange_and_a_top_is_not_sorted_whole():
    table = pa.table({"k": np.arange(2000) % 10, "t": np.arange(2000)})
    ranks = {way: f"rank() over (partition by k order by t {way})" for way in ("asc", "desc")}
    plan = dx.scan(table).with_columns(**ranks).explain(analyze=True)
    assert sum("bytes_shuffled" in step.facts for step in plan.walk()) == 1

    def shuffled(count):
        top = dx.scan(table).with_columns(r=ranks["asc"]).filter(f"r <= {count}")
        return sum(step.facts.get("bytes_shuffled", 0) for step in top.explain(analyze=True).walk())

    assert shuffled(2) * 100 == shuffled(200)


@pytest.mark.parametrize("keys", ["", "partition by k"])
def test_a_partition_may_be_larger_than_memory(keys):
    random = np.random.default_rng(0)
    count = 150_000
    table = pa.table(
        {"k": random.integers(100, size=count) // 95, "t": random.permutation(count) * 2}
    )
    text = (
        "select sum(a * (t % 7)), sum(b % 1000), sum(c - t), sum(d % 11) from (select t, "
        "rank() over w a, sum(t) over w b, lead(t, 40000) over w c, "
        f"max(t % 9973) over (w range 90 preceding) d from t window w as ({keys} order by t))"
    )
    query = dx.sql(text, {"t": table}).options(memory_limit="8MB")
    assert "sorted across" in repr(query.explain(analyze=True))
    assert_matches_duckdb(query, text, t=table)


@pytest.mark.parametrize(
    "text",
    [
        "from t order by k",
        "from t order by s, k",
        "select *, lag(k) over (partition by k // 50000 order by k) from t",
    ],
)
def test_wide_rows_that_sort_together_are_spread_by_their_bytes(text, monkeypatch):
    table = pa.table(
        {"k": range(50_400), "s": ["a"] * 50_000 + [f"{n:05}" * 4000 for n in range(400)]}
    )
    weights = []

    def measured(frames):
        weights.append(weight(frame := contiguous(frames)))
        return frame

    for module in (sort, steps, across):
        monkeypatch.setattr(module, "contiguous", measured)
    assert dx.sql(text, {"t": table}).options(memory_limit="30MB").to_arrow().num_rows == 50_400
    assert sum(weights) > 8e6 and max(weights) < 3e6

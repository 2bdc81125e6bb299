"""Seeded random windows against DuckDB. DXJOIN_WINDOW_SEEDS=2000 runs more of them."""

import os
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from oracle import assert_matches_duckdb

import dxjoin as dx
from dxjoin.kernels.sort_order import Digit, sort_order

VALUES = {
    "k": (pa.int32(), [0, 0, 0, 1, 2]),
    "v": (pa.int64(), [-7, 0, 1, 2, 3, 10, 2**40]),
    "m": (pa.decimal128(9, 2), [Decimal("-1.25"), Decimal("0.50"), Decimal("2.00")]),
    "f": (pa.float64(), [-0.5, 0.0, 2.0, 3.25, 4.0]),
    "s": (pa.string(), ["", "a", "ab", "Bé"]),
}
SETTINGS = [{}, {"partition_rows": 3, "buckets": 5}, {"partition_rows": 9, "buckets": 2}]


def table(rng):
    height = rng.choice([0, 1, 7, 25, 40, 40])
    columns = {
        name: pa.array(rng.choices([*values, None], k=height), type)
        for name, (type, values) in VALUES.items()
    }
    return pa.table({"i": pa.array(rng.sample(range(height), height), pa.int64()), **columns})


def window(rng):
    """A call whose answer does not depend on the order of ties."""
    pick, column, number = rng.choice, rng.choice([*VALUES]), rng.choice("kmf")
    nulls = pick(["", " ignore nulls"])
    by_peers = ["rank()", "dense_rank()", "percent_rank()", "cume_dist()", "count(*)"]
    by_peers += [f"{name}({column})" for name in ("count", "min", "max")]
    by_peers += [f"sum({pick('kvmf')})", f"avg({number})", f"var_samp({number})"]
    by_row = ["row_number()", f"ntile({pick([1, 3, 50])})"]
    by_row += [f"{name}({column}, {pick([0, 1, 2, 11])}{nulls})" for name in ("lag", "lead")]
    by_row += [f"first_value({column}{nulls})", f"last_value({column}{nulls})"]
    by_row += [f"nth_value({column}, {pick([1, 2, 6])}{nulls})"]
    exact = rng.random() < 0.5
    call = pick(by_peers + by_row * 2 if exact else by_peers)
    unit = pick(["rows", "rows", "range"]) if exact else "range"
    offsets = unit == "rows" or rng.random() < 0.6
    if unit == "range" and offsets:
        order = ["i" if exact else pick("kvmf")]
    else:
        order = rng.sample([*VALUES], pick([0, 1, 1, 2])) + ["i"] * exact
    ways = ["", " desc", " nulls first", " desc nulls first"]
    keys = ", ".join(rng.sample(["k", "s", "f"], pick([0, 1, 1, 2])))
    over = f"partition by {keys}" * bool(keys)
    over += f" order by {', '.join(key + pick(ways) for key in order)}" * bool(order)
    if not call.endswith("()") and call[:4] not in ("lag(", "lead", "ntil") and rng.random() < 0.8:
        edges = ["unbounded preceding", "current row", "current row", "unbounded following"]
        if offsets:
            edges[1:1] = [f"{pick([0, 1, 2, 12])} preceding" for _ in range(2)]
            edges[-1:-1] = [f"{pick([0, 1, 2, 12])} following" for _ in range(2)]
        start, end = sorted(rng.sample(range(len(edges)), 2))
        over += f" {unit} between {edges[start]} and {edges[end]}"
        over += pick(["", "", "", " exclude current row", " exclude group", " exclude ties"])
    text = f"{call} over ({over})"
    return f"round({text}, 6)" if call.startswith(("var", "avg")) else text


def check(seed):
    rng = random.Random(seed)
    data = table(rng)
    text = f"select i, {', '.join(window(rng) for _ in range(rng.choice([1, 2, 3])))} from t"
    if rng.random() < 0.25:
        rank = rng.choice(["rank", "dense_rank", "row_number"])
        order = rng.choice([*VALUES]) + rng.choice(["", " desc"]) + ", i" * (rank == "row_number")
        over = f"{rng.choice(['', 'partition by k', 'partition by s, k'])} order by {order}"
        text = rng.choice([text, "from t"])
        text += f" qualify {rank}() over ({over}) <= {rng.choice([1, 2, 3])}"
    query = dx.sql(text, tables={"t": data}).options(**SETTINGS[seed % 3])
    assert_matches_duckdb(query, text, t=data)


@pytest.mark.parametrize("seed", range(int(os.environ.get("DXJOIN_WINDOW_SEEDS", "45"))))
def test_a_window_gives_duckdbs_answer(seed, both_paths):
    check(seed)


def test_windows_run_on_workers(client):
    for seed in (1001, 1003, 1004):
        check(seed)


@pytest.mark.parametrize("bits", [1, 20, 63])
def test_keys_of_any_width_sort_stably(bits):
    rng = np.random.default_rng(bits)
    keys = [rng.choice(rng.integers(-(2**bits), 2**bits - 1, 9), 3000) for _ in range(4)]
    order = sort_order([Digit.of(key) for key in keys], 3000)
    assert (order == np.lexsort(keys[::-1])).all()

"""Generated queries against DuckDB. DXJOIN_SQL_SEEDS=5000 runs more of them."""

import os

import pytest
from oracle import assert_matches_duckdb
from sql_generator import Queries, tables

import dxjoin as dx

SETTINGS = [{}, {"partition_rows": 4, "buckets": 3}]


@pytest.mark.parametrize("seed", range(int(os.environ.get("DXJOIN_SQL_SEEDS", "120"))))
def test_a_generated_query_gives_duckdbs_answer(seed, request):
    if seed % 4 > 1:
        request.getfixturevalue("large_paths")
    data = tables(seed)
    text, ordered = Queries(seed).query()
    query = dx.sql(text, tables=data).options(**SETTINGS[seed % 2])
    assert_matches_duckdb(query, text, ordered=ordered, **data)

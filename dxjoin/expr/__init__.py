"""A small typed expression tree with DuckDB's meaning, evaluated by Polars.

`tree` has the nodes. `build` and `aggregates` make them and check their types, against the table in
`functions`. `evaluation` computes them on a partition, `analysis` reasons about them for the
rewrites, and `show` prints them. Only `parse` imports sqlglot, and nothing here imports `parse`.
"""

from dxjoin.expr.aggregates import aggregate
from dxjoin.expr.analysis import can_be_true_on_nulls, can_fail
from dxjoin.expr.build import call, cast, exact_cast, literal, sort_key, struct
from dxjoin.expr.evaluation import evaluate, mask, to_polars
from dxjoin.expr.show import show

__all__ = [
    "aggregate",
    "call",
    "can_be_true_on_nulls",
    "can_fail",
    "cast",
    "evaluate",
    "exact_cast",
    "literal",
    "mask",
    "show",
    "sort_key",
    "struct",
    "to_polars",
]

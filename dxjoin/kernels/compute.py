"""Expressions on late rows. One that reads a single column is computed once for each of its
values, where those are fewer than the rows: a dictionary's entries, or a small table's rows.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl

from dxjoin import expr, thresholds
from dxjoin.expr.tree import Column, Expr, columns_of, conjunction, conjuncts
from dxjoin.kernels.gather import flags_of, take
from dxjoin.kernels.rows import Rows


def where(rows: Rows, predicate: Expr | None) -> Rows:
    """The rows that pass. Each term reads only the rows that the earlier ones left."""
    by_columns: dict[object, list[Expr]] = {}
    for part in conjuncts(predicate):
        # A term that can fail must stay after the terms that guard it.
        by_columns.setdefault(part if expr.can_fail(part) else columns_of(part), []).append(part)
    terms = [conjunction(together) for together in by_columns.values()]
    for term in terms if rows.height > thresholds.KERNEL_ROWS else [predicate]:
        if term is not None and rows.height:
            frame, codes = _inputs(rows, term)
            passed = flags_of(expr.mask(term, frame))
            rows = rows.where(passed if codes is None else take(passed, codes))
    return rows


def computed(rows: Rows, exprs: Mapping[str, Expr]) -> Rows:
    copied = {name: value.id for name, value in exprs.items() if isinstance(value, Column)}
    result, together = rows.renamed(copied), dict[str, Expr]()
    for name, value in exprs.items():
        if name in copied:
            continue
        if (
            rows.height > thresholds.KERNEL_ROWS
            and len(columns_of(value)) == 1
            and not expr.can_fail(value)
        ):
            frame, codes = _inputs(rows, value)
            result = result.beside(Rows.of(expr.evaluate({name: value}, frame)).take(codes))
        else:
            together[name] = value
    if together:
        frame = rows.frame(column.id for column in columns_of(*together.values()))
        result = result.beside(Rows.of(expr.evaluate(together, frame)))
    return result


def _inputs(rows: Rows, value: Expr) -> tuple[pl.DataFrame, np.ndarray | None]:
    names = [column.id for column in columns_of(value)]
    rows, codes = (rows, None) if expr.can_fail(value) else rows.distinct(names)
    return rows.frame(names), codes

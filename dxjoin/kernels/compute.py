"""Expressions on late rows."""

from collections.abc import Mapping

import numpy as np

from dxjoin import expr, thresholds, types
from dxjoin.expr.tree import Column, Expr, columns_of, conjunction, conjuncts, ids_of
from dxjoin.kernels.gather import flags_of, take
from dxjoin.kernels.rows import Rows
from dxjoin.kernels.shortcuts import shortened


def where(rows: Rows, predicate: Expr | None) -> Rows:
    """The rows that pass. Each term reads only the rows that the earlier ones left."""
    by_columns: dict[object, list[Expr]] = {}
    for part in conjuncts(predicate):
        # A term that can fail must stay after the terms that guard it.
        by_columns.setdefault(part if expr.can_fail(part) else columns_of(part), []).append(part)
    terms = [conjunction(together) for together in by_columns.values()]
    for term in terms if rows.height > thresholds.KERNEL_ROWS else [predicate]:
        if term is not None and rows.height:
            rows = _by_entries(rows, term) or rows.where(_passing(rows, term))
    return rows


def _by_entries(rows: Rows, term: Expr) -> Rows | None:
    names = ids_of(columns_of(term))
    if len(names) != 1 or rows.height <= thresholds.KERNEL_ROWS or expr.can_fail(term):
        return None
    return rows.matching(names[0], lambda values: _passing(Rows.named(names[0], values), term))


def _passing(rows: Rows, term: Expr) -> np.ndarray:
    if rows.height > thresholds.KERNEL_ROWS:
        rows, short = shortened(rows, {"": term})
        term = short[""]
    if isinstance(term, Column) and types.is_boolean(term.type):
        values, codes = rows.encoded(term.id)
        if codes is not None and len(values) <= rows.height:
            return take(flags_of(values.fill_null(False)), codes)
    return flags_of(expr.mask(term, rows.frame(ids_of(columns_of(term)))))


def computed(rows: Rows, exprs: Mapping[str, Expr]) -> Rows:
    result = rows.renamed(_copied(exprs))
    exprs = {name: value for name, value in exprs.items() if not isinstance(value, Column)}
    if exprs and rows.height > thresholds.KERNEL_ROWS:
        rows, exprs = shortened(rows, exprs)
        result = result.beside(rows.renamed(_copied(exprs)))
    if rest := {name: value for name, value in exprs.items() if not isinstance(value, Column)}:
        frame = rows.frame(ids_of(columns_of(*rest.values())))
        result = result.beside(Rows.of(expr.evaluate(rest, frame)))
    return result


def _copied(exprs: Mapping[str, Expr]) -> dict[str, str]:
    return {name: value.id for name, value in exprs.items() if isinstance(value, Column)}

"""The parts of an expression that need not be computed row by row from gathered columns.

A part that reads only one dictionary, or one small table, is computed once for each entry. Decimal
arithmetic reads its operands in place. Neither raises: what is in doubt is left to the evaluator.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl

from dxjoin import expr
from dxjoin.errors import EvaluationError
from dxjoin.expr.tree import Call, Column, Expr, calls_in, columns_of
from dxjoin.kernels.decimal_steps import is_step, stepped, unwidened
from dxjoin.kernels.rows import Rows

_MOST_CALLS = 128
"""Each part becomes a column, so a larger expression is taken whole or not at all."""


def shortened(rows: Rows, exprs: Mapping[str, Expr]) -> tuple[Rows, dict[str, Expr]]:
    """Rows that have those parts as columns, and the expressions over them."""
    parts = _Parts(rows.read(column.id for column in columns_of(*exprs.values())))
    results = {
        name: parts.short(value, whole=len(calls_in(value)) > _MOST_CALLS)
        for name, value in exprs.items()
    }
    return parts.rows, results


def _is_path(value: Expr) -> bool:
    """Whether it only reaches into a struct column, as `a.b.c` does."""
    match value:
        case Call("field", (inner, _)):
            return isinstance(inner, Column) or _is_path(inner)
    return False


class _Parts:
    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._done: dict[Call, Expr] = {}

    def short(self, value: Expr, whole: bool = False) -> Expr:
        if not isinstance(value, Call):
            return value
        if value not in self._done:
            self._done[value] = self._by_entry(value) or (value if whole else self._split(value))
        return self._done[value]

    def _by_entry(self, call: Call) -> Column | None:
        entries, codes = self.rows.distinct(names := [column.id for column in columns_of(call)])
        if _is_path(call):  # Taking a field copies nothing. Gathering a struct copies all of them.
            structs, codes = self.rows.encoded(names[0])
            entries = Rows.of(structs.to_frame(names[0]))
        elif codes is None:
            return None
        try:
            values = expr.evaluate({"value": call}, entries.frame(names)).to_series()
        except EvaluationError:
            return None  # Perhaps of an entry that no row has.
        return self._added(call, values, codes)

    def _split(self, call: Call) -> Expr:
        if is_step(call):
            operands = [self.short(unwidened(arg)) for arg in call.args]
            if (result := stepped(call, operands, self.rows)) is not None:
                return self._added(call, result, None)
        args = tuple(map(self.short, call.args))
        return call if args == call.args else Call(call.function, args, call.type)

    def _added(self, call: Call, values: pl.Series, codes: np.ndarray | None) -> Column:
        column = Column(f"part{id(call)}", call.type, f"({expr.show(call)})")
        self.rows = self.rows.beside(Rows([({column.id: values}, codes)], self.rows.height))
        return column

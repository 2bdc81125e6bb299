"""Computing expressions on a partition.

A subtree that cannot fail is one Polars expression. A call that can is computed on its own, from
its finished arguments, so that it can look at their values and an error can name it.
"""

from collections.abc import Mapping

import polars as pl

from dxjoin import types
from dxjoin.errors import EvaluationError
from dxjoin.expr.analysis import can_fail, remembered
from dxjoin.expr.functions import FUNCTIONS
from dxjoin.expr.functions.base import BadValueError, compute
from dxjoin.expr.show import show
from dxjoin.expr.tree import Call, Column, Expr, Literal, columns_of


def evaluate(exprs: Mapping[str, Expr], frame: pl.DataFrame) -> pl.DataFrame:
    """A frame of the same height, with a column for each expression."""
    if not exprs:
        return pl.DataFrame(height=frame.height)
    rows = _Rows(frame)
    return pl.DataFrame([rows.values(expr).alias(name) for name, expr in exprs.items()])


def mask(predicate: Expr, frame: pl.DataFrame) -> pl.Series:
    """True where the predicate is true; false where it is false or null."""
    result = _Rows(frame).passing(predicate).cast(pl.Boolean)
    return result.fill_null(False) if result.has_nulls() else result


@remembered
def to_polars(expr: Expr) -> pl.Expr:
    """The Polars form. It is a scalar if the result does not depend on the row.

    One that can fail calls back into Python, so prefer `evaluate` or `mask` for it.
    """
    match expr:
        case Column():
            return pl.col(expr.id)
        case Literal():
            return pl.lit(expr.value, types.storage(expr.type))
    if not can_fail(expr):
        return FUNCTIONS[expr.function].build(expr, *map(to_polars, expr.args))
    # The callback holds a copy: holding the cache's own key would keep it alive for ever.
    copy = Call(expr.function, expr.args, expr.type)
    return pl.struct([column.id for column in columns_of(expr)] or pl.lit(0)).map_batches(
        lambda rows: _Rows(rows.struct.unnest()).values(copy),
        types.storage(expr.type),
        is_elementwise=True,
    )


class _Rows:
    """A frame, and the calls that have been computed on it."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame
        self.known: dict[Call, pl.Series] = {}

    def values(self, expr: Expr) -> pl.Series:
        if isinstance(expr, Column):
            return self.frame.get_column(expr.id)
        height = self.frame.height
        if not height:
            return pl.Series(dtype=types.storage(expr.type))
        if isinstance(expr, Call) and can_fail(expr):
            if (result := self.known.get(expr)) is None:
                result = self.known[expr] = self._apply(expr)
        else:
            result = compute(self.frame, to_polars(expr))
        return result if len(result) == height else result.new_from_index(0, height)

    def passing(self, predicate: Expr) -> pl.Series:
        """Like `values`, but as null and false are alike here, a null also ends an AND."""
        if not (isinstance(predicate, Call) and predicate.function == "and"):
            return self.values(predicate)
        if not can_fail(predicate):
            return self.values(predicate)
        result = self.passing(predicate.args[0])
        for term in predicate.args[1:]:
            result = result & self._where_reached(term, result.fill_null(False))
        return result

    def _apply(self, call: Call) -> pl.Series:
        finished: list[pl.Series] = []
        for arg in call.args:
            if isinstance(arg, Literal) and call.function not in _CONDITIONAL:
                finished.append(_UNUSED)
            elif finished and call.function in _CONDITIONAL and can_fail(arg):
                finished.append(self._where_reached(arg, _reached(call, finished)))
            else:
                finished.append(self.values(arg))
        frame = pl.DataFrame({str(i): s for i, s in enumerate(finished) if s is not _UNUSED})
        args = [
            to_polars(arg) if isinstance(arg, Literal) else pl.col(str(i))
            for i, arg in enumerate(call.args)
        ]
        function = FUNCTIONS[call.function]
        try:
            if function.run and function.fails(call):
                return function.run(call, frame, *args)
            return compute(frame, function.build(call, *args))
        except (BadValueError, pl.exceptions.PolarsError) as error:
            raise EvaluationError(f"Cannot compute {show(call)}: {_reason(call, error)}.") from None

    def _where_reached(self, expr: Expr, reached: pl.Series) -> pl.Series:
        """The values, which are right, and can raise, only in the rows that are reached."""
        try:
            return self.values(expr)
        except EvaluationError:
            values = _Rows(self.frame.filter(reached)).values(expr)
        return values.gather(pl.select(pl.when(reached).then(reached.cum_sum() - 1)).to_series())


_CONDITIONAL = ("and", "or", "coalesce", "case")
_UNUSED = pl.Series()


def _reached(call: Call, earlier: list[pl.Series]) -> pl.Series:
    """The rows in which the earlier arguments leave the next one to be computed."""
    if call.function == "coalesce":
        tests = [values.is_null() for values in earlier]
    elif call.function == "case":
        tests = [values.ne_missing(True) for values in earlier[::2]]
        if len(earlier) % 2:
            tests[-1] = ~tests[-1]
    else:
        tests = [values.ne_missing(call.function == "or") for values in earlier]
    return pl.select(pl.all_horizontal(tests)).to_series()


def _reason(call: Call, error: Exception) -> str:
    if isinstance(error, BadValueError):
        return str(error)
    if types.is_number(call.type):
        return f"the result overflows {types.describe(call.type)}. Cast an operand to a wider type"
    return f"a value does not give a valid {types.describe(call.type)}"

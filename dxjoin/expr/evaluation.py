"""Computing expressions on a partition.

A small subtree that cannot fail is one Polars expression. Any other call is computed on its own,
from its finished arguments. It can then look at their values, an error can name it, and however
large the expression is, only a few columns are held at a time.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from dxjoin import types
from dxjoin.errors import EvaluationError
from dxjoin.expr.analysis import can_fail, remembered
from dxjoin.expr.depth import room_for
from dxjoin.expr.functions import FUNCTIONS
from dxjoin.expr.functions.base import BOOLEAN, BadValueError, compute
from dxjoin.expr.show import show
from dxjoin.expr.tree import Call, Column, Expr, Literal, calls_in, columns_of

_DEEPEST = 6
"""A Polars form may repeat its arguments, so its size can grow exponentially with its depth."""
_WIDEST = 16
_CONDITIONAL = ("and", "or", "coalesce", "case")
_ASSOCIATIVE = ("and", "or", "coalesce", "greatest", "least", "concat")


def evaluate(exprs: Mapping[str, Expr], frame: pl.DataFrame) -> pl.DataFrame:
    """A frame of the same height, with a column for each expression."""
    if not exprs:
        return pl.DataFrame(height=frame.height)
    rows = _Rows(frame, exprs.values())
    with room_for(max(getattr(expr, "depth", 0) for expr in exprs.values())):
        return pl.DataFrame([rows.values(expr).alias(name) for name, expr in exprs.items()])


def mask(predicate: Expr, frame: pl.DataFrame) -> pl.Series:
    """True where the predicate is true; false where it is false or null."""
    with room_for(getattr(predicate, "depth", 0)):
        result = _Rows(frame, [predicate]).passing(predicate).cast(pl.Boolean)
    return result.fill_null(False) if result.has_nulls() else result


def to_polars(expr: Expr) -> pl.Expr:
    """The Polars form. It is a scalar if the result does not depend on the row.

    One that is large or can fail calls back into Python, so prefer `evaluate` or `mask`.
    """
    if not _stepwise(expr):
        return _form(expr)
    return pl.struct([column.id for column in columns_of(expr)] or pl.lit(0)).map_batches(
        lambda rows: evaluate({"value": expr}, rows.struct.unnest()).to_series(),
        types.storage(expr.type),
        is_elementwise=True,
    )


@remembered
def _form(expr: Expr) -> pl.Expr:
    match expr:
        case Column():
            return pl.col(expr.id)
        case Literal():
            return pl.lit(expr.value, types.storage(expr.type))
    return FUNCTIONS[expr.function].build(expr, *map(_form, _operands(expr)))


def _operands(call: Call) -> tuple[Expr, ...]:
    """The constants of a list or a table are read from the call, and are not operands."""
    return call.args[:1] if call.function in ("in", "lookup") else call.args


@remembered
def _stepwise(expr: Expr) -> bool:
    if not isinstance(expr, Call):
        return False
    if expr.depth > _DEEPEST or len(_operands(expr)) > _WIDEST or can_fail(expr):
        return True
    return FUNCTIONS[expr.function].alone(expr) or any(map(_stepwise, _operands(expr)))


class _Rows:
    """A frame, and those calls computed on it that will be needed again.

    If it is `careful`, an argument that can fail is computed only where it is reached. That is
    slower than trying all rows first, and is what follows when such a try fails.
    """

    def __init__(self, frame: pl.DataFrame, roots: Iterable[Expr], careful: bool = False) -> None:
        self.frame, self.careful = frame, careful
        self.known: dict[Call, pl.Series] = {}
        self.uses = Counter(root for root in roots if _stepwise(root))
        for call in set(calls_in(*self.uses)):
            self.uses.update(arg for arg in call.args if isinstance(arg, Call))

    def values(self, expr: Expr) -> pl.Series:
        if isinstance(expr, Column):
            return self.frame.get_column(expr.id)
        height = self.frame.height
        if not height:
            return pl.Series(dtype=types.storage(expr.type))
        if isinstance(expr, Literal):
            return compute(self.frame, _form(expr)).new_from_index(0, height)
        if (result := self.known.pop(expr, None)) is None:
            try:
                result = self._apply(expr) if _stepwise(expr) else compute(self.frame, _form(expr))
            except (BadValueError, *types.LIBRARY_ERRORS) as error:
                raise _failure(expr, error) from None
        self.uses[expr] -= 1
        if self.uses[expr] > 0:
            self.known[expr] = result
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
        if len(call.args) > _WIDEST and call.function in _ASSOCIATIVE:
            return self._in_turns(call)
        if len(call.args) > _WIDEST and call.function == "case":
            return self._long_case(call)
        conditional = call.function in _CONDITIONAL
        finished: dict[str, pl.Series] = {}
        args = []
        for number, arg in enumerate(_operands(call)):
            if isinstance(arg, Literal) and not (conditional and can_fail(call)):
                args.append(_form(arg))
                continue
            if finished and conditional and can_fail(arg):
                values = self._where_reached(arg, _reached(call, [*finished.values()]))
            else:
                values = self.values(arg)
            finished[str(number)] = values
            args.append(pl.col(str(number)))
        frame = pl.DataFrame([values.alias(name) for name, values in finished.items()])
        function = FUNCTIONS[call.function]
        if function.run and (function.fails(call) or function.alone(call)):
            return function.run(call, frame, *args)
        return compute(frame, function.build(call, *args))

    def _in_turns(self, call: Call) -> pl.Series:
        """A few arguments at a time, each turn starting from the result so far."""
        so_far = Column("so far", call.type, "...")
        result = self.values(call.args[0])
        for start in range(1, len(call.args), _WIDEST - 1):
            turn = Call(call.function, (so_far, *call.args[start : start + _WIDEST - 1]), call.type)
            result = self._on(self.frame.with_columns(result.alias(so_far.id)), turn)
        return result

    def _long_case(self, call: Call) -> pl.Series:
        """A few branches at a time, on the rows that the earlier ones did not take."""
        *branches, default = call.args
        left = self.frame.select(column.id for column in columns_of(call))
        left = left.with_columns(pl.Series("row", np.arange(self.frame.height, dtype=np.uint32)))
        parts, rows = [], []
        for start in range(0, len(branches), _WIDEST - 2):
            turn = branches[start : start + _WIDEST - 2]
            taken = self._on(left, Call("or", tuple(turn[::2]), BOOLEAN)).fill_null(False)
            if taken.any():
                own, left = left.filter(taken), left.filter(~taken)
                # A row that is taken here passes the last test if it passed no other.
                values = Call("case", (*turn[:-2], turn[-1]), call.type)
                parts.append(self._on(own, values if len(turn) > 2 else turn[-1]))
                rows.append(own["row"])
        parts.append(self._on(left, default))
        places = np.empty(self.frame.height, np.uint32)
        places[pl.concat([*rows, left["row"]]).to_numpy()] = np.arange(len(places))
        return pl.concat(parts, rechunk=True).gather(places)

    def _on(self, frame: pl.DataFrame, expr: Expr, careful: bool = False) -> pl.Series:
        return _Rows(frame, [expr], careful or self.careful).values(expr)

    def _where_reached(self, expr: Expr, reached: pl.Series) -> pl.Series:
        """The values, which are right, and can raise, only in the rows that are reached."""
        if not self.careful:
            try:
                return self.values(expr)
            except EvaluationError:
                pass
        values = self._on(self.frame.filter(reached), expr, careful=True)
        return values.gather(pl.select(pl.when(reached).then(reached.cum_sum() - 1)).to_series())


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


def _failure(call: Call, error: BaseException) -> EvaluationError:
    if isinstance(error, BadValueError) or not FUNCTIONS[call.function].fails(call):
        reason = types.first_line(error)
    elif types.is_number(call.type):
        reason = (
            f"the result overflows {types.describe(call.type)}. Cast an operand to a wider type"
        )
    else:
        reason = f"a value does not give a valid {types.describe(call.type)}"
    text = show(call)
    return EvaluationError(f"Cannot compute {text[:200]}{'...' * (len(text) > 200)}: {reason}.")

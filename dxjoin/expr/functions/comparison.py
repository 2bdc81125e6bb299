"""Comparisons, which are exact across types. NaN equals NaN and is above every other number."""

import operator
from collections.abc import Callable, Sequence

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.expr.functions.base import BOOLEAN, Function, Signature, constant, value_type
from dxjoin.expr.tree import Call, Expr

Operator = Callable[[pl.Expr, pl.Expr], pl.Expr]

COMPARISONS: dict[str, Operator] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "not_distinct": pl.Expr.eq_missing,
}
_NANOSECONDS = {"ms": 10**6, "us": 10**3, "ns": 1}
_SHORT_LIST = 6  # Up to here, comparing with each value is faster than hashing.


def _rule(args: Sequence[Expr]) -> Signature | None:
    if len(args) < 2 or any(types.key_type(args[0].type, arg.type) is None for arg in args[1:]):
        return None
    return [arg.type for arg in args], BOOLEAN


def _order_rule(args: Sequence[Expr]) -> Signature | None:
    return None if any(types.is_nested(arg.type) for arg in args) else _rule(args)


def _compare(call: Call, a: pl.Expr, b: pl.Expr) -> pl.Expr:
    compare = COMPARISONS[call.function]
    left, right = map(value_type, call.args)
    if types.is_null(left) or types.is_null(right):
        if call.function == "not_distinct":
            return a.is_null() & b.is_null()
        return pl.lit(None, pl.Boolean)
    if types.storage(left) == types.storage(right):
        return compare(a, b)
    if types.is_uuid(left) or types.is_uuid(right):
        return compare(_as_uuid(a, left), _as_uuid(b, right))
    if types.is_temporal(left):
        return compare(_nanoseconds(a, left), _nanoseconds(b, right))
    if (union := types.union_type(left, right)) is not None:
        return compare(a.cast(types.storage(union)), b.cast(types.storage(union)))
    if types.is_float(left):
        return _against_float(lambda x, y: compare(y, x), b, right, a)
    if types.is_float(right):
        return _against_float(compare, a, left, b)
    return compare(_as_decimal(a, left), _as_decimal(b, right))


def _as_uuid(value: pl.Expr, type: pa.DataType) -> pl.Expr:
    """Text that is no UUID equals none."""
    if not types.is_text(type):
        return value
    return pl.when(value.is_not_null()).then(types.parse_uuid(value).fill_null(pl.lit(b"")))


def _as_decimal(value: pl.Expr, type: pa.DataType) -> pl.Expr:
    return value.cast(types.storage(types.as_decimal(type)))


def _nanoseconds(value: pl.Expr, type: pa.DataType) -> pl.Expr:
    """As Int128, because the finer of two units cannot hold all values of the coarser."""
    unit = 86_400 * 10**9 if types.is_date(type) else _NANOSECONDS[types.plain(type).unit]
    exact = value.to_physical().cast(pl.Int128) * pl.lit(unit, pl.Int128)
    if not types.is_moment(type):
        return exact
    sign = types.infinity_sign(value, type)
    return pl.when(sign == 0).then(exact).otherwise(sign * pl.lit(2**100, pl.Int128))


def _against_float(compare: Operator, exact: pl.Expr, type: pa.DataType, real: pl.Expr) -> pl.Expr:
    """Compare as floats, and settle ties, which rounding may have made, in the exact type."""
    rounded, real = exact.cast(pl.Float64), real.cast(pl.Float64)
    if types.is_decimal(type) and type.precision <= 15:
        return compare(rounded, real)
    wide = pl.Int128() if types.is_integer(type) else pl.Decimal(types.MAX_DIGITS, type.scale)
    back = real.cast(wide, strict=False)
    tie = (rounded == real) & back.is_not_null()
    return pl.when(tie).then(compare(exact.cast(wide), back)).otherwise(compare(rounded, real))


def _in(call: Call, value: pl.Expr) -> pl.Expr:
    """`expr.call` leaves only items of the value's type, none of them null."""
    values = [constant(arg, "An item of IN") for arg in call.args[1:]]
    stored = types.storage(call.args[0].type)
    if len(values) <= _SHORT_LIST:
        return pl.any_horizontal([value == pl.lit(item, stored) for item in values])
    return value.is_in(pl.Series(values, dtype=stored).implode())


FUNCTIONS = {
    **dict.fromkeys(("eq", "ne"), Function(_rule, _compare)),
    **dict.fromkeys(("lt", "le", "gt", "ge"), Function(_order_rule, _compare)),
    "not_distinct": Function(_rule, _compare, strict=False),
    "in": Function(_rule, _in),
    # `expr.build` makes these two, for types that do not sort as they are stored.
    "rank_of": Function(lambda args: None, lambda call, x: types.sortable(x, call.args[0].type)),
    "of_rank": Function(lambda args: None, lambda call, rank: call.type.at(rank)),
}

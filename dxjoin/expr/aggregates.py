"""The aggregate functions, their types, and those that are made of simpler ones."""

from collections.abc import Callable

import pyarrow as pa

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr.build import call, cast, literal
from dxjoin.expr.functions.base import BIGINT, DOUBLE, HUGEINT, TIMESTAMP, value_type
from dxjoin.expr.show import show
from dxjoin.expr.tree import AggregateCall, Expr, Literal

SPREADS = ("var_samp", "var_pop", "stddev_samp", "stddev_pop")
QUANTILES = ("quantile_cont", "quantile_disc")
_BITWISE = ("bit_and", "bit_or", "bit_xor")
AGGREGATES = ("count", "sum", "avg", "min", "max", "any", "product", *_BITWISE, *SPREADS)


def aggregate(function: str, arg: Expr | None = None, distinct: bool = False) -> AggregateCall:
    """One of AGGREGATES, or list, mode or m2, of `arg`. Only count can do without one."""
    if function == "count":
        return AggregateCall(function, arg, BIGINT, distinct)
    if arg is None:
        raise QueryError(f"{function} needs an argument. Only count takes *.")
    if function in ("any", "min", "max", "mode"):
        return AggregateCall(function, arg, _own_type(arg), distinct and function == "mode")
    if function == "list":
        return AggregateCall(function, arg, pa.large_list(_own_type(arg)), distinct)
    if function == "m2" and types.is_struct(arg.type):
        return AggregateCall(function, arg, DOUBLE)
    if types.is_null(arg.type) or types.is_boolean(arg.type):
        arg = cast(arg, pa.int32())
    if function in ("sum", "avg") and types.is_duration(arg.type):
        return AggregateCall(function, arg, value_type(arg), distinct)
    if not types.is_number(arg.type):
        raise _not_a_number(function, arg)
    if function in _BITWISE:
        arg = arg if types.is_integer(arg.type) else cast(arg, BIGINT)
        return AggregateCall(function, arg, value_type(arg), distinct)
    arg = cast(arg, DOUBLE) if function == "product" else arg
    type = _sum_type(value_type(arg)) if function == "sum" else DOUBLE
    return AggregateCall(function, arg, type, distinct)


def quantile(
    arg: Expr, fraction: float, *, interpolated: bool, distinct: bool = False
) -> AggregateCall:
    """The value that far through the sorted values; for a negative fraction, from their end."""
    if not -1 <= fraction <= 1:
        raise QueryError(f"A quantile is between 0 and 1, not {fraction}.")
    if not interpolated:
        return AggregateCall("quantile_disc", arg, _own_type(arg), distinct, fraction)
    if not can_interpolate(arg.type):
        raise _not_a_number("quantile_cont", arg)
    type = value_type(arg)
    type = DOUBLE if types.is_integer(type) or type in (pa.null(), HUGEINT) else type
    type = TIMESTAMP if types.is_date(type) else type
    return AggregateCall("quantile_cont", arg, type, distinct, fraction)


def can_interpolate(type: pa.DataType) -> bool:
    plain = types.is_number(type) or types.is_temporal(type) or types.is_null(type)
    return plain and not types.is_ordered(type)


def decomposed(whole: AggregateCall, primitive: Callable[[AggregateCall], Expr]) -> Expr:
    """An average or a spread in terms of sums, counts and m2. Any other is its own primitive."""
    function, arg, distinct = whole.function, whole.arg, whole.distinct
    if function == "count" and isinstance(arg, Literal) and not distinct:
        return primitive(whole if arg.value is None else aggregate("count"))
    if arg is None or function not in ("avg", *SPREADS):
        return primitive(whole)
    count = primitive(aggregate("count", arg, distinct))
    if function == "avg":
        total = primitive(aggregate("sum", arg, distinct))
        if types.is_duration(arg.type):
            return cast(call("div", total, call("nullif", count, literal(0))), whole.type)
        return call("div", cast(total, DOUBLE), count)
    squares = primitive(aggregate("m2", arg if distinct else cast(arg, DOUBLE), distinct))
    spread = per_freedom(squares, count, function.endswith("samp"))
    return call("sqrt", spread) if function.startswith("stddev") else spread


def per_freedom(moment: Expr, count: Expr, sample: bool) -> Expr:
    """A second moment as a variance, which is null if there are too few values."""
    freedom = call("sub", count, literal(1)) if sample else count
    spread = call("div", moment, freedom)
    return call("case", call("gt", freedom, literal(0)), spread, literal(None))


def _own_type(arg: Expr) -> pa.DataType:
    return arg.type if types.is_ordered(arg.type) else types.decoded(arg.type)


def _not_a_number(function: str, arg: Expr) -> QueryError:
    return QueryError(
        f"Cannot take the {function} of {show(arg)} ({types.describe(arg.type)}). "
        "Cast it to a number."
    )


def _sum_type(type: pa.DataType) -> pa.DataType:
    if types.is_float(type):
        return DOUBLE
    if types.is_integer(type) and type.bit_width <= 32:
        return BIGINT
    return pa.decimal128(types.MAX_DIGITS, types.as_decimal(type).scale)

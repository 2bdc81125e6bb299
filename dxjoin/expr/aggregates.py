"""The aggregate functions and their types."""

import pyarrow as pa

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr.build import cast
from dxjoin.expr.functions.base import BIGINT, DOUBLE, value_type
from dxjoin.expr.show import show
from dxjoin.expr.tree import AggregateCall, Expr

SPREADS = ("var_samp", "var_pop", "stddev_samp", "stddev_pop")
AGGREGATES = ("count", "sum", "avg", "min", "max", "any", *SPREADS)


def aggregate(function: str, arg: Expr | None = None, distinct: bool = False) -> AggregateCall:
    """One of AGGREGATES, or m2, of `arg`. Only count can do without one."""
    if function == "count":
        return AggregateCall(function, arg, BIGINT, distinct)
    if arg is None:
        raise QueryError(f"{function} needs an argument. Only count takes *.")
    if function == "any" or (function in ("min", "max") and not types.is_nested(arg.type)):
        return AggregateCall(function, arg, types.decoded(arg.type))
    if types.is_null(arg.type) or types.is_boolean(arg.type):
        arg = cast(arg, pa.int32())
    if not types.is_number(arg.type):
        raise QueryError(
            f"Cannot take the {function} of {show(arg)} ({types.describe(arg.type)}). "
            "Cast it to a number."
        )
    type = _sum_type(value_type(arg)) if function == "sum" else DOUBLE
    return AggregateCall(function, arg, type, distinct)


def _sum_type(type: pa.DataType) -> pa.DataType:
    if types.is_float(type):
        return DOUBLE
    if types.is_integer(type) and type.bit_width <= 32:
        return BIGINT
    return pa.decimal128(types.MAX_DIGITS, types.as_decimal(type).scale)

"""pandas' aggregates, which skip missing values and make an empty sum zero."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dxjoin import types
from dxjoin.dataframe.columns.value import ORDERED, Refused, Value, has_gaps, require
from dxjoin.dataframe.encoding import engine_type, is_native, known_categories
from dxjoin.expr import aggregate, call, cast, literal
from dxjoin.expr.tree import AggregateCall, Call, Column, Expr

Register = Callable[[AggregateCall], Column]
"""Adds an aggregate to the plan, and gives the column that will hold it."""

_SPREADS = {"var": "var", "std": "stddev"}


def aggregated(
    function: str, dtype: Any, value: Value | None, register: Register, ddof: int = 1
) -> Value:
    """`value` is None for `size`. The result of a group with no values is missing."""
    if value is None:
        return Value(register(aggregate("count")), dtype, False)
    reason = f"it takes the {function} of {value.dtype}"
    require(value.kind not in ("object", "other"), reason)
    value = value.cleaned()
    if function in ("count", "nunique"):
        counted = aggregate("count", value.expr, distinct=function == "nunique")
        return Value(register(counted), dtype, False)
    require(value.kind != "bool" or not value.may_widen, "its booleans may have become objects")
    if function in ("min", "max"):
        ordered = known_categories(value.dtype) and value.dtype.ordered
        require(value.kind in ORDERED or ordered, reason)
        found = register(aggregate(function, value.expr))
        return replace(value, expr=found, shows_gaps=False)
    require(is_native(dtype), reason)
    if function == "sum" and value.kind in ("bool", "int", "float", "decimal"):
        total = _sum(register(aggregate("sum", value.expr)), engine_type(dtype))
        gaps = value.gaps if has_gaps(dtype) else frozenset()
        return Value(total, dtype, False, value.kind == "float", gaps, shows_gaps=False)
    require(value.kind in ("bool", "int", "float") and dtype.kind == "f", reason)
    if function in _SPREADS and ddof in (0, 1):
        name = f"{_SPREADS[function]}_{'samp' if ddof else 'pop'}"
    elif function == "mean":
        name = "avg"
    else:
        raise Refused(f"{function} is not translated")
    result = _narrowed(register(aggregate(name, value.expr)), engine_type(dtype))
    mean = Value(result, dtype, nan=True)
    return mean if isinstance(dtype, np.dtype) else mean.cleaned()


def _sum(total: Column, type: pa.DataType) -> Expr:
    """A narrow sum of integers stays in 64 bits, since pandas widens it where it has to."""
    if types.is_integer(type):
        wide = pa.uint64() if pa.types.is_unsigned_integer(type) else pa.int64()
        return call("coalesce", _narrowed(total, wide), literal(0, wide))
    result = _narrowed(total, type) if types.is_float(type) else cast(total, type)
    return call("coalesce", result, cast(literal(0), type))


def _narrowed(value: Expr, type: pa.DataType) -> Expr:
    return value if value.type == type else Call("wrapping_cast", (value,), type)

"""`astype`, and the operations that put other values in a column: `fillna`, `where`, `clip`."""

from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dxjoin import types
from dxjoin.dataframe.columns.value import (
    NUMBERS,
    Refused,
    Value,
    category_literals,
    code_of,
    constant,
    has_gaps,
    holds,
    is_missing,
    require,
)
from dxjoin.dataframe.encoding import engine_type, is_native
from dxjoin.expr import call, cast, exact_cast, literal
from dxjoin.expr.tree import Call, Expr, Literal

_UNITS = ("s", "ms", "us", "ns")
_MOST_MAPPED = 5000


def as_float(value: Value, type: pa.DataType) -> Expr:
    """An operand of float arithmetic. Arrow multiplies a decimal's digits by a power of 0.1."""
    if value.kind == "decimal":
        digits = Call("unscaled", (value.expr,), pa.float64())
        return call("mul", digits, literal(float(f"1e{-value.expr.type.scale}")))
    if isinstance(value.expr, Literal):
        return Literal(type.to_pandas_dtype()(value.expr.value).item(), type)
    if value.kind == "float" and value.expr.type != type:
        return Call("wrapping_cast", (value.expr,), type)
    return cast(value.expr, type)


def as_integer(value: Value, type: pa.DataType) -> Expr:
    if value.expr.type == type or isinstance(value.expr, Literal):
        return cast(value.expr, type)
    return Call("wrapping_cast", (value.expr,), type)


def astype(dtype: Any, value: Value) -> Value:
    if isinstance(dtype, pd.CategoricalDtype):
        return _categorised(dtype, value)
    if dtype == value.dtype and not value.may_widen and value.expr.type == engine_type(dtype):
        return value
    value = value.decoded()
    require(is_native(dtype), f"it converts to {dtype}")
    if has_gaps(dtype):
        require(not value.may_be_missing, f"a missing value may not fit {dtype}")
    if value.nan and not isinstance(dtype, np.dtype):
        value = value.cleaned()
    return Value(_converted(value, dtype), dtype, value.nullable, value.nan)


def _converted(value: Value, dtype: Any) -> Expr:
    type, source = engine_type(dtype), value.expr.type
    target = Value(Literal(None, type), dtype).kind
    wraps = isinstance(dtype, np.dtype) and not isinstance(value.dtype, pd.ArrowDtype)
    match value.kind, target:
        case "decimal", "float" if dtype == np.float64:
            return cast(value.expr, type)
        case kind, "float" if kind in NUMBERS and (kind != "decimal" or type == pa.float64()):
            return as_float(value, type)
        case "bool" | "int", "int" if wraps or source.bit_width < type.bit_width or source == type:
            return as_integer(value, type) if wraps else cast(value.expr, type)
        case "float", "int" if dtype == np.int64:
            return cast(call("trunc", value.expr), type)
        case "bool" | "int", "bool":
            return cast(value.expr, type)
        case "text", "text":
            return value.expr
        case "int", "text" if not value.may_widen and not isinstance(value.dtype, pd.ArrowDtype):
            require(not value.nullable, "pandas prints integers with gaps as floats")
            return cast(value.expr, type)
        case "date", "timestamp" if not type.tz:
            return cast(value.expr, type)
        case "timestamp", "timestamp" if bool(source.tz) == bool(type.tz):
            require(_UNITS.index(source.unit) <= _UNITS.index(type.unit), "it rounds times")
            return cast(value.expr, type)
    raise Refused(f"it converts {value.dtype} to {dtype}")


def _categorised(dtype: Any, value: Value) -> Value:
    if value.kind == "category" and dtype.categories.equals(value.dtype.categories):
        return replace(value, dtype=dtype) if value.categories is None else value
    return Value(codes(value.decoded().expr, dtype), dtype)


def codes(expr: Expr, dtype: Any) -> Expr:
    """The position of each value among the categories, or null."""
    listed = category_literals(dtype)
    type = listed[0].type
    alike = types.is_text(expr.type) if types.is_text(type) else types.fits_int64(expr.type)
    require(alike, "its values are not of its categories' type")
    value = expr if types.is_text(type) else cast(expr, type)
    return Call("code_of", (value, *listed), pa.int32())


def to_datetime(value: Value, settings: Mapping[str, Any]) -> Value:
    require(not settings, "it has arguments")
    if value.kind == "date" and value.expr.type == pa.date32():
        return astype(np.dtype("datetime64[s]"), value)
    require(value.kind == "timestamp", "pandas guesses the format of dates")
    return value


def fitted(other: Any, column: Value) -> Value:
    """A value to put in the column, which it must fit with no change of dtype."""
    type = column.expr.type
    reason = f"a value may not fit {column.dtype}"
    require(column.kind not in ("object", "other"), reason)
    if isinstance(other, Value):
        if column.dtype == np.float64 and other.kind == "int" and has_gaps(other.dtype):
            return Value(as_float(other, type), column.dtype, other.nullable)
        same = other.dtype == column.dtype and other.expr.type == type
        require(same and column.kind != "category" and not other.may_widen, reason)
        return other
    if is_missing(other):
        require(not has_gaps(column.dtype), reason)
        return Value(Literal(None, type), column.dtype)
    if column.kind == "category":
        code = code_of(other, column.dtype)
        require(code, reason)
        return Value(code or literal(None), column.dtype, False)
    given = constant(other)
    numbers = {given.kind, column.kind} <= {"int", "float"}
    if column.kind == "decimal" and given.kind == "int":
        given = constant(Decimal(int(other)))
    require(numbers or given.kind == column.kind, reason)
    require(types.is_zoned(given.expr.type) == types.is_zoned(type), reason)
    exact = cast(given.expr, type) if given.kind == "text" else exact_cast(given.expr, type)
    require(isinstance(exact, Literal) and exact.value is not None, reason)
    return Value(exact, column.dtype, False)


def fillna(value: Value, other: Any) -> Value:
    if not value.may_be_missing:
        return value
    require(not (value.nan and isinstance(value.dtype, pd.ArrowDtype)), "Arrow keeps NaN")
    filler = fitted(other, value)
    expr = call("coalesce", value.cleaned().expr, filler.expr)
    return replace(value, expr=expr, nullable=filler.nullable, nan=filler.nan, shows_gaps=False)


def where(value: Value, keep: Any, other: Any) -> Value:
    """Where `keep` is missing, pandas takes the other value."""
    require(isinstance(keep, Value) and keep.kind == "bool", "its condition is not boolean")
    require(not keep.may_widen, "its condition may not be boolean")
    filler = fitted(other, value)
    return replace(
        value,
        expr=call("case", holds(keep.expr), value.expr, filler.expr),
        nullable=bool(value.nullable or filler.nullable),
        nan=value.nan or filler.nan,
        shows_gaps=False,
    )


def clip(value: Value, lower: Any, upper: Any) -> Value:
    require(value.kind in ("int", "float"), "it clips what is not a number")
    bounds = [x for x in (lower, upper) if x is not None]
    require(not any(isinstance(x, Value) or is_missing(x) for x in bounds), "a bound varies")
    require(len(bounds) < 2 or lower <= upper, "its bounds are reversed")
    value = value.cleaned()
    cases: list[Expr] = []
    for operator, bound in (("lt", lower), ("gt", upper)):
        if bound is not None:
            limit = fitted(bound, value).expr
            cases += [call(operator, value.expr, limit), limit]
    return replace(value, expr=call("case", *cases, value.expr)) if cases else value


def mapped(dtype: Any, value: Value, mapping: Any) -> Value:
    """`Series.map` of a dict from text or integers, to text or floats."""
    require(mapping.__class__ is dict, "it calls a Python function")
    require(0 < len(mapping) <= _MOST_MAPPED, "its dict is too large")
    keys, results = pd.Index(list(mapping)), pd.Series(list(mapping.values()))
    require(not results.hasnans and not keys.hasnans, "its dict has a missing value")
    require(value.kind in ("text", "int") and not value.may_widen, f"it maps {value.dtype}")
    found = codes(value.expr, pd.CategoricalDtype(keys))
    # With integers the dtype would depend on whether every key is found.
    plain = results.dtype == np.float64 or isinstance(results.dtype, pd.StringDtype)
    example = pd.Series(keys[:1]).astype(value.dtype).map({keys[0]: results[0]})
    require(plain and example.dtype in (results.dtype, dtype), "its dtype is not as declared")
    require(is_native(example.dtype), "its values stay Python objects")
    type = engine_type(example.dtype)
    listed = [Literal(result, type) for result in results.tolist()]
    return Value(Call("category", (found, *listed), type), example.dtype)

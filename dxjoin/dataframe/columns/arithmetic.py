"""Arithmetic. pandas has said which dtype the result has, and that decides how it is computed."""

import operator as operators
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dxjoin import types
from dxjoin.dataframe.columns.converting import as_float, as_integer
from dxjoin.dataframe.columns.value import NUMBERS, Refused, Value, constant, derived, require
from dxjoin.dataframe.encoding import engine_type, is_native
from dxjoin.expr import call, cast, literal
from dxjoin.expr.tree import Call, Expr, Literal

_RING = ("add", "sub", "mul")
_FLOORED = {"floordiv": "floor_div", "mod": "floor_mod"}
_UFUNCS = {np.sqrt: "sqrt", np.exp: "exp", np.log: "ln", np.log10: "log10", np.sin: "sin"}
_UFUNCS |= {np.cos: "cos", np.floor: "floor", np.ceil: "ceil", np.radians: "radians"}
_MOST_PLACES = 15


def arithmetic(operator: str, dtype: Any, left: Any, right: Any) -> Value:
    """Each operand is a Value or a scalar."""
    a, b = (x if isinstance(x, Value) else constant(x) for x in (left, right))
    if a.kind == b.kind == "text" and operator == "add":
        return derived(call("append", a.expr, b.expr), dtype, a, b)
    if {a.kind, b.kind} <= {"timestamp", "duration"} and operator in ("add", "sub"):
        return _temporal(operator, left, right, a, b)
    reason = f"it has {a.dtype} and {b.dtype} as operands"
    require(a.kind in NUMBERS and b.kind in NUMBERS and is_native(dtype), reason)
    type = engine_type(dtype)
    require(type.bit_width >= 64 or not (a.may_widen or b.may_widen), "its dtype depends on gaps")
    if operator == "pow" and isinstance(b.expr, Literal) and b.expr.value == 2:
        operator, b = "mul", a
    if types.is_float(type):
        value = derived(_real(operator, a, b, type), dtype, a, b, nan=True)
        return value if isinstance(dtype, np.dtype) else value.cleaned()
    if types.is_decimal(type) and operator in _RING:
        return derived(_decimal(operator, a, b, type), dtype, a, b)
    require(types.is_integer(type), reason)
    return derived(_integer(operator, a, b, dtype), dtype, a, b)


def _real(operator: str, a: Value, b: Value, type: pa.DataType) -> Expr:
    x, y = as_float(a, type), as_float(b, type)
    if operator == "pow" and type == pa.float64() and isinstance(y, Literal) and y.value:
        return call("pow", x, y)
    require(operator in (*_RING, "truediv"), f"NumPy's {operator} of floats rounds its own way")
    return call(operator.removeprefix("true"), x, y)


def _decimal(operator: str, a: Value, b: Value, type: pa.DataType) -> Expr:
    """The left operand gets the result's room, as the engine keeps short products short."""
    require(pa.types.is_decimal128(type) and "bool" not in (a.kind, b.kind), "it is too wide")
    scale = types.as_decimal(a.expr.type).scale
    digits = max(types.as_decimal(a.expr.type).precision, 19)
    result = call(operator, cast(a.expr, pa.decimal128(digits, scale)), b.expr)
    return cast(result, type)


def _integer(operator: str, a: Value, b: Value, dtype: Any) -> Expr:
    type = engine_type(dtype)
    for value in (a, b):
        # A sum keeps its narrow dtype only if it fits.
        require(value.expr.type == engine_type(value.dtype), "its dtype depends on a sum")
    operands = as_integer(a, type), as_integer(b, type)
    if operator in _RING:
        if isinstance(dtype, pd.ArrowDtype):
            return call(operator, *operands)
        return Call(f"wrapping_{operator}", operands, type)
    positive = isinstance(b.expr, Literal) and b.expr.value > 0
    require(operator in _FLOORED and positive, "a zero divisor would make the column float")
    return Call(_FLOORED[operator], operands, type)


def _temporal(operator: str, left: Any, right: Any, a: Value, b: Value) -> Value:
    # Dask's meta can have the wrong unit, after `to_datetime`.
    examples = [pd.Series([], dtype=x.dtype) if isinstance(x, Value) else x for x in (left, right)]
    dtype = getattr(operators, operator)(*examples).dtype
    type = engine_type(dtype)

    def in_unit(value: Value) -> Expr:
        if value.kind == "duration":
            return cast(value.expr, pa.duration(type.unit))
        return cast(value.expr, pa.timestamp(type.unit, value.expr.type.tz))

    return derived(Call(f"wrapping_{operator}", (in_unit(a), in_unit(b)), type), dtype, a, b)


def negated(dtype: Any, value: Value) -> Value:
    require(value.kind in ("int", "float"), f"it negates {value.dtype}")
    if value.kind == "float":
        return replace(value, expr=call("neg", value.expr))
    return arithmetic("sub", dtype, 0, value)


def absolute(dtype: Any, value: Value) -> Value:
    require(value.kind in ("int", "float", "duration"), f"it takes the size of {value.dtype}")
    return replace(value, expr=Call("wrapping_abs", (value.expr,), value.expr.type))


def rounded(value: Value, places: Any) -> Value:
    require(type(places) is int and 0 <= places <= _MOST_PLACES, "its places are unusual")
    if value.kind in ("bool", "int", "text", "category", "date", "timestamp"):
        return value
    plain = value.expr.type == pa.float64() and not isinstance(value.dtype, pd.ArrowDtype)
    require(plain, f"it rounds {value.dtype}")
    return replace(value, expr=Call("round_even", (value.expr, literal(places)), pa.float64()))


def ufunc(function: Any, dtype: Any, value: Value) -> Value:
    if function in (np.abs, np.absolute):
        return absolute(dtype, value)
    if function not in _UFUNCS or dtype != np.float64 or value.kind not in ("int", "float"):
        raise Refused(f"it calls {getattr(function, '__name__', 'a function')}")
    return derived(call(_UFUNCS[function], as_float(value, pa.float64())), dtype, value, nan=True)

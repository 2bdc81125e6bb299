"""Comparisons, `isin`, and the logic that joins them."""

import datetime
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dxjoin import types
from dxjoin.dataframe.columns.converting import as_float
from dxjoin.dataframe.columns.value import (
    FALSE,
    NUMBERS,
    ORDERED,
    Value,
    code_of,
    constant,
    is_missing,
    require,
    tested,
)
from dxjoin.expr import call, cast, literal
from dxjoin.expr.tree import Call, Expr, Literal

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_MOST_LISTED = 100_000


def compare(operator: str, dtype: Any, a: Any, b: Any) -> Value:
    """Each operand is a Value or a scalar."""
    if not isinstance(a, Value):
        return compare(_MIRRORED[operator], dtype, b, a)
    if not isinstance(b, Value):
        if a.kind == "category":
            code = code_of(b, a.dtype) or Literal(-1, pa.int32())
            return tested(call(operator, a.expr, code), dtype, a, missing=operator == "ne")
        a, b = _with_constant(a, b)
    a, b = _alike(a, b)
    if a.nan and isinstance(b.expr, Literal) and isinstance(dtype, np.dtype):
        # The engine puts NaN above every number. Left as it is, the column lets readers skip rows.
        test = call(operator, a.expr, b.expr)
        if operator in ("gt", "ge"):
            test = call("and", test, call("not", call("isnan", a.expr)))
    else:
        a, b = a.cleaned(), b.cleaned()
        test = call(operator, a.expr, b.expr)
    return tested(test, dtype, a, b, missing=operator == "ne")


def _with_constant(column: Value, scalar: Any) -> tuple[Value, Value]:
    is_arrow = isinstance(column.dtype, pd.ArrowDtype)
    if column.kind == "timestamp" and isinstance(scalar, str) and not is_arrow:
        scalar = pd.to_datetime(scalar, errors="coerce")
        if (zone := getattr(column.dtype, "tz", None)) and not scalar.tzinfo:
            scalar = scalar.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    if column.expr.type == pa.float32() and type(scalar) in (int, float) and not is_arrow:
        scalar = np.float32(scalar)
    value = constant(scalar)
    match column.expr, value.expr:
        case Call("cast", (day,)), Literal(datetime.datetime() as moment) if (
            types.is_date(day.type) and not moment.tzinfo and moment.time() == datetime.time()
        ):
            return replace(column, expr=day), constant(moment.date())
    return column, value


def _alike(a: Value, b: Value) -> tuple[Value, Value]:
    if a.kind == b.kind == "category" and a.categories is None and identical(a.dtype, b.dtype):
        return a, b
    a, b = a.decoded(), b.decoded()
    if a.kind in NUMBERS and b.kind in NUMBERS and a.kind != b.kind:
        if "float" in (a.kind, b.kind):
            real, other = (a, b) if a.kind == "float" else (b, a)
            require(not _is_decimal_constant(other), "it compares a float to a Decimal")
            return (real, _real(other)) if real is a else (_real(other), real)
        return _counted(a), _counted(b)
    require(a.kind == b.kind and a.kind in ORDERED, f"it compares {a.dtype} with {b.dtype}")
    return a, b


def _is_decimal_constant(value: Value) -> bool:
    return value.kind == "decimal" and isinstance(value.expr, Literal)


def _real(value: Value) -> Value:
    return replace(value, expr=as_float(value, pa.float64()))


def _counted(value: Value) -> Value:
    return replace(value, expr=cast(value.expr, pa.int8())) if value.kind == "bool" else value


def identical(a: Any, b: Any) -> bool:
    """Whether the dtypes are equal, and if categorical, give each category the same code."""
    return bool(a == b) and (
        not isinstance(a, pd.CategoricalDtype) or a.categories.equals(b.categories)
    )


def between(dtype: Any, value: Value, low: Any, high: Any, inclusive: str) -> Value:
    above = compare("ge" if inclusive in ("both", "left") else "gt", dtype, value, low)
    below = compare("le" if inclusive in ("both", "right") else "lt", dtype, value, high)
    return logic("and", dtype, above, below)


def logic(operator: str, dtype: Any, *operands: Any) -> Value:
    values = [x if isinstance(x, Value) else constant(x) for x in operands]
    for value in values:
        require(value.kind == "bool" and not value.may_widen, "an operand may not be boolean")
    expr = call(operator, *(value.expr for value in values))
    return Value(expr, dtype, any(value.nullable for value in values))


def isna(dtype: Any, value: Value) -> Value:
    require(value.kind != "object", "it tests Python objects")
    require(not keeps_nan(value), "Arrow tells NaN from a missing value")
    return Value(call("is_null", value.cleaned().expr), dtype, False)


def notna(dtype: Any, value: Value) -> Value:
    isna(dtype, value)
    return Value(call("is_not_null", value.cleaned().expr), dtype, False)


def keeps_nan(value: Value) -> bool:
    return value.nan and isinstance(value.dtype, pd.ArrowDtype)


def isin(dtype: Any, value: Value, listed: Iterable[Any]) -> Value:
    items = list(listed)
    require(len(items) <= _MOST_LISTED, "its list is too long")
    require(not any(map(is_missing, items)), "its list has a missing value")
    constants = _items(value, items)
    test = call("in", value.expr, *constants) if constants else FALSE
    return Value(call("coalesce", test, FALSE) if value.nullable else test, dtype, False)


def _items(value: Value, items: list[Any]) -> list[Expr]:
    if value.kind == "category":
        return [code for item in items if (code := code_of(item, value.dtype))]
    found = pd.api.types.infer_dtype(items) if items else "empty"
    if found == "integer" and value.kind in ("int", "float"):
        return [literal(int(item)) for item in items]
    if found == "string" and value.kind == "text":
        return [literal(str(item)) for item in items]
    constants = [constant(item) for item in items]
    alike = all(x.kind == value.kind for x in constants) and value.expr.type != pa.float32()
    require(alike and value.kind in ORDERED, f"its list holds other things than {value.dtype}")
    return [x.expr for x in constants]

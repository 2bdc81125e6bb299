"""A pandas column as an expression of the engine, in which null stands for any missing value."""

import datetime
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dxjoin import types
from dxjoin.dataframe.encoding import engine_type, is_native, known_categories
from dxjoin.expr import call, literal
from dxjoin.expr.tree import Call, Expr, Literal, conjuncts
from dxjoin.plan.logical import Node

MOST_CATEGORIES = 5000
"""The most that an expression lists."""
FALSE = literal(False)


class Refused(Exception):
    """Why a step stays with Dask."""


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise Refused(reason)


class Later:
    """An answer that costs something, and that most columns never need."""

    def __init__(self, find: Callable[[], Any]) -> None:
        self._find = find

    @cached_property
    def answer(self) -> Any:
        return self._find()

    def __bool__(self) -> bool:
        return bool(self.answer)


@dataclass(frozen=True, eq=False)
class Gap:
    """Rows in which a NumPy column of integers or booleans has no value.

    If there is one, pandas makes the column float64 or object, and it stays so when they are gone.
    """

    rows: Node
    possible: bool | Later = True


@dataclass(frozen=True, eq=False)
class Value:
    expr: Expr
    dtype: Any
    nullable: bool | Later = True
    nan: bool = False
    """Whether NaN may stand for a missing value too."""
    gaps: frozenset[Gap] = frozenset()
    shows_gaps: bool = True
    """Whether every gap is still there to be seen, as a null."""
    categories: Later | None = None
    """Finds the dtype of a categorical column whose categories Dask does not know."""

    @cached_property
    def kind(self) -> str:
        if isinstance(self.dtype, pd.CategoricalDtype):
            return "category"
        if not is_native(self.dtype) or pa.types.is_dictionary(self.expr.type):
            return "object"
        return next((name for name, test in _KINDS.items() if test(self.expr.type)), "other")

    @property
    def may_be_missing(self) -> bool:
        return self.nan or bool(self.nullable)

    @property
    def may_widen(self) -> bool:
        return any(gap.possible for gap in self.gaps)

    def cleaned(self) -> "Value":
        """With null for NaN."""
        if not self.nan:
            return self
        expr = Call("nan_to_null", (self.expr,), self.expr.type)
        return replace(self, expr=expr, nullable=True, nan=False)

    def decoded(self) -> "Value":
        """A categorical column's values, in place of their codes."""
        if self.kind != "category":
            return self
        listed = category_literals(self.dtype)
        dtype = self.dtype.categories.dtype
        expr = Call("category", (self.expr, *listed), listed[0].type)
        return Value(expr, dtype if is_native(dtype) else pd.StringDtype(), self.nullable)


_KINDS = {
    "bool": types.is_boolean,
    "int": types.is_integer,
    "float": types.is_float,
    "decimal": types.is_decimal,
    "text": types.is_text,
    "date": types.is_date,
    "timestamp": types.is_timestamp,
    "duration": types.is_duration,
}
NUMBERS = ("bool", "int", "float", "decimal")
ORDERED = tuple(_KINDS)


def has_gaps(dtype: Any) -> bool:
    """Whether pandas leaves this dtype when a value is missing."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biu"


def derived(expr: Expr, dtype: Any, *inputs: Value, nan: bool = False) -> Value:
    """The result of a function that is missing where an input is."""
    gaps = frozenset().union(*(x.gaps for x in inputs)) if has_gaps(dtype) else frozenset()
    nullable = any(x.nullable for x in inputs)
    return Value(expr, dtype, nullable, nan, gaps, all(x.shows_gaps for x in inputs))


def tested(expr: Expr, dtype: Any, *inputs: Value, missing: bool = False) -> Value:
    """The result of a test. Where an input is missing, NumPy's booleans say `missing`."""
    nullable = any(x.nullable for x in inputs)
    if nullable and isinstance(dtype, np.dtype):
        return Value(call("coalesce", expr, literal(missing)), dtype, False)
    return Value(expr, dtype, nullable)


def holds(expr: Expr) -> Expr:
    """The test as a filter, to which null is as good as false. Readers can skip rows by this."""
    match expr:
        case Call("coalesce", (test, Literal(False))):
            return holds(test)
        case Call("and"):
            return call("and", *map(holds, conjuncts(expr)))
        case Call("or", args):
            return call("or", *map(holds, args))
    return expr


def is_missing(scalar: Any) -> bool:
    return pd.api.types.is_scalar(scalar) and bool(pd.isna(scalar))


def category_literals(dtype: Any) -> list[Literal]:
    require(known_categories(dtype), "its categories are unknown")
    categories = dtype.categories
    require(0 < len(categories) <= MOST_CATEGORIES, "it has too many categories")
    type = {"string": pa.large_string(), "integer": pa.int64()}.get(categories.inferred_type)
    require(type is not None, "its categories are neither text nor integers")
    return [Literal(value, type) for value in categories.tolist()]


def code_of(scalar: Any, dtype: Any) -> Literal | None:
    require(known_categories(dtype), "its categories are unknown")
    found = scalar in dtype.categories
    return Literal(int(dtype.categories.get_loc(scalar)), pa.int32()) if found else None


def constant(scalar: Any) -> Value:
    """A scalar, with the dtype that a column of it would have."""
    require(pd.api.types.is_scalar(scalar), f"an operand is a {type(scalar).__name__}")
    require(not is_missing(scalar), "an operand is a missing value")
    if isinstance(scalar, Decimal) or type(scalar) is datetime.date:
        return Value(literal(scalar), pd.ArrowDtype(pa.scalar(scalar).type), False)
    dtype = pd.Series([scalar]).dtype
    require(is_native(dtype), f"an operand is a {type(scalar).__name__}")
    return Value(Literal(_plain(scalar), engine_type(dtype)), dtype, False)


def _plain(scalar: Any) -> Any:
    if isinstance(scalar, np.datetime64 | datetime.datetime):
        moment = pd.Timestamp(scalar)
        require(not moment.nanosecond, "a constant has nanoseconds")
        return (moment.tz_convert("UTC") if moment.tz else moment).to_pydatetime()
    if isinstance(scalar, np.timedelta64 | datetime.timedelta):
        require(not pd.Timedelta(scalar).nanoseconds, "a constant has nanoseconds")
        return pd.Timedelta(scalar).to_pytimedelta()
    return scalar.item() if isinstance(scalar, np.generic) else scalar

"""Decides from a block's statistics whether it can hold a wanted row."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from dxjoin import expr, types
from dxjoin.expr.tree import Call, Column, Expr, Literal, columns_of, conjunction, conjuncts
from dxjoin.io.source import KeyRanges, Selection
from dxjoin.kernels.filters import covering_ranges

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_MOST_LISTED_KEYS = 1024
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


@dataclass(frozen=True)
class Extent:
    """What is known of one column in one block. `low` and `high` are None if they are not."""

    low: Any = None
    high: Any = None
    has_nulls: bool = True
    has_values: bool = True


UNKNOWN = Extent()
ALL_NULL = Extent(has_values=False)
Test = Callable[[int], bool]
"""Whether the block with this number may hold a wanted row."""


def domain(type: pa.DataType) -> str | None:
    """Types of one domain have `ordinal`s that compare as their values do."""
    if types.is_integer(type) or types.is_decimal(type):
        return "exact"
    if types.is_float(type):
        return None if types.decoded(type) == pa.float16() else str(types.decoded(type))
    # Not UUIDs: some writers order them as signed numbers, and some as bytes.
    ordered = (types.is_text, types.is_date, types.is_timestamp, types.is_boolean)
    return types.describe(type) if any(test(type) for test in ordered) else None


def ordinal(value: pa.Scalar) -> Any:
    if types.is_timestamp(value.type):
        return value.value * NANOSECONDS[value.type.unit]
    if types.is_date(value.type):
        return value.cast(pa.date32()).value
    return value.as_py().encode() if types.is_text(value.type) else value.as_py()


def of_constant(value: pa.Scalar) -> Extent:
    if not value.is_valid:
        return ALL_NULL
    return Extent(ordinal(value), ordinal(value), False) if domain(value.type) else UNKNOWN


def by_predicate(predicate: Expr | None, extents: Callable[[Column], list[Extent]]) -> Test | None:
    """A test of blocks, or None if statistics cannot say anything about the predicate."""
    match predicate:
        case Call("and", args):
            known = [test for arg in args if (test := by_predicate(arg, extents))]
            return (lambda block: all(test(block) for test in known)) if known else None
        case Call("or", args):
            known = [test for arg in args if (test := by_predicate(arg, extents))]
            if len(known) == len(args):
                return lambda block: any(test(block) for test in known)
        case Call("is_null", (Column() as column,)):
            return lambda block: extents(column)[block].has_nulls
        case Call("is_not_null", (Column() as column,)):
            return lambda block: extents(column)[block].has_values
        case Call("in", (Column() as column, *values)):
            return _compared("eq", column, values, extents)
        case Call(function, (Column() as column, Literal() as value)) if function in _MIRRORED:
            return _compared(function, column, [value], extents)
        case Call(function, (Literal() as value, Column() as column)) if function in _MIRRORED:
            return _compared(_MIRRORED[function], column, [value], extents)
    return None


def _compared(
    function: str, column: Column, literals: list[Expr], extents: Callable[[Column], list[Extent]]
) -> Test | None:
    kind = domain(column.type)
    values = []
    for literal in literals:
        if not isinstance(literal, Literal) or kind is None or domain(literal.type) != kind:
            return None
        if types.is_integer(literal.type) and literal.value is not None:
            values.append(literal.value)
        elif literal.value is not None:
            values.append(ordinal(pa.scalar(literal.value, types.decoded(literal.type))))
    # Statistics leave out NaN, which is greater than every number.
    if types.is_float(column.type) and (
        function in ("gt", "ge", "ne") or any(map(math.isnan, values))
    ):
        return None
    blocks = extents(column)
    return lambda block: any(_may_hold(blocks[block], function, value) for value in values)


def _may_hold(extent: Extent, function: str, value: Any) -> bool:
    if extent.low is None:
        return extent.has_values
    match function:
        case "eq":
            return not (value < extent.low or value > extent.high)
        case "ne":
            return not extent.low == value == extent.high
        case "lt":
            return extent.low < value
        case "le":
            return extent.low <= value
        case "gt":
            return extent.high > value
    return extent.high >= value


def by_constants(selection: Selection, constants: Mapping[str, pl.Series]) -> list[bool] | None:
    """Which files pass the conditions that read only columns with one value a file, by name."""
    values = {id: constants[name] for id, name in selection.columns.items() if name in constants}
    predicate = values and conjunction(
        part
        for part in conjuncts(selection.predicate)
        if all(column.id in values for column in columns_of(part)) and not expr.can_fail(part)
    )
    return expr.mask(predicate, pl.DataFrame(values)).to_list() if predicate else None


def has_ranges(type: pa.DataType) -> bool:
    """Whether keys of this type can rule out blocks."""
    if types.is_integer(type):
        return types.fits_int64(type)
    return domain(type) is not None and not types.is_boolean(type)


def covering(keys: pl.Series) -> np.ndarray:
    """Rows of a low and a high ordinal, between which lies every key that is not null."""
    keys, dtype = keys.drop_nulls(), keys.dtype
    if not len(keys):
        return np.empty((0, 2), np.int64)
    if dtype.is_integer() or dtype.is_temporal():
        ranges = covering_ranges(keys.cast(pl.Int64).to_numpy())
        if isinstance(dtype, pl.Datetime):
            return ranges.astype(object) * NANOSECONDS[dtype.time_unit]
        return ranges
    if dtype.is_float() and keys.is_nan().any():  # Statistics leave NaN out.
        return np.array([[-math.inf, math.inf]], object)
    keys = keys.cast(pl.Binary) if dtype == pl.String else keys
    if len(keys) > _MOST_LISTED_KEYS:
        return np.array([[keys.min(), keys.max()]], object)
    return np.array([[key, key] for key in keys.unique().sort()], object)


def by_ranges(ranges: KeyRanges, extents: list[Extent]) -> Test:
    lows, highs = ranges.low.tolist(), ranges.high.tolist()

    def overlaps(block: int) -> bool:
        extent = extents[block]
        if extent.low is None:
            return extent.has_values
        first = bisect_left(highs, extent.low)
        return first < len(lows) and lows[first] <= extent.high

    return overlaps

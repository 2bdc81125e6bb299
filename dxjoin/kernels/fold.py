"""The everyday aggregates of a large batch, on the join's own key encoding and hash table.

It reads dictionary keys without expanding them, and addresses dense integer keys directly.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numba import float64, int64, uint32

from dxjoin import thresholds
from dxjoin.kernels.buffers import decimals, unscaled
from dxjoin.kernels.compiled import kernel, reads, writes
from dxjoin.kernels.gather import gather, not_null, take, true_positions
from dxjoin.kernels.index import WordIndex
from dxjoin.kernels.keys import KeyColumns
from dxjoin.kernels.memory import filled
from dxjoin.kernels.rows import Rows

_ADD, _MIN, _MAX, _COUNT = range(4)
_OPERATIONS = {"sum": _ADD, "min": _MIN, "max": _MAX}
_STARTS = {_ADD: 0, _MIN: 2**63 - 1, _MAX: -(2**63), _COUNT: 0}


def folded(
    rows: Rows, keys: tuple[str, ...], folds: Mapping[str, tuple[str, str | None]]
) -> pl.DataFrame | None:
    """The keys, and a column for each (function, argument). None if Polars had better do it."""
    if not keys or rows.height < thresholds.KERNEL_ROWS:
        return None
    inputs = {}
    for name, (function, argument) in folds.items():
        if (numbers := _numbers(rows, function, argument)) is None:
            return None
        inputs[name] = numbers
    columns, keyed = KeyColumns.grouping(keys), rows.read(keys)
    words = columns.encode(keyed)
    index = WordIndex(words.values)
    if not (words.exact or index.unique):
        first = keyed.take(index.groups.view(np.uint32))
        if columns.equal(keyed, columns, first) is not None:
            return None  # Two keys share a hash.
    firsts, groups = index.numbered()
    result = keyed.take(firsts).frame(keys).get_columns()
    for name, (values, present, dtype) in inputs.items():
        own = groups if present is None else take(groups, present)
        function = folds[name][0]
        if function == "count":
            result.append(pl.Series(name, _reduced(_COUNT, own, values, len(firsts))))
            continue
        series = _restored(_reduced(_OPERATIONS[function], own, values, len(firsts)), dtype)
        if present is not None:
            none = _reduced(_COUNT, own, values, len(firsts)) == 0
            series = series.scatter(np.flatnonzero(none), None)
        result.append(series.alias(name))
    return pl.DataFrame(result)


def _numbers(
    rows: Rows, function: str, argument: str | None
) -> tuple[np.ndarray, np.ndarray | None, pl.DataType] | None:
    """The values that are not null, as 64-bit numbers whose sum cannot overflow, and their rows."""
    nothing = np.empty(0, np.int64)
    if argument is None:
        return nothing, None, pl.Int64()
    if function != "count" and function not in _OPERATIONS:
        return None
    series, codes = rows.encoded(argument)
    if len(series) > rows.height or series.has_nulls():
        series, codes = gather(series, codes), None
    present = true_positions(not_null(series)) if series.has_nulls() else None
    dtype = series.dtype
    if function == "count":
        return nothing, present, dtype
    series = gather(series, present)
    if dtype.is_float() and function == "sum":
        values = series.cast(pl.Float64).to_numpy()
    elif dtype.is_integer() or dtype.is_decimal() or (dtype.is_temporal() and function != "sum"):
        if not len(series) or (values := _narrowed(series)) is None:
            return None
        if function == "sum" and max(-int(values.min()), int(values.max())) * rows.height >= 2**63:
            return None
    else:
        return None
    return values if codes is None else take(values, codes), present, dtype


def _narrowed(series: pl.Series) -> Any:
    """The integers, or a decimal's digits, in 64 bits. None if one needs more."""
    if series.dtype.is_decimal():
        return unscaled(series)
    narrow = series.cast(pl.Int64, strict=False)
    return None if narrow.has_nulls() else narrow.to_numpy()


def _restored(values: np.ndarray, dtype: pl.DataType) -> pl.Series:
    if isinstance(dtype, pl.Decimal):
        return decimals(values, pa.decimal128(38, dtype.scale))
    return pl.Series(values).cast(dtype) if dtype.is_temporal() else pl.Series(values)


def _reduced(operation: int, groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    if values.dtype == np.float64 and operation == _ADD:
        return sums_by(groups, values, count)
    out = filled(count, _STARTS[operation], np.int64)
    _fold(operation, groups, values.view(np.int64), out)
    return out


def sums_by(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The sum of the floats in each of `count` groups."""
    out = filled(count, 0, np.float64)
    _add_floats(groups, values, out)
    return out


@kernel(int64, reads(uint32), reads(int64), writes(int64))
def _fold(operation: int, groups: Any, values: Any, out: Any) -> None:
    for i in range(len(groups)):
        if operation == _ADD:
            out[groups[i]] += values[i]
        elif operation == _COUNT:
            out[groups[i]] += 1
        elif operation == _MIN:
            out[groups[i]] = min(out[groups[i]], values[i])
        else:
            out[groups[i]] = max(out[groups[i]], values[i])


@kernel(reads(uint32), reads(float64), writes(float64))
def _add_floats(groups: Any, values: Any, out: Any) -> None:
    for i in range(len(groups)):
        out[groups[i]] += values[i]

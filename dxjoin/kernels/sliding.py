"""Aggregates over many ranges of one column, in linear time while the ranges move forward.

A row is a state, and so is the fold of some rows, so a folded stretch can stand in for its rows.
A null state is an empty one. Floats are never subtracted: that would lose digits, and let one NaN
spoil every later frame.
"""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numba import float64, int64

from dxjoin import types
from dxjoin.kernels.buffers import arrow_of, decimals, series_of, slots_of, unscaled
from dxjoin.kernels.compiled import inlined, kernel, reads, writes
from dxjoin.kernels.gather import gather, not_null
from dxjoin.kernels.memory import empty, filled
from dxjoin.kernels.sort_order import ordered_words

_MOMENTS = ("n", "mean", "m2")


def states_of(function: str, values: pl.Series) -> pl.Series:
    """Each row's own state."""
    if function == "count":
        return values.is_not_null().cast(pl.Int64)
    if function == "m2":
        moments = values.is_not_null().cast(pl.Float64), values, values * 0.0
        return pl.DataFrame(dict(zip(_MOMENTS, moments, strict=True))).fill_null(0.0).to_struct()
    if function != "sum":
        return values
    if values.dtype.is_float():
        return values.cast(pl.Float64)
    if values.dtype.is_decimal() and len(values):
        digits = unscaled((values.fill_null(0) if values.has_nulls() else values).rechunk())
        if digits is not None:
            return series_of(pa.int64(), digits, not_null(values) if values.has_nulls() else None)
    return values.to_physical()


def folded(function: str, states: pl.Series, starts: np.ndarray, ends: np.ndarray) -> pl.Series:
    """The state of each range. It raises OverflowError if a sum has more than 38 digits."""
    if function == "m2":
        moments = np.ascontiguousarray(states.struct.unnest().to_numpy()).ravel()
        results = empty(3 * len(starts), np.float64)
        _slide_moments(moments, starts, ends, empty(len(moments), np.float64), results)
        return pl.DataFrame(results.reshape(-1, 3), _MOMENTS, orient="row").to_struct()
    present = not_null(states) if states.has_nulls() else None
    if function in ("min", "max", "any"):
        return _first_by(function, states, present, starts, ends)
    found = ends > starts if present is None else _sums(present.astype(np.int64), starts, ends) > 0
    valid = None if function == "count" or found.all() else found
    states = states if present is None else states.fill_null(0)
    if states.dtype.is_float():
        return series_of(pa.float64(), _float_sums(states.to_numpy(), starts, ends), valid)
    extremes: Any = states.min() or 0, states.max() or 0
    bound = len(states) * max(map(abs, extremes))
    if bound < 2**63:
        return series_of(pa.int64(), _sums(states.cast(pl.Int64).to_numpy(), starts, ends), valid)
    rough = states.cast(pl.Float64).to_numpy()
    if bound >= 10**38 and np.abs(_float_sums(rough, starts, ends)).max(initial=0) > 1.5e38:
        raise OverflowError
    before = pl.concat([pl.Series([0], dtype=pl.Int128), states.cast(pl.Int128).cum_sum()])
    return pl.select(pl.when(pl.Series(found)).then(before[ends] - before[starts])).to_series()


def finished(function: str, states: pl.Series, type: pa.DataType) -> pl.Series:
    if function == "m2":
        spread = pl.when(pl.col("n") > 0).then("m2")
        return states.struct.unnest().select(spread).to_series()
    if function != "sum" or not types.is_decimal(type):
        try:
            return states.cast(types.storage(type))
        except pl.exceptions.InvalidOperationError:
            raise OverflowError from None
    valid = not_null(states) if states.has_nulls() else None
    digits = states if valid is None else states.fill_null(0)
    if digits.dtype == pl.Int64:
        return decimals(digits.to_numpy(), types.plain(type), valid)
    whole = digits.cast(pl.Decimal(types.MAX_DIGITS, 0), strict=False).rechunk()
    if whole.has_nulls():
        raise OverflowError
    return series_of(types.plain(type), slots_of(arrow_of(whole)), valid)


def _first_by(
    function: str,
    states: pl.Series,
    present: np.ndarray | None,
    starts: np.ndarray,
    ends: np.ndarray,
) -> pl.Series:
    if function == "any":
        words = filled(len(states), 0, np.int64) if present is None else (~present).astype(np.int64)
    else:
        words = ordered_words(states, descending=function == "max")
    places = empty(len(starts), np.int64)
    _slide_least(words, starts, ends, empty(len(words), np.int64), places)
    if (places == len(states)).any():
        states = states.extend_constant(None, 1)
    return gather(states.rechunk(), places.astype(np.uint32))


def _sums(values: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    sums = empty(len(starts), np.int64)
    _differences(values, starts, ends, empty(len(values) + 1, np.int64), sums)
    return sums


def _float_sums(values: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    sums = empty(len(starts), np.float64)
    _slide_sums(values, starts, ends, empty(len(values), np.float64), sums)
    return sums


@kernel(reads(int64), reads(int64), reads(int64), writes(int64), writes(int64))
def _differences(values: Any, starts: Any, ends: Any, before: Any, sums: Any) -> None:
    before[0] = total = 0
    for i in range(len(values)):
        total += values[i]
        before[i + 1] = total
    for i in range(len(sums)):
        sums[i] = before[np.uint64(ends[i])] - before[np.uint64(starts[i])]


@kernel(reads(float64), reads(int64), reads(int64), writes(float64), writes(float64))
def _slide_sums(values: Any, starts: Any, ends: Any, fronts: Any, sums: Any) -> None:
    """A queue of two stacks: `fronts` has the sum from each place up to `middle`, and `back` that
    from there up to `reached`.
    """
    first = middle = reached = 0
    back = 0.0
    for i in range(len(sums)):
        start, end = starts[i], ends[i]
        if start > middle or start < first or end < reached:
            first, middle, reached, back, total = start, end, end, 0.0, 0.0
            for place in range(end - 1, start - 1, -1):
                total += values[np.uint64(place)]
                fronts[np.uint64(place)] = total
        while reached < end:
            back += values[np.uint64(reached)]
            reached += 1
        sums[i] = fronts[np.uint64(start)] + back if start < middle else back


@inlined
def _chan(a: Any, b: Any) -> Any:
    if not a[0] or not b[0]:
        return a if a[0] else b
    count, step = a[0] + b[0], b[1] - a[1]
    return count, a[1] + step * b[0] / count, a[2] + b[2] + step * step * a[0] * b[0] / count


@inlined
def _triple(values: Any, place: int) -> Any:
    return values[3 * place], values[3 * place + 1], values[3 * place + 2]


@kernel(reads(float64), reads(int64), reads(int64), writes(float64), writes(float64))
def _slide_moments(values: Any, starts: Any, ends: Any, fronts: Any, results: Any) -> None:
    """The same queue, of (count, mean, m2)."""
    first = middle = reached = 0
    back = nothing = (0.0, 0.0, 0.0)
    for i in range(len(starts)):
        start, end = starts[i], ends[i]
        if start > middle or start < first or end < reached:
            first, middle, reached, back, total = start, end, end, nothing, nothing
            for place in range(end - 1, start - 1, -1):
                total = _chan(_triple(values, place), total)
                fronts[3 * place], fronts[3 * place + 1], fronts[3 * place + 2] = total
        while reached < end:
            back = _chan(back, _triple(values, reached))
            reached += 1
        total = _chan(_triple(fronts, start), back) if start < middle else back
        results[3 * i], results[3 * i + 1], results[3 * i + 2] = total


@kernel(reads(int64), reads(int64), reads(int64), writes(int64), writes(int64))
def _slide_least(words: Any, starts: Any, ends: Any, queue: Any, places: Any) -> None:
    """The place of each range's first least word, or len(words) if it is empty."""
    head = tail = first = reached = 0
    for i in range(len(places)):
        start, end = starts[i], ends[i]
        if start < first or end < reached or start >= reached:
            head, tail, reached = 0, 0, start
        first = start
        while reached < end:
            while tail > head and words[queue[tail - 1]] > words[reached]:
                tail -= 1
            queue[tail] = reached
            tail, reached = tail + 1, reached + 1
        while head < tail and queue[head] < start:
            head += 1
        places[i] = queue[head] if head < tail else len(words)

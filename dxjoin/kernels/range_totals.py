"""Counts and sums over each row's partners in a range join, without making the pairs."""

from typing import Any

import numpy as np
import polars as pl
from numba import float64, int64, uint32

from dxjoin import types
from dxjoin.expr.tree import AggregateCall, Column
from dxjoin.kernels.compiled import kernel, reads, writes
from dxjoin.kernels.gather import counting, gather, not_null, take
from dxjoin.kernels.ranges import RangeIndex, Spans
from dxjoin.kernels.rows import Rows
from dxjoin.kernels.sorted_groups import sorted_order

_EXACT_BITS = 53


class RangeTotals:
    """Every total is a sum of doubles. An exact number is summed a few bits at a time."""

    def __init__(self, index: RangeIndex, spans: Spans, rows: Rows, numbers: np.ndarray) -> None:
        """`numbers` has the row at each of the index's positions."""
        self._index, self._spans, self._rows, self._numbers = index, spans, rows, numbers
        if spans.floors is None:
            self.partners = (spans.stops - spans.starts).astype(np.int64)
        else:
            self._by_floor = sorted_order(~spans.floors)
            self.partners = self._whole_sums(np.ones(len(numbers), np.bool_))

    def of(self, call: AggregateCall) -> pl.Series:
        if not isinstance(call.arg, Column):
            return pl.Series(self.partners)
        values, counts = gather(self._rows.column(call.arg.id), self._numbers), self.partners
        if values.has_nulls():
            counts = self._whole_sums(not_null(values))
        if call.function == "count":
            return pl.Series(counts)
        if values.dtype.is_float():
            sums = pl.Series(self._sums(values.cast(pl.Float64).fill_null(0).to_numpy()))
        else:
            sums = self._exact_sums(values.to_physical().fill_null(0))
            stored = types.storage(call.type)
            sums = (
                _as_decimal(sums, stored) if isinstance(stored, pl.Decimal) else sums.cast(stored)
            )
        return sums if counts.all() else sums.set(pl.Series(counts == 0), None)

    def _exact_sums(self, values: pl.Series) -> pl.Series:
        base = 2 ** (_EXACT_BITS - 1 - len(values).bit_length())
        low, high = (int(end or 0) for end in (values.min(), values.max()))  # type: ignore[arg-type]
        if max(-low, high) <= base:
            return pl.Series(self._whole_sums(values.cast(pl.Int64).to_numpy()))
        values, step = values.cast(pl.Int128), pl.Series([base], dtype=pl.Int128)
        upper, lower = (
            self._exact_sums(x).cast(pl.Int128) for x in (values // step, values % step)
        )
        return upper * step + lower

    def _whole_sums(self, values: np.ndarray) -> np.ndarray:
        spans = self._spans
        if spans.floors is not None:
            return self._sums(values.astype(np.float64)).astype(np.int64)
        running = np.zeros(len(values) + 1, np.int64)
        np.cumsum(values, out=running[1:])
        return take(running, spans.stops) - take(running, spans.starts)

    def _sums(self, values: np.ndarray) -> np.ndarray:
        """By adding only: the difference of two running sums would lose small values."""
        index, spans, size = self._index, self._spans, len(values)
        tree, sums = np.zeros(2 * size), np.empty(len(spans.starts))
        if spans.floors is None:
            heights, floors = np.zeros(size, np.int64), np.zeros(len(sums), np.int64)
            by_height, by_floor = counting(size), counting(len(sums))
        else:
            heights, floors = index.heights, spans.floors
            by_height, by_floor = index.by_height, self._by_floor
        _sweep(values, heights, by_height, spans.starts, spans.stops, floors, by_floor, tree, sums)
        return sums


def _as_decimal(unscaled: pl.Series, stored: pl.Decimal) -> pl.Series:
    whole = unscaled.cast(pl.Decimal(stored.precision, 0)).rechunk().to_arrow()
    return pl.Series(whole.view(pl.Series(dtype=stored).to_arrow().type))


@kernel(
    *(reads(float64), reads(int64), reads(uint32)),
    *(reads(uint32), reads(uint32), reads(int64), reads(uint32)),
    *(writes(float64), writes(float64)),
)
def _sweep(
    values: Any,
    heights: Any,
    by_height: Any,
    starts: Any,
    stops: Any,
    floors: Any,
    by_floor: Any,
    tree: Any,
    sums: Any,
) -> None:
    """Lower the floor span by span, and put each value in a segment tree once it is high enough."""
    size, added = len(values), 0
    for span in by_floor:
        while added < size and heights[by_height[np.uint64(added)]] >= floors[span]:
            position = by_height[np.uint64(added)]
            node, value = size + np.int64(position), values[position]
            while node:
                tree[np.uint64(node)] += value
                node >>= 1
            added += 1
        low, high, total = size + np.int64(starts[span]), size + np.int64(stops[span]), 0.0
        while low < high:
            # Node 0 stays zero, and is read in place of a branch.
            total += tree[np.uint64(low * (low & 1))] + tree[np.uint64((high - 1) * (high & 1))]
            low, high = low + 1 >> 1, high >> 1
        sums[span] = total

"""An as-of join's index: for each probing row, the one entry of its key that is nearest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from dxjoin.expr.tree import Column
from dxjoin.kernels.gather import flags_of, gather, take
from dxjoin.kernels.key_groups import KeyGroups
from dxjoin.kernels.ranges import SortedSide
from dxjoin.kernels.rows import Rows


@dataclass(frozen=True)
class NearestSpec:
    """`own` is the indexed side's column. `tolerance` is in the units in which it is stored."""

    own: Column
    other: Column
    direction: str
    strict: bool
    tolerance: int | float | None


class NearestIndex:
    """Of tied entries, looking backward finds the last, and looking forward the first."""

    def __init__(self, rows: Rows, keys: KeyGroups, spec: NearestSpec) -> None:
        self._rows, self._keys, self._spec = rows, keys, spec
        self._side = SortedSide(rows, keys, spec.own, [spec.other], False)

    def find(self, rows: Rows, groups: np.ndarray) -> np.ndarray:
        """Each row's entry, or -1."""
        spec, side = self._spec, self._side
        if not len(side.sorted.order):
            return np.full(rows.height, -1, np.int32)
        ranks = side.ranks(groups, rows, [spec.other])
        if spec.direction == "nearest":
            positions, found = self._either_way(rows, ranks)
        else:
            positions, found, _ = self._one_way(rows, ranks, spec.direction == "backward")
        return take(side.sorted.order, positions).view(np.int32) | (found.view(np.int8) - 1)

    def _either_way(self, rows: Rows, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        before, has_before, behind = self._one_way(rows, ranks, True)
        after, has_after, ahead = self._one_way(rows, ranks, False)
        assert behind is not None and ahead is not None
        backward = has_before & (~has_after | flags_of((behind <= ahead).fill_null(True)))
        return after + backward * (before - after), has_before | has_after

    def _one_way(
        self, rows: Rows, ranks: np.ndarray, backward: bool
    ) -> tuple[np.ndarray, np.ndarray, pl.Series | None]:
        """Positions, whether each is a match, and how far away it is if that matters."""
        spec, side = self._spec, self._side
        positions = side.locate(ranks, rows, spec.other, backward != spec.strict)
        if backward:
            found = positions > side.sorted.starts(ranks)
            positions -= np.uint32(1)
        else:
            found = positions < side.sorted.stops(ranks)
        np.minimum(positions, len(side.sorted.order) - 1, out=positions)
        if spec.tolerance is None and spec.direction != "nearest":
            return positions, found, None
        own, other = gather(self._values, positions), _measurable(rows.column(spec.other.id))
        gaps = _gaps(other, own) if backward else _gaps(own, other)
        if spec.tolerance is not None:
            most = spec.tolerance if gaps.dtype != pl.UInt64 else min(spec.tolerance, 2**64 - 1)
            found &= flags_of((gaps <= pl.Series([most], dtype=gaps.dtype)).fill_null(False))
        return positions, found, gaps

    @cached_property
    def _values(self) -> pl.Series:
        numbers = self._keys.rows_of(self._side.sorted.order)
        return _measurable(gather(self._rows.column(self._spec.own.id), numbers))


def _measurable(values: pl.Series) -> pl.Series:
    values = values.to_physical()
    if values.dtype.is_float():
        return values.cast(pl.Float64)
    return values if values.dtype in (pl.UInt64, pl.Int128) else values.cast(pl.Int64)


def _gaps(high: pl.Series, low: pl.Series) -> pl.Series:
    """A difference that wraps around is still right, read without a sign."""
    gaps = high - low
    if gaps.dtype.is_float():
        return gaps.set((high == low).fill_null(False), 0.0)  # Two infinities are no way apart.
    return gaps.reinterpret(signed=False)

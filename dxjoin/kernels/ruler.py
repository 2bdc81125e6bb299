"""Values of any ordered types as 64-bit words that compare just as the values do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numba import float64, int64

from dxjoin import expr, types
from dxjoin.expr.tree import Call, Column
from dxjoin.kernels.compiled import kernel, reads, writes
from dxjoin.kernels.gather import flags_of, gather
from dxjoin.kernels.memory import empty

LARGEST = 2**63 - 1
_EXACT_IN_A_DOUBLE = 2**53
_DOUBLE_DIGITS = 15
_NANOSECONDS = {"ms": 10**6, "us": 10**3, "ns": 1}


class Ruler:
    """Measures one column's values, which have no nulls, and those of `others` against them.

    Numbers and times are their own words, in the finest of the columns' units. Where that would
    lose something, or for text, a word is a rank among the column's values.
    """

    def __init__(self, column: Column, values: pl.Series, others: Sequence[Column]) -> None:
        self._column = column
        self._ranked: pl.Series | None = None
        kinds = [own.type for own in (column, *others)]
        self._real = any(map(types.is_float, kinds))
        self._unit = min(unit_of(kind) or 0 for kind in kinds)
        words = self._as_reals(values, kinds) if self._real else self._as_integers(values, kinds)
        if words is None:
            self._ranked = values.unique().sort()
            words = self.measure(column, values)
        self.words = words

    def measure(self, column: Column, values: pl.Series) -> np.ndarray:
        """A null's word means nothing."""
        if self._ranked is not None:
            return self._rank(self._ranked, column, values)
        if self._real:
            words = empty(len(values), np.int64)
            _real_words(_numpy(values.cast(pl.Float64)), words)
            return words
        values = values.to_physical()
        if values.dtype in (pl.Int128, pl.UInt64):
            values = values.cast(pl.Int128).clip(-LARGEST, LARGEST)
        words = _numpy(values.cast(pl.Int64))
        if (factor := (unit_of(column.type) or 0) // self._unit) == 1:
            return words
        # What does not fit is beyond all of the column's own values, and that is all that matters.
        most = LARGEST // factor
        return np.where(words > most, LARGEST, np.where(words < -most, -LARGEST, words * factor))

    def _as_reals(self, values: pl.Series, kinds: list[pa.DataType]) -> np.ndarray | None:
        plain = [types.plain(kind) for kind in kinds if not types.is_float(kind)]
        if any(types.is_decimal(kind) and kind.precision > _DOUBLE_DIGITS for kind in plain):
            return None
        if plain:
            sizes = values.cast(pl.Float64).abs()
            if (sizes.is_finite() & (sizes >= _EXACT_IN_A_DOUBLE)).any():
                return None
        return self.measure(self._column, values)

    def _as_integers(self, values: pl.Series, kinds: list[pa.DataType]) -> np.ndarray | None:
        units = {unit_of(kind) or 0 for kind in kinds}
        if not self._unit or max(units) // self._unit > LARGEST:
            return None
        words = self.measure(self._column, values)
        wide = any(types.is_number(kind) and not types.fits_int64(kind) for kind in kinds)
        if (wide or len(units) > 1) and len(words):
            return words if max(int(words.max()), -int(words.min())) < LARGEST else None
        return words

    def _rank(self, ranked: pl.Series, column: Column, values: pl.Series) -> np.ndarray:
        """Odd for one of the ranked values, and even for what lies between two."""
        if not len(ranked):
            return np.zeros(len(values), np.int64)
        own, theirs = Column("own", self._column.type, ""), Column("theirs", column.type, "")

        def holds(function: str, positions: np.ndarray) -> np.ndarray:
            tried = gather(ranked, np.minimum(positions, len(ranked) - 1).astype(np.uint32))
            frame = pl.DataFrame({own.id: tried, theirs.id: values})
            met = flags_of(expr.mask(Call(function, (own, theirs), pa.bool_()), frame))
            return met & (positions < len(ranked))

        if values.dtype == ranked.dtype == pl.String:
            below = _numpy(ranked.search_sorted(values)).astype(np.int64)
        else:
            # A binary search of all the values at once, by the comparison that a filter would use.
            below = np.zeros(len(values), np.int64)
            for bit in reversed(range(len(ranked).bit_length())):
                below += holds("lt", below + (2**bit - 1)) * 2**bit
        return 2 * below + holds("eq", below)


def unit_of(type: pa.DataType) -> int | None:
    """The step between stored values: in nanoseconds, or for exact numbers in units of 1e-38."""
    stored = types.storage(type)
    if stored.is_integer() or stored == pl.Boolean:
        return int(10**types.MAX_DIGITS)
    if isinstance(stored, pl.Decimal):
        return int(10 ** (types.MAX_DIGITS - stored.scale))
    if stored == pl.Date:
        return 86_400 * 10**9
    return _NANOSECONDS[types.plain(type).unit] if stored.is_temporal() else None


def _numpy(values: pl.Series) -> np.ndarray:
    return (values.fill_null(0) if values.has_nulls() else values).to_numpy()


@kernel(reads(float64), writes(int64))
def _real_words(values: Any, words: Any) -> None:
    """The zeros are equal, and every NaN is above infinity."""
    bits = values.view(np.int64)
    for i in range(len(values)):
        word = -(bits[i] & LARGEST) if bits[i] < 0 else bits[i]
        words[i] = 0x7FF0000000000001 if values[i] != values[i] else word

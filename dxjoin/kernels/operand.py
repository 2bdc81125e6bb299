"""A column as the aggregates' kernels read it: in place, through its row numbers."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numba import boolean, int64, uint32

from dxjoin.kernels.buffers import arrow_of, slots_of
from dxjoin.kernels.compiled import inlined, reads
from dxjoin.kernels.gather import gather, not_null, take
from dxjoin.kernels.memory import load32, load64

IN_PLACE = (int64, int64, reads(uint32), reads(boolean))
"""A kernel's types for `Operand.in_place`."""
NO_NUMBERS = np.empty(0, np.uint32)
NO_FLAGS = np.empty(0, np.bool_)


class Operand:
    """The rows `codes` of `series`, or all of them."""

    def __init__(self, series: pl.Series, codes: np.ndarray | None = None) -> None:
        if codes is not None and not len(series) <= 4 * len(codes) > 0:
            series, codes = gather(series, codes), None  # A pass over the rest would not repay.
        self.series = series if series.n_chunks() == 1 else series.rechunk()
        self.codes = codes
        self.height = len(series if codes is None else codes)

    @cached_property
    def valid(self) -> np.ndarray | None:
        """Whether each row is not null. None if no row is."""
        if not self.series.has_nulls():
            return None
        flags = not_null(self.series)
        return flags if self.codes is None else take(flags, self.codes)

    def whole(self) -> pl.Series:
        return gather(self.series, self.codes)

    @cached_property
    def _slots(self) -> np.ndarray:
        series, dtype = self.series, self.series.dtype
        if dtype == pl.UInt64:
            series = series.cast(pl.Decimal(38, 0))
        elif not (dtype in (pl.Int32, pl.Int64) or dtype.is_decimal() or dtype.is_temporal()):
            series = series.cast(pl.Int64)
        return slots_of(arrow_of(series))

    @property
    def in_place(self) -> tuple[int, int, np.ndarray, np.ndarray]:
        """The numbers' address and width in bytes, the codes, and the flags. Empty means none."""
        codes = NO_NUMBERS if self.codes is None else self.codes
        valid = NO_FLAGS if self.valid is None else self.valid
        return self._slots.ctypes.data, self._slots.itemsize, codes, valid


@inlined
def address_of(start: Any, width: Any, codes: Any, row: Any) -> Any:
    return start + width * (np.int64(codes[row]) if len(codes) else np.int64(row))


@inlined
def integer_at(address: Any, width: Any) -> Any:
    """The whole of a narrow integer, or the low half of a wide one."""
    return np.int64(np.int32(load32(address))) if width == 4 else load64(address)

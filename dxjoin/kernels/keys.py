"""The key encoding: one 64-bit word a row, shared by joins, filters, exchanges and samples.

A single integer, date or time is its own word. Any other key is hashed, so equal words then only
suggest equal keys, and a join goes on to compare the values.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numba import int64

from dxjoin import thresholds
from dxjoin.kernels.buffers import arrow_of, bits_of, slots_of
from dxjoin.kernels.compiled import kernel, mix, reads, writes
from dxjoin.kernels.gather import flags_of, gather, not_null, take, true_positions
from dxjoin.kernels.memory import empty
from dxjoin.kernels.rows import Rows
from dxjoin.kernels.text import Text

_NULL_WORD = 0x5BD1E9955BD1E995
_SKETCH_ROWS = 1024


@dataclass(frozen=True)
class Words:
    values: np.ndarray
    valid: np.ndarray | None
    """False where a null key matches nothing. None if there is no such row."""
    exact: bool
    """Whether equal words mean equal keys, among these and any other exact words."""

    def matchable(self) -> np.ndarray:
        return self.values if self.valid is None else self.values[self.valid]


@dataclass(frozen=True)
class KeyColumns:
    """A key's columns, and for each whether null equals null."""

    names: tuple[str, ...]
    nulls_equal: tuple[bool, ...]

    @classmethod
    def grouping(cls, names: tuple[str, ...]) -> "KeyColumns":
        return cls(names, (True,) * len(names))

    def encode(self, rows: Rows) -> Words:
        if not self.names:
            return Words(np.zeros(rows.height, np.int64), None, True)
        parts, valid = [], None
        for name, nulls_equal in zip(self.names, self.nulls_equal, strict=True):
            series, codes = rows.encoded(name)
            if len(series) > 2 * rows.height:
                series, codes = gather(series, codes), None
            parts.append(_words(series) if codes is None else take(_words(series), codes))
            if not nulls_equal and series.has_nulls():
                present = not_null(series)
                present = present if codes is None else take(present, codes)
                valid = present if valid is None else valid & present
        values = parts[0]
        for part in parts[1:]:
            combined = empty(rows.height, np.int64)
            _combine(values, part, combined)
            values = combined
        null_word = nulls_equal and series.has_nulls()
        return Words(values, valid, len(parts) == 1 and is_own_word(series.dtype) and not null_word)

    def equal(self, rows: Rows, other: "KeyColumns", other_rows: Rows) -> np.ndarray | None:
        """Whether each pair of rows has equal keys. None if they all have."""
        same = None
        for name, other_name in zip(self.names, other.names, strict=True):
            mine, theirs = rows.encoded(name), other_rows.encoded(other_name)
            if (
                rows.height > thresholds.KERNEL_ROWS
                and mine[0].dtype == theirs[0].dtype == pl.String
            ):
                equal = Text(*mine).equal(Text(*theirs))
            else:
                equal = flags_of(gather(*mine).eq_missing(gather(*theirs)))
            same = equal if same is None else same & equal
        return None if same is None or same.all() else same


def is_own_word(dtype: pl.DataType) -> bool:
    return (dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128)) or dtype.is_temporal()


def heavy_words(values: np.ndarray, share: float) -> dict[int, float]:
    """The words that take at least this share of the rows, with their estimated counts."""
    if len(values) > _SKETCH_ROWS:
        seen = values[np.random.default_rng(0).integers(len(values), size=_SKETCH_ROWS)]
    else:
        seen = values
    words, counts = np.unique(seen, return_counts=True)
    heavy = counts >= max(share * len(seen), 4)
    weight = len(values) / max(len(seen), 1)
    return dict(zip(words[heavy].tolist(), (counts[heavy] * weight).tolist(), strict=True))


def _words(series: pl.Series) -> np.ndarray:
    if not is_own_word(series.dtype):
        # Polars hashes NaN like NaN and -0.0 like 0.0, and alike in every process of one version.
        return series.hash().to_numpy().view(np.int64)
    if series.dtype not in (pl.Int32, pl.Date, pl.Int64, pl.UInt64) or series.n_chunks() > 1:
        series = (series if series.dtype == pl.UInt64 else series.cast(pl.Int64)).rechunk()
    array = arrow_of(series)
    if not len(array):
        return np.empty(0, np.int64)
    values = slots_of(array).view(f"i{array.type.byte_width}")
    if values.itemsize == 8 and not array.null_count:
        return values
    words = empty(len(array), np.int64)
    words[:] = values
    if array.null_count:
        words[true_positions(~bits_of(array, 0))] = _NULL_WORD
    return words


@kernel(reads(int64), reads(int64), writes(int64))
def _combine(first: Any, second: Any, out: Any) -> None:
    for i in range(len(out)):
        out[i] = np.int64(mix(first[i])) + second[i]

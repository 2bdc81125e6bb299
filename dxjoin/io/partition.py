"""Filtering partitions and sizing their columns: the steps that every input shares."""

from functools import cache

import polars as pl
import pyarrow as pa

from dxjoin import expr, types
from dxjoin.expr.tree import Expr
from dxjoin.kernels.buffers import VIEW_BYTES
from dxjoin.kernels.frames import assemble, weight

INLINE_BYTES = 12
_GUESSED_WIDTH = 40


def keep(frame: pl.DataFrame, predicate: Expr | None) -> pl.DataFrame:
    """The rows for which the predicate is true."""
    if predicate is None:
        return frame
    mask = expr.mask(predicate, frame)
    return frame.filter(mask) if frame.width else assemble({}, int(mask.sum()))


@cache
def fixed_width(type: pa.DataType) -> float | None:
    """The bytes that each stored value takes, unless that depends on the value."""
    if types.is_null(type) or types.is_boolean(type):
        return 0.125
    return (
        types.plain(type).byte_width if types.is_number(type) or types.is_temporal(type) else None
    )


def guessed_width(type: pa.DataType) -> float:
    """For a column whose values cannot be measured until Dask has computed them."""
    return fixed_width(type) or _GUESSED_WIDTH


def text_width(length: float) -> float:
    return VIEW_BYTES + (length if length > INLINE_BYTES else 0)


def measured_width(values: pl.Series) -> float:
    size = weight(values.to_frame()) / max(len(values), 1)
    return text_width(size - VIEW_BYTES) if values.dtype in (pl.String, pl.Binary) else max(size, 1)

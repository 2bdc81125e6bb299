"""The dates and timestamps `infinity` and `-infinity`, which DuckDB stores as extreme integers."""

import polars as pl
import pyarrow as pa

from dxjoin.types.kinds import is_date
from dxjoin.types.storing import storage


def infinite_ticks(type: pa.DataType) -> int:
    return 2**31 - 1 if is_date(type) else 2**63 - 1


def infinity_sign(values: pl.Expr, type: pa.DataType) -> pl.Expr:
    """1 for infinity, -1 for -infinity, and 0 for any other date or timestamp."""
    ticks, end = values.to_physical(), infinite_ticks(type)
    return (ticks >= end).cast(pl.Int8) - (ticks <= -end).cast(pl.Int8)


def infinity(sign: pl.Expr, type: pa.DataType) -> pl.Expr:
    """The infinity of that sign, as a date, a timestamp or text."""
    if storage(type) == pl.String:
        return pl.when(sign > 0).then(pl.lit("infinity")).otherwise(pl.lit("-infinity"))
    ticks = sign.cast(pl.Int32 if is_date(type) else pl.Int64) * infinite_ticks(type)
    return ticks.cast(storage(type))

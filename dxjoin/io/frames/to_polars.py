"""Partitions as one Polars frame. Most columns are handed over as they are stored."""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import OutputError


def to_polars(frames: Sequence[pl.DataFrame], schema: pa.Schema) -> pl.DataFrame:
    """The frames' rows. Their columns match the schema by position."""
    columns = []
    for position, field in enumerate(schema):
        parts = [frame.to_series(position).alias(field.name) for frame in frames]
        empty = pl.Series(field.name, dtype=types.storage(field.type))
        columns.append(_shown(pl.concat(parts or [empty], rechunk=False), field))
    return pl.DataFrame(columns, height=sum(frame.height for frame in frames))


def _shown(values: pl.Series, field: pa.Field) -> pl.Series:
    if types.is_ordered(field.type) and values.dtype == pl.String:
        return values.cast(pl.Enum(field.type.categories.to_pylist()))
    type = types.decoded(field.type)
    if types.is_opaque(type) and not isinstance(field.type, pa.BaseExtensionType):
        raise OutputError(
            f"Polars has no type for {field.name!r}, which is {types.describe(type)}. "
            "Cast or drop the column, or use to_arrow()."
        )
    # Polars has no zones of the form +05:30. Those stay in UTC, as the same instants.
    if types.is_zoned(type) and not type.tz.startswith(("+", "-")):
        return values.dt.convert_time_zone(type.tz)
    if pa.types.is_dictionary(field.type) and values.dtype == pl.String:
        return values.cast(pl.Categorical)
    return values

"""Partitions as one Arrow table or pandas frame."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow as pa

from dxjoin import thresholds, types
from dxjoin.kernels.frames import bounded
from dxjoin.kernels.text import to_plain_arrow

if TYPE_CHECKING:
    import pandas as pd

_CHUNK_BYTES = 2**29  # Well inside the 32-bit offsets of `string`, `binary` and `list`.


def to_arrow(frames: Iterable[pl.DataFrame], schema: pa.Schema) -> pa.Table:
    """The frames' rows. Their columns match the schema by position."""
    if not len(schema):
        return pa.table([pa.nulls(sum(frame.height for frame in frames))], ["_"]).select([])
    parts = [part.get_columns() for x in frames for part, _ in bounded(x, _CHUNK_BYTES)]
    parts = parts or [[pl.Series(dtype=types.storage(field.type)) for field in schema]]
    exported = types.exported(schema)
    columns = [
        pa.chunked_array([_array(part[i], field.type) for part in parts], exported.field(i).type)
        for i, field in enumerate(schema)
    ]
    return pa.Table.from_arrays(columns, schema=exported)


def _array(series: pl.Series, type: pa.DataType) -> pa.Array:
    if types.is_ordered(type):
        return type.to_dictionary(series)
    if type in (pa.string(), pa.large_string()) and len(series) >= thresholds.KERNEL_ROWS:
        return to_plain_arrow(series).cast(type)
    return types.from_series(series, type)


def to_pandas(frames: Iterable[pl.DataFrame], schema: pa.Schema) -> "pd.DataFrame":
    """The frames' rows, in dtypes that depend on the schema alone."""
    import pandas as pd

    table = to_arrow(frames, pa.schema((field.name, _handed_over(field.type)) for field in schema))
    columns = {position: _pandas_column(values) for position, values in enumerate(table.columns)}
    frame = pd.DataFrame(columns, index=pd.RangeIndex(len(table)), copy=False)
    frame.columns = pd.Index(schema.names)
    return frame


def _handed_over(type: pa.DataType) -> pa.DataType:
    if types.is_ordered(type):
        return type
    if types.is_text(type) or pa.types.is_binary_view(type):
        return types.plain(type)
    return types.decoded(type) if pa.types.is_dictionary(type) else type


def _pandas_column(values: pa.ChunkedArray) -> Any:
    import pandas as pd

    type = values.type
    if pa.types.is_dictionary(type):
        return values.to_pandas()
    if isinstance(type, pa.ExtensionType) and type.extension_name.startswith("pandas."):
        return values.to_pandas()
    if pa.types.is_integer(type) or pa.types.is_boolean(type):
        nullable = (
            str(type).replace("uint", "UInt").replace("int", "Int").replace("bool", "boolean")
        )
        return pd.api.types.pandas_dtype(nullable).__from_arrow__(values)
    if types.is_text(type):
        return pd.array(values, dtype="str")
    if pa.types.is_floating(type) or pa.types.is_timestamp(type) or pa.types.is_duration(type):
        series = values.to_pandas()
        return series.copy()  # Arrow's memory is read-only.
    return values.to_pandas() if types.is_null(type) else pd.arrays.ArrowExtensionArray(values)

"""Encodes a frame as Parquet: with Polars where its types are the logical ones, else pyarrow."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dxjoin import types
from dxjoin.io.frames.convert import to_arrow
from dxjoin.io.parquet.categories import enum_metadata
from dxjoin.io.parquet.pages.writer import can_write

COMPRESSIONS = ("snappy", "zstd", "gzip", "lz4", "brotli", "none")
BATCH_BYTES = 16 * 2**20
"""How much a writer gathers before it encodes."""
_GROUP_ROWS = 2**18


@dataclass(frozen=True)
class Encoder:
    schema: pa.Schema
    compression: str
    metadata: Mapping[str, str] = field(default_factory=dict)

    @property
    def pages_itself(self) -> bool:
        """Whether `pages.writer` can write this schema."""
        return all(_polars_writes(type) and can_write(type) for type in self.schema.types)

    def encode(self, frame: pl.DataFrame) -> io.BytesIO:
        """A whole Parquet file of the frame, whose columns match the schema by position."""
        out = io.BytesIO()
        groups = max(round(frame.height / _GROUP_ROWS), 1)
        group_rows = max(-(-frame.height // groups), 1)
        if all(map(_polars_writes, self.schema.types)):
            codec: Any = "uncompressed" if self.compression == "none" else self.compression
            frame = frame.clone()
            frame.columns = self.schema.names
            # Polars would record its own Arrow types, such as large_string for every text.
            metadata = {**self.metadata, "ARROW:schema": serialized(self.schema)}
            frame.write_parquet(
                out, compression=codec, row_group_size=group_rows, metadata=metadata
            )
        else:
            table = _table(frame, self.schema).replace_schema_metadata(self.metadata)
            pq.write_table(
                table,
                out,
                compression=self.compression,
                row_group_size=group_rows,
                write_page_checksum=True,
            )
        return out

    def empty(self) -> io.BytesIO:
        columns = [
            pl.Series(str(i), dtype=types.storage(x)) for i, x in enumerate(self.schema.types)
        ]
        return self.encode(pl.DataFrame(columns))


def _table(frame: pl.DataFrame, schema: pa.Schema) -> pa.Table:
    """Ordered text is a dictionary of all its categories. Other types lose their order."""
    ordered = {i: own for i, own in enumerate(schema) if types.is_ordered(own.type)}
    for position, own in ordered.items():
        schema = schema.set(position, own.with_type(own.type.storage_type))
    table = to_arrow([frame], schema)
    for position, own in ordered.items():
        if types.is_text(own.type):
            listed = pa.field(own.name, own.type.dictionary, metadata=enum_metadata(own.type))
            values = own.type.to_dictionary(frame.to_series(position))
            table = table.set_column(position, listed, values)
    return table


def serialized(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def _polars_writes(type: pa.DataType) -> bool:
    if (
        types.is_uuid(type)
        or type != types.decoded(type)
        or types.is_nested(type)
        or types.is_null(type)
    ):
        return False
    if types.is_timestamp(type):
        return type.unit != "s" and type.tz in (None, "UTC")
    return types.is_text(type) or type == pa.binary() or type == types.plain(type)

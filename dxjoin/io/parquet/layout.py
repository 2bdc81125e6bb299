"""A file's columns. Their types are decided here, once, and every reader is held to them."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dxjoin import types
from dxjoin.io.parquet import conversions, thrift
from dxjoin.io.parquet.conversions import Conversion
from dxjoin.io.parquet.framing import framed
from dxjoin.io.parquet.structures import DOUBLE, FIXED, FLOAT, INT32, INT64, INT96

ARROW_SCHEMA = b"ARROW:schema"

# Field numbers in parquet.thrift, and two of its constants.
_SCHEMA, _METADATA, _WRITER, _ORDERS = 2, 5, 6, 7
_PHYSICAL, _LENGTH, _REPETITION, _NAME, _CHILDREN, _CONVERTED = range(1, 7)
_REQUIRED, _OPTIONAL, _REPEATED = range(3)
_INTERVAL = 21


@dataclass(frozen=True)
class StoredField:
    name: str
    type: pa.DataType
    """Of its values."""
    raw: pa.DataType
    """As a reader gives them, before `convert`."""
    convert: Conversion | None
    physical: int | None
    """None if it is nested."""
    length: int
    optional: bool
    ordered: bool
    """Whether the file says that its statistics follow the type's own order."""
    elements: Sequence[thrift.Struct] = field(repr=False)
    """Its part of the file's schema."""
    writer: bytes
    leaves: range = field(compare=False)
    """Its chunks within a row group: one, unless it is nested."""

    @property
    def signed(self) -> bool:
        """Whether its values are ordered as the oldest writers ordered them."""
        unsigned = pa.types.is_unsigned_integer(types.decoded(self.type))
        return self.physical in (INT32, INT64, FLOAT, DOUBLE) and not unsigned


@dataclass(frozen=True, eq=False)
class FileLayout:
    """Files that are alike share one."""

    schema: pa.Schema
    fields: Mapping[str, StoredField]
    flat: np.ndarray
    """For each leaf, whether it is a column of its own."""
    writer: bytes

    @property
    def leaves(self) -> int:
        return len(self.flat)

    def like(self, other: "FileLayout") -> bool:
        same = self.schema.equals(other.schema, check_metadata=True)
        return same and self.fields == other.fields


@lru_cache(maxsize=128)
def read_layout(head: bytes) -> tuple[FileLayout, Mapping[bytes, bytes]]:
    """The columns and the metadata of a footer that has no row groups."""
    footer = thrift.decode(head)
    pairs = [pair for pair in _listed(footer, _METADATA) if 2 in pair]
    metadata = {bytes(pair[1][1]): bytes(pair[2][1]) for pair in pairs}
    wide: dict[int, Conversion] = {}
    writer = bytes(_value(footer, _WRITER, b""))
    if writer.startswith(b"Polars") and ARROW_SCHEMA in metadata:
        narrowed, wide = conversions.without_int128(metadata[ARROW_SCHEMA])
        head = head.replace(metadata[ARROW_SCHEMA], narrowed) if wide else head
    with pq.ParquetFile(pa.BufferReader(framed(head)), coerce_int96_timestamp_unit="us") as reader:
        schema = reader.schema_arrow
    orders, described = _listed(footer, _ORDERS), _pandas_columns(metadata)
    elements, fields, at, leaf = _listed(footer, _SCHEMA), [], 1, 0
    for position, arrow in enumerate(schema):
        own = _subtree(elements, at)
        leaves = range(leaf, leaf + sum(_PHYSICAL in x and not _value(x, _CHILDREN) for x in own))
        ordered = leaf < len(orders) and 1 in orders[leaf]
        meant = wide.get(position), described.get(arrow.name, {})
        fields.append(_stored_field(arrow, own, leaves, ordered, writer, *meant))
        at, leaf = at + len(own), leaves.stop
    decided = pa.schema(x.with_type(own.type) for x, own in zip(schema, fields, strict=True))
    flat = np.array([own.physical is not None for own in fields for _ in own.leaves], bool)
    return FileLayout(decided, {own.name: own for own in fields}, flat, writer), metadata


def _stored_field(
    arrow: pa.Field,
    elements: list[thrift.Struct],
    leaves: range,
    ordered: bool,
    writer: bytes,
    convert: Conversion | None,
    pandas: Mapping[str, Any],
) -> StoredField:
    top, type, raw = elements[0], arrow.type, arrow.type
    flat = len(elements) == 1 and _value(top, _REPETITION) != _REPEATED
    physical, length = _value(top, _PHYSICAL) if flat else None, _value(top, _LENGTH, 0)
    if convert and flat:
        type = pa.decimal128(38, 0)
    elif physical == INT96:  # Its pages are those of any twelve bytes.
        convert, raw, physical, length = conversions.int96, pa.binary(12), FIXED, 12
        elements = [top | thrift.ints({_PHYSICAL: FIXED, _LENGTH: 12})]
    elif any(_value(element, _CONVERTED) == _INTERVAL for element in elements):
        convert = conversions.interval if flat else conversions.unsupported
        type = pa.duration("ms") if flat else type
    elif pa.types.is_time64(raw) and str(pandas.get("numpy_type")).startswith("timedelta"):
        convert, type = conversions.duration, pa.duration(raw.unit)
    elif flat and _is_ordered(pandas) and writer.startswith(b"fastparquet"):
        type = pa.dictionary(pa.int32(), types.decoded(raw), ordered=True)
    optional = _value(top, _REPETITION) == _OPTIONAL
    return StoredField(
        arrow.name,
        type,
        raw,
        convert,
        physical,
        length,
        optional,
        ordered,
        elements,
        writer,
        leaves,
    )


def required(stored: StoredField) -> StoredField:
    """The flat column as if it could have no nulls."""
    element = stored.elements[0] | thrift.ints({_REPETITION: _REQUIRED})
    return replace(stored, elements=[element], raw=types.decoded(stored.raw), optional=False)


def footer_for(stored: StoredField, groups: list[thrift.Struct], rows: int) -> bytes:
    """The footer of a file that has only this column."""
    root = thrift.binaries({_NAME: b"schema"}) | thrift.ints({_CHILDREN: 1})
    arrow = base64.b64encode(pa.schema([(stored.name, stored.raw)]).serialize())
    return thrift.encode(
        {
            **thrift.ints({1: 1}),
            _SCHEMA: thrift.structs([root, *stored.elements]),
            **thrift.longs({3: rows}),
            4: thrift.structs(groups),
            _METADATA: thrift.structs([thrift.binaries({1: ARROW_SCHEMA, 2: arrow})]),
            **thrift.binaries({_WRITER: stored.writer}),
        }
    )


def pandas_metadata(metadata: Mapping[bytes, bytes]) -> dict[str, Any]:
    return dict(json.loads(metadata[b"pandas"])) if b"pandas" in metadata else {}


def _pandas_columns(metadata: Mapping[bytes, bytes]) -> dict[str, Any]:
    columns = pandas_metadata(metadata).get("columns", ())
    return {str(column.get("field_name") or column.get("name")): column for column in columns}


def _is_ordered(pandas: Mapping[str, Any]) -> bool:
    return bool((pandas.get("metadata") or {}).get("ordered"))


def _subtree(elements: list[thrift.Struct], start: int) -> list[thrift.Struct]:
    stop, open = start, 1
    while open > 0:
        open += max(_value(elements[stop], _CHILDREN, 0), 0) - 1
        stop += 1
    return elements[start:stop]


def _value(struct: thrift.Struct, number: int, default: Any = None) -> Any:
    return struct[number][1] if number in struct else default


def _listed(struct: thrift.Struct, number: int) -> list[Any]:
    return list(_value(struct, number, (0, ()))[1])

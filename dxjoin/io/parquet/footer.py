"""What a Parquet file's footer says about it."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from dxjoin import types
from dxjoin.errors import InputError
from dxjoin.io import hive
from dxjoin.io.files import File, explained
from dxjoin.io.source import TaskMap
from dxjoin.io.spans import chunks

_UNNAMED_INDEXES = ("__index_level_", "__null_dask_index__")


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of a file. Files that are alike share one."""

    schema: pa.Schema
    leaves: dict[str, range]
    """Each column's chunks within a row group: one, unless it is nested."""
    int96: frozenset[str]
    """Columns in the timestamp encoding of Hive, Impala and Spark."""


@dataclass(frozen=True, eq=False)
class Footer:
    file: File
    metadata: pq.FileMetaData
    layout: Layout
    counters: dict[str, range]
    """A named RangeIndex, which pandas describes in the footer and does not store."""

    @cached_property
    def groups(self) -> list[pq.RowGroupMetaData]:
        """Those that have rows."""
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        return [group for group in groups if group.num_rows]

    @cached_property
    def rows(self) -> int:
        return sum(group.num_rows for group in self.groups)

    def partition_types(self) -> dict[str, pa.DataType]:
        recorded = (self.metadata.metadata or {}).get(hive.TYPES_KEY.encode())
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(recorded))) if recorded else ()
        return {field.name: field.type for field in schema}


def read_footers(files: Sequence[File], run: TaskMap) -> list[Footer]:
    # A local footer takes less time to parse than to send back from a task.
    per_task = 4096 if files[0].local else 8
    if len(files) <= per_task:
        return _read_all(files)
    return [
        footer for part in run("footers", _read_all, chunks(files, per_task)) for footer in part
    ]


def _read_all(files: Sequence[File]) -> list[Footer]:
    footers: list[Footer] = []
    for file in files:
        with explained(InputError, f"{file.url} is truncated, damaged or not Parquet"):
            footers.append(_read(file, footers[-1] if footers else None))
    return footers


def open_file(file: File, int96_unit: str = "us") -> pq.ParquetFile:
    # A buffered local read holds a page at a time, however large the row group.
    return pq.ParquetFile(
        file.path,
        filesystem=None if file.local else file.fs,
        pre_buffer=not file.local,
        buffer_size=2**20 if file.local else 0,
        coerce_int96_timestamp_unit=int96_unit,
    )


def _read(file: File, previous: Footer | None) -> Footer:
    with open_file(file) as reader:
        metadata, schema = reader.metadata, reader.schema_arrow
        pandas = (schema.metadata or {}).get(b"pandas")
        indexes = json.loads(pandas).get("index_columns", []) if pandas else []
        counters = {
            str(index["name"]): range(index["start"], index["stop"], index["step"])
            for index in indexes
            if isinstance(index, dict) and index["name"] is not None
        }
        counters = {
            name: values
            for name, values in counters.items()
            if len(values) == metadata.num_rows and name not in schema.names
        }
        if (
            previous
            and metadata.schema.equals(previous.metadata.schema)
            and schema.equals(previous.layout.schema)
        ):
            return Footer(file, metadata, previous.layout, counters)
        return Footer(file, metadata, _layout(reader, schema), counters)


def _layout(reader: pq.ParquetFile, schema: pa.Schema) -> Layout:
    leaves, start = {}, 0
    for field in schema:
        leaves[field.name] = range(start, start := start + _leaf_count(field.type))
    int96 = frozenset(
        field.name
        for field in schema
        if types.is_timestamp(field.type)
        and reader.schema.column(leaves[field.name].start).physical_type == "INT96"
    )
    return Layout(schema.remove_metadata(), leaves, int96)


def _leaf_count(type: pa.DataType) -> int:
    type = types.decoded(type)
    return sum(_leaf_count(type.field(i).type) for i in range(type.num_fields)) or 1


def table_schema(footer: Footer) -> pa.Schema:
    """The file's columns as a table has them: with a named pandas index, and no unnamed one."""
    fields = [
        field.with_type(pa.timestamp("ns")) if _has_nanoseconds(footer, field.name) else field
        for field in footer.layout.schema
        if not field.name.startswith(_UNNAMED_INDEXES)
    ]
    return pa.schema([*fields, *(pa.field(name, pa.int64()) for name in footer.counters)])


def _has_nanoseconds(footer: Footer, name: str) -> bool:
    """INT96 has more range than nanoseconds and more digits than microseconds, so look at it."""
    if name not in footer.layout.int96 or not footer.rows:
        return False
    heads = []
    for unit in ("us", "ns"):
        with open_file(footer.file, unit) as reader:
            heads.append(next(reader.iter_batches(4096, columns=[name])).column(0))
    return loses_digits(*heads)


def loses_digits(microseconds: pa.Array, nanoseconds: pa.Array) -> bool:
    """Whether two readings of INT96 values differ, within the range that nanoseconds have."""
    coarse, fine = (x.view(pa.int64()).fill_null(0).to_numpy() for x in (microseconds, nanoseconds))
    return bool(((abs(coarse) < 2**63 // 1000) & (coarse * 1000 != fine)).any())

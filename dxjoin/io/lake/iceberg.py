"""An Iceberg table's snapshot, from `pyiceberg`."""

import os
from collections.abc import Sequence
from datetime import datetime
from functools import cache, lru_cache, partial
from typing import Any, cast
from urllib.parse import urlparse

import numpy as np
import pyarrow as pa
from fsspec import AbstractFileSystem
from pyiceberg.conversions import from_bytes
from pyiceberg.io.fsspec import FsspecFileIO
from pyiceberg.io.pyarrow import _read_deletes, schema_to_pyarrow
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.table import FileScanTask, Table
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import ListType, MapType, NestedField, PrimitiveType, StructType

from dxjoin import types
from dxjoin.errors import InputError
from dxjoin.io import pruning
from dxjoin.io.files import explained, locate, url_of
from dxjoin.io.lake import storage
from dxjoin.io.lake.column_mapping import ColumnMapping, Identity, bare
from dxjoin.io.lake.iceberg_metadata import table_at
from dxjoin.io.lake.snapshot import LiveFile, Snapshot, Version, extent, unsupported

_NANOSECONDS = {"us": 1000, "ns": 1}


def iceberg_snapshot(data: Any, version: Version, options: storage.Options) -> Snapshot:
    if not isinstance(data, Table):
        fs, path = locate(data, storage.for_fsspec(os.fspath(data), options))
        with explained(InputError, f"Cannot read {url_of(fs, path)} as an Iceberg table"):
            data = table_at(fs, path)
    with explained(InputError, f"Cannot read the Iceberg table {data.name()[-1]}"):
        return _snapshot(data, version, options)


def _snapshot(table: Table, version: Version, options: storage.Options) -> Snapshot:
    name = table.name()[-1] if table.name()[0] != "static-table" else _folder(table)
    scan = table.scan(snapshot_id=_snapshot_id(table, version))
    own = scan.projection()
    tasks = sorted(_planned(scan, name), key=lambda task: task.file.file_path)
    schema = pa.schema((f.name, bare(f.type)) for f in schema_to_pyarrow(own))
    files = [task.file for task in tasks]
    file_system = cache(partial(_file_system, table, options))

    def live(file: DataFile) -> LiveFile:
        if file.file_format != FileFormat.PARQUET:
            raise unsupported(name, f"{file.file_format.name} data files")
        if file.key_metadata:
            raise unsupported(name, "encrypted data files")
        fs = file_system(*urlparse(file.file_path)[:2])
        return LiveFile(fs, fs._strip_protocol(file.file_path), file.file_size_in_bytes, None)

    read_deletes = lru_cache(64)(partial(_read_deletes, table.io))

    def deleted(number: int) -> np.ndarray | None:
        path = files[number].file_path
        with explained(InputError, f"Cannot read the deleted rows of {name}"):
            listed = [read_deletes(file).get(path) for file in tasks[number].delete_files]
        found = [positions.to_numpy() for positions in listed if positions is not None]
        return np.unique(np.concatenate(found)).astype(np.int64) if found else None

    constants, partitions = {}, set()
    for field in own.fields:
        values, everywhere = _constants(table, files, field, schema.field(field.name).type)
        if values is not None:
            constants[field.name] = values
        if everywhere:
            partitions.add(field.name)
    mapped = table.name_mapping()
    return Snapshot(
        name=name,
        roots=[table.location().removeprefix("file://")],
        schema=schema,
        mapping=ColumnMapping(_identities(own.fields, mapped.root if mapped else (), name)),
        files=list(map(live, files)),
        rows=[file.record_count for file in files],
        constants=constants,
        partitions=frozenset(partitions),
        statistics=lambda column: _extents(
            files, next(f for f in own.fields if f.name == column), schema.field(column).type
        ),
        deleted=deleted,
    )


def _folder(table: Table) -> str:
    return table.location().rstrip("/").rpartition("/")[2]


def _snapshot_id(table: Table, version: Version) -> int | None:
    if version is None:
        return None
    if isinstance(version, datetime):
        found = table.snapshot_as_of_timestamp(int(version.timestamp() * 1000))
    elif isinstance(version, str):
        found = table.snapshot_by_name(version)
    else:
        found = table.snapshot_by_id(version)
    if found is None:
        latest = ", ".join(str(snapshot.snapshot_id) for snapshot in table.snapshots()[-3:])
        raise ValueError(f"it has no snapshot for version={version}. The latest ids are: {latest}")
    return found.snapshot_id


def _planned(scan: Any, name: str) -> list[FileScanTask]:
    try:
        return list(scan.plan_files())
    except (ValueError, NotImplementedError) as error:
        if "equality deletes" in str(error):
            raise unsupported(name, "equality deletes") from None
        raise


def _file_system(
    table: Table, options: storage.Options, scheme: str, host: str
) -> AbstractFileSystem:
    """By default it has the table's own credentials, which its catalog may have handed out."""
    if scheme in ("", "file"):
        return locate(os.sep, None)[0]
    if options is not None:
        return locate(f"{scheme}://{host}", storage.for_fsspec(f"{scheme}://", options))[0]
    io = table.io if isinstance(table.io, FsspecFileIO) else FsspecFileIO(table.io.properties)
    return io.get_fs(scheme, host.rpartition("@")[2])


def _identities(
    fields: Sequence[NestedField], mapped: Sequence[Any], table: str, nested: bool = False
) -> tuple[Identity, ...]:
    """`mapped` has the names of the fields in files that were written without ids."""
    by_id = {entry.field_id: (tuple(entry.names), entry.fields) for entry in mapped}
    identities = []
    for field in fields:
        if nested and field.initial_default is not None:
            raise unsupported(table, f"a default for the nested field {field.name!r}")
        names, inner = by_id.get(field.field_id, ((), ()))
        children = _identities(_parts(field), inner, table, nested=True)
        identities.append(Identity(field.name, names, field.field_id, children))
    return tuple(identities)


def _parts(field: NestedField) -> Sequence[NestedField]:
    match field.field_type:
        case StructType() as struct:
            return struct.fields
        case ListType() as listed:
            return [listed.element_field]
        case MapType() as mapping:
            return [mapping.key_field, mapping.value_field]
    return ()


def _constants(
    table: Table, files: Sequence[DataFile], field: NestedField, type: pa.DataType
) -> tuple[pa.Array | None, bool]:
    """Each file's partition value or default, and whether all are partitioned by the column."""
    places = {
        id: place
        for id, spec in table.specs().items()
        for place, part in enumerate(spec.fields)
        if part.source_id == field.field_id and isinstance(part.transform, IdentityTransform)
    }
    if not places and field.initial_default is None:
        return None, False
    values = [
        file.partition[places[file.spec_id]] if file.spec_id in places else field.initial_default
        for file in files
    ]
    if isinstance(type, pa.BaseExtensionType):
        values = [getattr(value, "bytes", value) for value in values]
    return pa.array(values, type), all(file.spec_id in places for file in files)


def _extents(
    files: Sequence[DataFile], field: NestedField, type: pa.DataType
) -> list[pruning.Extent]:
    if types.is_nested(type):
        return [pruning.UNKNOWN] * len(files)
    ordered = pruning.domain(type) is not None and not types.is_float(type)

    def bound(bounds: dict[int, bytes] | None) -> Any:
        stored = (bounds or {}).get(field.field_id)
        if stored is None or not ordered:
            return None
        if types.is_text(type):
            return stored
        value: Any = from_bytes(cast(PrimitiveType, field.field_type), stored)
        if types.is_timestamp(type):
            # Four bytes are the days of a column that was a date when the file was written.
            return value * _NANOSECONDS[type.unit] if len(stored) == 8 else None
        return value

    return [
        extent(
            bound(file.lower_bounds),
            bound(file.upper_bounds),
            (file.null_value_counts or {}).get(field.field_id),
            file.record_count,
        )
        for file in files
    ]

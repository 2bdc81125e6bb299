"""A Delta table's snapshot, from `deltalake`."""

import os
import posixpath
from datetime import datetime
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable

from dxjoin import types
from dxjoin.errors import InputError, OptionError
from dxjoin.io import pruning
from dxjoin.io.files import explained, locate, url_of
from dxjoin.io.lake import storage
from dxjoin.io.lake.column_mapping import ColumnMapping, Identity, bare, parts_of
from dxjoin.io.lake.snapshot import LiveFile, Snapshot, Version, extent, unsupported

_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNanos",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    # Writers turn these on with other features. A column of that type is refused.
    "variantType",
    "variantType-preview",
}
_NEWEST_READER = 3
_MILLISECOND = 10**6
_DIGITS_OF_A_DOUBLE = 15


def delta_snapshot(data: Any, version: Version, options: storage.Options) -> Snapshot:
    given = data if isinstance(data, DeltaTable) else None
    location = _decoded(given.table_uri) if given else os.fspath(data)
    if given and options is None:
        options = given._storage_options
    fs, root = locate(location, storage.for_fsspec(location, options))
    url = url_of(fs, root)
    with explained(InputError, f"Cannot read {url} as a Delta table"):
        if given is None or version is not None:
            uri = location if "://" in location and "file" not in fs.protocol else root
            given = _loaded(uri, version, storage.for_deltalake(location, options))
        _check_features(given, url)
        log = _Log(given)

        def path_of(uri: str) -> str:
            path = _decoded(uri)
            return fs._strip_protocol(path) if "://" in path else posixpath.join(root, path)

        paths = [path_of(uri) for uri in log.actions["path"].to_pylist()]
        sizes = log.actions["size_bytes"].to_pylist()
        masks = {path_of(uri): rows for uri, rows in log.deleted_rows().items()}
        if masks.keys() - set(paths):
            raise ValueError("a deletion vector belongs to no live file")
        return Snapshot(
            name=posixpath.splitext(posixpath.basename(root))[0],
            roots=[url],
            schema=pa.schema((field.name, bare(field.type)) for field in log.schema),
            mapping=ColumnMapping(log.identities()),
            files=[LiveFile(fs, path, size, None) for path, size in zip(paths, sizes, strict=True)],
            rows=log.rows,
            constants=log.partition_values(),
            partitions=log.partitions,
            statistics=log.extents,
            deleted=lambda number: masks.get(paths[number]),
        )


def _decoded(uri: str) -> str:
    return unquote(uri).removeprefix("file://")


def _loaded(uri: str, version: Version, options: dict[str, str] | None) -> DeltaTable:
    if isinstance(version, str):
        raise OptionError(f"A Delta table's version is a number or a datetime, not {version!r}.")
    if not isinstance(version, datetime):
        return DeltaTable(uri, version, options)
    table = DeltaTable(uri, None, options)
    table.load_as_version(version)
    # Asked for a time before the table began, deltalake gives its first version.
    committed = next(iter(table.history(1)), {}).get("timestamp", 0)
    if table.version() == 0 and committed > version.timestamp() * 1000:
        raise ValueError(f"it has no version as old as {version}")
    return table


def _check_features(table: DeltaTable, url: str) -> None:
    protocol = table.protocol()
    if protocol.min_reader_version > _NEWEST_READER:
        raise unsupported(url, f"Delta's reader version {protocol.min_reader_version}")
    if unknown := sorted(set(protocol.reader_features or ()) - _READER_FEATURES):
        raise unsupported(url, f"the Delta feature {', '.join(unknown)}")
    for field in table.schema().fields:
        if '"variant"' in field.type.to_json().replace('"name":"variant"', ""):
            raise unsupported(url, f"the type variant, in column {field.name!r}")


class _Log:
    def __init__(self, table: DeltaTable) -> None:
        self._table = table
        metadata = table.metadata()
        self._mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
        self.schema = pa.schema(table.schema().to_arrow())
        self.partitions = frozenset(metadata.partition_columns)
        actions = pa.table(table.get_add_actions())
        # Oldest first, and always in one order: the library's may change from call to call.
        self.actions = actions.sort_by([("modification_time", "ascending"), ("path", "ascending")])
        self.rows = self.actions["num_records"].to_pylist()

    def identities(self) -> tuple[Identity, ...]:
        return tuple(self._identity(f) for f in self.schema if f.name not in self.partitions)

    def _identity(self, field: pa.Field) -> Identity:
        id = (field.metadata or {}).get(b"delta.columnMapping.id") if self._mode == "id" else None
        children = tuple(map(self._identity, parts_of(field.type)))
        return Identity(field.name, (self._physical(field),), id and int(id), children)

    def _physical(self, field: pa.Field) -> str:
        name = (field.metadata or {}).get(b"delta.columnMapping.physicalName")
        return name.decode() if name and self._mode != "none" else field.name

    def partition_values(self) -> dict[str, pa.Array]:
        values = {}
        for name in self.partitions:
            own = self._part("partition", name)
            if own is None and self.rows:
                raise ValueError(f"its log has no values of the partition column {name!r}")
            values[name] = pa.nulls(0) if own is None else own
        return values

    def deleted_rows(self) -> dict[str, np.ndarray]:
        if "deletion_vector" not in self.actions.schema.names:
            return {}
        if self.actions["deletion_vector"].null_count == len(self.actions):
            return {}
        return {
            uri.as_py(): np.flatnonzero(~kept.values.to_numpy(zero_copy_only=False))
            for batch in pa.RecordBatchReader.from_stream(self._table.deletion_vectors())
            for uri, kept in zip(batch["filepath"], batch["selection_vector"], strict=True)
        }

    def extents(self, name: str) -> list[pruning.Extent]:
        field = self.schema.field(name)
        if types.is_nested(field.type):
            return [pruning.UNKNOWN] * len(self.rows)
        nulls, lows, highs = (
            self._ordinals(self._part(kind, self._physical(field)))
            for kind in ("null_count", "min", "max")
        )
        # The log is JSON. Writers cut text short and times to milliseconds, and pass numbers
        # through doubles.
        if types.is_text(field.type):
            highs = [None if high is None else high + b"\xff" for high in highs]
        elif types.is_timestamp(field.type):
            lows = [None if low is None else low - _MILLISECOND for low in lows]
            highs = [None if high is None else high + _MILLISECOND for high in highs]
        elif types.is_float(field.type) or (
            types.is_decimal(field.type) and field.type.precision > _DIGITS_OF_A_DOUBLE
        ):
            lows = [None] * len(lows)
        return list(map(extent, lows, highs, nulls, self.rows))

    def _part(self, column: str, name: str) -> pa.Array | None:
        if column not in self.actions.schema.names:
            return None
        values = self.actions[column].combine_chunks()
        if not pa.types.is_struct(values.type) or name not in values.type.names:
            return None
        return values.flatten()[values.type.names.index(name)]

    def _ordinals(self, values: pa.Array | None) -> list[Any]:
        if values is None or pruning.domain(values.type) is None:
            return [None] * len(self.rows)
        if types.is_integer(values.type):
            return values.to_pylist()
        return [pruning.ordinal(value) if value.is_valid else None for value in values]

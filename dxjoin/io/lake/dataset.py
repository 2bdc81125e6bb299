"""A pyarrow Dataset. Its Parquet files are read like a table's, and anything else as a stream."""

from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.local import LocalFileSystem
from pyarrow import fs as arrow_fs

from dxjoin.errors import InputError
from dxjoin.io import schemas
from dxjoin.io.arrow_stream import open_stream
from dxjoin.io.files import explained, locate
from dxjoin.io.lake.column_mapping import ColumnMapping, by_name
from dxjoin.io.lake.lake_source import LakeSource
from dxjoin.io.lake.snapshot import LiveFile, Snapshot
from dxjoin.io.source import Source, TaskMap


def open_dataset(dataset: Any, name: str, overrides: schemas.Overrides, run: TaskMap) -> Source:
    with explained(InputError, "Cannot read the Dataset"):
        if (snapshot := _snapshot(dataset)) is None:
            return open_stream(dataset.scanner().to_reader(), name, overrides)
    return LakeSource(name, snapshot, overrides, run)


def _snapshot(dataset: Any) -> Snapshot | None:
    """None unless the dataset is just whole Parquet files, on disk or in a known store.

    The order of a column's categories is not in the schema, so it too needs the stream.
    """
    if not (
        isinstance(dataset, ds.FileSystemDataset)
        and isinstance(dataset.format, ds.ParquetFileFormat)
        and dataset._scan_options.get("filter") is None
        and not any(getattr(type, "ordered", False) for type in dataset.schema.types)
        and type(dataset.filesystem) in _FILE_SYSTEMS
    ):
        return None
    fragments = list(dataset.get_fragments())
    paths = [fragment.path for fragment in fragments]
    # Only a dataset that was put together by hand can hold parts of files, and it has no
    # partitioning. Asking a fragment opens its footer, so the others are not asked.
    if dataset.partitioning is None and any(
        fragment.num_row_groups != fragment.metadata.num_row_groups for fragment in fragments
    ):
        return None
    sizes = [info.size for info in dataset.filesystem.get_file_info(paths)]
    fs = LocalFileSystem()
    if isinstance(dataset.filesystem, arrow_fs.LocalFileSystem):
        paths = [locate(path, None)[1] for path in paths]
    else:
        fs = ArrowFSWrapper(dataset.filesystem)
    keys = [ds.get_partition_keys(fragment.partition_expression) for fragment in fragments]
    constants = {
        field.name: pa.array([own.get(field.name) for own in keys], field.type)
        for field in dataset.schema
        if any(field.name in own for own in keys)
    }
    partitions = frozenset(name for name in constants if all(name in own for own in keys))
    return Snapshot(
        name="",
        roots=[],
        schema=pa.schema((field.name, field.type) for field in dataset.schema),
        mapping=ColumnMapping(
            tuple(by_name(field) for field in dataset.schema if field.name not in partitions)
        ),
        files=[LiveFile(fs, path, size, None) for path, size in zip(paths, sizes, strict=True)],
        rows=[None] * len(paths),
        constants=constants,
        partitions=partitions,
    )


_FILE_SYSTEMS = [
    getattr(arrow_fs, name, None)
    for name in ("LocalFileSystem", "S3FileSystem", "GcsFileSystem", "AzureFileSystem")
]

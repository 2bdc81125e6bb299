"""A large table of Hive folders in a bucket. A query lists and opens only what its filter leaves.

The schema comes from files spread over the table, and only if they all agree. A file that turns out
not to fit it is an error.
"""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import InputError
from dxjoin.expr.tree import columns_of
from dxjoin.io import hive, journal, listing, pruning, schemas
from dxjoin.io.files import File, Location
from dxjoin.io.frames.frame_source import FrameSource
from dxjoin.io.parquet.existing import holds
from dxjoin.io.parquet.footer import read_footers
from dxjoin.io.parquet.inferring import inferred
from dxjoin.io.parquet.parquet_source import ParquetSource
from dxjoin.io.places import at_once, explained, is_bucket, url_of
from dxjoin.io.source import Selection, Source, TaskMap
from dxjoin.io.table_formats import table_among

_LEAST_FILES = 64  # The footers of fewer are fetched in one round.
_SAMPLED_FILES = 16
_MOST_LISTED_FOLDERS = 64  # For more, one listing of the whole table takes fewer requests.
_KEPT_READERS = 4


def open_partitioned(
    name: str, location: Location, files: Sequence[File], overrides: schemas.Overrides, run: TaskMap
) -> "PartitionedSource | None":
    """None unless the table is of that kind, and its sample agrees."""
    (fs, root), *others = location.places
    keys = hive.keys(files[0])
    if others or not is_bucket(fs) or len(files) <= _LEAST_FILES or not keys:
        return None
    if listing.is_pattern(root) or any(
        hive.keys(x) != keys or len(x.folders) > len(keys) for x in files
    ):
        return None
    spread = {(len(files) - 1) * i // (_SAMPLED_FILES - 1) for i in range(_SAMPLED_FILES)}
    footers = read_footers([files[i] for i in sorted(spread)], run)
    stored = footers[0].layout.schema
    in_files = set(map(str.lower, stored.names))
    if (
        any(footer.layout.schema != stored or footer.counters for footer in footers)
        or any(map(types.is_null, stored.types))
        or any(pa.types.is_dictionary(type) and type.ordered for type in stored.types)
        or in_files.intersection(map(str.lower, keys))
        or not in_files.union(map(str.lower, keys)).issuperset(map(str.lower, overrides))
    ):
        return None
    folders = hive.columns(files, (), footers[0].partition_types() | dict(overrides))
    if any(types.is_null(values.type) for values in folders.values()):
        return None
    chosen = {key: values.type for key, values in folders.items()}
    chosen |= schemas.resolve(overrides, [*stored.names, *keys])
    schema = inferred(footers, chosen).schema
    return PartitionedSource(name, schema, [x.url for x in files], location, keys, chosen, run)


@dataclass(frozen=True, eq=False)
class PartitionedSource:
    name: str
    schema: pa.Schema
    paths: Sequence[str]
    location: Location
    keys: Sequence[str]
    chosen: schemas.Overrides
    """The user's types, and those of the keys."""
    run: TaskMap
    kind: str = "parquet"
    readers: dict[tuple[File, ...], Source] = field(default_factory=dict)
    """The latest few, whose footers need not be fetched again."""
    listed: dict[str, Sequence[File]] = field(default_factory=dict)
    """The folders that this run has listed, so that it sees each in one state."""

    def current(self) -> "PartitionedSource":
        return replace(self, listed={})

    def narrowed(self, selection: Selection) -> Source:
        """The table as it is now, without the folders that the predicate rules out."""
        fs, root = self.location.places[0]
        with explained(InputError, f"Cannot read {url_of(fs, root)}"):
            folders = [root] if root in self.listed else self._folders(selection)
            new = [folder for folder in folders if folder not in self.listed]
            self.listed.update(zip(new, at_once(fs, self.location.within, new), strict=True))
        files = [file for folder in folders for file in self.listed[folder]]
        if files := [*compress(files, self._passing(selection, files, self.keys))]:
            if (key := tuple(files)) not in self.readers:
                for old in [*self.readers][: 1 - _KEPT_READERS]:
                    self.readers.pop(old, None)
                self.readers[key] = self._opened(files)
            return self.readers[key]
        empty = {x.name: pl.Series(dtype=types.storage(x.type)) for x in self.schema}
        return FrameSource(self.name, self.schema, empty, 0)

    def _folders(self, selection: Selection) -> list[str]:
        """Goes down a level at a time, as far as the last key that the predicate reads."""
        fs, root = self.location.places[0]
        read = {selection.columns[column.id] for column in columns_of(selection.predicate)}
        depth = max((i + 1 for i, key in enumerate(self.keys) if key in read), default=0)
        folders = [root]
        for level in range(1, depth + 1):
            found = [
                x for own in at_once(fs, lambda x: fs.ls(x, detail=True), folders) for x in own
            ]
            paths = [info["name"] for info in found if not info["name"].endswith("/")]
            if table_among(fs, paths) or journal.NAME in map(posixpath.basename, paths):
                break
            below = [
                File(fs, path, 0, None, tuple(path[len(root) + 1 :].split("/")))
                for path in dict.fromkeys(paths)
                if not listing.is_marker(posixpath.basename(path))
            ]
            if any(hive.keys(folder) != self.keys[:level] for folder in below):
                break
            left = [*compress(below, self._passing(selection, below, self.keys[:level]))]
            if len(left) > _MOST_LISTED_FOLDERS:
                break
            folders = [folder.path for folder in left]
        return folders

    def _passing(
        self, selection: Selection, files: Sequence[File], keys: Sequence[str]
    ) -> list[bool]:
        found = hive.columns(files, self.keys, self.chosen)
        values = {
            key: schemas.conform(found[key], self.schema.field(key), "the folder names")
            for key in keys
            if key in found
        }
        return pruning.by_constants(selection, values) or [True] * len(files)

    def _opened(self, files: Sequence[File]) -> Source:
        footers = read_footers(files, self.run)
        present = {name for footer in footers for name in footer.layout.schema.names}
        present.update(key for file in files for key in hive.keys(file))
        chosen: Mapping[str, pa.DataType] = {x: t for x, t in self.chosen.items() if x in present}
        table = inferred(footers, chosen)
        for own in table.schema:
            known = self.schema.field(own.name).type if own.name in self.schema.names else None
            if known is None or not holds(known, own.type):
                url = next((x.file.url for x in footers if own in x.layout.schema), files[0].url)
                raise InputError(
                    f"Column {own.name!r} is {types.describe(own.type)} in {url}, but "
                    f"{'missing' if known is None else types.describe(known)} in the files from "
                    "which the table's schema was taken. Scan it again, and name the column with "
                    f"types={{{own.name!r}: ...}}."
                )
        return ParquetSource.declared(self.name, replace(table, schema=self.schema))

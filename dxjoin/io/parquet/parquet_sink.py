"""Parquet output: one file if the path ends in .parquet, and otherwise a folder."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice
from typing import IO, Any

import polars as pl
import pyarrow as pa

from dxjoin import thresholds, types
from dxjoin.errors import OptionError, OutputError, suggest
from dxjoin.io import hive
from dxjoin.io.files import PARQUET_SUFFIX, File
from dxjoin.io.output.destination import Destination, mode_of
from dxjoin.io.output.staging import Staging, staged_files
from dxjoin.io.parquet.append import Appender
from dxjoin.io.parquet.encoding import BATCH_BYTES, COMPRESSIONS, Encoder, serialized
from dxjoin.io.parquet.existing import Existing, write_fitted
from dxjoin.io.parquet.framing import FramedFile
from dxjoin.io.parquet.pages.writer import PageWriter
from dxjoin.io.source import Writer, Written
from dxjoin.kernels.frames import rebatch
from dxjoin.kernels.rows import Rows


class ParquetSink:
    def __init__(
        self,
        path: str | os.PathLike[str],
        schema: pa.Schema,
        *,
        inputs: Iterable[str] = (),
        overwrite: bool | str = False,
        append: bool = False,
        partition_by: str | Sequence[str] | None = None,
        compression: str | None = "snappy",
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        codec = str(compression).lower().replace("uncompressed", "none")
        if codec not in COMPRESSIONS:
            raise OptionError(f"There is no compression {codec!r}. {suggest(codec, COMPRESSIONS)}")
        if len(set(schema.names)) < len(schema):
            name = next(name for name in schema.names if schema.names.count(name) > 1)
            raise OutputError(f"Parquet cannot hold two columns named {name!r}. Rename one.")
        self._given = self._schema = schema
        self._codec, self._keys = codec, _key_positions(schema, partition_by)
        mode = mode_of(overwrite, append)
        if mode == "partitions" and not self._keys:
            raise OptionError("overwrite='partitions' needs partition_by (--partition-by).")
        one_file = bool(PARQUET_SUFFIX.search(os.fspath(path)) and not self._keys)
        if append and one_file:
            if not os.path.isdir(path):
                raise OptionError(
                    "A Parquet file cannot be added to. Write a folder: end the path with a /."
                )
            one_file = False
        self._destination = Destination(path, inputs, mode, one_file, storage_options)
        self._seen: tuple[Mapping[str, File], Existing] | None = None

    def begin(self) -> Writer:
        stage = self._destination.begin()
        columns = list(enumerate(self._given))
        if self._destination.adds:
            with stage.writing(), self._destination.alone():
                columns = self._existing().fitted(self._given, self._key_names)
            moved = {position: new for new, (position, _) in enumerate(columns)}
            self._keys = [moved[position] for position in self._keys]
            self._schema = pa.schema(field for _, field in columns)
        keys = {position: self._schema.field(position) for position in self._keys}
        rest = pa.schema(field for i, field in enumerate(self._schema) if i not in keys)
        metadata = {hive.TYPES_KEY: serialized(pa.schema(keys.values()))} if keys else {}
        writer = _PartWriter(stage, Encoder(rest, self._codec, metadata), keys)
        if self._schema == self._given:
            return writer
        return partial(write_fitted, writer, self._given, columns)

    def commit(self, written: Sequence[Written]) -> None:
        destination, stage = self._destination, self._destination.stage
        with destination.committing():
            files = staged_files(written)
            if not files:
                files = [("", _write_file(stage, [Encoder(self._schema, self._codec).empty()])[0])]
            if destination.one_file and len(files) > 1:
                files = [("", _write_file(stage, stage.drain(x for _, x in files))[0])]
            with destination.alone():
                if destination.one_file:
                    destination.publish_file(files[0][1])
                elif not (destination.adds and (existing := self._existing()).files):
                    destination.publish_folder(files, ".parquet")
                elif any(part.files for part in written):
                    self._add(files, existing)

    def abort(self) -> None:
        self._destination.abort()

    @property
    def _key_names(self) -> list[str]:
        return [self._schema.names[position] for position in self._keys]

    def _existing(self) -> Existing:
        held = self._destination.existing()
        if self._seen is None or self._seen[0] != held:
            self._seen = held, Existing.read(self._destination.url, held)
        return self._seen[1]

    def _add(self, files: Sequence[tuple[str, str]], existing: Existing) -> None:
        existing.fitted(self._schema, self._key_names)  # Another writer may have come first.
        partitions = existing.partitions([self._schema.field(i) for i in self._keys])
        replaced = existing.placeholders
        if self._destination.mode == "partitions":
            replaced += [x for folder in dict(files) for x in partitions.get(folder, ())]
        spelled = {folder: posixpath.dirname(own[0]) for folder, own in partitions.items()}
        files = [(spelled.get(folder, folder), name) for folder, name in files]
        self._destination.publish_folder(files, ".parquet", replaced)


@dataclass(frozen=True)
class _PartWriter:
    stage: Staging
    encoder: Encoder
    keys: Mapping[int, pa.Field]

    def __call__(self, rows: Iterator[Rows], names: Sequence[str]) -> Written:
        if not self.keys and self.encoder.pages_itself:
            rows = _sizeable(rows, names)
            first = list(islice(rows, 1))
            large = any(part.height >= thresholds.PAGED_WRITE_ROWS for part in first)
            rows = chain((first.pop() for _ in range(len(first))), rows)
            if large:
                return self._paged(rows, names)
        files, size = [], 0
        for folder, batches in self._files(part.frame(names) for part in rows):
            name, written = _write_file(self.stage, map(self._encode, batches))
            files.append(posixpath.join(folder, name))
            size += written
        return Written(tuple(files), size)

    def _paged(self, rows: Iterator[Rows], names: Sequence[str]) -> Written:
        def begin(out: FramedFile) -> PageWriter:
            return PageWriter(out, self.encoder.empty(), self.encoder.compression, names)

        name, size = _write_file(self.stage, rows, begin)
        return Written((name,), size)

    def _encode(self, frame: pl.DataFrame) -> IO[bytes]:
        with self.stage.writing():
            return self.encoder.encode(frame)

    def _files(
        self, frames: Iterator[pl.DataFrame]
    ) -> Iterator[tuple[str, Iterable[pl.DataFrame]]]:
        """Each file's folder and batches. A partition with no rows has no file."""
        if not self.keys:
            batches = rebatch(frames, BATCH_BYTES)
            if (first := next(batches, None)) is not None:
                yield "", chain([first], batches)
            return
        for batch in rebatch(frames, 2 * BATCH_BYTES):
            ids = [batch.columns[position] for position in self.keys]
            for part in batch.partition_by(ids):
                pairs = zip(ids, self.keys.values(), strict=True)
                folder = "/".join(
                    hive.folder(field.name, part[id][:1], field.type) for id, field in pairs
                )
                yield folder, [part.drop(ids)]


def _sizeable(rows: Iterator[Rows], names: Sequence[str]) -> Iterator[Rows]:
    """Large batches as they are, and small ones gathered and put together."""
    for large, run in groupby(rows, lambda part: part.height >= thresholds.PAGED_WRITE_ROWS):
        if large:
            yield from run
        else:
            yield from map(Rows.of, rebatch((part.frame(names) for part in run), BATCH_BYTES))


def _write_file(
    stage: Staging, parts: Iterable[Any], begin: Callable[[FramedFile], Any] = Appender
) -> tuple[str, int]:
    """Stages one file of these parts, by default Parquet files. Gives its name and size."""
    with stage.create() as (name, stream):
        with stage.writing():
            writer = begin(out := FramedFile(stream))
        for part in parts:
            with stage.writing():
                writer.append(part)
        with stage.writing():
            writer.finish()
    return name, out.size


def _key_positions(schema: pa.Schema, partition_by: str | Sequence[str] | None) -> list[int]:
    known = {name.lower(): i for i, name in enumerate(schema.names)}
    known |= {name: i for i, name in enumerate(schema.names)}
    positions = []
    for name in [partition_by] if isinstance(partition_by, str) else map(str, partition_by or ()):
        position = known.get(name, known.get(name.lower()))
        if position is None:
            raise OptionError(
                f"partition_by names {name!r}, which is no column. {suggest(name, schema.names)}"
            )
        if not hive.can_name(type := schema.field(position).type):
            raise OptionError(
                f"Cannot partition by {name!r}: a folder name cannot hold a "
                f"{types.describe(type)}. Cast it to VARCHAR first."
            )
        positions.append(position)
    if positions and len(set(positions)) == len(schema):
        raise OptionError("partition_by names every column. Leave at least one for the files.")
    return list(dict.fromkeys(positions))

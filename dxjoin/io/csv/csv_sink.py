"""CSV output: one file if the path has an extension such as .csv, and otherwise a folder."""

import gzip
import io
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import OptionError
from dxjoin.io.csv.csv_dialect import checked_separator
from dxjoin.io.files import COMPRESSED_SUFFIX
from dxjoin.io.source import Writer, Written
from dxjoin.io.staging import Destination, Staging, staged_files
from dxjoin.kernels.frames import rebatch
from dxjoin.kernels.rows import Rows

_BATCH_BYTES = 8 * 2**20


class CsvSink:
    def __init__(
        self,
        path: str | os.PathLike[str],
        schema: pa.Schema,
        *,
        inputs: Iterable[str] = (),
        overwrite: bool = False,
        separator: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        text = os.fspath(path).lower()
        compressed = COMPRESSED_SUFFIX.search(text)
        if compressed and compressed[1] != "gz":
            raise OptionError(f"Cannot write {compressed[0]} files. End the path in .csv.gz.")
        usual = "\t" if re.search(r"\.(tsv|tab)(\.gz)?$", text) else ","
        separator = usual if separator is None else checked_separator(separator)
        self._one_file = bool(re.search(r"\.(csv|tsv|tab|psv|txt|dat|gz)$", text))
        self._destination = Destination(path, inputs, overwrite, storage_options)
        self._writer = _PartWriter(
            self._destination.stage, schema, separator, bool(compressed), not self._one_file
        )

    def begin(self) -> Writer:
        self._destination.begin()
        return self._writer

    def commit(self, written: Sequence[Written]) -> None:
        destination, stage = self._destination, self._destination.stage
        with destination.committing():
            files = staged_files(written)
            if files and not self._one_file:
                destination.publish_folder(files, ".csv")
                return
            with stage.create() as (name, stream):
                stream.write(self._writer.encode(None))
                for part in stage.drain(name for _, name in files):
                    shutil.copyfileobj(part, stream, _BATCH_BYTES)
            if self._one_file:
                destination.publish_file(name)
            else:
                destination.publish_folder([("", name)], ".csv")

    def abort(self) -> None:
        self._destination.abort()


@dataclass(frozen=True)
class _PartWriter:
    stage: Staging
    schema: pa.Schema
    separator: str
    compressed: bool
    with_header: bool

    def __call__(self, rows: Iterator[Rows], names: Sequence[str]) -> Written:
        batches = rebatch((part.frame(names) for part in rows), _BATCH_BYTES)
        if (first := next(batches, None)) is None:
            return Written((), 0)
        size = 0
        with self.stage.create() as (name, stream):
            for batch in chain([None] if self.with_header else [], [first], batches):
                with self.stage.writing():
                    size += stream.write(self.encode(batch))
        return Written((name,), size)

    def encode(self, frame: pl.DataFrame | None) -> bytes:
        """A frame's rows, or the header. Gzip members may simply follow each other."""
        data = to_csv_bytes(frame, self.schema, self.separator)
        return gzip.compress(data, compresslevel=3, mtime=0) if self.compressed else data


def to_csv_bytes(frame: pl.DataFrame | None, schema: pa.Schema, separator: str = ",") -> bytes:
    """The rows of a frame whose columns match the schema by position; for None, the header."""
    if frame is None:
        columns = [pl.Series([name]) for name in schema.names]
    else:
        columns = [_printable(*pair) for pair in zip(frame, schema.types, strict=True)]
    out = io.BytesIO()
    pl.DataFrame({str(position): column for position, column in enumerate(columns)}).write_csv(
        out,
        include_header=False,
        separator=separator,
        null_value='""' if len(columns) == 1 else "",  # Readers pass over an empty line.
    )
    return out.getvalue()


def _printable(values: pl.Series, type: pa.DataType) -> pl.Series:
    if types.is_duration(type):
        return values.dt.to_string("iso")
    if types.is_time(type):
        return values.dt.to_string("%H:%M:%S%.f")
    if not (types.is_nested(type) or types.is_binary(type) or types.is_opaque(type)):
        return values
    spell: Any = _spelled
    if types.is_nested(type):
        spell = json.JSONEncoder(default=_spelled, ensure_ascii=False).encode
    items = types.from_series(values, type).to_pylist()
    return pl.Series([None if item is None else spell(item) for item in items], dtype=pl.String)


def _spelled(value: Any) -> str:
    if isinstance(value, bytes):
        return "".join(chr(b) if 32 <= b < 127 and b != 92 else f"\\x{b:02X}" for b in value)
    return str(value)

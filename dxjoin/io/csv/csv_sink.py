"""CSV output: one file if the path has an extension such as .csv, and otherwise a folder."""

import codecs
import gzip
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any

import pyarrow as pa

from dxjoin.errors import OptionError, OutputError
from dxjoin.io.csv import csv_printing
from dxjoin.io.csv.csv_options import checked_separator
from dxjoin.io.files import COMPRESSED_SUFFIX, File
from dxjoin.io.output.destination import Destination, mode_of
from dxjoin.io.output.staging import Staging, staged_files
from dxjoin.io.places import at_once
from dxjoin.io.source import Writer, Written
from dxjoin.io.text.streams import open_text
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
        append: bool = False,
        separator: str | None = None,
        encoding: str = "utf-8",
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        text = os.fspath(path).lower()
        compressed = COMPRESSED_SUFFIX.search(text)
        if compressed and compressed[1] != "gz":
            raise OptionError(f"Cannot write {compressed[0]} files. End the path in .csv.gz.")
        if (mode := mode_of(overwrite, append)) == "partitions":
            raise OptionError("overwrite='partitions' needs a Parquet output.")
        usual = "\t" if re.search(r"\.(tsv|tab)(\.gz)?$", text) else ","
        separator = usual if separator is None else checked_separator(separator)
        one_file = bool(re.search(r"\.(csv|tsv|tab|psv|txt|dat|gz)$", text))
        self._destination = Destination(path, inputs, mode, one_file, storage_options)
        self._writer = _PartWriter(
            self._destination.stage,
            schema,
            separator,
            _checked_encoding(encoding),
            bool(compressed),
            not one_file,
        )

    def begin(self) -> Writer:
        stage = self._destination.begin()
        if self._destination.adds:
            with stage.writing(), self._destination.alone():
                self._earlier()
        return self._writer

    def commit(self, written: Sequence[Written]) -> None:
        destination = self._destination
        with destination.committing():
            files = staged_files(written)
            if destination.one_file and not destination.adds:
                files = [("", self._joined(None, written))]
            with destination.alone():
                earlier = self._earlier() if destination.adds else []
                if earlier and not files:
                    return
                if not destination.one_file:
                    destination.publish_folder(files or [("", self._joined(None, ()))], ".csv")
                elif destination.adds:
                    destination.publish_file(self._joined(next(iter(earlier), None), written))
                else:
                    destination.publish_file(files[0][1])

    def abort(self) -> None:
        self._destination.abort()

    def _earlier(self) -> list[File]:
        """The files that are added to. Each must have this result's header."""
        files = [file for file in self._destination.existing().values() if file.size]
        at_once(self._destination.fs, self._check_header, files)
        return files

    def _check_header(self, file: File) -> None:
        writer = self._writer
        wanted = csv_printing.header(writer.schema, writer.separator)
        with open_text(file, writer.encoding.removesuffix("-sig"), "CSV") as stream:
            head = stream.read(2 * len(wanted) + 8).removeprefix(codecs.BOM_UTF8)
        if not (head.replace(b'"', b"").replace(b"\r\n", b"\n") + b"\n").startswith(
            wanted.replace(b'"', b"")
        ):
            raise OutputError(
                f"The result does not fit {file.url}, which does not start with the header "
                f"{wanted.decode().strip()[:200]!r}. Nothing was written."
            )

    def _joined(self, earlier: File | None, written: Sequence[Written]) -> str:
        """Stages one file of the earlier rows, or else a header, and then of the parts."""
        writer, stage = self._writer, self._destination.stage
        parts = [part for part in written if isinstance(part, _Part)]
        with stage.create() as (name, stream):
            ended = True
            if earlier:
                ended = self._copy(earlier, stream)
            else:
                stream.write(writer.header())
            sources = stage.drain(part.files[0] for part in parts)
            for source, part in zip(sources, parts, strict=True):
                if not ended:
                    stream.write(writer.encode(b"\n"))
                shutil.copyfileobj(source, stream, _BATCH_BYTES)
                ended = part.ended
        return name

    def _copy(self, earlier: File, stream: IO[bytes]) -> bool:
        """Says whether its last line is ended."""
        with earlier.open() as source:
            shutil.copyfileobj(source, stream, _BATCH_BYTES)
        last = b""
        with open_text(earlier, self._writer.encoding.removesuffix("-sig"), "CSV") as text:
            while chunk := text.read(_BATCH_BYTES):
                last = chunk
        return last.endswith(b"\n")


@dataclass(frozen=True)
class _Part(Written):
    ended: bool = True
    """Whether its last line is."""


@dataclass(frozen=True)
class _PartWriter:
    stage: Staging
    schema: pa.Schema
    separator: str
    encoding: str
    compressed: bool
    with_header: bool

    def __call__(self, rows: Iterator[Rows], names: Sequence[str]) -> Written:
        batches = rebatch((part.frame(names) for part in rows), _BATCH_BYTES)
        chunks = csv_printing.chunks(batches, self.schema, self.separator)
        if (first := next(chunks, None)) is None:
            return Written((), 0)
        with self.stage.create() as (name, stream):
            with self.stage.writing():
                size = stream.write(self.header()) if self.with_header else 0
            for chunk in chain([first], chunks):
                with self.stage.writing():
                    size += stream.write(self.encode(chunk))
        return _Part((name,), size, chunk.endswith(b"\n"))

    def header(self) -> bytes:
        return self.encode(csv_printing.header(self.schema, self.separator), first=True)

    def encode(self, data: bytes, first: bool = False) -> bytes:
        """Only a file's first bytes have a byte order mark. Gzip members may follow each other."""
        if self.encoding != "utf-8":
            mark = 0 if first else len("".encode(self.encoding))
            data = data.decode().encode(self.encoding)[mark:]
        return gzip.compress(data, compresslevel=3, mtime=0) if self.compressed else data


def _checked_encoding(encoding: Any) -> str:
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise OptionError(
            f"encoding={encoding!r} is not valid: give a name such as 'utf-8-sig'."
        ) from None
    return codecs.lookup(encoding).name

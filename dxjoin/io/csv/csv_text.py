"""Cuts a delimited file into blocks of whole rows, and parses a block into columns of text."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import polars as pl
import pyarrow as pa
import pyarrow.csv
from fsspec.compression import compr

from dxjoin.errors import InputError
from dxjoin.io.csv.csv_dialect import CsvOptions, Dialect, sniff
from dxjoin.io.files import COMPRESSED_SUFFIX, File

BLOCK_BYTES = 4 * 2**20
_HEAD_BYTES = 2**16
_LONGEST_ROW = 2**28
_QUOTED = rb'(?>(?:"[^"]*")+)(?!")'


@dataclass(frozen=True)
class Block:
    """Whole rows, at this offset of the file's text once it is unpacked and in UTF-8."""

    offset: int
    size: int
    line: int
    last: bool


@dataclass(frozen=True)
class TextFile:
    file: File
    encoding: str
    dialect: Dialect

    @property
    def seekable(self) -> bool:
        return self.encoding == "utf-8" and not COMPRESSED_SUFFIX.search(self.file.path)

    @cached_property
    def names(self) -> list[str]:
        """The columns' names, with one made up for each that has none or repeats another."""
        names: list[str] = []
        for position, name in enumerate(self.dialect.names):
            unique, number = name or f"column{position}", 0
            while unique in names or (unique != name and unique in self.dialect.names):
                unique = f"{name or f'column{position}'}_{(number := number + 1)}"
            names.append(unique)
        return names

    def cut(self) -> list[Block]:
        """Reads the file through. A line break inside quotes does not end a block."""
        blocks: list[Block] = []
        with _open(self.file, self.encoding) as stream:
            held = stream.read(_HEAD_BYTES + BLOCK_BYTES)
            skipped = (
                rb"(?:\xef\xbb\xbf)?(?:[^\r\n]*+(?:\r\n?|\n|\Z)){%d}" % self.dialect.skipped_lines
            )
            offset = _matched(skipped, held)
            held, line = held[offset:], self.dialect.skipped_lines + 1
            while held:
                more = stream.read(max(BLOCK_BYTES, len(held) - BLOCK_BYTES))
                size = self._whole_rows(held if more else held + b"\n")
                if (not more and size <= len(held)) or len(held) > _LONGEST_ROW:
                    raise InputError(
                        f"Line {line + _lines(held[:size])} of {self.file.url} opens a quote that "
                        "never closes. Close it, or see whether the file was cut short."
                    )
                if size := min(size, len(held)):
                    blocks.append(Block(offset, size, line, not more))
                    offset, line = offset + size, line + _lines(held[:size])
                held = held[size:] + more
        return blocks

    def _whole_rows(self, data: bytes) -> int:
        if b'"' not in data:
            return (data.rfind(b"\n") + 1) or (data.rfind(b"\r") + 1)
        # A quote opens a field only at its start. Elsewhere, as in 5" pipe, it is text.
        starts = re.escape(self.dialect.separator.encode()) + (b" " if self.dialect.spaced else b"")
        quote = rb'(?<![^%b\r\n])%b|(?<=[^%b\r\n])"' % (starts, _QUOTED, starts)
        return _matched(rb'(?>(?>(?:[^"\r\n]+|%b)*)[\r\n]+)*' % quote, data)

    def read(self, blocks: Sequence[Block], names: Sequence[str]) -> Iterator[pl.DataFrame]:
        """These columns of each block, as text. The blocks are in the file's order."""
        with _open(self.file, self.encoding) as stream:
            position = 0
            for block in blocks:
                if self.seekable:
                    position = stream.seek(block.offset)
                while position < block.offset:
                    position += (
                        len(stream.read(min(block.offset - position, BLOCK_BYTES))) or block.offset
                    )
                frame = self._parse(stream.read(block.size), block, names)
                position += block.size
                self.file.check()
                yield frame

    def _parse(self, data: bytes, block: Block, names: Sequence[str]) -> pl.DataFrame:
        separator = self.dialect.separator.encode()
        if block.last:  # Spreadsheets leave rows of bare separators below a table.
            filled = len(data.rstrip(separator + b" \t\r\n"))
            data = data[: filled + _matched(rb"[^\r\n]*+", data[filled:])] if filled else b""
        if self.dialect.spaced:
            spaces = rb"((?<![^%b \r\n])%b)|(%b) +" % (
                re.escape(separator),
                _QUOTED,
                re.escape(separator),
            )
            data = re.sub(spaces, rb"\1\2", data)
        ragged = []

        def on_ragged(row: Any) -> str:
            if not row.text.strip(f" \t{self.dialect.separator}"):
                return "skip"
            ragged.append(row)
            return "error"

        names = list(names) or self.names[:1]
        if not data.isascii():
            _decoded(data, self.file, block.line)
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data or b"\n"),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 2, column_names=self.names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.dialect.separator,
                    newlines_in_values=True,
                    invalid_row_handler=on_ragged,
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, pa.large_string()),
                    include_columns=names,
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=len(self.names) == 1,
                ),
            )
        except pa.ArrowInvalid:
            if not ragged:
                raise
            row = ragged[0]
            found = re.search(rb"(?<![^\r\n])%b(?![^\r\n])" % re.escape(row.text.encode()), data)
            raise InputError(
                f"Line {block.line + _lines(data[: found.start() if found else 0])} of "
                f"{self.file.url} has {row.actual_columns} fields, not {row.expected_columns}: "
                f"{row.text[:60]!r}. Mend the row, or set separator or skip_rows."
            ) from None
        return pl.DataFrame({name: pl.Series(table[name]) for name in names})

    def line_of(self, value: str) -> int | None:
        """The first line that has a field with this value, for an error message."""
        with _open(self.file, self.encoding) as stream:
            lines = io.TextIOWrapper(stream, "utf-8", newline="")
            for number, line in enumerate(lines, 1):
                if value in line:
                    cells = next(csv.reader([line], delimiter=self.dialect.separator))
                    if value in (cell.strip(' "') for cell in cells):
                        return number
        return None


def inspect(file: File, options: CsvOptions, header: bool | None) -> TextFile | None:
    """The file with its dialect, or None if it has no rows."""
    with _open(file, options.encoding) as stream:
        head = stream.read(_HEAD_BYTES)
        wanted = (options.skip_rows or 0) + 8
        while (
            _lines(head) < wanted and len(head) < BLOCK_BYTES and (more := stream.read(len(head)))
        ):
            head += more
        if stream.read(1):
            head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1] or head
    dialect = sniff(_decoded(head, file, 1).removeprefix("\ufeff"), file.url, options, header)
    return TextFile(file, options.encoding, dialect) if dialect else None


@contextmanager
def _open(file: File, encoding: str) -> Iterator[IO[bytes]]:
    with file.reading("CSV"), ExitStack() as stack:
        stream = stack.enter_context(file.open())
        if packed := COMPRESSED_SUFFIX.search(file.path.lower()):
            unpack = _zip_member if packed[1] == "zip" else compr[packed[1].replace("gz", "gzip")]
            stream = stack.enter_context(unpack(stream, mode="rb"))
        if encoding != "utf-8":
            stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
        yield stream


def _zip_member(stream: IO[bytes], mode: str) -> IO[bytes]:
    import zipfile

    archive = zipfile.ZipFile(stream)
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
    if len(names) != 1:
        raise ValueError(
            f"it holds {len(names)} files, not one. Unpack it, and scan those you want"
        )
    return archive.open(names[0])


def _decoded(data: bytes, file: File, line: int) -> str:
    try:
        return codecs.utf_8_decode(data)[0]
    except UnicodeDecodeError as error:
        raise InputError(
            f"Line {line + _lines(data[: error.start])} of {file.url} is not UTF-8 text. "
            "If it is a CSV file, name its encoding, as in encoding='cp1252'."
        ) from None


def _lines(data: bytes) -> int:
    return data.count(b"\n") or data.count(b"\r")


def _matched(pattern: bytes, data: bytes) -> int:
    """The length of the pattern's match at the start of the data."""
    match = re.match(pattern, data)
    return match.end() if match else 0

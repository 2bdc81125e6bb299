"""Cuts a delimited file into blocks of whole rows, and parses a block into columns of text."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.csv

from dxjoin.errors import InputError
from dxjoin.io.csv.csv_dialect import Dialect, sniff
from dxjoin.io.csv.csv_options import CsvOptions
from dxjoin.io.csv.csv_quoting import matched
from dxjoin.io.csv.other_formats import refuse_other_formats
from dxjoin.io.files import File
from dxjoin.io.places import explained
from dxjoin.io.text import streams
from dxjoin.io.text.streams import Block, decoded, lines, open_text

BLOCK_BYTES = 4 * 2**20
_HEAD_BYTES = 2**16
_QUOTE_OPTIONS = (
    "If quotes are plain text in this file, pass quote=None. If a backslash escapes them, pass "
    "escape='\\\\'."
)


@dataclass(frozen=True)
class TextFile:
    file: File
    encoding: str
    dialect: Dialect

    @property
    def seekable(self) -> bool:
        return streams.is_seekable(self.file, self.encoding)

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
        with open_text(self.file, self.encoding, "CSV") as stream:
            held = stream.read(_HEAD_BYTES + BLOCK_BYTES)
            for row in self.dialect.checked_lines:
                start, stop = _after(row.start, held), _after(row.stop, held)
                self._whole_rows(held[start:stop], row.start + 1, last=True)
            offset = _after(self.dialect.skipped_lines, held)
            held, line = held[offset:], self.dialect.skipped_lines + 1
            held = held or stream.read(BLOCK_BYTES)
            while held:
                more = stream.read(max(BLOCK_BYTES, len(held) - BLOCK_BYTES))
                if size := self._whole_rows(held, line, last=not more):
                    blocks.append(Block(offset, size, line, not more))
                    offset, line = offset + size, line + lines(held[:size])
                held = held[size:] + more
        return blocks

    def _whole_rows(self, data: bytes, line: int, last: bool) -> int:
        """The length of the rows that end in the data. They must be well formed."""
        quoting = self.dialect.quoting
        size = quoting.whole_rows(data + b"\n" if last else data)
        if size > len(data):
            return len(data)
        if broken := quoting.broken_field(data[size:]):
            start, field = broken
            shown = field.decode(errors="replace")
            shown = shown if len(shown) <= 60 else f"{shown[:30]}...{shown[-20:]}"
            raise InputError(
                f"Line {line + lines(data[: size + start])} of {self.file.url} has a quoted field "
                f"that goes on after its closing quote: {shown!r}. {_QUOTE_OPTIONS}"
            )
        if last or len(data) - size > streams.LONGEST_ROW:
            raise InputError(
                f"Line {line + lines(data[:size])} of {self.file.url} opens a quote that never "
                f"closes. See whether the file was cut short. {_QUOTE_OPTIONS}"
            )
        return size

    def read(self, blocks: Sequence[Block], names: Sequence[str]) -> Iterator[pl.DataFrame]:
        """These columns of each block, as text. The blocks are in the file's order."""
        texts = streams.read_blocks(self.file, self.encoding, "CSV", blocks)
        for data, block in zip(texts, blocks, strict=True):
            with explained(InputError, f"Cannot read {self.file.url} as CSV"):
                frame = self._parse(data, block, names)
            yield frame

    def _parse(self, data: bytes, block: Block, names: Sequence[str]) -> pl.DataFrame:
        quoting = self.dialect.quoting
        # Spreadsheets leave lines of bare separators below a table. See `csv_printing.chunks`.
        if block.last and data.endswith((b"\n", b"\r")):
            filled = len(data.rstrip(quoting.separator.encode() + b" \t\r\n"))
            data = data[: filled + matched(rb"[^\r\n]*+", data[filled:])] if filled else b""
        data = quoting.for_parser(data, len(self.names))
        ragged = []

        def on_ragged(row: Any) -> str:
            if not row.text.strip(f" \t{self.dialect.separator}"):
                return "skip"
            ragged.append(row)
            return "error"

        names = list(names) or self.names[:1]
        if not data.isascii():
            decoded(data, self.file, block.line)
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data or b"\n"),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 2, column_names=self.names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.dialect.separator,
                    quote_char=quoting.quote or False,
                    escape_char=quoting.escape or False,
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
                f"Line {block.line + lines(data[: found.start() if found else 0])} of "
                f"{self.file.url} has {row.actual_columns} fields, not {row.expected_columns}: "
                f"{row.text[:60]!r}. Mend the row, or set separator, skip_rows, quote or escape."
            ) from None
        return pl.DataFrame({name: pl.Series(table[name]) for name in names})

    def line_of(self, value: str) -> int | None:
        """The first line that has a field with this value, for an error message."""
        with open_text(self.file, self.encoding, "CSV") as stream:
            for number, line in enumerate(io.TextIOWrapper(stream, "utf-8", newline=""), 1):
                if value in line:
                    cells = next(csv.reader([line], delimiter=self.dialect.separator))
                    if value in (cell.strip(' "') for cell in cells):
                        return number
        return None


def inspect(file: File, options: CsvOptions, header: bool | None) -> TextFile | None:
    """The file with its dialect, or None if it has no rows."""
    with open_text(file, options.encoding, "CSV") as stream:
        head = stream.read(_HEAD_BYTES)
        wanted = (options.skip_rows or 0) + 8
        while lines(head) < wanted and len(head) < BLOCK_BYTES and (more := stream.read(len(head))):
            head += more
        if stream.read(1):
            head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1] or head
    if options.separator is None:
        refuse_other_formats(head, file.url)
    dialect = sniff(decoded(head, file, 1).removeprefix("\ufeff"), file.url, options, header)
    return TextFile(file, options.encoding, dialect) if dialect else None


def _after(count: int, data: bytes) -> int:
    """The offset after this many lines, and a byte order mark."""
    return matched(rb"(?:\xef\xbb\xbf)?(?:[^\r\n]*+(?:\r\n?|\n|\Z)){%d}" % count, data)

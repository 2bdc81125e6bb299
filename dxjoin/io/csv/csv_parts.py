"""Reads blocks of a CSV file as columns of its table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import polars as pl
import pyarrow as pa

from dxjoin.io.csv.csv_columns import Typing
from dxjoin.io.csv.csv_parsed import ParsedBlocks, Place
from dxjoin.io.csv.csv_text import TextFile
from dxjoin.io.text.block_source import FilePart
from dxjoin.io.text.streams import Block
from dxjoin.kernels.frames import assemble


@dataclass(frozen=True)
class CsvPart(FilePart):
    text: TextFile
    columns: Mapping[str, str]
    """A column's name in the table -> its name in this file."""

    def place(self, block: Block) -> Place:
        return self.file.path, block.offset

    def read(self, blocks: Sequence[Block], names: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The table's columns as text: null where this file has no such column."""
        own = [self.columns[name] for name in names if name in self.columns]
        for frame in self.text.read(blocks, own):
            columns = {
                name: frame.get_column(self.columns[name])
                if name in self.columns
                else pl.Series(dtype=pl.String).clear(frame.height)
                for name in names
            }
            yield assemble(columns, frame.height)


@dataclass(frozen=True)
class CsvParsing:
    """How a table's blocks become values."""

    typing: Typing
    readings: Mapping[str, str]
    kept: ParsedBlocks

    def frames(
        self, part: CsvPart, blocks: Sequence[Block], schema: pa.Schema
    ) -> Iterator[pl.DataFrame]:
        """Each block's columns: as text, or as the values that `column` would make of that."""
        wanted = {f.name: self._own_reading(f) for f in schema if f.name not in part.implied}
        for kept, run in groupby(blocks, lambda block: self.kept.has(part.place(block), wanted)):
            if kept and wanted:
                for block in run:
                    yield pl.DataFrame(self.kept.batch(part.place(block), list(wanted)))
            else:
                yield from part.read(list(run), list(wanted))

    def column(self, text: pl.Series, field: pa.Field, url: str) -> pl.Series:
        if text.dtype != pl.String:
            return text
        return self.typing.convert(text, field, self.readings.get(field.name), url)

    def _own_reading(self, field: pa.Field) -> str | None:
        reading = self.readings.get(field.name)
        return reading if reading and self.typing.readings[reading].type == field.type else None

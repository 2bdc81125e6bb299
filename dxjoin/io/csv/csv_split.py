"""CSV files too large to hold in memory: each read takes the blocks that it needs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

import polars as pl
import pyarrow as pa

from dxjoin.io import hive, partition, spans
from dxjoin.io.csv.csv_columns import Typing
from dxjoin.io.csv.csv_parsed import ParsedBlocks, Place
from dxjoin.io.csv.csv_text import Block, TextFile
from dxjoin.io.source import Selection, Source, Split
from dxjoin.io.spans import Batch, Span
from dxjoin.kernels.buffers import VIEW_BYTES
from dxjoin.kernels.frames import assemble, stack

_STREAM_SPLITS = 4  # Each split of a compressed file unpacks all that comes before its rows.


@dataclass(frozen=True)
class CsvPart:
    """One file of the table, or some of its blocks."""

    text: TextFile
    blocks: Sequence[Block]
    columns: Mapping[str, str]
    """A column's name in the table -> its name in this file."""
    implied: Mapping[str, pa.Array] = field(default_factory=dict)
    """The one value of each Hive partition column."""

    def place(self, block: Block) -> Place:
        return self.text.file.path, block.offset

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
class Parsing:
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
                yield from (self.kept.frame(part.place(block), list(wanted)) for block in run)
            else:
                yield from part.read(list(run), list(wanted))

    def column(self, text: pl.Series, field: pa.Field, url: str) -> pl.Series:
        if text.dtype != pl.String:
            return text
        return self.typing.convert(text, field, self.readings.get(field.name), url)

    def _own_reading(self, field: pa.Field) -> str | None:
        reading = self.readings.get(field.name)
        return reading if reading and self.typing.readings[reading].type == field.type else None


@dataclass(frozen=True)
class CsvSplit:
    batches: Sequence[Batch]
    units: Mapping[int, tuple[CsvPart, Block]]
    """The file and block that each span's unit stands for."""
    schema: pa.Schema
    parsing: Parsing
    rows: int
    bytes: int

    def read(self, selection: Selection) -> Iterator[pl.DataFrame]:
        blocks = self._blocks()
        unit, frame = None, pl.DataFrame()
        for batch in self.batches:
            pieces = []
            for span in batch:
                if span.unit != unit:
                    unit, frame = span.unit, next(blocks)
                pieces.append(self._typed(frame.slice(span.start, span.rows), span, selection))
            yield partition.keep(stack(pieces), selection.predicate)

    def _blocks(self) -> Iterator[pl.DataFrame]:
        for _, group in groupby(self.units.values(), lambda unit: unit[0].text.file.path):
            parts, blocks = zip(*group, strict=True)
            yield from self.parsing.frames(parts[0], blocks, self.schema)

    def _typed(self, text: pl.DataFrame, span: Span, selection: Selection) -> pl.DataFrame:
        part, columns = self.units[span.unit][0], {}
        url = part.text.file.url
        for id, name in selection.columns.items():
            field = self.schema.field(name)
            if name in part.implied:
                columns[id] = hive.repeated(part.implied[name], field, span.rows)
            else:
                columns[id] = self.parsing.column(text.get_column(name), field, url)
        return assemble(columns, span.rows)


@dataclass(frozen=True, eq=False)
class CsvSource:
    name: str
    schema: pa.Schema
    paths: Sequence[str]
    parts: Sequence[CsvPart]
    heights: Sequence[Sequence[int]]
    """For each file, the rows of each block."""
    widths: Mapping[str, float]
    parsing: Parsing
    refresh: Callable[[Source], Source]
    kind: str = "csv"

    @cached_property
    def _units(self) -> list[tuple[CsvPart, Block]]:
        bare = [(replace(part, blocks=()), part.blocks) for part in self.parts]
        return [(part, block) for part, blocks in bare for block in blocks]

    @cached_property
    def _spans(self) -> list[Span]:
        heights = (height for own in self.heights for height in own)
        return [Span(unit, 0, height) for unit, height in enumerate(heights)]

    def current(self) -> Source:
        return self.refresh(self)

    def rows(self, selection: Selection | None = None) -> int:
        return sum(map(sum, self.heights))

    def blocks(self) -> int:
        return len(self._spans)

    def width(self, name: str) -> float:
        fixed = partition.fixed_width(self.schema.field(name).type)
        return fixed or self.widths.get(name, VIEW_BYTES)

    def bounds(self, name: str) -> None:
        return None

    def splits(self, selection: Selection, rows: int) -> Sequence[Split]:
        return self._splits(spans.pack(self._spans, rows), selection)

    def sample(self, selection: Selection, rows: int, seed: int) -> Sequence[Split]:
        return self._splits(spans.sample(self._spans, rows, seed), selection)

    def _splits(self, plans: Sequence[Sequence[Batch]], selection: Selection) -> list[Split]:
        schema = pa.schema(map(self.schema.field, dict.fromkeys(selection.columns.values())))
        row_bytes = sum(part.text.file.size for part in self.parts) / max(self.rows(), 1)
        splits: list[Split] = []
        for batches in self._fewer_for_streams(plans):
            units = {span.unit: self._units[span.unit] for batch in batches for span in batch}
            rows = sum(span.rows for batch in batches for span in batch)
            size = round(rows * row_bytes)
            splits.append(CsvSplit(batches, units, schema, self.parsing, rows, size))
        return splits

    def _fewer_for_streams(self, plans: Sequence[Sequence[Batch]]) -> Iterator[Sequence[Batch]]:
        for text, group in groupby(plans, lambda plan: self._units[plan[0][0].unit][0].text):
            own = list(group)
            for joined in spans.chunks(own, 1 if text.seekable else -(-len(own) // _STREAM_SPLITS)):
                yield [batch for plan in joined for batch in plan]

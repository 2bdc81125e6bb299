"""Text files too large to hold in memory: each read parses the blocks that it needs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, groupby
from typing import Any, Protocol, TypeVar

import polars as pl
import pyarrow as pa

from dxjoin.io import hive, partition, pruning, schemas, spans
from dxjoin.io.files import File
from dxjoin.io.source import Selection, Source, Split, TaskMap
from dxjoin.io.spans import Batch, Span
from dxjoin.io.text.streams import Block
from dxjoin.kernels.buffers import VIEW_BYTES
from dxjoin.kernels.frames import assemble, stack

T = TypeVar("T")

_STREAM_SPLITS = 4  # Each split of a compressed file unpacks all that comes before its rows.
_BLOCKS_PER_TASK = 4


@dataclass(frozen=True)
class FilePart:
    """One file of the table, or some of its blocks."""

    file: File
    seekable: bool
    blocks: Sequence[Block]
    implied: Mapping[str, pa.Array]
    """The one value of each Hive partition column."""


def survey(
    parts: Sequence[FilePart], examine: Callable[[Any], list[T]], run: TaskMap
) -> list[list[T]]:
    """For each part, what `examine` finds in each of its blocks. A task takes a few."""
    shares = [
        (number, replace(part, blocks=blocks))
        for number, part in enumerate(parts)
        for blocks in spans.chunks(part.blocks, _BLOCKS_PER_TASK if part.seekable else 2**62)
    ]
    found: list[list[T]] = [[] for _ in parts]
    results = run("infer_types", examine, [share for _, share in shares])
    for (number, _), result in zip(shares, results, strict=True):
        found[number] += result
    return found


class Parsing(Protocol):
    """How a table's blocks become values."""

    def frames(
        self, part: Any, blocks: Sequence[Block], schema: pa.Schema
    ) -> Iterator[pl.DataFrame]:
        """Each block's columns, as `column` takes them."""

    def column(self, parsed: pl.Series, field: pa.Field, url: str) -> pl.Series: ...


@dataclass(frozen=True)
class BlockSplit:
    batches: Sequence[Batch]
    units: Mapping[int, tuple[FilePart, Block]]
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
        for _, group in groupby(self.units.values(), lambda unit: unit[0].file.path):
            parts, blocks = zip(*group, strict=True)
            yield from self.parsing.frames(parts[0], blocks, self.schema)

    def _typed(self, text: pl.DataFrame, span: Span, selection: Selection) -> pl.DataFrame:
        part, columns = self.units[span.unit][0], {}
        url = part.file.url
        for id, name in selection.columns.items():
            field = self.schema.field(name)
            if name in part.implied:
                columns[id] = hive.repeated(part.implied[name], field, span.rows)
            else:
                columns[id] = self.parsing.column(text.get_column(name), field, url)
        return assemble(columns, span.rows)


@dataclass(frozen=True, eq=False)
class BlockSource:
    name: str
    schema: pa.Schema
    paths: Sequence[str]
    parts: Sequence[FilePart]
    heights: Sequence[Sequence[int]]
    """For each file, the rows of each block."""
    widths: Mapping[str, float]
    parsing: Parsing
    refresh: Callable[[Source], Source]
    kind: str = "csv"
    """JSON lines cost as CSV does: they are parsed on each read."""

    @cached_property
    def _units(self) -> list[tuple[FilePart, Block]]:
        bare = [(replace(part, blocks=()), part.blocks) for part in self.parts]
        return [(part, block) for part, blocks in bare for block in blocks]

    @cached_property
    def _spans(self) -> list[Span]:
        heights = (height for own in self.heights for height in own)
        return [Span(unit, 0, height) for unit, height in enumerate(heights)]

    @cached_property
    def _rows(self) -> int:
        return sum(map(sum, self.heights))

    @cached_property
    def _folders(self) -> dict[str, pl.Series]:
        """Each Hive column, with a value for each block."""
        return {
            key: schemas.conform(
                pa.concat_arrays([part.implied[key] for part, _ in self._units]),
                self.schema.field(key),
                "the folder names",
            )
            for key in (self._units[0][0].implied if self._units else ())
        }

    def _wanted(self, selection: Selection) -> list[Span]:
        passing = pruning.by_constants(selection, self._folders)
        return list(compress(self._spans, passing)) if passing else self._spans

    def current(self) -> Source:
        return self.refresh(self)

    def rows(self, selection: Selection | None = None) -> int:
        return sum(span.rows for span in self._wanted(selection)) if selection else self._rows

    def blocks(self) -> int:
        return len(self._spans)

    def width(self, name: str) -> float:
        fixed = partition.fixed_width(self.schema.field(name).type)
        return fixed or self.widths.get(name, VIEW_BYTES)

    def bounds(self, name: str) -> None:
        return None

    def splits(self, selection: Selection, rows: int) -> Sequence[Split]:
        return self._splits(spans.pack(self._wanted(selection), rows), selection)

    def sample(self, selection: Selection, rows: int, seed: int) -> Sequence[Split]:
        return self._splits(spans.sample(self._wanted(selection), rows, seed), selection)

    def _splits(self, plans: Sequence[Sequence[Batch]], selection: Selection) -> list[Split]:
        schema = pa.schema(map(self.schema.field, dict.fromkeys(selection.columns.values())))
        row_bytes = sum(part.file.size for part in self.parts) / max(self.rows(), 1)
        splits: list[Split] = []
        for batches in self._fewer_for_streams(plans):
            units = {span.unit: self._units[span.unit] for batch in batches for span in batch}
            rows = sum(span.rows for batch in batches for span in batch)
            size = round(rows * row_bytes)
            splits.append(BlockSplit(batches, units, schema, self.parsing, rows, size))
        return splits

    def _fewer_for_streams(self, plans: Sequence[Sequence[Batch]]) -> Iterator[Sequence[Batch]]:
        for _, group in groupby(plans, lambda plan: self._units[plan[0][0].unit][0].file):
            own = list(group)
            seekable = self._units[own[0][0][0].unit][0].seekable
            for joined in spans.chunks(own, 1 if seekable else -(-len(own) // _STREAM_SPLITS)):
                yield [batch for plan in joined for batch in plan]

"""A table in Parquet files. Its blocks are their row groups."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, groupby, pairwise
from typing import Any

import numpy as np

from dxjoin import thresholds, types
from dxjoin.io import partition, pruning, schemas, spans
from dxjoin.io.files import File
from dxjoin.io.parquet import walker
from dxjoin.io.parquet.declared import Declared
from dxjoin.io.parquet.decoder import Decoder
from dxjoin.io.parquet.footer import read_footers
from dxjoin.io.parquet.inferring import inferred
from dxjoin.io.parquet.layout import FileLayout
from dxjoin.io.parquet.parquet_split import Decoding, FileRows, ParquetSplit
from dxjoin.io.parquet.statistics import Statistics
from dxjoin.io.parquet.structures import ColumnChunk, slot
from dxjoin.io.source import Selection, Source, Split, TaskMap
from dxjoin.io.spans import Batch, Span

_SIZED_BLOCKS = 16
_MEASURED_ROWS = 64
_EXCESSIVE = 4
_TRUNCATED_STATISTIC = 64  # Writers cut longer text, so its length then says nothing.
_BLOCKS_PER_DOWNLOADED_RUN = 8


class ParquetSource:
    kind = "parquet"

    def __init__(
        self,
        name: str,
        files: Sequence[File],
        overrides: schemas.Overrides,
        run: TaskMap,
        refresh: Callable[[Source], Source],
    ) -> None:
        self._open(name, inferred(read_footers(files, run), overrides), refresh)

    @classmethod
    def declared(cls, name: str, table: Declared) -> "ParquetSource":
        source = cls.__new__(cls)
        source._open(name, table, lambda same: same)
        return source

    def _open(self, name: str, table: Declared, refresh: Callable[[Source], Source]) -> None:
        self.name, self.schema, self._table, self._refresh = name, table.schema, table, refresh
        self._footers = table.footers
        self.paths = [footer.file.url for footer in self._footers]
        self._blocks = [
            Span(unit, *rows)
            for unit, footer in enumerate(self._footers)
            for rows in pairwise(footer.starts)
        ]
        self._rows = sum(footer.rows for footer in self._footers)
        self._remote = any(not footer.file.local for footer in self._footers)
        self._known: dict[tuple[Any, ...], Any] = {}

    def current(self) -> Source:
        return self._refresh(self)

    def rows(self, selection: Selection | None = None) -> int:
        return sum(span.rows for span in self._wanted(selection)) if selection else self._rows

    def blocks(self) -> int:
        return len(self._blocks)

    def width(self, name: str) -> float:
        fixed = partition.fixed_width(self.schema.field(name).type)
        return fixed or self._once(self._variable_width, name)

    def bounds(self, name: str) -> tuple[int, int] | None:
        if not types.is_integer(self.schema.field(name).type):
            return None
        extents = [extent for extent in self._once(self._extents, name) if extent.has_values]
        if not extents or any(extent.low is None for extent in extents):
            return None
        return int(min(x.low for x in extents)), int(max(x.high for x in extents))

    def may_have_nulls(self, name: str) -> bool:
        return bool(self._once(self._may_have_nulls, name))

    def _may_have_nulls(self, name: str) -> bool:
        for unit, footer in enumerate(self._footers):
            if decoder := self._once(self._decoder, footer.layout, name):
                none = footer.no_nulls(decoder.stored.name)
            elif name in self._table.constants:
                none = self._table.constants[name][unit].is_valid
            else:
                none = any(self._table.counters[own] == name for own in footer.counters)
            if footer.rows and not none:
                return True
        return False

    def splits(self, selection: Selection, rows: int) -> Sequence[Split]:
        # With no index of its pages, each task that had part of a group would download all of it.
        whole = self._remote and not all(footer.indexed for footer in self._footers)
        plans, excess = [], self._once(self._excess, frozenset(selection.columns.values()))
        for times, blocks in groupby(self._wanted(selection), lambda block: excess.get(block, 1)):
            plans += spans.pack(list(blocks), max(rows // times, 1), whole)
        return self.splits_at(plans, selection)

    def sample(self, selection: Selection, rows: int, seed: int) -> Sequence[Split]:
        blocks, most = self._wanted(selection), None
        if self._remote and selection.memo is None:  # The scan will download the blocks again.
            most = max(len(blocks) // _BLOCKS_PER_DOWNLOADED_RUN, 1)
        plans = spans.sample(blocks, rows, seed, most_runs=most)
        # A batch has a fixed cost for each column, so a split's runs share one.
        return self.splits_at([[sum(runs, ())] for runs in plans], selection, sampled=True)

    def _once(self, method: Callable[..., Any], *arguments: Any) -> Any:
        key = (method.__name__, *arguments)
        if key not in self._known:
            self._known[key] = method(*arguments)
        return self._known[key]

    def _stored(self, layout: FileLayout) -> Any:
        return self._table.stored(layout.schema)

    def _decoder(self, layout: FileLayout, name: str) -> Decoder | None:
        """None if files of this layout do not store the column."""
        if (found := self._once(self._stored, layout).get(name)) is None:
            return None
        field, view = found
        renamed = None if view == field.type else view
        return Decoder(layout.fields[field.name], self.schema.field(name), renamed)

    # Splits

    def splits_at(
        self, plans: Sequence[Sequence[Batch]], selection: Selection, sampled: bool = False
    ) -> list[Split]:
        """A split for each list of batches. A span's unit is its file's position."""
        fields = {name: self.schema.field(name) for name in selection.columns.values()}
        row_bytes = sum(self._once(self._stored_width, name) for name in fields)
        decodings = self._once(self._decodings, tuple(fields))
        constants = {name: own for name, own in self._table.constants.items() if name in fields}

        def piece(span: Span) -> FileRows:
            footer, (unit, start, stop) = self._footers[span.unit], span
            decoding, leaves = decodings[footer.layout]
            first, last = bisect_right(footer.starts, start) - 1, bisect_left(footer.starts, stop)
            implied = {name: values[unit] for name, values in constants.items()}
            implied |= {x: footer.counters[own] for own, x in counters if own in footer.counters}
            if (deleted := self._table.deleted.get(unit)) is not None:
                deleted = deleted[slice(*np.searchsorted(deleted, [start, stop]))] - start
            groups, chunks = range(footer.starts[first], footer.starts[last]), footer.chunks
            own = chunks[first:last].take(leaves, axis=1)
            return FileRows(
                footer.file, decoding, own, groups, range(start, stop), implied, deleted
            )

        counters, paged = self._table.counters.items(), self._rows >= thresholds.PAGED_TABLE_ROWS
        splits: list[Split] = []
        for batches in plans:
            rows = sum(span.rows for batch in batches for span in batch)
            pieces = [[piece(span) for span in batch] for batch in batches]
            size = round(rows * row_bytes)
            splits.append(ParquetSplit(pieces, fields, rows, size, paged, sampled))
        return splits

    def _decodings(self, names: Sequence[str]) -> dict[FileLayout, tuple[Decoding, np.ndarray]]:
        """With the selected leaves. Layouts that agree on these columns share a decoding."""
        found, distinct = {}, list[Decoding]()
        for layout in dict.fromkeys(footer.layout for footer in self._footers):
            decoders = {x: own for x in names if (own := self._once(self._decoder, layout, x))}
            leaves, places = list[int](), {}
            for name, decoder in decoders.items():
                places[name] = slice(len(leaves), len(leaves) + len(decoder.stored.leaves))
                leaves += decoder.stored.leaves
            if not (same := next((x for x in distinct if x.decoders == decoders), None)):
                distinct.append(same := Decoding(decoders, places))
            found[layout] = same, np.array(leaves, np.intp)
        return found

    # Pruning

    def _wanted(self, selection: Selection) -> list[Span]:
        def extents(id: str) -> list[pruning.Extent]:
            return self._once(self._extents, selection.columns[id])

        tests = [
            self._by_constants(selection),
            pruning.by_predicate(selection.predicate, lambda column: extents(column.id)),
            *(pruning.by_ranges(ranges, extents(id)) for id, ranges in selection.ranges),
        ]
        numbers: Sequence[int] = range(len(self._blocks))
        for test in filter(None, tests):
            numbers = list(compress(numbers, map(test, numbers)))
        return [self._blocks[number] for number in numbers]

    def _by_constants(self, selection: Selection) -> pruning.Test | None:
        names = self._table.constants.keys() & selection.columns.values()
        constants = {x: own for x in names if (own := self._once(self._constant, x)) is not None}
        passed = pruning.by_constants(selection, constants)
        return None if passed is None else lambda block: passed[self._blocks[block].unit]

    def _constant(self, name: str) -> Any:
        """The column's value in each file, unless some file has more than one."""
        layouts = {footer.layout for footer in self._footers}
        if name in self._table.counters.values() or any(
            self._once(self._decoder, layout, name) for layout in layouts
        ):
            return None
        return schemas.conform(self._table.constants[name], self.schema.field(name), self.name)

    def _extents(self, name: str) -> list[pruning.Extent]:
        domain, constants = pruning.domain(self.schema.field(name).type), self._table.constants
        readers: dict[FileLayout, Statistics] = {}
        extents = list[pruning.Extent]()
        for unit, footer in enumerate(self._footers):
            decoder = self._once(self._decoder, footer.layout, name)
            if decoder is not None and decoder.comparable:
                if footer.layout not in readers:
                    readers[footer.layout] = Statistics(decoder.stored)
                extents += readers[footer.layout].of_groups(footer)
                continue
            same = pruning.UNKNOWN
            if decoder is None and not footer.counters:
                if name not in constants:
                    same = pruning.ALL_NULL
                elif domain is not None and pruning.domain(constants[name].type) == domain:
                    same = pruning.of_constant(constants[name][unit])
            extents += [same] * len(footer.chunks)
        return extents

    # Sizes

    def _chunks(self, name: str) -> Iterator[tuple[Span, list[ColumnChunk]]]:
        """The column's chunks in a few blocks from all over the table."""
        for block in self._blocks[:: -(-len(self._blocks) // _SIZED_BLOCKS) or 1]:
            footer = self._footers[block.unit]
            decoder = self._once(self._decoder, footer.layout, name)
            leaves = decoder.stored.leaves if decoder else range(0)
            own = footer.chunks[bisect_left(footer.starts, block.start), leaves.start : leaves.stop]
            yield block, list(map(ColumnChunk._make, own.tolist()))

    def _excess(self, names: frozenset[str]) -> dict[Span, int]:
        """The blocks whose rows are several times as wide as `width` says, and how many times."""
        varying = [x for x in names if not partition.fixed_width(self.schema.field(x).type)]
        if not varying or len(self._blocks) < 2:
            return {}
        decodings, sizes = self._once(self._decodings, tuple(varying)), list[int]()
        for footer in self._footers:
            sizes += (
                footer.chunks[:, decodings[footer.layout][1], slot("full_size")].sum(1).tolist()
            )
        widths = [size / block.rows for size, block in zip(sizes, self._blocks, strict=True)]
        if max(widths) < _EXCESSIVE * partition.text_width(0) * len(varying):
            return {}
        usual = sum(map(self.width, names))
        return {
            block: 2 ** int(math.log2(width / usual))
            for block, width in zip(self._blocks, widths, strict=True)
            if width >= _EXCESSIVE * usual
        }

    def _stored_width(self, name: str) -> float:
        sized = list(self._chunks(name))
        size = sum(max(chunk.size, 0) for _, chunks in sized for chunk in chunks)
        return size / max(sum(block.rows for block, _ in sized), 1)

    def _variable_width(self, name: str) -> float:
        """Stored sizes hide values that repeat, so statistics, or else a few rows, add to them."""
        rows, size, doubtful = 0, 0.0, []
        is_text = types.is_text(self.schema.field(name).type)
        for block, chunks in self._chunks(name):
            stored = sum(chunk.full_size for chunk in chunks)
            text = self._footers[block.unit].text
            longest = _longest_statistic(chunks[0], text) if is_text and chunks else None
            # A look would download the chunk, and one that is large hides little.
            costly = self._remote and stored > partition.text_width(0) * block.rows
            if chunks and longest is None and not costly:
                doubtful.append((stored, block))
            rows += block.rows
            size += max(stored - 4 * block.rows, (longest or 0) * block.rows)
        width = partition.text_width(size / max(rows, 1))
        if doubtful:
            stored, (unit, start, stop) = max(doubtful)
            selection = Selection({"values": name})
            head = Span(unit, start, min(stop, start + _MEASURED_ROWS))
            [frame] = self.splits_at([[(head,)]], selection)[0].read(selection)
            measured = partition.measured_width(frame["values"])
            # If its stored size told the truth, a wide block need not speak for the narrow ones.
            if measured > 2 * stored / (stop - start) or measured < _EXCESSIVE * width:
                width = max(width, measured)
        return width


def _longest_statistic(chunk: ColumnChunk, text: bytes) -> int | None:
    low, high = walker.kept(text, [chunk.low, chunk.high])
    if low is None or high is None:
        return None
    return longest if (longest := max(len(low), len(high))) < _TRUNCATED_STATISTIC else None

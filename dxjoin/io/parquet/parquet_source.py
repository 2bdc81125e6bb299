"""A table in Parquet files. Its blocks are their row groups."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import compress
from typing import Any

import polars as pl
import pyarrow as pa

from dxjoin import expr, types
from dxjoin.expr.tree import columns_of, conjunction, conjuncts
from dxjoin.io import hive, partition, pruning, schemas, spans
from dxjoin.io.files import File
from dxjoin.io.parquet.footer import Footer, read_footers, table_schema
from dxjoin.io.parquet.paging import Pager
from dxjoin.io.parquet.parquet_split import Decoding, ParquetSplit, Piece, polars_reads
from dxjoin.io.source import Selection, Source, Split, TaskMap
from dxjoin.io.spans import Batch, Span

_SIZED_BLOCKS = 16
_MEASURED_ROWS = 64
_TRUNCATED_STATISTIC = 64  # Writers cut longer text, so its length then says nothing.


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
        self.name = name
        self.paths = [file.url for file in files]
        self._refresh = refresh
        self._token = uuid.uuid4().hex
        self._footers = read_footers(files, run)
        examples = {(f.layout, *f.counters): f for f in self._footers}.values()
        parts = [(footer.file.url, table_schema(footer)) for footer in examples]
        stored = schemas.union(parts, {}) if not overrides else None
        self._spelling = schemas.spellings([schema.names for _, schema in parts])
        declared = self._footers[0].partition_types()
        declared |= {field.name: field.type for field in stored or ()} | dict(overrides)
        self._folders = hive.columns(files, list(self._spelling.values()), declared)
        in_folders = pa.schema((key, values.type) for key, values in self._folders.items())
        self.schema = schemas.union([*parts, ("the folder names", in_folders)], overrides)
        self._blocks: list[Span] = []
        self._groups: list[Any] = []
        for unit, footer in enumerate(self._footers):
            start = 0
            for group in footer.groups:
                self._blocks.append(Span(unit, start, start := start + group.num_rows))
                self._groups.append(group)
        self._rows = sum(block.rows for block in self._blocks)
        self._pager = Pager(self._footers, self._blocks, self._groups)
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

    def splits(self, selection: Selection, rows: int) -> Sequence[Split]:
        return self._splits(spans.pack(self._wanted(selection), rows), selection)

    def sample(self, selection: Selection, rows: int, seed: int) -> Sequence[Split]:
        plans = spans.sample(self._wanted(selection), rows, seed)
        # A batch has a fixed cost for each column, so a split's runs share one.
        return self._splits([[sum(runs, ())] for runs in plans], selection)

    def _once(self, method: Callable[[Any], Any], argument: Any) -> Any:
        key = (method.__name__, argument)
        if key not in self._known:
            self._known[key] = method(argument)
        return self._known[key]

    def _stored(self, footer: Footer) -> dict[str, pa.Field]:
        return self._once(self._stored_fields, footer.layout)

    def _stored_fields(self, layout: Any) -> dict[str, pa.Field]:
        return {self._spelling[f.name]: f for f in layout.schema if f.name in self._spelling}

    # Splits

    def _splits(self, plans: Sequence[Sequence[Batch]], selection: Selection) -> list[Split]:
        fields = {name: self.schema.field(name) for name in selection.columns.values()}
        row_bytes = sum(self._once(self._stored_width, name) for name in fields)
        decodings: dict[Any, Decoding] = {}

        def piece(span: Span) -> Piece:
            footer = self._footers[span.unit]
            # Polars trusts the file's own row count, which some writers get wrong.
            key = footer.layout, footer.file.local and footer.rows == footer.metadata.num_rows
            if key not in decodings:
                decodings[key] = self._decoding(footer, list(fields), key[1])
            implied = {n: pa.array([v[span.unit]]) for n, v in self._folders.items() if n in fields}
            implied |= {self._spelling[name]: values for name, values in footer.counters.items()}
            return Piece(footer.file, decodings[key], *span[1:], span.rows == footer.rows, implied)

        splits: list[Split] = []
        for batches in plans:
            rows = sum(span.rows for batch in batches for span in batch)
            pieces = [[piece(span) for span in batch] for batch in batches]
            pagings = [
                self._pager.paging(*pair, fields) for pair in zip(batches, pieces, strict=True)
            ]
            size = round(rows * row_bytes)
            splits.append(ParquetSplit(pieces, fields, rows, size, self._token, pagings))
        return splits

    def _decoding(self, footer: Footer, names: Sequence[str], ordinary: bool) -> Decoding:
        layout, in_file = footer.layout, self._stored(footer)
        stored = {name: in_file[name] for name in names if name in in_file}
        with_polars = (
            ordinary
            and all(polars_reads(f.type) and f.name not in layout.int96 for f in stored.values())
            and not any(map(_upsets_polars, layout.schema.types))
        )
        return Decoding(stored, layout.int96, with_polars)

    # Pruning

    def _wanted(self, selection: Selection) -> list[Span]:
        def extents(id: str) -> list[pruning.Extent]:
            return self._once(self._extents, selection.columns[id])

        tests = [
            self._by_folder(selection),
            pruning.by_predicate(selection.predicate, lambda column: extents(column.id)),
            *(pruning.by_ranges(ranges, extents(id)) for id, ranges in selection.ranges),
        ]
        numbers: Sequence[int] = range(len(self._blocks))
        for test in filter(None, tests):
            numbers = list(compress(numbers, map(test, numbers)))
        return [self._blocks[number] for number in numbers]

    def _by_folder(self, selection: Selection) -> pruning.Test | None:
        """Evaluates the conditions that read nothing but folder names, whatever their form."""
        values = {
            id: schemas.conform(self._folders[name], self.schema.field(name), self.name)
            for id, name in selection.columns.items()
            if name in self._folders and name not in self._spelling.values()
        }
        predicate = values and conjunction(
            part
            for part in conjuncts(selection.predicate)
            if all(column.id in values for column in columns_of(part)) and not expr.can_fail(part)
        )
        if not predicate:
            return None
        passed = expr.mask(predicate, pl.DataFrame(values)).to_list()
        return lambda block: passed[self._blocks[block].unit]

    def _extents(self, name: str) -> list[pruning.Extent]:
        domain = pruning.domain(self.schema.field(name).type)

        @cache
        def comparable(type: pa.DataType) -> bool:
            return domain is not None and pruning.domain(type) == domain

        of_statistics, extents = cache(pruning.of_statistics), list[pruning.Extent]()
        for unit, footer in enumerate(self._footers):
            field = self._stored(footer).get(name)
            if field is not None and comparable(field.type):
                leaf, extent = footer.layout.leaves[field.name].start, of_statistics(field.type)
                extents += [extent(g.column(leaf).statistics, g.num_rows) for g in footer.groups]
                continue
            same = pruning.UNKNOWN
            if field is None and not footer.counters:
                if name not in self._folders:
                    same = pruning.ALL_NULL
                elif comparable(self._folders[name].type):
                    same = pruning.of_constant(self._folders[name][unit])
            extents += [same] * len(footer.groups)
        return extents

    # Sizes

    def _chunks(self, name: str) -> Iterator[tuple[Span, list[Any]]]:
        """The column's chunks in a few blocks from all over the table."""
        for number in range(0, len(self._blocks), -(-len(self._blocks) // _SIZED_BLOCKS) or 1):
            footer = self._footers[self._blocks[number].unit]
            field = self._stored(footer).get(name)
            leaves = () if field is None else footer.layout.leaves[field.name]
            yield self._blocks[number], [self._groups[number].column(leaf) for leaf in leaves]

    def _stored_width(self, name: str) -> float:
        sized = list(self._chunks(name))
        size = sum(chunk.total_compressed_size for _, chunks in sized for chunk in chunks)
        return size / max(sum(block.rows for block, _ in sized), 1)

    def _variable_width(self, name: str) -> float:
        """Stored sizes hide values that repeat, so statistics, or else a few rows, add to them."""
        rows, size, doubtful = 0, 0.0, []
        for block, chunks in self._chunks(name):
            stored = sum(chunk.total_uncompressed_size for chunk in chunks)
            longest = (
                _longest_statistic(chunks) if types.is_text(self.schema.field(name).type) else None
            )
            if chunks and longest is None:
                doubtful.append((stored, block))
            rows += block.rows
            size += max(stored - 4 * block.rows, (longest or 0) * block.rows)
        width = partition.text_width(size / max(rows, 1))
        if doubtful:
            unit, start, stop = max(doubtful)[1]
            selection = Selection({"values": name})
            head = Span(unit, start, min(stop, start + _MEASURED_ROWS))
            [frame] = self._splits([[(head,)]], selection)[0].read(selection)
            width = max(width, partition.measured_width(frame["values"]))
        return width


def _longest_statistic(chunks: Sequence[Any]) -> int | None:
    statistics = chunks[0].statistics if chunks else None
    if statistics is None or not statistics.has_min_max or statistics.physical_type != "BYTE_ARRAY":
        return None
    longest = max(len(statistics.min_raw), len(statistics.max_raw))
    return longest if longest < _TRUNCATED_STATISTIC else None


@cache
def _upsets_polars(type: pa.DataType) -> bool:
    """Polars cannot open a file with such a column, even to read the others."""
    children = (type.field(i).type for i in range(type.num_fields))
    return (
        pa.types.is_decimal256(type)
        or isinstance(type, pa.BaseExtensionType)
        or (pa.types.is_timestamp(type) and (type.tz or "").startswith(("+", "-")))
        or any(map(_upsets_polars, children))
    )

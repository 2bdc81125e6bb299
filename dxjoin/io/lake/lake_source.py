"""A snapshot as a source. Footers are opened late, and only those of the files that are read."""

from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import compress

import pyarrow as pa

from dxjoin import types
from dxjoin.errors import InputError
from dxjoin.io import partition, pruning, schemas, spans
from dxjoin.io.lake.snapshot import Snapshot
from dxjoin.io.parquet.declared import Declared
from dxjoin.io.parquet.footer import Footer, read_footers
from dxjoin.io.parquet.parquet_source import ParquetSource
from dxjoin.io.source import Selection, Source, Split, TaskMap
from dxjoin.io.spans import Span

_FEW_FILES = 32
"""A sample would open about this many, so their row groups may as well inform the plan."""
_ROWS_PER_BLOCK = 2**20
_WHOLE_STATISTIC = 16  # Iceberg cuts text to this length.
_COMPRESSION = 3


class LakeSource:
    kind = "parquet"

    def __init__(
        self, name: str, snapshot: Snapshot, overrides: schemas.Overrides, run: TaskMap
    ) -> None:
        self.name = name
        self.schema = schemas.union([(name or "The table", snapshot.schema)], overrides)
        self.paths = [*snapshot.roots, *(file.url for file in snapshot.files)]
        self._snapshot, self._run = snapshot, run
        self._footers: dict[int, Footer] = {}
        self._latest: ParquetSource | None = None
        self._reader = lru_cache(8)(self._new_reader)
        self._extents = cache(self._file_extents)
        self._deleted = cache(snapshot.deleted)
        self._open([number for number, rows in enumerate(snapshot.rows) if rows is None])
        self._rows = [
            self._footers[number].rows if rows is None else rows
            for number, rows in enumerate(snapshot.rows)
        ]
        self._total = sum(self._rows)

    def current(self) -> Source:
        return self

    def rows(self, selection: Selection | None = None) -> int:
        if selection is None:
            return self._total
        files = self._wanted(selection)
        if len(files) <= _FEW_FILES:
            return self._reader(files).rows(selection)
        return sum(self._rows[number] for number in files)

    def blocks(self) -> int:
        if len(self._footers) == len(self._rows):
            return self._reader(tuple(range(len(self._rows)))).blocks()
        return sum(-(-rows // _ROWS_PER_BLOCK) for rows in self._rows)

    def width(self, name: str) -> float:
        if fixed := partition.fixed_width(self.schema.field(name).type):
            return fixed
        if self._latest is not None:
            return self._latest.width(name)
        ends = [end for x in self._extents(name) for end in (x.low, x.high) if end is not None]
        longest = max(map(len, ends)) if ends and isinstance(ends[0], bytes) else _WHOLE_STATISTIC
        if longest < _WHOLE_STATISTIC:
            return partition.text_width(longest)
        # Nothing says how long it is, so it gets an even share of a row among columns like it.
        alike = sum(partition.fixed_width(type) is None for type in self.schema.types)
        stored = sum(file.size for file in self._snapshot.files) / max(self._total, 1)
        return partition.text_width(max(_COMPRESSION * stored / alike, longest))

    def bounds(self, name: str) -> tuple[int, int] | None:
        if not types.is_integer(self.schema.field(name).type):
            return None
        extents = [extent for extent in self._extents(name) if extent.has_values]
        if extents and all(extent.low is not None for extent in extents):
            return int(min(x.low for x in extents)), int(max(x.high for x in extents))
        if len(self._footers) == len(self._rows):
            return self._reader(tuple(range(len(self._rows)))).bounds(name)
        return None

    def splits(self, selection: Selection, rows: int) -> Sequence[Split]:
        return self._reader(self._wanted(selection)).splits(selection, rows)

    def sample(self, selection: Selection, rows: int, seed: int) -> Sequence[Split]:
        files = self._wanted(selection)
        if len(files) <= _FEW_FILES:
            return self._reader(files).sample(selection, rows, seed)
        plans = spans.sample([Span(number, 0, self._rows[number]) for number in files], rows, seed)
        drawn = [[span for run in runs for span in run] for runs in plans]
        touched = tuple(sorted({span.unit for batch in drawn for span in batch}))
        units = {number: unit for unit, number in enumerate(touched)}
        batches = [tuple(span._replace(unit=units[span.unit]) for span in batch) for batch in drawn]
        reader = self._reader(touched)
        return reader.splits_at([[batch] for batch in batches], selection, sampled=True)

    def _wanted(self, selection: Selection) -> tuple[int, ...]:
        """The files that the log does not rule out."""

        def extents(id: str) -> list[pruning.Extent]:
            return self._extents(selection.columns[id])

        partitions = {
            name: schemas.conform(
                self._snapshot.constants[name], self.schema.field(name), self.name
            )
            for name in self._snapshot.partitions.intersection(selection.columns.values())
        }
        passed = pruning.by_constants(selection, partitions)
        tests = [
            None if passed is None else passed.__getitem__,
            pruning.by_predicate(selection.predicate, lambda column: extents(column.id)),
            *(pruning.by_ranges(ranges, extents(id)) for id, ranges in selection.ranges),
        ]
        numbers = list(compress(range(len(self._rows)), self._rows))
        for test in filter(None, tests):
            numbers = list(filter(test, numbers))
        return tuple(numbers)

    def _file_extents(self, name: str) -> list[pruning.Extent]:
        snapshot, type = self._snapshot, self.schema.field(name).type
        if type != snapshot.schema.field(name).type:
            return [pruning.UNKNOWN] * len(self._rows)
        if name in snapshot.partitions:
            return list(map(pruning.of_constant, snapshot.constants[name]))
        return snapshot.extents(name)

    def _new_reader(self, files: tuple[int, ...]) -> ParquetSource:
        self._open(files)
        snapshot, numbers = self._snapshot, pa.array(files, pa.int64())
        deleted = {unit: self._deleted(number) for unit, number in enumerate(files)}
        declared = Declared(
            self.schema,
            [self._footers[number] for number in files],
            snapshot.mapping.stored,
            {name: values.take(numbers) for name, values in snapshot.constants.items()},
            {unit: rows for unit, rows in deleted.items() if rows is not None},
        )
        reader = ParquetSource.declared(self.name, declared)
        if files:
            self._latest = reader
        return reader

    def _open(self, files: Sequence[int]) -> None:
        if not (unread := [number for number in files if number not in self._footers]):
            return
        listed = [self._snapshot.files[number] for number in unread]
        for file in listed:
            file.check()
        for number, footer in zip(unread, read_footers(listed, self._run), strict=True):
            if (logged := self._snapshot.rows[number]) not in (None, footer.rows):
                raise InputError(
                    f"{footer.file.url} has {footer.rows:,} rows, but the table's log says "
                    f"{logged:,}. The file was replaced, or the log is damaged."
                )
            self._footers[number] = footer

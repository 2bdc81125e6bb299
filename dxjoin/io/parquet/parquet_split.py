"""A task's rows of Parquet files, as late columns: none is fetched or decoded until it is used."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from dxjoin import thresholds
from dxjoin.expr.tree import columns_of
from dxjoin.io import schemas
from dxjoin.io.files import File
from dxjoin.io.parquet.column import ParquetColumn
from dxjoin.io.parquet.decoder import Decoder
from dxjoin.io.parquet.locating import Group, joined
from dxjoin.io.parquet.skipping import unwanted_spans
from dxjoin.io.parquet.structures import ColumnChunk, slot
from dxjoin.io.ranges import Fetcher
from dxjoin.io.source import Meter, Selection, unmetered
from dxjoin.kernels.compute import where
from dxjoin.kernels.gather import consecutive
from dxjoin.kernels.rows import Encoded, EntryTest, Rows

_CHEAP_BYTES = 2**20
"""So few take less time to download than a second round trip does."""
_WORTH_WAITING = 0.25
"""If the columns that choose the rows are a larger share than this, the rest come with them."""


@dataclass(frozen=True, eq=False)
class Decoding:
    """How to get the selected columns from files that are alike."""

    decoders: Mapping[str, Decoder]
    """By name in the table, for the columns that the files store."""
    leaves: Mapping[str, slice]
    """Where each one's chunks are among those of a piece."""


@dataclass(frozen=True)
class FileRows:
    """Consecutive rows of one file."""

    file: File
    decoding: Decoding
    chunks: np.ndarray
    """As a footer's, for the row groups that hold the rows, and the selected leaves."""
    groups: range
    """The rows of those groups."""
    rows: range
    implied: Mapping[str, pa.Scalar | range]
    """Columns that the file does not store: a Hive folder's one value, or a RangeIndex."""
    deleted: np.ndarray | None
    """Rows that a table format has deleted, counted from the first of `rows`."""


@dataclass(frozen=True)
class ParquetSplit:
    batches: Sequence[Sequence[FileRows]]
    fields: Mapping[str, pa.Field]
    rows: int
    bytes: int
    paged: bool
    """Whether the table is large enough to repay loading the page reader's kernels."""
    sampled: bool = False

    def read(self, selection: Selection) -> Iterator[pl.DataFrame]:
        return (rows.frame(selection.columns) for rows in self.read_late(selection))

    def read_late(self, selection: Selection, meter: Meter = unmetered) -> Iterator[Rows]:
        # What a sample downloads, the scan is likely to want.
        shares = self.sampled or bool(selection.again)
        fetcher = Fetcher(meter, selection.memo.fetched if selection.memo else None, shares)
        for batch in self.batches:
            for _, alike in groupby(batch, lambda piece: piece.decoding):
                yield _Batch(self, list(alike), selection, fetcher).rows()


class _Batch:
    """Pieces that are read as one. Their row groups' rows are numbered end to end."""

    def __init__(
        self,
        split: ParquetSplit,
        pieces: Sequence[FileRows],
        selection: Selection,
        fetcher: Fetcher,
    ) -> None:
        self._split, self._pieces, self._selection = split, pieces, selection
        self._fetcher, self._decoding = fetcher, pieces[0].decoding
        self._sizes = [len(piece.rows) for piece in pieces]
        self._height, self._spans, self._group_rows = sum(self._sizes), [], 0
        for piece in pieces:
            start = self._group_rows + piece.rows.start - piece.groups.start
            self._spans.append((start, start + len(piece.rows)))
            self._group_rows += len(piece.groups)
        self._chunks = np.concatenate([piece.chunks for piece in pieces])
        self._files = [piece.file for piece in pieces for _ in range(len(piece.chunks))]
        self._columns: dict[str, ParquetColumn] = {}
        self._fetched: set[str] = set()

    def rows(self) -> Rows:
        names, stored = self._selection.columns, self._decoding.decoders
        self._columns = {name: self._column(name) for name in {*names.values()} & {*stored}}
        late = {id: _Late(self, name) for id, name in names.items() if name in stored}
        rows = Rows([(late, None)], self._height)
        for id, name in names.items():
            if name not in stored:
                values, codes = self._implied(self._split.fields[name])
                rows = rows.beside(Rows([({id: values}, codes)], self._height))
        return self._passing(rows)

    def _passing(self, rows: Rows) -> Rows:
        selection, memo = self._selection, self._selection.memo
        if not (memo and selection.predicate):
            return where(self._unskipped(rows), selection.predicate)
        test = selection.test, *((id(x.file), x.rows) for x in self._pieces)
        if (numbers := memo.passed(test)) is not None:
            return rows if len(numbers) == rows.height else rows.take(numbers)
        rows = where(self._unskipped(rows), selection.predicate)
        if selection.again and not selection.ranges:
            memo.note_passed(test, rows.numbers)
        return rows

    def encoded(self, name: str, numbers: np.ndarray | None) -> Encoded:
        return self._columns[name].encoded(numbers, self._fetcher, partial(self._fetch, name))

    def matching(self, name: str, test: EntryTest) -> np.ndarray | None:
        return self._columns[name].matching(test, self._fetcher, partial(self._fetch, name))

    @cached_property
    def _numbers(self) -> np.ndarray | None:
        if self._height == self._group_rows:
            return None
        runs = [consecutive(*span) for span in joined(self._spans)]
        return runs[0] if len(runs) == 1 else np.concatenate(runs)

    def _groups(self, name: str) -> list[Group]:
        chunks = self._chunks[:, self._decoding.leaves[name]].tolist()
        pairs = zip(self._files, chunks, strict=True)
        return [Group(file, [*map(ColumnChunk._make, own)]) for file, own in pairs]

    def _column(self, name: str) -> ParquetColumn:
        decoder, groups = self._decoding.decoders[name], self._groups(name)
        make = partial(ParquetColumn, decoder, groups, self._numbers, self._split.paged)
        if (memo := self._selection.memo) is None:
            return make()
        size = sum(chunk.full_size for group in groups for chunk in group.chunks)
        size += self._height * (4 if decoder.width else 20)  # Codes, and the views of text.
        places = [(id(file.fs), file.path, chunks[0].data_at) for file, chunks in groups]
        key = decoder.stored.name, decoder.wanted.type, decoder.view, *self._spans, *places
        return memo.column(key, size, make, name in self._selection.again)

    def _fetch(self, name: str, rows: np.ndarray | None) -> None:
        """Get these rows of the column, and of those that will be asked for next.

        That makes two round trips at most: one for the columns that decide which rows are wanted,
        and one for the rest, of the row groups and pages that still have any.
        """
        if self._files[0].local:
            return
        sizes = self._chunks[..., slot("size")]
        names = {x for x, column in self._columns.items() if column.untouched} - self._fetched
        if name not in names:
            names = {name}
        elif len(names) == len(self._columns) and sizes.sum() > _CHEAP_BYTES:
            tested = columns_of(self._selection.predicate)
            first = names & {name, *(self._selection.columns[column.id] for column in tested)}
            needed = sum(sizes[:, self._decoding.leaves[own]].sum() for own in first)
            names = first if needed < _WORTH_WAITING * sizes.sum() else names
        self._fetched |= names
        locators = [self._columns[name].locator for name in sorted(names)]
        self._fetcher.fetch(at for locator in locators for at in locator.index_ranges(rows))
        parts = [part for locator in locators for part in locator.parts(rows, self._fetcher)]
        self._fetcher.fetch(at for part in parts for at in part.ranges)

    def _implied(self, field: pa.Field) -> Encoded:
        values: list[Any] = [piece.implied.get(field.name) for piece in self._pieces]
        if any(isinstance(value, range) for value in values):
            pairs = zip(self._pieces, values, strict=True)
            return pl.concat([_counted(*pair, field) for pair in pairs], rechunk=True), None
        type = next((value.type for value in values if value is not None), pa.null())
        series = schemas.conform(pa.array(values, type), field, "the folder names")
        return series, np.repeat(np.arange(len(values), dtype=np.uint32), self._sizes)

    def _unskipped(self, rows: Rows) -> Rows:
        """Those that are neither deleted nor on a page that is ruled out."""
        selection, decoders, unwanted = self._selection, self._decoding.decoders, []
        if self._height >= thresholds.PAGE_SKIPPING_ROWS:
            unwanted = list(unwanted_spans(selection, decoders, self._groups, self._fetcher))
        if not unwanted and all(piece.deleted is None for piece in self._pieces):
            return rows
        wanted, first = np.ones(self._height, bool), 0
        if self._numbers is not None:
            unwanted = np.searchsorted(self._numbers, np.array(unwanted, np.uint32)).tolist()
        for start, stop in unwanted:
            wanted[start:stop] = False
        for piece in self._pieces:
            if piece.deleted is not None:
                wanted[first + piece.deleted] = False
            first += len(piece.rows)
        return rows.where(wanted)


@dataclass(frozen=True)
class _Late:
    batch: _Batch
    name: str

    def encoded(self, numbers: np.ndarray | None) -> Encoded:
        return self.batch.encoded(self.name, numbers)

    def matching(self, test: EntryTest) -> np.ndarray | None:
        return self.batch.matching(self.name, test)


def _counted(piece: FileRows, value: pa.Scalar | range | None, field: pa.Field) -> pl.Series:
    if isinstance(value, range):
        values = pa.array(value[piece.rows.start : piece.rows.stop], pa.int64())
    else:
        values = pa.repeat(value, len(piece.rows))
    return schemas.conform(values, field, piece.file.url)

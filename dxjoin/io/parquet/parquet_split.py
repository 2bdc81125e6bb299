"""Decodes ranges of rows of Parquet files: with Polars where it can, and else with pyarrow."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import accumulate, groupby

import polars as pl
import pyarrow as pa

from dxjoin import expr, types
from dxjoin.errors import InputError
from dxjoin.expr.tree import Expr, columns_of, conjunction, conjuncts
from dxjoin.io import hive, partition, schemas
from dxjoin.io.files import File
from dxjoin.io.parquet.footer import loses_digits, open_file
from dxjoin.io.parquet.late import Paging
from dxjoin.io.source import Meter, Selection, unmetered
from dxjoin.kernels.compute import where
from dxjoin.kernels.frames import assemble, stack
from dxjoin.kernels.rows import Rows

_ARROW_BATCH_ROWS = 65_536


@dataclass(frozen=True, eq=False)
class Decoding:
    """How to get the selected columns from files that are alike."""

    stored: Mapping[str, pa.Field]
    """A column's name in the table -> its field in the file, if the file has it."""
    int96: frozenset[str]
    with_polars: bool


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of one file."""

    file: File
    decoding: Decoding
    start: int
    stop: int
    whole: bool
    implied: Mapping[str, pa.Array | range]
    """Columns that the file does not store: a Hive folder's one value, or a RangeIndex."""

    @property
    def rows(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class ParquetSplit:
    batches: Sequence[Sequence[Piece]]
    fields: Mapping[str, pa.Field]
    rows: int
    bytes: int
    token: str
    """Names the open source, for as long as which a parsed footer may be used again."""
    pagings: Sequence[Paging | None]

    def read(self, selection: Selection) -> Iterator[pl.DataFrame]:
        return (rows.frame(selection.columns) for rows in self.read_late(selection))

    def read_late(self, selection: Selection, meter: Meter = unmetered) -> Iterator[Rows]:
        meter(self.bytes)
        names = selection.columns
        for pieces, paging in zip(self.batches, self.pagings, strict=True):
            if paging is None:
                yield Rows.of(self._batch(pieces, selection))
            else:
                rows = paging.rows(selection, partial(self._columns, pieces, names))
                yield where(rows, selection.predicate)

    def _columns(
        self, pieces: Sequence[Piece], names: Mapping[str, str], ids: Sequence[str]
    ) -> pl.DataFrame:
        return self._batch(pieces, Selection({id: names[id] for id in ids}))

    def _batch(self, pieces: Sequence[Piece], selection: Selection) -> pl.DataFrame:
        # Whole files that are alike are read in one call.
        groups = groupby(pieces, lambda piece: piece.decoding if piece.whole else id(piece))
        return stack([self._read(list(group), selection) for _, group in groups])

    def _read(self, pieces: Sequence[Piece], selection: Selection) -> pl.DataFrame:
        decoding = pieces[0].decoding
        wanted = {id: self.fields[name] for id, name in selection.columns.items()}
        stored = {
            id: decoding.stored[f.name] for id, f in wanted.items() if f.name in decoding.stored
        }
        ready = {id for id in stored if same_storage(stored[id].type, wanted[id].type)}
        early, late = _divide(selection.predicate, ready if len(ready) == len(wanted) else set())
        frame = (
            self._with_polars(pieces, stored, early) if decoding.with_polars and stored else None
        )
        if frame is None:
            late = selection.predicate
            frame = stack([_with_arrow(piece, stored, wanted) for piece in pieces])
            ready = set(stored)
        if len(ready) < len(wanted):
            columns = {}
            for id, field in wanted.items():
                if id in ready:
                    columns[id] = frame[id]
                elif id in stored:
                    values = types.from_series(frame[id], types.plain(stored[id].type))
                    columns[id] = schemas.conform(values, field, pieces[0].file.url)
                else:
                    columns[id] = pl.concat([_implied(x, field) for x in pieces], rechunk=True)
            frame = pl.DataFrame(columns)
        return partition.keep(frame, late)

    def _with_polars(
        self, pieces: Sequence[Piece], stored: Mapping[str, pa.Field], predicate: Expr | None
    ) -> pl.DataFrame | None:
        """The rows, or None if Polars cannot decode them: pyarrow then does, or says why not."""
        first, frame = pieces[0], None
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            if first.whole:
                scan, found = _scan([piece.file.path for piece in pieces])
            else:
                scan, found = _scan_again(first.file.path, self.token)
                scan = scan.slice(first.start, first.rows)
            columns = []
            for id, field in stored.items():
                column, dtype = pl.nth(found[field.name][0]), types.storage(field.type)
                columns.append(
                    (column if found[field.name][1] == dtype else column.cast(dtype)).alias(id)
                )
            scan = scan.select(columns)
            frame = (
                scan if predicate is None else scan.filter(expr.to_polars(predicate))
            ).collect()
        for piece in pieces:
            piece.file.check()
        return frame


Scan = tuple[pl.LazyFrame, dict[str, tuple[int, pl.DataType]]]


def _scan(paths: list[str]) -> Scan:
    """A lazy frame, and each column's position, since Polars takes names like ^a$ as patterns."""
    # Blocks are pruned before this, by rules that are known to hold for every writer.
    scan = pl.scan_parquet(
        paths, glob=False, hive_partitioning=False, use_statistics=False, credential_provider=None
    )
    return scan, {name: (i, dtype) for i, (name, dtype) in enumerate(scan.collect_schema().items())}


@lru_cache(maxsize=64)
def _scan_again(path: str, token: str) -> Scan:
    """A lazy frame keeps its footer, so the splits of a large file parse that only once."""
    return _scan([path])


@cache
def polars_reads(type: pa.DataType) -> bool:
    """Whether Polars gives the values that pyarrow gives."""
    flat = (types.is_number, types.is_text, types.is_binary, types.is_boolean, types.is_timestamp)
    return not isinstance(type, pa.BaseExtensionType) and (
        type == pa.date32() or any(test(type) for test in flat)
    )


def same_storage(a: pa.DataType, b: pa.DataType) -> bool:
    return a == b or (types.storage(a) == types.storage(b) and not types.is_opaque(b))


def _divide(predicate: Expr | None, ready: set[str]) -> tuple[Expr | None, Expr | None]:
    """The part of the predicate that the decoder can apply, and the rest."""
    early, late = [], []
    for part in conjuncts(predicate):
        ids = {column.id for column in columns_of(part)}
        if ids and ids <= ready and not expr.can_fail(part):
            early.append(part)
        else:
            late.append(part)
    return conjunction(early), conjunction(late)


def _implied(piece: Piece, field: pa.Field) -> pl.Series:
    value = piece.implied.get(field.name, pa.nulls(1))
    if isinstance(value, range):
        return schemas.conform(pa.array(value[piece.start : piece.stop]), field, piece.file.url)
    return hive.repeated(value, field, piece.rows)


def _with_arrow(
    piece: Piece, stored: Mapping[str, pa.Field], wanted: Mapping[str, pa.Field]
) -> pl.DataFrame:
    if not stored:
        return assemble({}, piece.rows)
    names = list(dict.fromkeys(field.name for field in stored.values()))
    int96 = [name for name in names if name in piece.decoding.int96]
    with piece.file.reading("Parquet"):
        table = _read_rows(piece, names, "us")
        fine = _read_rows(piece, int96, "ns") if int96 else table
    columns = {}
    for id, field in stored.items():
        values = table[field.name]
        if field.name in int96:
            values = _int96(values, fine[field.name], wanted[id], piece.file)
        columns[id] = schemas.conform(values, wanted[id], piece.file.url)
    return pl.DataFrame(columns)


def _int96(
    coarse: pa.ChunkedArray, fine: pa.ChunkedArray, field: pa.Field, file: File
) -> pa.ChunkedArray:
    if not loses_digits(coarse.combine_chunks(), fine.combine_chunks()):
        return coarse
    if field.type == pa.timestamp("us"):
        raise InputError(
            f"Column {field.name!r} of {file.url} has nanoseconds. "
            f"Read it with types={{{field.name!r}: 'timestamp_ns'}}."
        )
    schemas.conform(coarse, field.with_type(fine.type), file.url)  # Fails if `fine` wrapped.
    return fine


def _read_rows(piece: Piece, names: list[str], int96_unit: str) -> pa.Table:
    with open_file(piece.file, int96_unit) as reader:
        sizes = [reader.metadata.row_group(i).num_rows for i in range(reader.num_row_groups)]
        # Leaves are chosen by number: by name, "a.b" would also mean field b of a struct a.
        leaves = [i for i, path in enumerate(reader.reader.column_paths) if path[0] in names]
        batches = []
        for group, position in enumerate(accumulate([0, *sizes[:-1]])):
            if position >= piece.stop or position + sizes[group] <= piece.start:
                continue
            size = min(max(piece.rows, 64), _ARROW_BATCH_ROWS)
            for batch in reader.reader.iter_batches(size, [group], leaves, use_threads=False):
                low, high = max(piece.start - position, 0), piece.stop - position
                if low < len(batch):
                    batches.append(batch.slice(low, high - low))
                position += len(batch)
                if position >= piece.stop:
                    break
    if sum(map(len, batches)) != piece.rows:
        raise ValueError("it has fewer rows than its footer says")
    return pa.Table.from_batches(batches)

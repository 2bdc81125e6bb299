"""A stream is rows that have not been computed yet: an origin, and the steps fused onto it."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dxjoin.exchange.chunks import Portion
from dxjoin.exchange.dataset import Dataset
from dxjoin.exchange.stage import Names, Part, Step, Stored
from dxjoin.expr.tree import Column, Expr
from dxjoin.io.source import Selection, Source, Split, is_remote
from dxjoin.kernels.ordering import Ordering
from dxjoin.operators.buckets import ROW_BYTES, Ranges
from dxjoin.operators.key_filter import ApplyFilter, RowFilter
from dxjoin.operators.map_batches import MapBatches
from dxjoin.operators.scan import Nothing, Read, narrowed
from dxjoin.operators.steps import Count, Filter, Project

Placed = list[tuple[Part, str | None]]
"""Parts, each with the worker where it had best run."""

_LEAST_SPLIT_ROWS = 2**18


@dataclass(frozen=True)
class FromSource:
    source: Source
    selection: Selection
    node: int
    width: float
    threads: int

    @property
    def bytes(self) -> float:
        return self.source.rows() * (self.width + ROW_BYTES)

    @property
    def rows(self) -> int:
        return self.source.rows()

    def parts(self, count: int, needed: Names, by_position: bool) -> Placed:
        selection = narrowed(self.selection, needed)
        return [
            (Read(split, selection, self.node), None) for split in self.splits(count, selection)
        ]

    def splits(self, count: int, selection: Selection) -> Sequence[Split]:
        rows = max(math.ceil(self.rows / count), 1)
        splits = self.source.splits(selection, rows)
        if len(splits) >= min(count, self.threads):
            return splits
        # Blocks were skipped, and what is left would keep only some of the threads busy.
        share = max(
            math.ceil(sum(split.rows for split in splits) / self.threads), _LEAST_SPLIT_ROWS
        )
        return self.source.splits(selection, share) if share < rows else splits


@dataclass(frozen=True)
class FromDataset:
    dataset: Dataset

    @property
    def bytes(self) -> float:
        return self.dataset.bytes + ROW_BYTES * self.rows

    @property
    def rows(self) -> int:
        return self.dataset.rows

    def parts(self, count: int, needed: Names, by_position: bool) -> Placed:
        """Runs of small pieces, and shares of large ones, in order."""
        dataset, target = self.dataset, max(self.rows / count, 1)
        if count == 1:
            return [(Stored(dataset.id), dataset.homes[int(dataset.piece_rows.argmax())])]
        parts: Placed = []
        sizes, before = (
            dataset.piece_rows.tolist(),
            dataset.piece_rows.cumsum() - dataset.piece_rows,
        )

        def shares(piece: int) -> int:
            return max(round(sizes[piece] / target), 1) if by_position else 1

        def task_of(piece: int) -> tuple[str | None, float]:
            # By its middle, or pieces of nearly the target's size would fall into one task.
            task = (before[piece] + sizes[piece] / 2) // target
            return dataset.homes[piece], -1 - piece if shares(piece) > 1 else task

        filled = [piece for piece, rows in enumerate(sizes) if rows]
        for (home, _), run in itertools.groupby(filled, task_of):
            pieces = list(run)
            count = shares(pieces[0])
            parts += [
                (Stored(dataset.id, pieces, Portion(None, n, count)), home) for n in range(count)
            ]
        return parts


@dataclass(frozen=True)
class FromParts:
    """Parts that are fixed already."""

    placed: Placed
    bytes: float = 0
    rows: int = 0

    def parts(self, count: int, needed: Names, by_position: bool) -> Placed:
        return self.placed


@dataclass(frozen=True)
class Bucketing:
    """Says that task i has exactly the rows whose key hashes into `ranges[i]`.

    Each part of the key is a set of columns that are equal.
    """

    key: tuple[frozenset[str], ...]
    ranges: Ranges

    @property
    def count(self) -> int:
        return self.ranges[-1][1]

    def positions(self, names: tuple[str, ...]) -> list[int] | None:
        """Where each part of the key stands among these columns, if they cover it."""
        found = [next((n for n, name in enumerate(names) if name in part), -1) for part in self.key]
        return found if found and -1 not in found else None


@dataclass(frozen=True)
class Stream:
    origin: FromSource | FromDataset | FromParts
    names: tuple[str, ...]
    steps: tuple[Step, ...] = ()
    datasets: tuple[Dataset, ...] = ()
    """Those that its tasks read. A dataset is dropped when nothing refers to it."""
    peak_bytes: float = 0
    """The most that any step is expected to give."""
    table_bytes: float = 0
    """The broadcast tables that its tasks need in memory together."""
    bucketing: Bucketing | None = None
    ordering: Ordering | None = None
    """Set where an aggregate's groups come out sorted."""
    title: str = ""
    """What its tasks do, for their names."""

    @classmethod
    def of(cls, dataset: Dataset, names: tuple[str, ...]) -> "Stream":
        return cls(FromDataset(dataset), names, datasets=(dataset,))

    @property
    def work(self) -> float:
        """About the bytes that its tasks go through."""
        return max(self.origin.bytes, self.peak_bytes) + sum(own.bytes for own in self.datasets)

    @property
    def costly(self) -> bool:
        """Whether few bytes may take long: they are parsed, downloaded, or given to users' code."""
        source = self.origin.source if isinstance(self.origin, FromSource) else None
        slow = source and (source.kind == "csv" or is_remote(source))
        return bool(slow) or any(isinstance(step, MapBatches) for step in self.steps)

    @property
    def held(self) -> Dataset | None:
        """The dataset, if the stream is one and nothing more."""
        bare = all(isinstance(step, Count) for step in self.steps)
        return self.origin.dataset if bare and isinstance(self.origin, FromDataset) else None

    @property
    def plain(self) -> bool:
        """Whether it only reads, filters and projects, and so is cheap to run twice."""
        simple = Count | Filter | Project | ApplyFilter
        parsed = isinstance(self.origin, FromSource) and self.origin.source.kind == "csv"
        fixed = isinstance(self.origin, FromParts)
        return not (parsed or fixed) and all(isinstance(step, simple) for step in self.steps)

    def then(self, step: Step, names: tuple[str, ...] | None = None) -> "Stream":
        return replace(
            self,
            steps=(*self.steps, step),
            names=self.names if names is None else names,
            ordering=self.ordering if isinstance(step, Count | Filter) else None,
        )

    def projected(self, exprs: tuple[tuple[Column, Expr], ...]) -> "Stream":
        copies = [(value.id, column.id) for column, value in exprs if isinstance(value, Column)]
        bucketing, ordering = self.bucketing, self.ordering
        if bucketing:
            key = (frozenset(new for old, new in copies if old in part) for part in bucketing.key)
            bucketing = replace(bucketing, key=tuple(key))
        if ordering:
            ordering = replace(
                ordering, names=tuple(dict(copies).get(n, "") for n in ordering.names)
            )
        stream = self.then(Project(exprs), tuple(column.id for column, _ in exprs))
        return replace(stream, bucketing=bucketing, ordering=ordering)

    def to_be_reread(self) -> "Stream":
        if not isinstance(origin := self.origin, FromSource):
            return self
        return replace(self, origin=replace(origin, selection=origin.selection.to_be_reread()))

    def is_sorted_by(self, wanted: Ordering) -> bool:
        return self.ordering is not None and self.ordering.first(len(wanted.names)) == wanted

    def filtered(self, row_filter: RowFilter, node: int) -> "Stream":
        origin, name = self.origin, row_filter.columns[0].id
        if row_filter.ranges and self.plain and isinstance(origin, FromSource):
            selection = origin.selection
            if name in selection.columns:
                ranges = (*selection.ranges, (name, row_filter.ranges))
                origin = replace(origin, selection=replace(selection, ranges=ranges))
        datasets = (*self.datasets, row_filter.dataset)
        return replace(self, origin=origin, datasets=datasets).then(row_filter.step(node))

    def parts(self, count: int, needed: Names, by_position: bool) -> Placed:
        for step in reversed(self.steps):
            needed = step.reads(needed)
        return self.origin.parts(count, needed, by_position) or [(Nothing(), None)]

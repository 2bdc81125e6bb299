"""Where a task's rows go: into a piece (Hive's RS), to a sink, or back to the caller."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import polars as pl

from dxjoin.cost.sample import Draw, draw
from dxjoin.exchange.chunks import Chunk
from dxjoin.exchange.piece import Piece
from dxjoin.exchange.task import Batches, Task
from dxjoin.io.source import Writer, Written
from dxjoin.kernels.frames import bounded, compact
from dxjoin.kernels.keys import KeyColumns, heavy_words
from dxjoin.kernels.ordering import Ordering
from dxjoin.kernels.partition import counting_sort, hash_buckets
from dxjoin.kernels.rows import Rows
from dxjoin.kernels.stopwatch import phase

_HEAVY_SHARE = 0.01


class Splitter(Protocol):
    @property
    def count(self) -> int: ...

    def split(self, rows: Rows, heavy: Counter[int]) -> tuple[Rows, np.ndarray]:
        """The rows to keep, and each one's bucket."""


@dataclass(frozen=True)
class ByHash:
    keys: KeyColumns
    count: int
    drop_null_keys: bool = False
    salt: int = 1

    def split(self, rows: Rows, heavy: Counter[int]) -> tuple[Rows, np.ndarray]:
        words = self.keys.encode(rows)
        values = words.matchable()
        heavy.update(heavy_words(values, _HEAVY_SHARE))
        if words.valid is not None and self.drop_null_keys:
            return rows.where(words.valid), hash_buckets(values, self.count, self.salt)
        return rows, hash_buckets(words.values, self.count, self.salt)


@dataclass(frozen=True)
class ByRange:
    ordering: Ordering
    bounds: pl.DataFrame

    @property
    def count(self) -> int:
        return 2 * self.bounds.height + 1

    def split(self, rows: Rows, heavy: Counter[int]) -> tuple[Rows, np.ndarray]:
        return rows, self.ordering.buckets(rows.frame(self.ordering.names), self.bounds)


def in_buckets(
    rows: Rows, names: tuple[str, ...], by: Splitter | None, heavy: Counter[int], limit: int
) -> Iterator[Chunk]:
    """The rows as bounded chunks, each in bucket order."""
    starts = np.array([0, rows.height], np.uint32)
    if by is not None:
        rows, buckets = by.split(rows, heavy)
        order, starts = counting_sort(buckets, by.count)
        rows = rows.read(names).take(order)
    offset = 0
    for frame, size in bounded(rows.frame(names), limit):
        yield Chunk(starts.clip(offset, offset + frame.height) - np.uint32(offset), size, frame)
        offset += frame.height


@dataclass(frozen=True)
class Keep:
    dataset: str
    names: tuple[str, ...]
    by: Splitter | None

    @property
    def buckets(self) -> int:
        return self.by.count if self.by else 1

    @property
    def keys(self) -> KeyColumns | None:
        return self.by.keys if isinstance(self.by, ByHash) else None

    def __call__(self, batches: Batches, task: Task) -> Piece:
        piece, limit = Piece.of(self.dataset, task), 2 * task.budget.batch
        with phase("exchanging"):
            for rows in batches:
                for chunk in in_buckets(rows, self.names, self.by, piece.heavy, limit):
                    piece.add(chunk, task)
        return piece


def frames(batches: Batches, names: tuple[str, ...]) -> Iterator[pl.DataFrame]:
    for rows in batches:
        yield rows.frame(names)


@dataclass(frozen=True)
class Write:
    names: tuple[str, ...]
    writer: Writer

    def __call__(self, batches: Batches, task: Task) -> Written:
        with phase("writing"):
            return self.writer(batches, self.names)


@dataclass(frozen=True)
class Collect:
    names: tuple[str, ...]
    convert: Callable[[list[pl.DataFrame]], Any] | None = None

    def __call__(self, batches: Batches, task: Task) -> Any:
        with phase("writing"):
            found = list(frames(batches, self.names))
            return self.convert(found) if self.convert else [compact(frame) for frame in found]


@dataclass(frozen=True)
class Discard:
    """Computes these columns and drops them. Steps take the counts as rows pass."""

    names: tuple[str, ...] = ()

    def __call__(self, batches: Batches, task: Task) -> None:
        for _ in frames(batches, self.names):
            pass


@dataclass(frozen=True)
class Thin:
    """Keeps about `share` of the rows that the task is given, for a sample."""

    names: tuple[str, ...]
    share: float
    seed: int

    def __call__(self, batches: Batches, task: Task) -> list[Draw]:
        return [
            draw(rows, self.names, None, self.share * rows.height, (self.seed, task.index, number))
            for number, rows in enumerate(batches)
        ]

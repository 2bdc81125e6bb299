"""Chunks: batches in bucket order, in memory or in a scratch file, and reading their buckets."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from dxjoin.exchange.task import QUERY, Task
from dxjoin.io.scratch import ScratchFile, copied, to_batch
from dxjoin.kernels.frames import stack

_LONG_ROWS = 2**17
_MAPPED_AT_ONCE = 4
"""Touching one byte of a mapped file may bring in two megabytes around it."""


@dataclass(frozen=True)
class Portion:
    """Some rows of every chunk: a range of buckets, and one of `shares` equal parts of that."""

    buckets: tuple[int, int] | None = None
    share: int = 0
    shares: int = 1

    def of(self, starts: np.ndarray) -> tuple[int, int]:
        """The first row, and the number of rows."""
        first, last = self.buckets or (0, len(starts) - 1)
        start, rows = int(starts[first]), int(starts[last]) - int(starts[first])
        skipped = rows * self.share // self.shares
        return start + skipped, rows * (self.share + 1) // self.shares - skipped


@dataclass(frozen=True)
class Chunk:
    """`starts` has each bucket's first row, and then the height."""

    starts: np.ndarray
    bytes: int
    data: pl.DataFrame | tuple[ScratchFile, range]

    def spilled(self, file: ScratchFile, task: Task) -> "Chunk":
        assert isinstance(self.data, pl.DataFrame)
        if not self.data.width:
            return self
        place = file.append(to_batch(self.data))
        task.tally.add(QUERY, "bytes_spilled", len(place))
        return replace(self, data=(file, place))

    def size(self, portion: Portion) -> float:
        """About how many bytes the portion has."""
        return portion.of(self.starts)[1] * (self.bytes / int(self.starts[-1]) + 8)


def frames_of(
    chunks: Iterable[Chunk], names: list[str], portion: Portion, limit: float
) -> Iterator[pl.DataFrame]:
    """The portion of the chunks, in order, put together until a frame has `limit` bytes."""
    run, size = list[Chunk](), 0.0
    for chunk in chunks:
        if own := chunk.size(portion):
            run.append(chunk)
            # Joining chunks copies them, which a long one does not need.
            if (size := size + own) >= limit or portion.of(chunk.starts)[1] >= _LONG_ROWS:
                yield stack([pl.DataFrame(part) for part in slices(run, names, portion)])
                run, size = [], 0.0
    if run:
        yield stack([pl.DataFrame(part) for part in slices(run, names, portion)])


def slices(
    chunks: list[Chunk], names: list[str], portion: Portion
) -> Iterator[pl.DataFrame | pa.RecordBatch]:
    """One frame for each run of chunks in memory, and one copied batch for each run on disk.

    A reader meets every chunk, so the work for each must be next to nothing.
    """
    if not names:
        yield pl.DataFrame(height=sum(portion.of(chunk.starts)[1] for chunk in chunks))
        return
    for in_memory, run in groupby(chunks, lambda chunk: isinstance(chunk.data, pl.DataFrame)):
        places: list[tuple[Any, tuple[int, int]]] = [(c.data, portion.of(c.starts)) for c in run]
        if in_memory:
            frame = stack([data.slice(*rows) for data, rows in places])
            yield pl.DataFrame([frame.get_column(name) for name in names])
        else:
            steps = range(0, len(places), _MAPPED_AT_ONCE)
            copies = [copied(places[n : n + _MAPPED_AT_ONCE], names) for n in steps]
            yield copies[0] if len(copies) == 1 else pa.concat_batches(copies)

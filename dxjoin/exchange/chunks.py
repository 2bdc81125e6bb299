"""Chunks: batches in bucket order, in memory or in a scratch file, and reading their buckets."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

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
    """Some rows of a piece: a range of buckets, and one of `shares` consecutive parts of that."""

    buckets: tuple[int, int] | None = None
    share: int = 0
    shares: int = 1
    in_order: bool = False
    """Whether buckets must be read in the order of the pieces, which takes more requests."""


@dataclass(frozen=True)
class Chunk:
    """`starts` has each bucket's first row, and then the height."""

    starts: np.ndarray
    bytes: int
    data: pl.DataFrame | tuple[ScratchFile, range]

    def spilled(self, file: ScratchFile, task: Task | None) -> "Chunk":
        if not isinstance(self.data, pl.DataFrame) or not self.data.width:
            return self
        place = file.append(to_batch(self.data))
        if task:
            task.tally.add(QUERY, "bytes_spilled", len(place))
        return replace(self, data=(file, place))


class Cut(NamedTuple):
    """Consecutive rows of a chunk. A reader meets every chunk, so this must cost little."""

    data: Any
    start: int
    rows: int
    size: float
    fetched: bool = False
    """Whether it came from another worker, and so has just the columns that were asked for."""


def cuts_of(chunks: Iterable[Chunk], portion: Portion) -> list[Cut]:
    first, last = portion.buckets or (0, -1)
    spans = [(chunk, int(chunk.starts[first]), int(chunk.starts[last])) for chunk in chunks]
    total = sum(stop - start for _, start, stop in spans)
    skipped = total * portion.share // portion.shares
    wanted = total * (portion.share + 1) // portion.shares - skipped
    cuts = []
    for chunk, start, stop in spans:
        if (rows := min(stop - start - skipped, wanted)) > 0:
            size = rows * (chunk.bytes / int(chunk.starts[-1]) + 8)
            cuts.append(Cut(chunk.data, start + skipped, rows, size))
            wanted -= rows
        skipped = max(skipped - (stop - start), 0)
    return cuts


def frames_of(
    chunks: Iterable[Chunk], names: list[str], portion: Portion, limit: float
) -> Iterator[pl.DataFrame]:
    return framed(cuts_of(chunks, portion), names, limit)


def framed(cuts: Iterable[Cut], names: list[str], limit: float) -> Iterator[pl.DataFrame]:
    """The cuts, in order, put together until a frame has `limit` bytes.

    Where a frame ends depends on the cuts' sizes alone, and not on where they came from, so that a
    task which runs again sees the same batches.
    """
    run, size = list[Cut](), 0.0
    for cut in cuts:
        run.append(cut)
        # Joining cuts copies them, which a long one does not need.
        if (size := size + cut.size) >= limit or cut.rows >= _LONG_ROWS:
            yield stack([pl.DataFrame(part) for part in slices(run, names)])
            run, size = [], 0.0
    if run:
        yield stack([pl.DataFrame(part) for part in slices(run, names)])


def slices(cuts: list[Cut], names: list[str]) -> Iterator[pl.DataFrame | pa.RecordBatch]:
    """One frame for each run of cuts in memory, and one copied batch for each run on disk."""
    if not names:
        yield pl.DataFrame(height=sum(cut.rows for cut in cuts))
        return
    for (in_memory, _), run in groupby(
        cuts, lambda c: (isinstance(c.data, pl.DataFrame), c.fetched)
    ):
        places = list(_joined(list(run)))
        if in_memory:
            frame = stack([data.slice(*rows) for data, rows in places])
            yield pl.DataFrame([frame.get_column(name) for name in names])
        else:
            steps = range(0, len(places), _MAPPED_AT_ONCE)
            copies = [copied(places[n : n + _MAPPED_AT_ONCE], names) for n in steps]
            yield copies[0] if len(copies) == 1 else pa.concat_batches(copies)


def _joined(cuts: list[Cut]) -> Iterator[tuple[Any, tuple[int, int]]]:
    """The cuts of one message lie end to end in its frame, and need only one slice."""
    data, start, rows = cuts[0][:3]
    for cut in cuts[1:]:
        if cut.data is not data or cut.start != start + rows:
            yield data, (start, rows)
            data, start, rows = cut.data, cut.start, 0
        rows += cut.rows
    yield data, (start, rows)

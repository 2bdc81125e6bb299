"""Windows across tasks. The rows are sorted and held; each sheet of them is summarised; and the
summaries tell every sheet how far its first and last partitions reach.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from dxjoin.exchange.stage import Names, Part
from dxjoin.exchange.task import Batches, Task
from dxjoin.expr.tree import Column, ids_of
from dxjoin.kernels import sliding
from dxjoin.kernels.frames import assemble, compact, contiguous
from dxjoin.kernels.gather import flags_of
from dxjoin.kernels.rows import Rows
from dxjoin.operators.window.functions import fold_of, overflow
from dxjoin.operators.window.positions import PeerBounds
from dxjoin.operators.window.sheets import Atlas, Fold, Sheets, stacked
from dxjoin.operators.window.steps import Windowing


@dataclass(frozen=True)
class Summary:
    height: int
    ends: pl.DataFrame
    """The keys of its first and last rows."""
    partition: tuple[int, int]
    """Where its first partition ends, and its last starts."""
    peers: tuple[int, int]
    ranks: int
    """The groups of peers in its last partition."""
    totals: Mapping[Fold, pl.Series]


@dataclass(frozen=True)
class Summarise:
    """An ending, for a task that is given one sheet."""

    windowing: Windowing

    @property
    def names(self) -> tuple[str, ...]:
        folds = (fold_of(call) for _, call in self.windowing.calls)
        return tuple(dict.fromkeys([*self._keys, *(fold[1] for fold in folds if fold)]))

    @property
    def _keys(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.windowing.sorted_by, *_sought(self.windowing)]))

    def __call__(self, batches: Batches, task: Task) -> Summary:
        windowing, frame = self.windowing, _whole(batches, self.names)
        height = frame.height
        partitions = np.flatnonzero(_changes(frame, windowing.keys))
        peers = np.flatnonzero(_changes(frame, windowing.sorted_by))
        totals = {}
        for _, call in windowing.calls:
            if fold := fold_of(call):
                states = sliding.states_of(fold[0], frame[fold[1]])
                try:
                    total = sliding.folded(fold[0], states, np.array([0]), np.array([height]))
                except OverflowError:
                    raise overflow(call) from None
                totals[fold] = compact(total.to_frame()).to_series()
        ends = assemble({name: frame[name][[0, height - 1]] for name in self._keys}, 2)
        first_and_last = [
            (int(np.append(s[:2], height)[1]), int(s[-1])) for s in (partitions, peers)
        ]
        ranks = len(peers) - int(np.searchsorted(peers, partitions[-1]))
        return Summary(height, compact(ends), first_and_last[0], first_and_last[1], ranks, totals)


def surveyed(windowing: Windowing, summaries: Sequence[Summary]) -> tuple[Atlas, list[PeerBounds]]:
    starts = np.cumsum([0, *(summary.height for summary in summaries)])
    ends = contiguous([summary.ends for summary in summaries])
    same_partition, same_peers = (
        (~_changes(ends, names)[::2]).tolist() for names in (windowing.keys, windowing.sorted_by)
    )
    partitions = _reaches(starts, [summary.partition for summary in summaries], same_partition)
    peers = _reaches(starts, [summary.peers for summary in summaries], same_peers)
    reaches, ranks = [], 0
    for sheet, summary in enumerate(summaries):
        before = ranks - same_peers[sheet] if same_partition[sheet] else 0
        reaches.append(PeerBounds(partitions[sheet], peers[sheet], before))
        ranks = summary.ranks + (0 if summary.partition[1] else before)
    firsts = {name: ends[name].gather_every(2) for name in _sought(windowing)}
    totals = {fold: stacked([s.totals[fold] for s in summaries]) for fold in summaries[0].totals}
    return Atlas(starts, firsts, totals), reaches


@dataclass(frozen=True)
class Numbered:
    """A part that stands for a sheet. `WindowedAcross` does the reading."""

    sheet: int

    def batches(self, task: Task, needed: Names) -> Batches:
        yield Rows.of(pl.DataFrame({"sheet": [self.sheet]}))


@dataclass(frozen=True)
class WindowedAcross:
    """The step after a `Numbered`. What all sheets share is here, so that it is sent only once."""

    windowing: Windowing
    parts: Sequence[Part]
    atlas: Atlas
    reaches: Sequence[PeerBounds]

    def reads(self, needed: Names) -> Names:
        return frozenset()

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        return (self._sheet(rows.column("sheet").item(), task, needed) for rows in batches)

    def _sheet(self, own: int, task: Task, needed: Names) -> Rows:
        def read(sheet: int, *names: str) -> pl.DataFrame:
            return _whole(self.parts[sheet].batches(task, frozenset(names)), names)

        windowing = self.windowing
        frame = read(own, *sorted(windowing.reads(needed)))
        sheets = Sheets(Rows.of(frame), self.atlas, own, lambda n, name: read(n, name).to_series())
        return windowing.applied(
            sheets,
            self.reaches[own],
            _changes(frame, windowing.keys),
            lambda: _changes(frame, ids_of(key.column for key in windowing.order)),
        )


def _sought(windowing: Windowing) -> tuple[str, ...]:
    keys = (call.frame.key for _, call in windowing.calls)
    return ids_of(key for key in keys if isinstance(key, Column))


def _whole(batches: Batches, names: Sequence[str]) -> pl.DataFrame:
    return contiguous([rows.frame(names) for rows in batches])


def _changes(frame: pl.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Whether each row differs from the one before. The first does."""
    flags = np.zeros(frame.height, np.bool_)
    flags[0] = True
    for name in names:
        flags[1:] |= flags_of(frame[name][1:].ne_missing(frame[name][:-1]))
    return flags


def _reaches(
    starts: np.ndarray, runs: Sequence[tuple[int, int]], continues: Sequence[bool]
) -> list[tuple[int, int]]:
    """For each sheet, where its first run starts and its last one ends, in whatever sheet."""
    begins, ends = starts[:-1].tolist(), starts[1:].tolist()
    for sheet in range(1, len(runs)):
        if continues[sheet]:
            last_start = runs[sheet - 1][1]
            begins[sheet] = int(starts[sheet - 1]) + last_start if last_start else begins[sheet - 1]
    for sheet in range(len(runs) - 1, 0, -1):
        if continues[sheet]:
            first_end = int(starts[sheet]) + runs[sheet][0]
            ends[sheet - 1] = first_end if runs[sheet][1] else ends[sheet]
    return list(zip(begins, ends, strict=True))

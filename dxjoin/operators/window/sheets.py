"""A task's sheet among the others: values, counts and folds by row number in all of them.

Another sheet is read only if a wanted row falls inside it, one column of one sheet at a time. One
that a frame covers whole is known by its summary.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from dxjoin.kernels import sliding
from dxjoin.kernels.gather import gather, not_null
from dxjoin.kernels.memory import filled
from dxjoin.kernels.rows import Rows
from dxjoin.kernels.runs import search
from dxjoin.kernels.sort_order import ordered_words
from dxjoin.plan.logical import SortKey

Fold = tuple[str, str]
"""An aggregate function and a column."""


@dataclass(frozen=True)
class Atlas:
    """What is known of all sheets without reading them. Each array has an entry for each."""

    starts: np.ndarray
    """And then the number of rows in all."""
    firsts: Mapping[str, pl.Series] = field(default_factory=dict)
    totals: Mapping[Fold, pl.Series] = field(default_factory=dict)


@dataclass(frozen=True)
class Sheets:
    rows: Rows
    atlas: Atlas
    own: int = 0
    read: Callable[[int, str], pl.Series] | None = None

    @classmethod
    def single(cls, rows: Rows) -> "Sheets":
        return cls(rows, Atlas(np.array([0, rows.height])))

    @property
    def start(self) -> int:
        return int(self.atlas.starts[self.own])

    def values(self, name: str, places: np.ndarray, skip_nulls: bool) -> pl.Series:
        """The values at these places. With `skip_nulls`, places do not count the nulls."""
        if self.read is None and not skip_nulls:
            return self.rows.take(places.astype(np.uint32)).column(name)
        starts = self._present_before(name) if skip_nulls else self.atlas.starts
        parts, asked = [], []
        for sheet, which in _by_sheet(starts, places):
            column = self._column(sheet, name)
            column = column.drop_nulls() if skip_nulls else column
            parts.append(gather(column, (places[which] - starts[sheet]).astype(np.uint32)))
            asked.append(which)
        if len(parts) == 1:
            return parts[0]
        origins = np.empty(len(places), np.uint32)
        origins[np.concatenate(asked)] = np.arange(len(places))
        return gather(pl.concat(parts, rechunk=True), origins)

    def present_before(self, name: str, places: np.ndarray) -> np.ndarray:
        """How many values that are not null come before each place."""
        starts, before = self.atlas.starts, self._present_before(name)
        counts = np.empty(len(places), np.int64)
        for sheet, which in _by_sheet(starts, places):
            running = np.concatenate([[0], np.cumsum(not_null(self._column(sheet, name)))])
            counts[which] = before[sheet] + running[places[which] - starts[sheet]]
        return counts

    def find(
        self, key: SortKey, targets: pl.Series, starts: np.ndarray, ends: np.ndarray, after: bool
    ) -> np.ndarray:
        """The first row from each start to its end whose key is not before (or at) the target."""

        def among(keys: pl.Series, targets: pl.Series, *limits: np.ndarray) -> np.ndarray:
            words = ordered_words(pl.concat([keys, targets]), key.descending, key.nulls_last)
            low, high = (limit.clip(0, len(keys)) for limit in limits)
            return search(words[: len(keys)], words[len(keys) :], low, high, after)

        name, firsts = key.column.id, self.atlas.starts
        if self.read is None:
            return among(self.rows.column(name), targets, starts, ends)
        # The answer is in the last sheet of the partition that begins before the target.
        begun = np.searchsorted(firsts, starts, "right"), np.searchsorted(firsts, ends)
        landing = among(self.atlas.firsts[name], targets, *begun) - 1
        places = np.empty(len(targets), np.int64)
        for sheet, which in _by_sheet(firsts, firsts[landing]):
            limits = starts[which] - firsts[sheet], ends[which] - firsts[sheet]
            places[which] = firsts[sheet] + among(
                self._column(sheet, name), targets[which], *limits
            )
        return places

    def folded(self, fold: Fold, starts: np.ndarray, ends: np.ndarray) -> pl.Series:
        """The state of each range. Elsewhere, the stretch between two edges is one row."""
        function, name = fold
        if function == "count" and self.read is None and not self.rows.column(name).has_nulls():
            return pl.Series(ends - starts)
        own = sliding.states_of(function, self.rows.column(name))
        first, last, edges = self.start, self.start + len(own), self.atlas.starts
        if self.read is None or (starts.min() >= first and ends.max() <= last):
            return sliding.folded(
                function, own, *(p - first if first else p for p in (starts, ends))
            )
        # An unbounded edge is the same place for all.
        starts, ends = (p[:1] if p.min() == p.max() else p for p in (starts, ends))
        outside = [places[(places < first) | (places > last)] for places in (starts, ends)]
        cuts = np.unique(np.concatenate([*map(_thinned, outside), [first, last]]))
        cuts = np.union1d(cuts, edges[(edges > cuts[0]) & (edges < cuts[-1])])
        states = []
        for sheet, which in _by_sheet(edges, cuts[:-1]):
            inner = cuts[which] - edges[sheet], cuts[which + 1] - edges[sheet]
            if sheet == self.own:
                states.append(own)
            elif inner[1][0] - inner[0][0] == edges[sheet + 1] - edges[sheet]:
                states.append(self.atlas.totals[fold].slice(sheet, 1))
            else:
                theirs = sliding.states_of(function, self._column(sheet, name))
                states.append(sliding.folded(function, theirs, *inner))

        def among_states(places: np.ndarray) -> np.ndarray:
            result = places + (np.searchsorted(cuts, first) - first)
            away = np.flatnonzero((places < first) | (places > last))
            result[away] = np.searchsorted(cuts, places[away]) + (places[away] > last) * (
                len(own) - 1
            )
            return result if len(result) == len(own) else filled(len(own), result[0], np.int64)

        return sliding.folded(function, stacked(states), among_states(starts), among_states(ends))

    def _column(self, sheet: int, name: str) -> pl.Series:
        if sheet == self.own or self.read is None:
            return self.rows.column(name)
        return self.read(sheet, name)

    def _present_before(self, name: str) -> np.ndarray:
        if self.read is None:
            return np.array([0, self.rows.column(name).count()])
        return np.concatenate([[0], np.cumsum(self.atlas.totals["count", name].to_numpy())])


def stacked(states: Sequence[pl.Series]) -> pl.Series:
    """Sums are as narrow as their values allow, so they may differ in width."""
    frames = [series.to_frame("state") for series in states]
    if len({series.dtype for series in states}) > 1:
        wide = any(series.dtype in (pl.Int128, pl.UInt64) for series in states)
        frames = [frame.cast(pl.Int128 if wide else pl.Int64) for frame in frames]
    return pl.concat(frames, rechunk=True).to_series()


def _thinned(places: np.ndarray) -> np.ndarray:
    return np.concatenate([places[:1], places[1:][places[1:] != places[:-1]]])


def _by_sheet(starts: np.ndarray, places: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each sheet that has some of the places, and which. The very end counts as the last one's."""
    low, high = np.searchsorted(starts[:-1], [places.min(), places.max()], "right") - 1
    if low == high:
        yield int(low), np.arange(len(places))
        return
    sheets = np.searchsorted(starts[low : high + 1], places, "right") - 1
    for sheet in np.flatnonzero(np.bincount(sheets)):
        yield int(low + sheet), np.flatnonzero(sheets == sheet)

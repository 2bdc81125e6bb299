"""A range join's index: each key's rows sorted by one column, so that bounds on it give a span."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dxjoin.expr.inequalities import Search
from dxjoin.expr.tree import Column
from dxjoin.kernels.gather import gather, not_null, take
from dxjoin.kernels.index import pairs_in_spans
from dxjoin.kernels.key_groups import KeyGroups
from dxjoin.kernels.max_tree import MaxTree
from dxjoin.kernels.rows import Rows
from dxjoin.kernels.ruler import LARGEST, Ruler
from dxjoin.kernels.sorted_groups import SortedGroups, sorted_order


def without_nulls(rows: Rows, columns: Sequence[Column]) -> np.ndarray | None:
    """Flags for the rows that have all of these columns, or None if every row has."""
    present = None
    for column in columns:
        if (values := rows.column(column.id)).has_nulls():
            present = not_null(values) if present is None else present & not_null(values)
    return present


class SortedSide:
    """The entries of some key groups in the order of a column, or with `flipped` its reverse."""

    def __init__(
        self, rows: Rows, keys: KeyGroups, column: Column, others: list[Column], flipped: bool
    ) -> None:
        firsts, ranks = keys.index.numbered()
        self._ranks = np.append(ranks, np.uint32(len(firsts)))
        self._flipped = flipped
        self._ruler = Ruler(column, gather(rows.column(column.id), keys.numbers), others)
        words = self._ruler.words
        self.sorted = SortedGroups(ranks, len(firsts), ~words if flipped else words)

    def ranks(self, groups: np.ndarray, rows: Rows, columns: Sequence[Column]) -> np.ndarray:
        """Each row's group as `sorted` counts them: the empty one, if a column is null."""
        if (present := without_nulls(rows, columns)) is not None:
            groups = np.where(present, groups, np.int32(-1))
        return take(self._ranks, np.minimum(groups.view(np.uint32), len(self._ranks) - 1))

    def locate(self, ranks: np.ndarray, rows: Rows, column: Column, after: bool) -> np.ndarray:
        words = self._ruler.measure(column, rows.column(column.id))
        return self.sorted.locate(ranks, ~words if self._flipped else words, after)


@dataclass(frozen=True)
class Spans:
    """For each probing row: its partners lie from `starts` to `stops`, and reach its floor."""

    starts: np.ndarray
    stops: np.ndarray
    floors: np.ndarray | None


class RangeIndex:
    def __init__(self, rows: Rows, keys: KeyGroups, search: Search) -> None:
        self._search, first, second = search, search.first, search.second
        # The tree is searched from a span's end, so that should be the end that a bound sets.
        self._flipped = not any(bound.upper for bound in first)
        others = [bound.other for bound in first]
        self._side = SortedSide(rows, keys, first[0].own, others, self._flipped)
        self.order = self._side.sorted.order
        """The entry at each position."""
        if second:
            values = gather(rows.column(second.own.id), keys.numbers)
            self._ruler = Ruler(second.own, values, [second.other])
            heights = take(self._ruler.words, self.order)
            self.heights = ~heights if second.upper else heights
        self._built: MaxTree | None = None
        self._building = threading.Lock()

    @property
    def _tree(self) -> MaxTree:
        """Counts and sums do without it."""
        with self._building:
            self._built = self._built or MaxTree(self.heights, self._side.sorted.edges)
            return self._built

    @cached_property
    def by_height(self) -> np.ndarray:
        """The positions, from the highest."""
        return sorted_order(~self.heights)

    def spans(self, rows: Rows, groups: np.ndarray) -> Spans:
        search, side = self._search, self._side
        ranks = side.ranks(groups, rows, [bound.other for bound in search.bounds])
        starts = stops = floors = None
        for bound in search.first:
            if bound.upper != self._flipped:
                found = side.locate(ranks, rows, bound.other, not bound.strict)
                stops = found if stops is None else np.minimum(stops, found)
            else:
                found = side.locate(ranks, rows, bound.other, bound.strict)
                starts = found if starts is None else np.maximum(starts, found)
        assert stops is not None
        starts = side.sorted.starts(ranks) if starts is None else np.minimum(starts, stops)
        if second := search.second:
            floors = self._ruler.measure(second.other, rows.column(second.other.id))
            floors = ~floors if second.upper else floors
            if second.strict:
                np.copyto(stops, starts, where=floors == LARGEST)
                floors = floors + 1
        return Spans(starts, stops, floors)

    def pairs(self, spans: Spans, limit: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Probing rows with the entries that they match, about `limit` pairs at a time."""
        if spans.floors is None:
            both = np.empty(2 * len(spans.starts), np.uint32)
            both[::2], both[1::2] = spans.starts, spans.stops
            count = int((spans.stops - spans.starts).sum(dtype=np.int64))
            yield from pairs_in_spans(both, self.order, count, limit)
            return
        for numbers, found in self._tree.pairs(
            spans.starts, spans.stops, spans.floors, limit, False
        ):
            yield numbers, take(self.order, found)

    def any(self, spans: Spans) -> np.ndarray:
        """Whether each probing row has a partner."""
        if spans.floors is None:
            return spans.stops > spans.starts
        matched = np.zeros(len(spans.starts), np.bool_)
        for numbers, _ in self._tree.pairs(spans.starts, spans.stops, spans.floors, 2**16, True):
            matched[numbers] = True
        return matched

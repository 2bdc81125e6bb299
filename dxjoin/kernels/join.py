"""Hive's JOIN inside one task: index one side (the build), and stream the other past it."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from dxjoin import expr, types
from dxjoin.expr.inequalities import Search, search_for
from dxjoin.expr.tree import AggregateCall, Column, Expr, columns_of
from dxjoin.kernels.frames import assemble, contiguous, weight
from dxjoin.kernels.gather import flags_of, take, true_positions
from dxjoin.kernels.key_groups import KeyGroups
from dxjoin.kernels.keys import KeyColumns
from dxjoin.kernels.nearest import NearestIndex, NearestSpec
from dxjoin.kernels.range_totals import RangeTotals
from dxjoin.kernels.ranges import RangeIndex, without_nulls
from dxjoin.kernels.rows import Rows

_MOST_PAIRS = 2**19
"""In one batch, where rows multiply. More would push their row numbers out of the cache."""
_UNSORTED_GROUP_ROWS = 16
"""Where no key has more rows than this, testing its pairs costs less than sorting them."""

Pairs = Iterator[tuple[np.ndarray | None, np.ndarray]]


@dataclass(frozen=True)
class SideSpec:
    """One input. `alone` says which of its rows come out without a partner."""

    keys: KeyColumns
    dtypes: Mapping[str, pl.DataType]
    alone: Literal["unmatched", "matched", "marked"] | None
    totals: tuple[tuple[Column, AggregateCall], ...] = ()
    """If there are any, they come out beside the other side's rows, in place of the pairs."""


@dataclass(frozen=True)
class JoinSpec:
    build: SideSpec
    probe: SideSpec
    pairs: bool
    """Whether matching pairs come out. They do not in a semi, anti or mark join."""
    condition: Expr | None
    mark: str | None
    output: frozenset[str]
    nearest: NearestSpec | None = None
    """For an as-of join, whose build side is always its right side."""

    @property
    def search(self) -> Search | None:
        return None if self.nearest else search_for(self.condition, self.build.dtypes)

    @property
    def totals(self) -> tuple[tuple[Column, AggregateCall], ...]:
        return self.build.totals + self.probe.totals

    @property
    def multiplies(self) -> bool:
        """Whether a row may come out many times."""
        return self.pairs and not (self.nearest or self.totals)

    @property
    def compared(self) -> tuple[Column, ...]:
        """The columns that it reads besides the keys."""
        ends = (self.nearest.own, self.nearest.other) if self.nearest else ()
        return columns_of(self.condition, *ends, *(call.arg for _, call in self.totals))

    def swapped(self) -> "JoinSpec":
        assert self.nearest is None
        return replace(self, build=self.probe, probe=self.build)

    def alone(self, side: SideSpec, rows: Rows, matched: np.ndarray) -> Iterator[Rows]:
        """The rows of a side that come out without a partner, once all matches are known."""
        if side.alone is None:
            return
        rows = rows.only(self.output)
        if side.alone == "marked":
            rows = rows.beside(Rows.of(pl.DataFrame({self.mark: matched})))
        else:
            rows = rows.where(matched if side.alone == "matched" else ~matched)
        other = self.probe if side is self.build else self.build
        padding = {name: dtype for name, dtype in other.dtypes.items() if name in self.output}
        padding |= {column.id: types.storage(column.type) for column, _ in other.totals}
        if rows.height:
            yield rows.beside(Rows.nulls(padding, rows.height))


class Table:
    """The build side, indexed. Threads may share it."""

    def __init__(self, spec: JoinSpec, frames: Iterable[pl.DataFrame]) -> None:
        self.spec = spec
        frames = [*frames] or [pl.DataFrame(schema=spec.build.dtypes)]
        height = sum(frame.height for frame in frames)
        pads = spec.pairs and spec.probe.alone is not None and frames[0].width > 0
        frame = contiguous([*frames, frames[0].clear(1)] if pads else frames)
        self._width = weight(frame) / max(height, 1)
        self._padded = Rows.of(frame)
        """The rows and then, for an outer join, a row of nulls."""
        self.rows = self._padded.slice(0, height)
        search, nearest = spec.search, spec.nearest
        ordered = [nearest.own] if nearest else [b.own for b in search.bounds] if search else []
        self._keys = KeyGroups(self.rows, spec.build.keys, without_nulls(self.rows, ordered))
        self._nearest = NearestIndex(self.rows, self._keys, nearest) if nearest else None
        self._single = bool(nearest) or self._keys.index.unique
        """Whether a probing row has one candidate at most."""
        self._ranges, self._condition = None, spec.condition
        if search and not spec.probe.totals and (spec.totals or self._repays_sorting()):
            self._ranges, self._condition = RangeIndex(self.rows, self._keys, search), search.rest

    def probe(
        self,
        rows: Rows,
        batch_bytes: int,
        seen: np.ndarray | None,
        counted: bool,
        whole: bool = True,
    ) -> Generator[Rows, None, np.ndarray]:
        """Yield the joined rows, flag the matched build rows in `seen`, and return the probe's.

        If this table is not the `whole` build side, rows without a partner are left to the caller.
        The probe's flags may be left unset, unless they are `counted` or rows come out alone.
        """
        spec = self.spec
        flagged = counted or spec.probe.alone is not None
        if spec.totals or (self._ranges and self._condition is None and not spec.pairs):
            matched = yield from self._without_pairs(rows, seen, flagged)
            if whole:
                yield from spec.alone(spec.probe, rows, matched)
            return matched
        if whole and not flagged:
            rows = self._keys.partnered(rows, spec.probe.keys)
        groups = self._keys.find(rows, spec.probe.keys)
        if self._nearest:
            groups = self._nearest.find(rows, groups)
        limit = max(int(batch_bytes / (self._width + 16 * len(spec.probe.dtypes) + 16)), 1)
        limit = limit if self._single else min(limit, _MOST_PAIRS)
        decided = spec.condition is None
        matched = groups >= 0 if decided else np.zeros(rows.height, np.bool_)
        kept, build = rows.only(spec.output), self._padded.only(spec.output)
        if decided and seen is not None:
            self._flag_groups(groups[matched], seen)
        if decided and spec.pairs and spec.probe.alone and whole and self._single:
            # Each row comes out once, so the probe's columns need no gather.
            numbers = np.minimum(groups.view(np.uint32), len(self._keys.index.groups))
            if self._keys.numbers is not None:
                numbers = take(self._padded_numbers, numbers)
            yield from _batches(kept.beside(build.take(numbers)), limit)
            return matched
        if spec.pairs or not decided:
            for positions, numbers in self._pairs(rows, groups, limit):
                numbers = self._keys.rows_of(numbers)
                if self._condition is not None:
                    positions, numbers = self._check(self._condition, rows, positions, numbers)
                if not decided and flagged:
                    matched[positions] = True
                if not decided and seen is not None:
                    seen[numbers] = True
                if spec.pairs and len(numbers):
                    yield from _batches(kept.take(positions).beside(build.take(numbers)), limit)
        if whole:
            yield from spec.alone(spec.probe, rows, matched)
        return matched

    @cached_property
    def _padded_numbers(self) -> np.ndarray:
        assert self._keys.numbers is not None
        return np.append(self._keys.numbers, np.uint32(self.rows.height))

    def _repays_sorting(self) -> bool:
        index, few = self._keys.index, _UNSORTED_GROUP_ROWS
        if len(index.groups) > few * index.distinct:
            return True
        return not index.unique and np.bincount(index.groups).max() > few

    def _pairs(self, rows: Rows, groups: np.ndarray, limit: int) -> Pairs:
        if self._ranges:
            return self._ranges.pairs(self._ranges.spans(rows, groups), limit)
        if not self._single:
            return self._keys.index.pairs(groups, limit)
        return _single_pairs(groups)

    def _check(
        self, condition: Expr, rows: Rows, positions: np.ndarray | None, numbers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The candidate pairs that meet the condition."""
        names = [column.id for column in columns_of(condition)]
        both = rows.only(names).take(positions).beside(self.rows.only(names).take(numbers))
        met = true_positions(flags_of(expr.mask(condition, both.frame(names))))
        return met if positions is None else take(positions, met), take(numbers, met)

    def _without_pairs(
        self, rows: Rows, seen: np.ndarray | None, flagged: bool
    ) -> Generator[Rows, None, np.ndarray]:
        """What is asked about the build side's rows is answered by indexing the batch in turn."""
        spec, matched = self.spec, np.zeros(rows.height, np.bool_)
        if spec.probe.totals or seen is not None:
            turned = Table(spec.swapped(), [rows.frame(spec.probe.dtypes)])
            if spec.probe.totals:
                flags = yield from turned._totalled(self.rows)
            else:
                flags = turned._matches(self.rows)
            if seen is not None:
                seen |= flags
        if spec.build.totals:
            matched = yield from self._totalled(rows)
        elif flagged:
            matched = self._matches(rows)
        return matched

    def _matches(self, rows: Rows) -> np.ndarray:
        groups = self._keys.find(rows, self.spec.probe.keys)
        if self._condition is None or self.spec.totals:
            search = self.spec.search
            assert search is not None
            ranges = self._ranges or RangeIndex(self.rows, self._keys, search)
            return ranges.any(ranges.spans(rows, groups))
        matched = np.zeros(rows.height, np.bool_)
        for positions, entries in self._pairs(rows, groups, _MOST_PAIRS):
            numbers = self._keys.rows_of(entries)
            matched[self._check(self._condition, rows, positions, numbers)[0]] = True
        return matched

    def _totalled(self, rows: Rows) -> Generator[Rows, None, np.ndarray]:
        spec, ranges = self.spec, self._ranges
        assert ranges is not None and self._condition is None
        spans = ranges.spans(rows, self._keys.find(rows, spec.probe.keys))
        if not spec.pairs:
            return ranges.any(spans)
        totals = RangeTotals(ranges, spans, self.rows, self._keys.rows_of(ranges.order))
        columns = {c.id: totals.of(call) for c, call in spec.totals if c.id in spec.output}
        matched = totals.partners > 0
        yield rows.only(spec.output).beside(Rows.of(assemble(columns, rows.height))).where(matched)
        return matched

    def _flag_groups(self, groups: np.ndarray, seen: np.ndarray) -> None:
        if not self._single:
            members = self._keys.index.groups
            hit = np.zeros(len(members), np.bool_)
            hit[groups] = True
            groups = true_positions(hit[members])
        seen[self._keys.rows_of(groups.view(np.uint32))] = True


def _single_pairs(groups: np.ndarray) -> Pairs:
    if len(hits := true_positions(groups >= 0)) == len(groups):
        yield None, groups.view(np.uint32)
    else:
        yield hits, take(groups.view(np.uint32), hits)


def _batches(rows: Rows, limit: int) -> Iterator[Rows]:
    # A batch that is only a little over is not worth cutting.
    step = rows.height if rows.height <= 2 * limit else limit
    for start in range(0, rows.height, max(step, 1)):
        yield rows.slice(start, start + step)

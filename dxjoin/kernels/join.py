"""Hive's JOIN inside one task: index one side (the build), and stream the other past it."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from dxjoin import expr
from dxjoin.expr.tree import Expr, columns_of
from dxjoin.kernels.frames import contiguous, weight
from dxjoin.kernels.gather import flags_of, take, true_positions
from dxjoin.kernels.index import WordIndex
from dxjoin.kernels.keys import KeyColumns
from dxjoin.kernels.rows import Rows

_MOST_PAIRS = 2**19
"""In one batch, where rows multiply. More would push their row numbers out of the cache."""

Pairs = Iterator[tuple[np.ndarray | None, np.ndarray]]


@dataclass(frozen=True)
class SideSpec:
    """One input. `alone` says which of its rows come out without a partner."""

    keys: KeyColumns
    dtypes: Mapping[str, pl.DataType]
    alone: Literal["unmatched", "matched", "marked"] | None


@dataclass(frozen=True)
class JoinSpec:
    build: SideSpec
    probe: SideSpec
    pairs: bool
    """Whether matching pairs come out. They do not in a semi, anti or mark join."""
    condition: Expr | None
    mark: str | None
    output: frozenset[str]

    def swapped(self) -> "JoinSpec":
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
        keys = spec.build.keys
        words = keys.encode(self.rows)
        self._numbers = None if words.valid is None else true_positions(words.valid)
        self._index = WordIndex(words.matchable())
        self._exact, self._collided = words.exact, False
        """Whether two different keys of this side share a word."""
        if not (words.exact or self._index.unique):
            groups = self._index.groups.view(np.uint32)
            later = true_positions(groups != np.arange(len(groups), dtype=np.uint32))
            first = self.rows.take(self._rows_of(take(groups, later)))
            repeats = self.rows.take(self._rows_of(later))
            self._collided = keys.equal(first, keys, repeats) is not None

    def probe(
        self, rows: Rows, batch_bytes: int, seen: np.ndarray | None, whole: bool = True
    ) -> Generator[Rows, None, np.ndarray]:
        """Yield the joined rows, flag the matched build rows in `seen`, and return the probe's.

        If this table is not the `whole` build side, rows without a partner are left to the caller.
        """
        spec = self.spec
        groups = self._groups(rows)
        limit = max(int(batch_bytes / (self._width + 16 * len(spec.probe.dtypes) + 16)), 1)
        limit = limit if self._index.unique else min(limit, _MOST_PAIRS)
        decided = spec.condition is None and not self._collided
        matched = groups >= 0 if decided else np.zeros(rows.height, np.bool_)
        kept, build = rows.only(spec.output), self._padded.only(spec.output)
        if decided and seen is not None:
            self._flag_groups(groups[matched], seen)
        if decided and spec.pairs and spec.probe.alone and whole and self._index.unique:
            # Each row comes out once, so the probe's columns need no gather.
            numbers = np.full(rows.height, self.rows.height, np.uint32)
            numbers[matched] = self._rows_of(groups[matched].view(np.uint32))
            yield from _batches(kept.beside(build.take(numbers)), limit)
            return matched
        if spec.pairs or not decided:
            for positions, numbers in self._pairs(groups, limit):
                numbers = self._rows_of(numbers)
                if not decided:
                    positions, numbers = self._check(rows, positions, numbers)
                    matched[positions] = True
                    if seen is not None:
                        seen[numbers] = True
                if spec.pairs and len(numbers):
                    yield from _batches(kept.take(positions).beside(build.take(numbers)), limit)
        if whole:
            yield from spec.alone(spec.probe, rows, matched)
        return matched

    def _rows_of(self, entries: np.ndarray) -> np.ndarray:
        return entries if self._numbers is None else take(self._numbers, entries)

    def _groups(self, rows: Rows) -> np.ndarray:
        keys = self.spec.probe.keys
        rows, codes = rows.distinct(keys.names)
        words = keys.encode(rows)
        groups = self._index.find(words.values)
        if words.valid is not None:
            groups[~words.valid] = -1
        if not ((words.exact and self._exact) or self._collided):
            # A group's rows all have one key, so its first row speaks for it.
            hits = true_positions(groups >= 0)
            first = self.rows.take(self._rows_of(take(groups.view(np.uint32), hits)))
            found = rows if len(hits) == rows.height else rows.only(keys.names).take(hits)
            equal = keys.equal(found, self.spec.build.keys, first)
            if equal is not None:
                groups[hits[~equal]] = -1
        return groups if codes is None else take(groups, codes)

    def _pairs(self, groups: np.ndarray, limit: int) -> Pairs:
        if not self._index.unique:
            yield from self._index.pairs(groups, limit)
        elif len(hits := true_positions(groups >= 0)) == len(groups):
            yield None, groups.view(np.uint32)
        else:
            yield hits, take(groups.view(np.uint32), hits)

    def _check(
        self, rows: Rows, positions: np.ndarray | None, numbers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The candidate pairs whose keys are really equal, and that meet the condition."""
        spec = self.spec
        if positions is None:
            positions = np.arange(rows.height, dtype=np.uint32)
        if self._collided:
            equal = spec.probe.keys.equal(
                rows.take(positions), spec.build.keys, self.rows.take(numbers)
            )
            if equal is not None:
                positions, numbers = positions[equal], numbers[equal]
        if spec.condition is not None:
            names = [column.id for column in columns_of(spec.condition)]
            both = rows.only(names).take(positions).beside(self.rows.only(names).take(numbers))
            met = true_positions(flags_of(expr.mask(spec.condition, both.frame(names))))
            positions, numbers = take(positions, met), take(numbers, met)
        return positions, numbers

    def _flag_groups(self, groups: np.ndarray, seen: np.ndarray) -> None:
        if not self._index.unique:
            hit = np.zeros(len(self._index.groups), np.bool_)
            hit[groups] = True
            groups = true_positions(hit[self._index.groups])
        seen[self._rows_of(groups.view(np.uint32))] = True


def _batches(rows: Rows, limit: int) -> Iterator[Rows]:
    # A batch that is only a little over is not worth cutting.
    step = rows.height if rows.height <= 2 * limit else limit
    for start in range(0, rows.height, max(step, 1)):
        yield rows.slice(start, start + step)

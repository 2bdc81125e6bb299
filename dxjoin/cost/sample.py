"""Samples of a table's key columns: how a task draws one, and what can be read from it.

A table that is cheap to read is read whole, and thinned by the hash of a join key: two tables then
keep the same keys, so their samples join. Keys with many rows would make such a sample all or
nothing, so their rows are drawn one by one. A larger table gives runs of rows from random places.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from dxjoin.kernels.fold import sums_by
from dxjoin.kernels.frames import compact, contiguous
from dxjoin.kernels.gather import take, true_positions
from dxjoin.kernels.index import WordIndex
from dxjoin.kernels.keys import KeyColumns, Words
from dxjoin.kernels.partition import hash_buckets
from dxjoin.kernels.rows import Rows

RUN = "run"
"""In a draw from runs of neighbouring rows, the column that numbers them."""
_STEPS = 2**30
_SALT = 3
_MOST_SCOUTED = 0.25
_HEAVY_ROWS = 4
"""A key is heavy if a sample of single rows holds this many of its rows."""


@dataclass(frozen=True)
class Draw:
    """The rows of one batch whose ticket, a number in [0, 1), is below `share`."""

    frame: pl.DataFrame
    tickets: np.ndarray
    by_row: np.ndarray
    share: float
    passed: int


def tickets_of(words: np.ndarray) -> np.ndarray:
    return hash_buckets(words, _STEPS, _SALT) / _STEPS


def draw(
    rows: Rows, names: Sequence[str], key: str | None, quota: float, seed: Sequence[int]
) -> Draw:
    """Keep about `quota` rows: by the hash of `key`, or with none, at random."""
    share, random = min(quota / max(rows.height, 1), 1.0), np.random.default_rng(seed)
    if key is None:
        numbers = at_random(rows.height, share, random)
        tickets, by_row = random.random(len(numbers)) * share, np.ones(len(numbers), np.bool_)
    else:
        words = KeyColumns.grouping((key,)).encode(rows).values
        steps = hash_buckets(words, _STEPS, _SALT)
        seen = WordIndex(take(words, at_random(rows.height, min(share, _MOST_SCOUTED), random)))
        heavy = seen.words[np.flatnonzero(np.bincount(seen.groups) >= _HEAVY_ROWS)]
        by_row = np.zeros(len(words), np.bool_)
        if len(heavy):
            by_row = WordIndex(heavy).find(words) >= 0
            steps[by_row] = random.integers(_STEPS, size=np.count_nonzero(by_row))
        numbers = true_positions(steps < math.ceil(share * _STEPS))
        tickets, by_row = take(steps, numbers) / _STEPS, take(by_row, numbers)
    frame = (rows if share == 1 else rows.take(numbers)).frame(names)
    return Draw(compact(frame), tickets, by_row, share, rows.height)


def at_random(count: int, share: float, random: np.random.Generator) -> np.ndarray:
    """Row numbers, each with this chance. The gaps between them are drawn, not every row's lot."""
    gaps = random.geometric(share, int(count * share + 6 * (count * share) ** 0.5) + 16)
    numbers = gaps.cumsum() - 1
    return numbers[numbers < count].astype(np.uint32)


class Indexed:
    """A sample's rows by one key. A group is named by its first row, and the last is empty."""

    def __init__(self, words: Words) -> None:
        self.index, self.valid = WordIndex(words.values), words.valid
        self.groups = self.index.groups.view(np.uint32)
        size = len(self.groups)
        self.present = np.ones(size) if words.valid is None else words.valid.astype(np.float64)
        self.counts = self.sums(self.present)

    def sums(self, weights: np.ndarray) -> np.ndarray:
        return sums_by(self.groups, weights.astype(np.float64, copy=False), len(self.groups) + 1)

    def find(self, other: "Indexed") -> np.ndarray:
        """The group of each of the other's rows, or the empty one."""
        none = np.uint32(len(self.groups))
        found = np.minimum(self.index.find(other.index.words).view(np.uint32), none)
        return found if other.valid is None else np.where(other.valid, found, none)


@dataclass(frozen=True, eq=False)
class Sample:
    frame: pl.DataFrame
    share: float
    """Each row's chance of being here. At 1 the sample is the table."""
    key: str | None
    """The column by whose hash rows were kept, except those flagged `by_row`."""
    by_row: np.ndarray
    runs: np.ndarray | None
    """For a sample made of runs of neighbouring rows, each row's run."""
    _indexes: dict[KeyColumns, Indexed] = field(default_factory=dict, init=False)
    _clustered: dict[str, bool] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, draws: Sequence[Draw], read_share: float, key: str | None) -> "Sample":
        """Thin the draws to one share. `read_share` of the table's rows went into them."""
        share = min(part.share for part in draws)
        kept = np.concatenate([part.tickets for part in draws]) < share
        frame = contiguous([part.frame for part in draws])
        runs = frame.drop_in_place(RUN).to_numpy() if RUN in frame else None
        return cls(
            frame,
            share * read_share,
            key if share < 1 else None,
            np.concatenate([part.by_row for part in draws]),
            runs if read_share < 1 else None,
        ).where(kept)

    @classmethod
    def stacked(cls, parts: Sequence["Sample"]) -> "Sample":
        """A sample of the union of some tables, whose samples have the same columns."""
        share, random = min(part.share for part in parts), np.random.default_rng(0)
        parts = [p.where(random.random(p.frame.height) < share / p.share) for p in parts]
        runs = [
            (np.zeros(part.frame.height, np.int64) if part.runs is None else part.runs) * len(parts)
            + n
            for n, part in enumerate(parts)
        ]
        frame = contiguous([part.frame for part in parts])
        in_runs = any(part.runs is not None for part in parts)
        everyone = np.ones(frame.height, np.bool_)
        return cls(frame, share, None, everyone, np.concatenate(runs) if in_runs else None)

    def where(self, kept: np.ndarray) -> "Sample":
        if kept.all():
            return self
        return replace(
            self,
            frame=Rows.of(self.frame).where(kept).frame(self.frame.columns),
            by_row=self.by_row[kept],
            runs=None if self.runs is None else self.runs[kept],
        )

    def has(self, names: Iterable[str]) -> bool:
        return all(name in self.frame for name in names)

    def index(self, keys: KeyColumns) -> Indexed:
        if keys not in self._indexes:
            self._indexes[keys] = Indexed(keys.encode(Rows.of(self.frame)))
        return self._indexes[keys]

    def is_sorted(self, name: str) -> bool:
        return self.clustered(name) or self.frame[name].is_sorted()

    def clustered(self, name: str) -> bool:
        """Whether runs hold separate ranges of this column, as they do in a sorted file."""
        if name not in self._clustered:
            self._clustered[name] = self._has_separate_runs(self.frame[name])
        return self._clustered[name]

    def _has_separate_runs(self, series: pl.Series) -> bool:
        if self.runs is None or series.dtype.is_nested() or series.dtype == pl.Null:
            return False
        series = series.to_physical()
        edges = [0, *(np.flatnonzero(self.runs[1:] != self.runs[:-1]) + 1).tolist(), len(series)]
        runs = [series.slice(start, stop - start) for start, stop in pairwise(edges)]
        ranges: list[Any] = [(run.min(), run.max()) for run in runs if run.count()]
        return len(ranges) < 2 or max(r[0] for r in ranges) > min(r[1] for r in ranges)

    def distinct(self, keys: KeyColumns) -> float:
        """The number of distinct keys in the whole table."""
        indexed = self.index(keys)
        index, valid = indexed.index, indexed.valid
        counted = np.ones(self.frame.height, np.bool_) if valid is None else valid.copy()
        if keys.names == (self.key,):
            firsts = counted & (index.groups == np.arange(len(counted)))
            return float((firsts & self.by_row).sum() + (firsts & ~self.by_row).sum() / self.share)
        if self.runs is not None:
            # Equal neighbours were drawn together, so only a change of key is an observation.
            rows = np.flatnonzero(counted)  # A null between two equal keys is no change.
            words, runs = index.words[rows], self.runs[rows]
            counted[rows[:1]] = False
            counted[rows[1:]] = (words[1:] != words[:-1]) & (runs[1:] == runs[:-1])
        seen = index.distinct - (valid is not None and len(keys.names) == 1)
        return max(scale_up(indexed.sums(counted).astype(np.int64), self.share), seen)


def scale_up(counts: np.ndarray, share: float) -> float:
    """Haas and Stokes' first-order jackknife on the rare keys, plus the frequent ones as seen.

    Left in, a few frequent keys would hide how many rare ones the sample missed.
    """
    keys = np.bincount(counts, minlength=2)[1:]  # Those seen once, twice, and so on.
    if not (seen := keys.sum()):
        return 0.0
    median = 1 + keys.cumsum().searchsorted(seen / 2)
    rare = keys[: max(10, 3 * median)]
    rows = rare @ np.arange(1, len(rare) + 1)
    return float(seen - rare.sum() + rare.sum() / (1 - (1 - share) * keys[0] / rows))

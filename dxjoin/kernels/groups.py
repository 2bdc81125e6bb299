"""Which group each row of a batch is in. Groups are numbered in the order in which they appear.

Columns that come from a dictionary or a small table are grouped there, once for each entry. Those
group numbers, and integers of a narrow range, are the digits of one word that tells the groups
apart exactly. Only what is left is hashed, and then compared.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numba import boolean, int32, int64, uint32

from dxjoin.kernels.buffers import VIEW_BYTES, arrow_of, slots_of
from dxjoin.kernels.compiled import AHEAD, kernel, prefetch, reads, writes
from dxjoin.kernels.gather import counting, extent, gather, take
from dxjoin.kernels.index import WordIndex
from dxjoin.kernels.keys import KeyColumns, is_own_word
from dxjoin.kernels.memory import empty, filled, load32, load64
from dxjoin.kernels.operand import IN_PLACE, NO_FLAGS, Operand, address_of, integer_at
from dxjoin.kernels.rows import Rows

_CACHED_SLOTS = 2**14
_SLOTS_PER_ROW = 8


@dataclass(frozen=True)
class Groups:
    height: int
    count: int
    firsts: np.ndarray
    """Each group's first row."""
    _numbers: np.ndarray | None

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each row's group."""
        return filled(self.height, 0, np.uint32) if self._numbers is None else self._numbers

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.counts(NO_FLAGS)

    def counts(self, flags: np.ndarray) -> np.ndarray:
        """How many of each group's rows have their flag set. With no flags, all have."""
        if self.count == 1:
            return np.array([np.count_nonzero(flags) if len(flags) else self.height], np.int64)
        counts = filled(self.count, 0, np.int64)
        _count(self.numbers, flags, counts)
        return counts

    @property
    def singletons(self) -> bool:
        return self.count == self.height

    @classmethod
    def one(cls, height: int) -> "Groups":
        """A group of all the rows, even of none."""
        return cls(height, 1, counting(min(height, 1)), None)

    @classmethod
    def each(cls, height: int) -> "Groups":
        return cls(height, height, counting(height), counting(height))

    @classmethod
    def runs(cls, keys: pl.DataFrame) -> "Groups":
        """Of sorted rows, where a group ends when the key changes."""
        numbers = keys.select(pl.struct(pl.all()).rle_id()).to_series().to_numpy()
        firsts = np.flatnonzero(np.diff(numbers, prepend=-1)).astype(np.uint32)
        return cls(keys.height, len(firsts), firsts, numbers)

    @classmethod
    def by(cls, rows: Rows, keys: Sequence[str]) -> "Groups":
        if rows.height <= 1:
            return cls.each(rows.height)
        together: dict[tuple[int, int], tuple[np.ndarray | None, list[pl.Series]]] = {}
        for series, codes in map(rows.encoded, keys):
            together.setdefault((id(codes), len(series)), (codes, []))[1].append(series)
        return _grouped([part for own in together.values() for part in _parts(*own)], rows.height)


def _parts(codes: np.ndarray | None, columns: list[pl.Series]) -> list[Operand]:
    """Operands that are equal in the same rows as these columns are."""
    if codes is None or (len(columns) == 1 and _is_digit(columns[0])):
        return [Operand(series, codes) for series in columns]
    if 2 * len(columns[0]) > len(codes):
        if all(map(_is_digit, columns)) or extent(codes)[2] > 0:
            return [Operand(series, codes) for series in columns]
        used = _grouped([Operand(pl.Series(codes.view(np.int32)))], len(codes))
        columns, codes = [gather(c, take(codes, used.firsts)) for c in columns], used.numbers
    entries = _grouped([Operand(series) for series in columns], len(columns[0]))
    return [Operand(pl.Series(entries.numbers.view(np.int32)), codes)]


def _is_digit(series: pl.Series) -> bool:
    return (is_own_word(series.dtype) and series.dtype != pl.UInt64) or series.dtype == pl.Boolean


def _grouped(parts: Sequence[Operand], height: int) -> Groups:
    others: list[tuple[pl.Series, np.ndarray | None]] = []
    words, size = None, 1
    for part in map(_short_text_as_words, parts):
        low, span = _range(part)
        if not span or (len(parts) == 1 and span > _SLOTS_PER_ROW * height and part.valid is None):
            others.append((part.series, part.codes))
            continue
        if words is not None and size * span >= 2**63:
            others.append((pl.Series(words), None))
            words, size = None, 1
        fresh, words = words is None, empty(height, np.int64) if words is None else words
        _append_digit(*part.in_place, low, span, fresh, words)
        size *= span
    if words is not None and not others:
        return _of_words(words, size)
    return _hashed(others if words is None else [*others, (pl.Series(words), None)], height)


def _short_text_as_words(part: Operand) -> Operand:
    """Up to seven bytes and their count fit a word, which need be neither hashed nor compared."""
    series = part.series
    if series.dtype != pl.String or not len(series) or part.codes is not None:
        return part
    words = empty(len(series), np.int64)
    valid = NO_FLAGS if part.valid is None else part.valid
    fits = _text_words(slots_of(arrow_of(series)).ctypes.data, valid, words)
    return Operand(pl.Series(words)) if fits else part


def _range(part: Operand) -> tuple[int, int]:
    """The least value, and how many digits it takes with one for null; or 0 if too many."""
    if not _is_digit(part.series):
        return 0, 0
    values = part.series.to_physical() if part.series.dtype.is_temporal() else part.series
    low, high = (int(end) if isinstance(end, int) else 0 for end in (values.min(), values.max()))
    return low, high - low + 2 if high - low < 2**62 else 0


def _of_words(words: np.ndarray, size: int) -> Groups:
    if size > _CACHED_SLOTS and (groups := _ascending(words)):
        return groups
    if size > _SLOTS_PER_ROW * len(words):
        return _indexed(WordIndex(words))
    firsts, numbers = empty(min(size, len(words)) + 1, np.uint32), empty(len(words), np.uint32)
    count = _number(words, filled(size, -1, np.int32), firsts, numbers)
    return Groups(len(words), count, firsts[:count], numbers)


def _ascending(words: np.ndarray) -> Groups | None:
    """Words that never fall, as a sorted file's keys, need no table."""
    firsts, numbers = empty(len(words) + 1, np.uint32), empty(len(words), np.uint32)
    count = _number_runs(words, firsts, numbers)
    return Groups(len(words), count, firsts[:count], numbers) if count else None


def _indexed(index: WordIndex) -> Groups:
    if index.unique:
        return Groups.each(len(index.words))
    return Groups(len(index.words), index.distinct, *index.numbered())


def _hashed(columns: Sequence[tuple[pl.Series, np.ndarray | None]], height: int) -> Groups:
    names = tuple(map(str, range(len(columns))))
    named = zip(names, columns, strict=True)
    rows = Rows([({name: series}, codes) for name, (series, codes) in named], height)
    keys = KeyColumns.grouping(names)
    words = keys.encode(rows)
    if words.exact and (groups := _ascending(words.values)):
        return groups
    index = WordIndex(words.values)
    if not (words.exact or index.unique):
        first = rows.take(index.groups.view(np.uint32))
        if keys.equal(rows, keys, first) is not None:  # Two keys share a hash.
            places = rows.frame(names).with_row_index().select(pl.col("index").min().over(names))
            index = WordIndex(places.to_series().cast(pl.Int64).to_numpy())
    return _indexed(index)


@kernel(*IN_PLACE, int64, int64, boolean, writes(int64))
def _append_digit(
    start: int, width: int, codes: Any, valid: Any, low: int, span: int, fresh: bool, words: Any
) -> None:
    for i in range(len(words)):
        digit = integer_at(address_of(start, width, codes, i), width) - low + 1
        if len(valid):
            digit *= valid[i]
        words[i] = digit if fresh else words[i] * span + digit


@kernel(int64, reads(boolean), writes(int64))
def _text_words(views: int, valid: Any, words: Any) -> bool:
    """A view has the length, and then short text padded with zeros."""
    for i in range(len(words)):
        view = views + VIEW_BYTES * i
        if len(valid) and not valid[i]:
            words[i] = -1
        elif load32(view) < 8:
            words[i] = load64(view + 4) << 3 | load32(view)
        else:
            return False
    return True


@kernel(reads(int64), writes(uint32), writes(uint32))
def _number_runs(words: Any, firsts: Any, numbers: Any) -> int:
    """The count of runs, or 0 as soon as a word falls."""
    count, last = 0, words[0]
    firsts[0] = 0
    for i in range(len(words)):
        if words[i] < last:
            return 0
        firsts[np.uint64(count + 1)] = i
        count += words[i] != last
        numbers[i], last = count, words[i]
    return count + 1


@kernel(reads(uint32), reads(boolean), writes(int64))
def _count(groups: Any, flags: Any, counts: Any) -> None:
    for i in range(len(groups)):
        counts[groups[i]] += flags[i] if len(flags) else True


@kernel(reads(int64), writes(int32), writes(uint32), writes(uint32))
def _number(words: Any, slots: Any, firsts: Any, numbers: Any) -> int:
    count = 0
    for i in range(len(words)):
        slot = np.uint64(words[i])
        if len(slots) > _CACHED_SLOTS:  # New groups are then too many to predict.
            prefetch(slots, words[np.uint64(min(i + AHEAD, len(words) - 1))])
            number = min(np.uint32(slots[slot]), np.uint32(count))
            slots[slot], firsts[np.uint64(count)] = number, i
            count += number == count
        elif slots[slot] < 0:
            slots[slot], firsts[np.uint64(count)] = count, i
            count += 1
        numbers[i] = slots[slot]
    return count

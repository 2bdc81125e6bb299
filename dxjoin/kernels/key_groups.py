"""One side's rows grouped by their keys. Words find a group, and the values confirm it."""

import numpy as np
import polars as pl

from dxjoin import thresholds
from dxjoin.kernels.gather import take, true_positions
from dxjoin.kernels.index import WordIndex
from dxjoin.kernels.keys import KeyColumns
from dxjoin.kernels.rows import Rows

_TRIED_ENTRIES = 1024
_FEW = 0.3


class KeyGroups:
    """The rows that can match are the entries of `index`. A group is named by its first entry."""

    def __init__(self, rows: Rows, keys: KeyColumns, usable: np.ndarray | None = None) -> None:
        self._rows, self._keys = rows, keys
        words = keys.encode(rows)
        if words.valid is not None:
            usable = words.valid if usable is None else usable & words.valid
        self.numbers = None if usable is None else true_positions(usable)
        """Each entry's row, or None if every row is an entry."""
        self.index = WordIndex(words.values if usable is None else words.values[usable], True)
        self._exact = words.exact
        self._displaced: tuple[np.ndarray, KeyGroups] | None = None
        """Entries whose word a different key took first, and their own groups."""
        if not (words.exact or self.index.unique):
            self._separate_collisions()

    def rows_of(self, entries: np.ndarray) -> np.ndarray:
        return entries if self.numbers is None else take(self.numbers, entries)

    def find(self, rows: Rows, keys: KeyColumns) -> np.ndarray:
        """Each row's group, or -1."""
        rows, codes = rows.distinct(keys.names)
        words = keys.encode(rows)
        groups = self.index.find(words.values)
        if words.valid is not None:
            groups[~words.valid] = -1
        if not (words.exact and self._exact):
            # A group's rows all have one key, so its first row speaks for it.
            hits = true_positions(groups >= 0)
            first = self._rows.take(self.rows_of(take(groups.view(np.uint32), hits)))
            found = rows if len(hits) == rows.height else rows.only(keys.names).take(hits)
            if (equal := keys.equal(found, self._keys, first)) is not None:
                missed = hits[~equal]
                groups[missed] = self._find_displaced(rows.take(missed), keys)
        return groups if codes is None else take(groups, codes)

    def partnered(self, rows: Rows, keys: KeyColumns) -> Rows:
        """The rows, or just those that have a group, where they are few and cheap to find."""

        def test(values: pl.Series) -> np.ndarray | None:
            tried = values.gather_every(len(values) // _TRIED_ENTRIES + 1)
            few = found(tried).mean() < _FEW
            return found(values) if few else None

        def found(values: pl.Series) -> np.ndarray:
            return self.find(Rows.named(keys.names[0], values), keys) >= 0

        worth = len(keys.names) == 1 and rows.height > thresholds.KERNEL_ROWS
        return (worth and rows.matching(keys.names[0], test)) or rows

    def _separate_collisions(self) -> None:
        index, keys = self.index, self._keys
        groups = index.groups.view(np.uint32)
        later = true_positions(groups != np.arange(len(groups), dtype=np.uint32))
        first = self._rows.take(self.rows_of(take(groups, later)))
        if (equal := keys.equal(first, keys, self._rows.take(self.rows_of(later)))) is not None:
            entries = later[~equal]
            others = KeyGroups(self._rows.take(self.rows_of(entries)), keys)
            self._displaced = entries, others
            groups[entries] = entries[others.index.groups]
            index.distinct += others.index.distinct

    def _find_displaced(self, rows: Rows, keys: KeyColumns) -> np.ndarray | int:
        if self._displaced is None:
            return -1
        entries, others = self._displaced
        found = others.find(rows, keys)
        return np.where(found >= 0, entries[found].astype(np.int32), -1)

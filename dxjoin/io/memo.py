"""Columns that a query has decoded and will read again: after a sample, a filter or a self-join."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from dxjoin.io.held import Held

T = TypeVar("T")


class Memo:
    """It belongs to one run in one process, and holds about `limit` bytes at most."""

    def __init__(self, limit: float) -> None:
        self._room = limit
        self.fetched = Held(limit / 4)
        """What samples have downloaded."""
        self._columns: dict[Hashable, Any] = {}
        self._passed: dict[Hashable, np.ndarray] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, (0,)  # A lazy result may be computed in another process.

    def column(self, key: Hashable, size: int, make: Callable[[], T], again: bool) -> T:
        """The column from an earlier read, or a new one. It is kept if it will be read `again`."""
        with self._lock:
            if key in self._columns:
                self._room += size
            column = self._columns.pop(key, None) or make()
            if again and size <= self._room:
                self._room -= size
                self._columns[key] = column
            return column

    def passed(self, test: Hashable) -> np.ndarray | None:
        """The rows that passed this test in an earlier read."""
        return self._passed.get(test)

    def note_passed(self, test: Hashable, rows: np.ndarray) -> None:
        with self._lock:
            if rows.nbytes <= self._room:
                self._room -= rows.nbytes
                self._passed[test] = rows.copy()  # They may be part of a far larger buffer.

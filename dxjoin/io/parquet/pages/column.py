"""A column of some row groups that is decoded when its rows are asked for, and only those."""

import threading
from collections.abc import Callable

import numpy as np

from dxjoin.io.parquet.pages.pool import Pool
from dxjoin.io.parquet.pages.stored import StoredColumn
from dxjoin.io.parquet.pages.table import Unusual
from dxjoin.kernels.gather import counting, extent, take
from dxjoin.kernels.rows import Encoded


class PagedColumn:
    """The rows that are asked for come from the last pool that was made, if it has their pages."""

    def __init__(self, stored: StoredColumn, height: int, fallback: Callable[[], Encoded]) -> None:
        self._stored, self._height, self._fallback = stored, height, fallback
        self._whole: Encoded | None = None
        self._last: tuple[np.ndarray, Encoded] | None = None
        self._pool: Pool | None = None
        self._lock = threading.Lock()

    def encoded(self, numbers: np.ndarray | None) -> Encoded:
        with self._lock:  # Two scans may share the column.
            return self._encoded(numbers)

    def _encoded(self, numbers: np.ndarray | None) -> Encoded:
        if self._whole is None:
            try:
                if self._last and self._last[0] is numbers:
                    return self._last[1]
                if numbers is not None and self._picks(numbers):
                    self._last = numbers, self._decoded(numbers)
                    return self._last[1]
                self._whole = self._decoded(None)
            except Unusual:
                self._whole = self._fallback()
            self._last = self._pool = None
        values, codes = self._whole
        if numbers is None or codes is None:
            return values, codes if numbers is None else numbers
        return values, take(codes, numbers)

    def _picks(self, numbers: np.ndarray) -> bool:
        """Rows in order can be picked out. Many that repeat had better share their values."""
        step = extent(numbers)[2]
        return step > 0 or (step == 0 and 8 * len(numbers) < self._height)

    def _decoded(self, numbers: np.ndarray | None) -> Encoded:
        every = counting(self._height)
        wanted = every if numbers is None else numbers
        if self._pool is None or not self._pool.has(wanted):
            self._pool = Pool(self._stored, self._height, every if self._pool else wanted)
        return self._pool.rows(wanted, numbers is None)

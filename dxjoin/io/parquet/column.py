"""A column of a batch that is decoded when its rows are asked for, and only those."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import polars as pl

from dxjoin import types
from dxjoin.errors import InputError
from dxjoin.io.files import explained
from dxjoin.io.parquet.decoder import Decoder
from dxjoin.io.parquet.library import LibraryRows
from dxjoin.io.parquet.locating import Group, Locator, PageSpan, Renumbering
from dxjoin.io.parquet.pages.pool import Pool
from dxjoin.io.parquet.pages.table import can_list
from dxjoin.io.ranges import Fetcher
from dxjoin.kernels import stopwatch
from dxjoin.kernels.gather import counting, extent, take
from dxjoin.kernels.rows import Encoded, EntryTest

Announce = Callable[[np.ndarray | None], None]
"""Is told of the rows that are about to be read, so that other columns' can come with them."""


class ParquetColumn:
    """The rows that are asked for come from the pages that were last decoded, if those have them.

    It holds nothing of a task's, so a later scan can go on with it.
    """

    def __init__(
        self, decoder: Decoder, groups: Sequence[Group], rows: np.ndarray | None, paged: bool
    ) -> None:
        """`rows` are the batch's among those of the groups, unless it has them all."""
        self._decoder, self._rows = decoder, rows
        chunks = [group.chunks[0] for group in groups]
        self._paged = paged and decoder.paged is not None and can_list(chunks, decoder.stored)
        self.locator = Locator(decoder.stored, groups, self._paged)
        self._height = self.locator.starts[-1] if rows is None else len(rows)
        self._whole: Encoded | None = None
        self._last: tuple[np.ndarray, Encoded] | None = None
        self._decoded: tuple[Pool | LibraryRows, Renumbering, list[PageSpan]] | None = None
        self._lock = threading.Lock()

    @property
    def untouched(self) -> bool:
        return self._whole is None and self._decoded is None

    def encoded(self, numbers: np.ndarray | None, fetcher: Fetcher, announce: Announce) -> Encoded:
        if not (self._height if numbers is None else len(numbers)):
            return pl.Series(dtype=types.storage(self._decoder.wanted.type)), None
        with self._lock, stopwatch.phase("reading"):  # Two scans may share the column.
            if self._whole is None:
                if self._last and self._last[0] is numbers:
                    return self._last[1]
                step = -1 if numbers is None else extent(numbers)[2]
                # Rows in order can be picked out. Many that repeat had better share their values.
                if numbers is not None and step >= 0 and (step or 8 * len(numbers) < self._height):
                    rows = numbers if self._rows is None else take(self._rows, numbers)
                    self._last = numbers, self._read(rows, step > 0, fetcher, announce)
                    return self._last[1]
                self._whole = self._read(self._rows, True, fetcher, announce)
                self._last = self._decoded = None
        values, codes = self._whole
        if numbers is None or codes is None:
            return values, codes if numbers is None else numbers
        return values, take(codes, numbers)

    def matching(self, test: EntryTest, fetcher: Fetcher, announce: Announce) -> np.ndarray | None:
        with self._lock, stopwatch.phase("reading"):
            if not self._paged or self._rows is not None or self._whole or not self._height:
                return None
            pool, _, parts = self._holding(None, fetcher, announce)
            assert isinstance(pool, Pool)
            with self._blamed(parts, fetcher):
                return pool.matching(test)

    def _read(
        self, rows: np.ndarray | None, distinct: bool, fetcher: Fetcher, announce: Announce
    ) -> Encoded:
        decoded, own, parts = self._holding(rows, fetcher, announce)
        with self._blamed(parts, fetcher):
            return decoded.rows(own, distinct)

    def _holding(
        self, rows: np.ndarray | None, fetcher: Fetcher, announce: Announce
    ) -> tuple[Pool | LibraryRows, np.ndarray, list[PageSpan]]:
        """Decoded pages that have these rows, the rows' numbers there, and where the pages were."""
        wanted = counting(self._height) if rows is None else rows
        own = self._decoded[1](wanted) if self._decoded else None
        if self._decoded is None or own is None or not self._decoded[0].has(own):
            # A column that is asked for other rows once is likely to be asked again.
            rows = self._rows if self._decoded else rows
            announce(rows)
            parts = self.locator.parts(rows, fetcher)
            renumbering = Renumbering([span for part in parts for span in part.spans])
            loaded = counting(self._height) if rows is None else renumbering(rows)
            own = loaded if rows is wanted else renumbering(wanted)
            assert loaded is not None and own is not None
            with self._blamed(parts, fetcher):
                self._decoded = self._decode(parts, loaded, fetcher), renumbering, parts
        return self._decoded[0], own, self._decoded[2]

    def _decode(
        self, parts: Sequence[PageSpan], rows: np.ndarray, fetcher: Fetcher
    ) -> Pool | LibraryRows:
        return (Pool if self._paged else LibraryRows)(self._decoder, parts, rows, fetcher)

    @contextmanager
    def _blamed(self, parts: Sequence[PageSpan], fetcher: Fetcher) -> Iterator[None]:
        """Many files are decoded in one go. After an error, each alone shows whose it was."""
        file, name = parts[0].group.file, self._decoder.wanted.name
        try:
            with explained(InputError, f"Cannot read column {name!r} of {file.url}"):
                yield
        except InputError:
            for part in parts if any(part.group.file is not file for part in parts) else ():
                with self._blamed([part], fetcher):
                    self._decode([part], rows := counting(part.rows), fetcher).rows(rows, True)
            raise

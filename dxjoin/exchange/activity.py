"""Which queries have tasks running in this process. Dask cannot stop a running task."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

_IDLE_SECONDS = 3.0
"""Freed memory is kept this long, since the next stage or query would have to clear it again."""


class Activity:
    def __init__(self) -> None:
        self.running: list[str] = []
        self.cancelled: set[str] = set()
        self._last = 0.0
        self._watched = threading.Lock()

    @contextmanager
    def of(self, query: str) -> Iterator[None]:
        self.running.append(query)
        try:
            yield
        finally:
            self.running.remove(query)
            self.touch()

    def touch(self) -> None:
        """Memory has been freed. It goes back to the system if nothing more happens."""
        self._last = time.monotonic()
        if self._watched.acquire(blocking=False):
            threading.Thread(target=self._release_when_idle, daemon=True).start()

    def _release_when_idle(self) -> None:
        while self.running or time.monotonic() < self._last + _IDLE_SECONDS:
            time.sleep(_IDLE_SECONDS / 3)
        self._watched.release()
        pa.allocate_buffer(1)  # The allocator ignores a thread that has never used it.
        pa.default_memory_pool().release_unused()


ACTIVITY = Activity()

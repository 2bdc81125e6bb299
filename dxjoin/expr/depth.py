"""Room for deep expressions and plans, which are walked by recursion."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dxjoin.errors import QueryError

MOST_LEVELS = 1000
"""How deeply SQL may nest, as in DuckDB."""
_FRAMES_PER_LEVEL = 16
_lock = threading.Lock()
_limits: list[int] = []
"""The program's own recursion limit, and then one for each caller that needs more."""


def too_deep() -> QueryError:
    return QueryError(
        f"The SQL is nested too deeply: the limit is {MOST_LEVELS:,} levels. "
        "Compute it in several steps."
    )


@contextmanager
def room_for(levels: int) -> Iterator[None]:
    needed = 500 + _FRAMES_PER_LEVEL * levels
    with _lock:
        _limits.extend([needed] if _limits else [sys.getrecursionlimit(), needed])
        sys.setrecursionlimit(max(_limits))
    try:
        yield
    finally:
        with _lock:
            del _limits[_limits.index(needed, 1)]
            sys.setrecursionlimit(max(_limits))
            if len(_limits) == 1:
                _limits.clear()

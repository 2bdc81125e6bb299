"""Room for deep plans, which are walked by recursion, and whose steps are nested generators."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_FRAMES_PER_LEVEL = 16
_lock = threading.Lock()
_limits: list[int] = []
"""The program's own recursion limit, and then one for each caller that needs more."""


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

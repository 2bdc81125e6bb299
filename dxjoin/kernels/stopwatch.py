"""Divides a thread's time among kinds of work. A column is read wherever it is first used, so the
reader has to say when that is.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

PHASES = ("reading", "filtering", "exchanging", "joining", "writing", "other")

_thread = threading.local()


@contextmanager
def timing() -> Iterator[dict[str, float]]:
    """The seconds of each phase in this thread, until it ends."""
    outer, _thread.seconds = getattr(_thread, "seconds", None), defaultdict(float)
    try:
        with phase("other"):
            yield _thread.seconds
    finally:
        _thread.seconds = outer


@contextmanager
def phase(name: str) -> Iterator[None]:
    """Charge the time to one of `PHASES`, but for what a phase inside this one claims."""
    if (seconds := getattr(_thread, "seconds", None)) is None:
        yield
        return
    start = time.perf_counter() - sum(seconds.values())
    yield
    seconds[name] += time.perf_counter() - sum(seconds.values()) - start

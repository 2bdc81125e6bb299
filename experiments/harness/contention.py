"""The processor time that other programs took from a run."""

import time
from contextlib import suppress

import psutil

from experiments.harness.memory import family


class Contention:
    """Starts counting when it is made. The run would like to have `cores` to itself."""

    def __init__(self, cores: int) -> None:
        self._spare = max(0, (psutil.cpu_count() or 1) - cores)
        self._processes = family()
        self._start, self._before = time.perf_counter(), self._others()

    def seconds(self) -> float:
        """What others used, beyond the cores that the run had no use for."""
        spare = self._spare * (time.perf_counter() - self._start)
        return round(max(0, self._others() - self._before - spare), 3)

    def _others(self) -> float:
        # The kernel's time is left out, since much of it is spent on the run's own files.
        times = psutil.cpu_times()
        used = times.user + getattr(times, "nice", 0)
        for process in self._processes:
            with suppress(psutil.Error):
                own = process.cpu_times()
                used -= own.user + own.children_user
        return used

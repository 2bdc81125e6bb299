"""The resident memory of every process that takes part in a run, sampled while it runs."""

import gc
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

_INTERVAL = 0.02
_SAMPLES_PER_CENSUS = 25


class Sampler:
    """Adds up the memory of this process and its descendants, on a thread, until stopped."""

    def __init__(self) -> None:
        self._processes = family()
        self.start = self.peak = self._total()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def stop(self) -> tuple[int, int]:
        """The total at the start, and at its peak."""
        self._stopped.set()
        self._thread.join()
        return self.start, max(self.peak, self._total())

    def _watch(self) -> None:
        samples = 0
        while not self._stopped.wait(_INTERVAL):
            samples += 1
            # Looking for new processes costs far more than reading the known ones.
            if samples % _SAMPLES_PER_CENSUS == 0:
                self._processes = family()
            self.peak = max(self.peak, self._total())

    def _total(self) -> int:
        total = 0
        for process in self._processes:
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total


@contextmanager
def watch(client: Any) -> Iterator[dict[str, int]]:
    """Fills in the record's memory fields on leaving.

    Workers that this process did not start sample themselves. Their peaks need not coincide,
    so their sum is an upper bound.
    """
    others = foreign_workers(client)
    if others:
        client.run(_start, workers=others)
    sampler, measured = Sampler(), dict[str, int]()
    try:
        yield measured
    finally:
        totals = [sampler.stop()]
        if others:
            with suppress(OSError):
                totals += client.run(_stop, workers=others, on_error="ignore").values()
        measured["start_memory_bytes"] = sum(start for start, _ in totals)
        measured["peak_memory_bytes"] = sum(peak for _, peak in totals)


@contextmanager
def short_collections(client: Any) -> Iterator[None]:
    """Hides the loaded libraries from the garbage collector, in the processes that are ours.

    A full collection otherwise takes longer than a small join, and falls on one run in thirty.
    """
    ours = client if client and not foreign_workers(client) else None
    gc.freeze()
    try:
        if ours:
            ours.run(gc.freeze)
        yield
        if ours:
            ours.run(gc.unfreeze, on_error="ignore")
    finally:
        gc.unfreeze()


def foreign_workers(client: Any) -> list[str]:
    """A worker of each process that this one did not start."""
    ours = {(socket.gethostname(), process.pid) for process in family()}
    workers = client.run(_identity) if client else {}
    return list({who: address for address, who in workers.items() if who not in ours}.values())


def family() -> list[psutil.Process]:
    process = psutil.Process()
    return [process, *process.children(recursive=True)]


def _identity() -> tuple[str, int]:
    return socket.gethostname(), psutil.Process().pid


def _start(dask_worker: Any) -> None:
    dask_worker.dxjoin_sampler = Sampler()


def _stop(dask_worker: Any) -> tuple[int, int]:
    return vars(dask_worker).pop("dxjoin_sampler").stop()

"""An engine in a process of its own, so that its memory is its own and it can be stopped."""

import importlib
import multiprocessing
import os
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil
import pyarrow as pa

from experiments.peers.engines import Engine, Unsupported, pandas_frame
from experiments.peers.queries import Job
from reports.records import FAILED, OK, SKIPPED, TIMED_OUT, TOO_LARGE

_SAMPLE_SECONDS = 0.02
_SAMPLES_PER_CENSUS = 25  # finding a process's children costs far more than reading their memory
_START_SECONDS = 180
_STOP_SECONDS = 3


@dataclass(frozen=True)
class Outcome:
    status: str = OK
    message: str = ""
    seconds: float | None = None
    peak_memory: int | None = None
    table: pa.Table | None = None
    details: dict[str, Any] = field(default_factory=dict)


class EngineProcess:
    """Runs jobs until one passes its time or memory, when it ends with all of its children."""

    def __init__(self, engine: Engine, limit: int | None, scratch: Path) -> None:
        self.limit = limit
        self._scratch = tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True)
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(engine, limit, theirs))
        budget = {"POLARS_OOC_MEMORY_BUDGET_MB": str(limit // 2**20)} if limit else {}
        polars = budget | {"POLARS_OOC_SPILL_DIR": self._scratch.name}
        with _environment(
            TMPDIR=self._scratch.name, **polars if engine.library == "polars" else {}
        ):
            self._process.start()
        theirs.close()
        self._head = psutil.Process(self._process.pid)
        self.alive = True
        self.started = self._wait(_START_SECONDS, psutil.virtual_memory().total)

    def run(self, job: Job, timeout: float, most_memory: int) -> Outcome:
        with suppress(OSError):  # a process that has died is reported by `_wait`
            self._pipe.send(job)
        return self._wait(timeout, most_memory)

    def prepare(self, rehearsal: Job) -> None:
        if self.started.status == OK:
            self.started = self.run(rehearsal, _START_SECONDS, psutil.virtual_memory().total)

    def growth(self) -> int:
        """How much more memory it holds than when it started."""
        return _resident(self._family()) - (self.started.peak_memory or 0)

    def close(self, patience: float = _STOP_SECONDS) -> None:
        if self.alive:
            family, self.alive = self._family(), False
            self._pipe.close()
            self._process.join(patience)
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.join()
            self._scratch.cleanup()

    def _family(self) -> list[psutil.Process]:
        try:
            return [self._head, *self._head.children(recursive=True)] if self.alive else []
        except psutil.NoSuchProcess:
            return []

    def _wait(self, timeout: float, most_memory: int) -> Outcome:
        deadline, peak, samples = time.monotonic() + timeout, 0, 0
        family = self._family()
        while True:
            answered = self._pipe.poll(_SAMPLE_SECONDS)
            if (samples := samples + 1) % _SAMPLES_PER_CENSUS in (0, 2):
                family = self._family()
            peak = max(peak, _resident(family))
            if answered:
                try:
                    return replace(self._pipe.recv(), peak_memory=peak)
                except (EOFError, OSError):
                    ended = Outcome(FAILED, "its process died")
            elif peak > most_memory:
                ended = Outcome(TOO_LARGE, f"stopped at {peak / 1e9:.1f} GB")
            elif time.monotonic() > deadline:
                ended = Outcome(TIMED_OUT, f"stopped after {timeout:g} s")
            else:
                continue
            self.close(patience=0)
            return replace(ended, peak_memory=peak)


def _resident(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


@contextmanager
def _environment(**values: str) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _serve(engine: Engine, limit: int | None, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    # Engines log freely, and what matters of it comes back as an outcome.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    try:
        module = importlib.import_module(f"experiments.peers.engines.{engine.module}")
        with module.start(limit, **engine.settings) as run, suppress(EOFError):
            pipe.send(Outcome())
            while True:
                pipe.send(_timed(run, pipe.recv()))
    except Exception as error:
        with suppress(OSError):
            pipe.send(_failure(error))


def _timed(run: Any, job: Job) -> Outcome:
    try:
        if job.source == "frame":
            for path in job.tables.values():
                pandas_frame(path)
        start = time.perf_counter()
        result = run(job)
        seconds = time.perf_counter() - start
    except Unsupported as reason:
        return Outcome(SKIPPED, str(reason))
    except Exception as error:
        return _failure(error)
    table = result.table
    if not isinstance(table, pa.Table | None):
        table = pa.Table.from_pandas(table, preserve_index=False)
    return Outcome(seconds=seconds, table=table, details=result.details)


def _failure(error: Exception) -> Outcome:
    return Outcome(FAILED, f"{type(error).__name__}: {' '.join(str(error).split())[:200]}")

"""Running tasks on this process's threads."""

import signal
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask.config
import dask.local
import dask.threaded
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, TaskRef

from dxjoin.exchange.activity import ACTIVITY
from dxjoin.exchange.dask_internals import OPEN_STAGE
from dxjoin.exchange.dataset import Receipt
from dxjoin.exchange.jobs import Graph, Job, Wave, listener, unique
from dxjoin.exchange.stage import OpenStage, Stage

# Importing Polars makes waits resume after SIGINT, so Ctrl-C would go unseen until a task ended.
if sys.platform != "win32":
    signal.siginterrupt(signal.SIGINT, True)

_caller = threading.local()
"""Each calling thread has its own pool, so a query inside a task cannot wait for its own thread."""


class InProcess:
    workers = 1
    worker_memory = None
    addresses: tuple[str, ...] = ()

    def __init__(self) -> None:
        self.threads: int = dask.config.get("num_workers", None) or CPU_COUNT
        self.shape = f"{self.threads} threads in one process"
        self.query = uuid.uuid4().hex
        self._receipts: dict[str, list[Receipt]] = {}
        self._thread = threading.current_thread()
        pools = vars(_caller).setdefault("pools", {})
        if self.threads not in pools:
            pools[self.threads] = dask.threaded.ContextAwareThreadPoolExecutor(self.threads)
        self._pool = dask.config.get("pool", None) or pools[self.threads]

    def run(self, job: Job) -> list[Any]:
        return self._get(job.name, job.tasks(), {})

    @contextmanager
    def opened(self, stage: Stage, tasks: int, small: bool = False) -> Iterator[OpenStage]:
        yield self._open(stage)

    def outcomes(self, opened: OpenStage, wave: Wave) -> list[Any]:
        return self._get(wave.name, wave.tasks(opened), wave.graph, wave.brief)

    def keep(self, opened: OpenStage, wave: Wave, buckets: int, enclosed: int = 0) -> Receipt:
        pieces = enumerate(self.outcomes(opened, wave), wave.first)
        receipt = Receipt.merged(*(Receipt.of(piece, n, buckets, None) for n, piece in pieces))
        self.adopt(receipt)
        return receipt

    def adopt(self, receipt: Receipt) -> None:
        self._receipts.setdefault(receipt.dataset, []).append(receipt)

    def receipts(self, stage: Stage) -> list[Receipt]:
        return [own for id in stage.layouts for own in self._receipts.get(id, ())]

    def deferred(self, stage: Stage, wave: Wave) -> tuple[Graph, list[Any], object]:
        """A graph that any scheduler can run, the wave's keys in it, and what keeps its inputs."""
        key = unique(OPEN_STAGE)
        tasks = wave.tasks(TaskRef(key))
        return {key: DataNode(key, self._open(stage)), **tasks}, list(tasks), None

    def drop(self, dataset: str, spare: bool = True) -> None:
        self._receipts.pop(dataset, None)

    def close(self, failed: bool) -> None:
        if failed:
            ACTIVITY.cancelled.add(self.query)
            while self.query in ACTIVITY.running:
                time.sleep(0.005)
        self._receipts.clear()

    def _open(self, stage: Stage) -> OpenStage:
        return stage.open(*self.receipts(stage))

    def _get(self, name: str, tasks: Graph, below: Any, brief: bool = False) -> list[Any]:
        callbacks, finished = [], set[Any]()
        if report := listener.get():

            def after(key: Any, *_: Any) -> None:
                if key in tasks:
                    finished.add(key)
                    report(name, len(finished), len(tasks))

            report(name, 0, len(tasks))
            callbacks.append((None, None, None, after, None))
        graph, keys = {**below, **tasks}, list(tasks)
        if brief or (len(graph) == 1 and threading.current_thread() is self._thread):
            return list(dask.local.get_sync(graph, keys, callbacks=callbacks or None))
        return list(dask.threaded.get(graph, keys, pool=self._pool, callbacks=callbacks or None))

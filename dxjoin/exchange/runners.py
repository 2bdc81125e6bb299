"""Submitting one stage's tasks to Dask: to the current Client, or to this process's threads."""

import pickle
import re
import signal
import sys
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dask.config
import dask.local
import dask.threaded
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef

from dxjoin.errors import ClusterError
from dxjoin.exchange import transport
from dxjoin.exchange.store import STORE
from dxjoin.exchange.task import ACTIVITY, Cancelled

Progress = Callable[[str, int, int], None]

_progress: ContextVar[Progress] = ContextVar("progress", default=lambda *_: None)
_WORKER_WAIT_SECONDS = 120

# Importing Polars makes waits resume after SIGINT, so Ctrl-C would go unseen until a task ended.
if sys.platform != "win32":
    signal.siginterrupt(signal.SIGINT, True)


@contextmanager
def progress(callback: Progress) -> Iterator[None]:
    """Call back with a stage's name, its finished tasks and all its tasks, as stages run."""
    token = _progress.set(callback)
    try:
        yield
    finally:
        _progress.reset(token)


@dataclass(frozen=True)
class Job:
    """One stage's tasks. Task i is `calls[i](shared)`, or `calls[i](shared, graph[inputs[i]])`."""

    name: str
    calls: Sequence[Callable[..., Any]]
    shared: Any = None
    homes: Sequence[str | None] = ()
    graph: Mapping[Any, Any] = field(default_factory=dict)
    inputs: Sequence[Any] = ()

    def keys(self) -> list[tuple[str, int]]:
        # The dashboard cuts a name at its first hyphen.
        name = f"{re.sub(r'[^0-9A-Za-z]+', '_', self.name)}-{uuid.uuid4().hex}"
        return [(name, number) for number in range(len(self.calls))]

    def tasks(self, calls: Sequence[Callable[..., Any]]) -> tuple[dict[Any, Any], list[Any]]:
        keys = self.keys()
        tasks = {
            key: Task(key, call, *([TaskRef(self.inputs[n])] if self.inputs else []))
            for n, (key, call) in enumerate(zip(keys, calls, strict=True))
        }
        return {**self.graph, **tasks}, keys


class InProcess:
    workers = 1
    worker_memory = None
    lease = None

    def __init__(self) -> None:
        self.threads: int = dask.config.get("num_workers", None) or CPU_COUNT
        self.shape = f"{self.threads} threads in one process"
        self.query = uuid.uuid4().hex

    def run(self, job: Job) -> list[Any]:
        report, lock, finished = _progress.get(), threading.Lock(), list[None]()

        def call(function: Callable[..., Any], *inputs: Any) -> Any:
            result = function(job.shared, *inputs)
            with lock:
                finished.append(None)
                report(job.name, len(finished), len(job.calls))
            return result

        report(job.name, 0, len(job.calls))
        graph, keys = job.tasks([partial(call, function) for function in job.calls])
        get = dask.threaded.get if len(graph) > 1 else dask.local.get_sync
        return list(get(graph, keys))

    def drop(self, dataset: str) -> None:
        STORE.drop(dataset)

    def close(self, failed: bool) -> None:
        if failed:
            ACTIVITY.cancelled.add(self.query)
            while self.query in ACTIVITY.running:
                time.sleep(0.005)
        STORE.drop_query(self.query)


class OnCluster:
    def __init__(self, client: Any) -> None:
        self._client = client
        if not (workers := client.scheduler_info(n_workers=-1)["workers"]):
            workers = self._wait_for_workers()
        self.workers = len(workers)
        self.threads: int = sum(worker["nthreads"] for worker in workers.values())
        limits = [w["memory_limit"] for w in workers.values() if w["memory_limit"]]
        self.worker_memory: int | None = min(limits, default=None)
        hosts = len({worker["host"] for worker in workers.values()})
        self.shape = f"{self.threads} threads in {self.workers} workers on {hosts} hosts"
        self.query = transport.LEASE + uuid.uuid4().hex
        self.lease: Any = None
        self._dropped: list[str] = []

    def run(self, job: Job) -> list[Any]:
        from distributed import KilledWorker, as_completed

        report = _progress.get()
        report(job.name, 0, len(job.calls))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # The user's own frames.
            futures = self._submit(job)
        results = {}
        try:
            for future, result in as_completed(futures, with_results=True):
                results[future.key] = result
                report(job.name, len(results), len(futures))
                if future.status != "finished" or isinstance(result, transport.Lost | Cancelled):
                    raise transport.Lost(job.name)
                future.release()
        except BaseException as error:
            with suppress(OSError):
                self._client.cancel(futures)
            if isinstance(error, KilledWorker):
                raise transport.Lost(job.name) from error
            raise
        return [results[future.key] for future in futures]

    def leased(self) -> Any:
        """The future whose life is that of this query's results on the workers."""
        self.lease = self.lease or self._client.submit(int, key=self.query)
        return self.lease

    def _submit(self, job: Job) -> list[Any]:
        client = self._client
        self.leased()
        shared: Any = _Shared(job.shared, tuple(self._dropped))
        if job.inputs:
            graph, keys = job.tasks([partial(_call, call, shared) for call in job.calls])
            return list(client.get(graph, keys, sync=False))
        if len(job.calls) > 8 * self.threads:
            # Sent once, or the scheduler's memory would be tasks times what they share.
            key = f"dxjoin_stage-{uuid.uuid4().hex}"
            shared = client.submit(partial(pickle.loads, pickle.dumps(shared)), key=key)
        keys, futures = job.keys(), dict[int, Any]()
        homes = job.homes or [None] * len(keys)
        for home in dict.fromkeys(homes):
            own = [n for n, wanted in enumerate(homes) if wanted == home]
            submitted = client.map(
                _call,
                [job.calls[n] for n in own],
                [shared] * len(own),
                key=[keys[n] for n in own],
                workers=home and [home],
                allow_other_workers=home is not None,
            )
            futures.update(zip(own, submitted, strict=True))
        return [futures[n] for n in range(len(keys))]

    def drop(self, dataset: str) -> None:
        """It is called by the garbage collector, so it only leaves word for the next stage."""
        self._dropped.append(dataset)

    def close(self, failed: bool) -> None:
        if self.lease is not None:
            with suppress(OSError):
                self._client.run(transport.end_query, self.query, failed, on_error="ignore")
            self.lease.release()

    def _wait_for_workers(self) -> Any:
        try:
            self._client.submit(int, pure=False).result(_WORKER_WAIT_SECONDS)
        except TimeoutError:
            raise ClusterError(
                f"The cluster has had no worker for {_WORKER_WAIT_SECONDS} s. Start one, or close "
                "the Client to run in this process."
            ) from None
        return self._client.scheduler_info(n_workers=-1)["workers"]


Runner = InProcess | OnCluster


@dataclass(frozen=True)
class _Shared:
    value: Any
    dropped: tuple[str, ...]


def _call(call: Callable[..., Any], shared: _Shared, *inputs: Any) -> Any:
    for dataset in shared.dropped:
        STORE.drop(dataset)
    try:
        return call(shared.value, *inputs)
    except (transport.Lost, Cancelled) as error:
        return error  # Raised, it would be logged as a failure, which it is not.


def current_runner() -> Runner:
    # Without `distributed` imported there can be no Client, and importing it takes a while.
    if (distributed := sys.modules.get("distributed")) and not transport.current_worker():
        try:
            client = distributed.Client.current()
        except ValueError:
            return InProcess()
        return OnCluster(client)
    return InProcess()


def map_tasks(name: str, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Run `function(item)` for each item, as Dask tasks."""
    if not items:
        return []
    return current_runner().run(Job(name, [partial(_apply, item) for item in items], function))


def _apply(item: Any, function: Callable[[Any], Any]) -> Any:
    return function(item)

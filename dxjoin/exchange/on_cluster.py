"""Running tasks on a `distributed` cluster. Dask sees to lost and retired workers."""

import asyncio
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import dask
from dask.task_spec import Task, TaskRef
from dask.utils import key_split

from dxjoin.errors import ClusterError
from dxjoin.exchange.activity import ACTIVITY
from dxjoin.exchange.dask_internals import OPEN_STAGE, RECEIPT, SUMMARY, Seat
from dxjoin.exchange.dataset import Receipt
from dxjoin.exchange.in_process import InProcess
from dxjoin.exchange.jobs import Graph, Job, Wave, listener, unique
from dxjoin.exchange.piece import Piece
from dxjoin.exchange.stage import OpenStage, Stage
from dxjoin.exchange.task import Cancelled

_WORKER_WAIT_SECONDS = 120
_MOST_RECEIPTS = 16
"""More are merged on the workers, or the client would receive tasks times buckets of counts."""


class OnCluster:
    def __init__(self, client: Any) -> None:
        self._client = client
        if not (workers := client.scheduler_info(n_workers=-1)["workers"]):
            workers = self._wait_for_workers()
        self.addresses = tuple(sorted(workers))
        self.workers = len(workers)
        self.threads: int = sum(worker["nthreads"] for worker in workers.values())
        limits = [w["memory_limit"] for w in workers.values() if w["memory_limit"]]
        self.worker_memory: int | None = min(limits, default=None)
        hosts = len({worker["host"] for worker in workers.values()})
        self.shape = f"{self.threads} threads in {self.workers} workers on {hosts} hosts"
        self._near = InProcess()
        """Runs the stages that would take less time than a round trip, and keeps their rows."""
        self.query = self._near.query
        self._lineage: Graph = {}
        self._receipts: dict[str, list[Any]] = {}
        """The futures that keep each dataset."""
        self._bytes = defaultdict[str, int](int)
        self._spare: list[str] = []
        """Datasets that no stage will read, oldest first. They keep a lost worker cheap."""
        self._running: dict[Any, Any] = {}
        self._closed = False

    def run(self, job: Job) -> list[Any]:
        tasks = job.tasks()
        return self._computed(job.name, tasks, list(tasks), list(tasks))[0]

    @contextmanager
    def opened(self, stage: Stage, tasks: int, small: bool = False) -> Iterator[Any]:
        """Several tasks share one open stage, and so one copy on each worker of what they build."""
        if small and self._receipts.keys().isdisjoint(stage.layouts):
            yield stage.open(*self._near.receipts(stage))
            return
        if tasks == 1 or not stage.layouts:
            yield self._opening(None, stage)
            return
        key = unique(OPEN_STAGE)
        self._lineage[key] = self._opening(key, stage)
        (future,) = self._submit({key: self._lineage[key]}, [key], {})
        try:
            yield TaskRef(key)
        finally:
            self._forget([future])

    def outcomes(self, opened: Any, wave: Wave) -> list[Any]:
        if isinstance(opened, OpenStage):
            return self._near.outcomes(opened, wave)
        tasks = wave.tasks(opened)
        keys, graph = list(tasks), {**wave.graph, **tasks}
        return self._computed(wave.name, graph, keys, keys, _homes(keys, wave))[0]

    def keep(self, opened: Any, wave: Wave, buckets: int, enclosed: int = 0) -> Receipt:
        """A piece of up to `enclosed` bytes comes with its receipt."""
        if isinstance(opened, OpenStage):
            return self._near.keep(opened, wave, buckets)
        pieces, name = wave.tasks(opened), unique(RECEIPT)
        graph, receipts = {**wave.graph, **pieces}, [(name, key[1]) for key in pieces]
        for key, piece in zip(receipts, pieces, strict=True):
            graph[key] = Task(key, _receipt, TaskRef(piece), buckets, enclosed, key)
        tops = receipts
        if len(receipts) > _MOST_RECEIPTS:
            name, size = unique(SUMMARY), math.ceil(len(receipts) / _MOST_RECEIPTS)
            tops = [(name, first) for first in range(0, len(receipts), size)]
            for key in tops:
                graph[key] = Task(key, Receipt.merged, *map(TaskRef, receipts[key[1] :][:size]))
        self._lineage.update(graph)
        homes = _homes(list(pieces), wave)
        found, futures = self._computed(wave.name, graph, receipts, tops, homes, hold=True)
        receipt = Receipt.merged(*found)
        if all(isinstance(entry.place, Piece) for entry in receipt.entries.values()):
            self._near.adopt(receipt)
            self._forget(futures)
            return receipt
        self._receipts.setdefault(receipt.dataset, []).extend(futures)
        self._bytes[receipt.dataset] += receipt.bytes
        self._trim(receipt.free_bytes * self.workers)
        return receipt

    def deferred(self, stage: Stage, wave: Wave) -> tuple[Graph, list[Any], object]:
        """A graph that any scheduler can run, the wave's keys in it, and what keeps its inputs.

        The graph has every earlier stage. A scheduler that still holds their results skips them.
        """
        key = unique(OPEN_STAGE)
        tasks = wave.tasks(TaskRef(key))
        graph = {**self._lineage, key: self._opening(key, stage), **tasks}
        return graph, list(tasks), [future for own in self._receipts.values() for future in own]

    def drop(self, dataset: str, spare: bool = True) -> None:
        """It is called by the garbage collector. A lone worker's loss would take everything."""
        self._near.drop(dataset)
        if self.workers == 1 or not spare:
            self._receipts.pop(dataset, None)
        else:
            self._spare.append(dataset)

    def close(self, failed: bool) -> None:
        self._closed = True
        self._near.close(failed)
        self._forget(list(self._running.values()))
        if failed:
            self._forget([future for own in self._receipts.values() for future in own])
            with suppress(OSError, RuntimeError, CancelledError):
                self._client.run(_stop, self.query, on_error="ignore")
        self._receipts.clear()
        self._lineage.clear()

    def _trim(self, free: float) -> None:
        """Spare datasets may take no more of the scratch disks than they leave free."""
        while self._spare and sum(map(self._bytes.__getitem__, self._spare)) > free:
            self._receipts.pop(self._spare.pop(0), None)

    def _opening(self, key: Any, stage: Stage) -> Task:
        futures = (future for id in stage.layouts for future in self._receipts.get(id, ()))
        refs = (TaskRef(future.key) for future in futures)
        return Task(key, stage.open, *self._near.receipts(stage), *refs)

    def _submit(self, graph: Graph, keys: list[Any], homes: dict[Any, str]) -> list[Any]:
        if self._closed:
            raise Cancelled
        placing: AbstractContextManager[Any] = nullcontext()
        if homes:
            workers = defaultdict(list, {key: [home] for key, home in homes.items()})
            placing = dask.annotate(workers=workers.__getitem__, allow_other_workers=True)
        with warnings.catch_warnings(), placing:
            warnings.filterwarnings("ignore", "Sending large graph")  # The user's own frames.
            futures = self._client.get(graph, keys, sync=False)
        self._running.update((future.key, future) for future in futures)
        return futures

    def _computed(
        self,
        name: str,
        graph: Graph,
        counted: list[Any],
        wanted: list[Any],
        homes: dict[Any, str] | None = None,
        hold: bool = False,
    ) -> tuple[list[Any], list[Any]]:
        """The results of the `wanted` keys and, with `hold`, their futures."""
        from distributed import KilledWorker, as_completed

        report, results, done = listener.get(), dict.fromkeys(wanted), 0
        shown = set(counted if report else ())
        if report:
            report(name, 0, len(shown))
        futures = self._submit(graph, [*wanted, *shown.difference(wanted)], homes or {})
        try:
            for batch in as_completed(futures, loop=self._client.loop).batches():
                ready = [future for future in batch if future.key in results]
                keys = (future.key for future in ready)
                results.update(zip(keys, self._client.gather(ready), strict=True))
                for future in batch:
                    if report and future.key in shown and future.status == "finished":
                        report(name, done := done + 1, len(shown))
                self._forget([f for f in batch if not (hold and f.key in results)])
        except KilledWorker as error:
            raise ClusterError(
                f"Task {key_split(error.task)} was on {error.allowed_failures + 1} workers when "
                "they died. Check their logs: if they ran out of memory, set a lower memory_limit."
            ) from None
        except CancelledError as error:
            raise ClusterError(f"The cluster cancelled the tasks of {name}. {error}") from None
        for key in wanted:
            self._running.pop(key, None)
        return list(results.values()), futures[: len(wanted)]

    def _forget(self, futures: Sequence[Any]) -> None:
        for future in futures:
            self._running.pop(future.key, None)
            future.release()

    def _wait_for_workers(self) -> Any:
        try:
            while not (workers := self._client.scheduler_info(n_workers=-1)["workers"]):
                # Unlike mere waiting, a task makes an adaptive cluster grow.
                future = self._client.submit(int, pure=False)
                future.result(_WORKER_WAIT_SECONDS)
        except TimeoutError:
            raise ClusterError(
                f"The cluster has had no worker for {_WORKER_WAIT_SECONDS} s. Start one, or close "
                "the Client to run in this process."
            ) from None
        return workers


def _homes(keys: list[Any], wave: Wave) -> dict[Any, str]:
    return {key: home for key, (_, home) in zip(keys, wave.placed, strict=True) if home}


def _receipt(piece: Piece, buckets: int, enclosed: int, key: tuple[str, int]) -> Receipt:
    seat = None if piece.bytes < enclosed else Seat.of(key)
    return Receipt.of(piece, key[1], buckets, seat.address if seat and piece.key else None)


async def _stop(query: str) -> None:
    """Wait for the query's tasks on this worker to stop, so that none writes after a clean-up."""
    ACTIVITY.cancelled.add(query)
    while query in ACTIVITY.running:
        await asyncio.sleep(0.01)

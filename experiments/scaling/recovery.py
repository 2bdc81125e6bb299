"""What a lost worker, a retired worker and a cluster that scales cost a query."""

import os
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import psutil
from distributed import SchedulerPlugin

import dxjoin as dx
import generators
from dxjoin import execution
from experiments.design import Trial
from experiments.harness import folder, variants
from reports import words
from reports.records import OK, WRONG

_WORKERS = 4
_PARTITIONS = 8
_SETTLING_SECONDS = 30
_MOST_KILLS = 20
_LEAST_PAUSE = 4
"""Seconds between kills. With fewer, no new worker would live to run a task."""


class _Finishes(SchedulerPlugin):
    """Counts how often each task that handles rows has finished."""

    def __init__(self) -> None:
        self.counts = Counter[Any]()

    def transition(self, key: Any, start: str, finish: str, *_: Any, **__: Any) -> None:
        if finish == "memory" and isinstance(key, tuple) and not key[0].startswith("dxjoin_"):
            self.counts[key] += 1

    def redone(self) -> tuple[int, int]:
        """Tasks that ran again, and all tasks, since it was last asked."""
        counts, self.counts = self.counts, Counter()
        return counts.total() - len(counts), len(counts)


def lose_workers(dataset: generators.Joins, trial: Trial) -> dict[str, Any]:
    """A chain of shuffles on four workers: left alone, and with workers killed and retired."""
    known, rng = generators.answer(dataset), random.Random(trial.seed)
    rows = dataset.table_rows["t0"] // _PARTITIONS + 1
    query = variants.natural_join(trial.tables).options(
        method="shuffle", order="naive", partition_rows=rows, buckets=_PARTITIONS
    )
    right, finishes = [], _Finishes()

    def timed() -> float:
        start = time.perf_counter()
        query.to_parquet(trial.output)
        seconds, contents = time.perf_counter() - start, generators.inspect(trial.output)
        right.append((contents.rows, contents.checksum) == (known.rows, known.checksum))
        folder.remove(trial.output)
        return seconds

    with execution.local_cluster(_WORKERS) as client:
        client.cluster.scheduler.add_plugin(finishes)

        def kill() -> None:
            if pids := sorted(client.run(os.getpid, on_error="ignore").values()):
                with suppress(psutil.NoSuchProcess):
                    psutil.Process(rng.choice(pids)).kill()

        def in_last_stage(event: Callable[[], object]) -> tuple[int, int]:
            _settle(client)
            finishes.redone()
            with execution.progress(_once_in_last_stage(event)):
                timed()
            return finishes.redone()

        _settle(client)
        usual = min(timed(), timed())
        redone, tasks = in_last_stage(kill)
        _settle(client)
        with _every(pause := max(usual / 2, _LEAST_PAUSE), kill) as kills:
            harried = timed()
        moved, _ = in_last_stage(lambda: client.retire_workers([min(client.nthreads())]))
    figures = {
        "A worker killed in the last stage": f"{redone} of {tasks} tasks ran again "
        f"({redone / tasks:.0%})",
        f"A worker killed every {words.duration(pause)}": f"{words.duration(harried)} with "
        f"{words.plural(len(kills), 'kill')}, {words.times(harried / usual)} the usual "
        f"{words.duration(usual)}",
        "A worker retired in the last stage": f"{moved} tasks ran again",
    }
    return {"status": OK if all(right) else WRONG, "figures": figures}


def adapt(dataset: generators.Joins, slow: float, trial: Trial) -> dict[str, Any]:
    """A merge with one slow partition, on a cluster that may shrink while it waits for that."""
    import dask.dataframe as dd

    left, right = (dd.read_parquet(path, split_row_groups=True) for path in trial.tables.values())
    left = left.map_partitions(_slowly, slow, meta=left._meta)
    seconds, rows = {}, set()
    with execution.local_cluster(2) as client:
        _settle(client, 2)
        merges: dict[str, Any] = {"Dask": dd.merge, "dxjoin": partial(dx.merge, method="shuffle")}
        for name, merge in merges.items():
            adaptive = client.cluster.adapt(minimum=1, maximum=2, interval="200ms")
            start = time.perf_counter()
            rows.add(len(merge(left, right).compute()))
            seconds[name] = time.perf_counter() - start
            adaptive.stop()
            client.cluster.scale(2)
            _settle(client, 2)
        client.cluster.adapt(minimum=0, maximum=2, interval="200ms")
        deadline = time.monotonic() + _SETTLING_SECONDS
        while client.nthreads() and time.monotonic() < deadline:
            time.sleep(0.1)
        remaining = len(client.nthreads())
    figures = {
        "An adaptive cluster and one slow task": f"{words.duration(seconds['dxjoin'])}, against "
        f"Dask's {words.duration(seconds['Dask'])}",
        "Workers left afterwards": str(remaining),
    }
    return {
        "status": OK if rows == {generators.answer(dataset).rows} else WRONG,
        "figures": figures,
    }


def _slowly(frame: Any, seconds: float, partition_info: Any = None) -> Any:
    time.sleep(seconds if partition_info["number"] == 0 else 0)
    return frame


def _settle(client: Any, workers: int = _WORKERS) -> None:
    """Wait for the nannies to replace killed workers, and for those to load the engine."""
    time.sleep(0.2)
    client.wait_for_workers(workers, timeout=4 * _SETTLING_SECONDS)
    client.run(execution.warm_up)


def _once_in_last_stage(event: Callable[[], object]) -> Callable[[str, int, int], None]:
    waiting = [event]

    def report(stage: str, done: int, total: int) -> None:
        if stage.endswith("write") and done and waiting:
            waiting.pop()()

    return report


@contextmanager
def _every(seconds: float, event: Callable[[], None]) -> Iterator[list[None]]:
    times, stop = list[None](), threading.Event()

    def repeat() -> None:
        while len(times) < _MOST_KILLS and not stop.wait(seconds):
            event()
            times.append(None)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield times
    finally:
        stop.set()
        thread.join()

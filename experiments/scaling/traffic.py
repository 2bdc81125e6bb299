"""Who sends what as a cluster grows. These are counts, so many workers can share a few cores."""

import pickle
import tracemalloc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import dxjoin as dx
import generators
from dxjoin import execution
from experiments.design import Trial
from experiments.harness import folder
from reports import words
from reports.records import OK, WRONG

_METHODS = ("shuffle", "broadcast", "bloom")
_TASKS_PER_WORKER = 2


def measure(dataset: generators.Joins, workers: int, trial: Trial) -> dict[str, Any]:
    figures, right = {}, True
    rows = dataset.table_rows["t0"] // (_TASKS_PER_WORKER * workers) + 1
    options = {"partition_rows": rows, "buckets": _TASKS_PER_WORKER * workers}
    with execution.local_cluster(workers, memory_limit="4GB") as client:
        query = dx.chain([dx.scan(path) for path in trial.tables.values()])
        # A worker that is still loading the engine would be given no tasks.
        client.run(execution.warm_up)
        for method in _METHODS:
            with _client_bytes(client) as sizes:
                run = query.options(method=method, **options).to_parquet(trial.output)
            folder.remove(trial.output)
            right &= run.rows == generators.answer(dataset).rows
            figures[method] = (
                f"{words.size(run.bytes_sent)} sent, and {words.size(run.predicted_bytes_sent)} "
                f"predicted. The busiest worker sent {_peak(run.sent_by_worker, workers)} the "
                f"mean, and received {_peak(run.received_by_worker, workers)}. For each of "
                f"{run.tasks} tasks, the client moved {words.size(sizes['moved'] / run.tasks)} and "
                f"held {words.size(sizes['held'] / run.tasks)}"
            )
    return {"status": OK if right else WRONG, "figures": figures}


def _peak(amounts: Mapping[str, int], workers: int) -> str:
    return words.times(max(amounts.values(), default=0) * workers / (sum(amounts.values()) or 1))


@contextmanager
def _client_bytes(client: Any) -> Iterator[dict[str, int]]:
    """The graphs it sends and the results it gathers; and its peak, with the scheduler's."""
    sizes, get, gather = {"moved": 0}, client.get, client.gather

    def counted(value: Any) -> Any:
        sizes["moved"] += len(pickle.dumps(value))
        return value

    client.get = lambda graph, *rest, **named: get(counted(graph), *rest, **named)
    client.gather = lambda futures: counted(gather(futures))
    tracemalloc.start()
    try:
        yield sizes
    finally:
        sizes["held"] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        del client.get, client.gather

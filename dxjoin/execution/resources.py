"""How much memory a query may use, and for what."""

from pathlib import Path

import psutil

from dxjoin.exchange.runners import Runner
from dxjoin.exchange.task import Budget
from dxjoin.options import Options

_LIBRARIES = 300 * 2**20
"""What a process holds once Python, Dask, Polars, Arrow and numba are loaded."""
_LEAST_BATCH, _USUAL_BATCH, _BATCH_PER_COLUMN = 2**18, 2**28, 2**21
_CGROUP_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")


def budget_for(runner: Runner, options: Options, columns: int) -> Budget:
    # Dask starts to spill at 70% of a worker's limit, and pauses the worker at 80%.
    ceiling = runner.worker_memory or _machine_memory() / runner.workers
    usable = max(0.7 * ceiling - _LIBRARIES, 0.15 * ceiling)
    if options.memory_limit:
        usable = min(usable, options.memory_limit / runner.workers)
    task = int(0.45 * usable * runner.workers / runner.threads)
    # Each column of a batch has a fixed cost, which a wide table needs larger batches to spread.
    wanted = options.partition_size or max(_USUAL_BATCH, columns * _BATCH_PER_COLUMN)
    return Budget(
        held=int(0.3 * usable),
        broadcast=options.broadcast_limit or int(0.12 * usable),
        task=task,
        batch=min(wanted, max(task // 6, _LEAST_BATCH)),
    )


def _machine_memory() -> int:
    limits = [psutil.virtual_memory().total]
    membership = Path("/proc/self/cgroup")
    own = membership.read_text().rpartition(":")[2].strip() if membership.exists() else "/"
    for group in (Path(own), *Path(own).parents):
        for name in _CGROUP_LIMITS:
            file = Path(f"/sys/fs/cgroup{group}", name)
            if file.exists() and (text := file.read_text().strip()).isdigit():
                limits.append(int(text))
    return int(min(limits))
